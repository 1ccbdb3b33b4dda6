"""A trace is one Episode in a file of its own."""

from collections.abc import Sequence
from pathlib import Path

from vps.images import Picture
from vps.search import Episode


async def save_trace(episode: Episode, pictures: Sequence[Picture], path: Path) -> None:
    """Crops are not stored, so a source that has no file is saved beside the trace."""
    by_id = {picture.source.id: picture for picture in pictures}
    sources = []
    for source in episode.sources:
        file = source.path or (await by_id[source.id].save(path.parent)).resolve()
        sources.append(source.model_copy(update={"path": str(file)}))
    text = episode.model_copy(update={"sources": sources}).model_dump_json(indent=1)
    path.write_text(text + "\n", encoding="utf-8")
