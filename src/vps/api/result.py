"""An answer with its evidence, and the pictures and files that can be made of it."""

import base64
import html
import io
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from vps.background import wait
from vps.errors import InputError
from vps.images import ImageInput, Picture, open_picture
from vps.models import Usage
from vps.search.episode import Episode, Evidence, Role, Status
from vps.search.pages import ranges
from vps.settings import Settings
from vps.viewer.trace import save_trace

if TYPE_CHECKING:
    from PIL import Image


T = TypeVar("T")
Images = ImageInput | Picture | Sequence[ImageInput | Picture]


@dataclass(frozen=True, repr=False)
class Result:
    """An answer, and the Episode that led to it. Boxes are pixels of the upright original."""

    episode: Episode
    _images: Images = field(compare=False)
    _settings: Settings = field(compare=False)

    @property
    def answer(self) -> str | None:
        return self.episode.outcome.answer

    @property
    def choice(self) -> str | None:
        return self.episode.outcome.choice

    @property
    def status(self) -> Status:
        return self.episode.outcome.status

    @property
    def reason(self) -> str | None:
        return self.episode.outcome.reason

    @property
    def evidence(self) -> list[Evidence]:
        return self.episode.outcome.evidence

    @property
    def found(self) -> bool:
        return bool(self.evidence)

    @property
    def fields(self) -> dict[str, Any] | None:
        """The answer in the shape of the `schema`, where one was given."""
        return self.episode.outcome.fields

    @property
    def usage(self) -> dict[Role, Usage]:
        return self.episode.usage

    @property
    def seconds(self) -> float:
        return self.episode.seconds

    def to_dict(self) -> dict[str, Any]:
        """What `vps ask --json` prints."""
        episode, source = self.episode, self.episode.sources[0]
        if self.evidence:
            best = self.evidence[0]
            source = next(other for other in episode.sources if other.id == best.source)
        size = source.pages[best.page if self.evidence else min(source.pages)]
        lone = {"source"} if len(episode.sources) == 1 else None
        where_known = {
            "fields": self.fields,
            "reason": self.reason,
            "cost": episode.cost,
            "unread_tiles": episode.unread_tiles or None,
            "unseen_pages": [page for _, page in episode.unseen_pages] or None,
            "first_frame_only": any(source.animated for source in episode.sources) or None,
        }
        return {
            "answer": self.answer,
            "choice": self.choice,
            "status": self.status,
            "found": self.found,
            "model": episode.models["main"],
            "strategy": episode.strategy,
            "evidence": [item.model_dump(mode="json", exclude=lone) for item in self.evidence],
            "image": size._asdict() | ({"dpi": source.dpi} if source.dpi else {}),
            "usage": {role: usage.model_dump() for role, usage in self.usage.items()},
            "seconds": round(self.seconds, 2),
        } | {key: value for key, value in where_known.items() if value is not None}

    def annotate(self) -> "Image.Image":
        """The picture with the evidence drawn on it, and the best of it enlarged."""
        from vps.viewer.annotate import annotate

        return self._with_pictures(annotate)

    def html(self) -> str:
        """A page that replays the search, whole in one file."""
        from vps.viewer.offline import offline_page

        return self._with_pictures(offline_page)

    def save(self, path: str | Path) -> None:
        """Write the Episode as JSON. An image that has no file is saved beside it."""
        self._with_pictures(partial(save_trace, path=Path(path)))

    def _with_pictures(self, work: Callable[[Episode, list[Picture]], Awaitable[T]]) -> T:
        async def run() -> T:
            async with all_opened(self._images, self._settings) as pictures:
                if {p.source.id for p in pictures} != {s.id for s in self.episode.sources}:
                    raise InputError("The image has changed since it was searched; ask again.")
                return await work(self.episode, pictures)

        return wait(run())

    def __str__(self) -> str:
        if self.status != "answered":
            return f"No answer. {self.reason}"
        lines = [f"{self.choice}. {self.answer}" if self.choice else str(self.answer)]
        if self.fields is not None:
            lines = [json.dumps(self.fields, ensure_ascii=False)]
        names = {source.id: source.name for source in self.episode.sources}
        paged = any(list(source.pages) != [1] for source in self.episode.sources)
        for item in self.evidence:
            where = [names[item.source]] * (len(names) > 1) + [f"page {item.page}"] * paged
            lines.append(" ".join(["Evidence:", *where, str(list(item.box)), item.note]).rstrip())
        if not self.found:
            lines.append("Nothing was found: this answer rests on no evidence in the picture.")
        if unread := self.episode.unread_tiles:
            lines.append(f"Tiles that could not be read: {unread}.")
        unseen = self.episode.unseen_pages
        for source, name in names.items():
            if pages := [page for other, page in unseen if other == source]:
                lines.append(f"Pages of {name} that were not looked at: {ranges(pages)}.")
        if animated := [source.name for source in self.episode.sources if source.animated]:
            lines.append(f"Only the first frame of {', '.join(animated)} was looked at.")
        return "\n".join(lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        picture = io.BytesIO()
        self.annotate().save(picture, "JPEG", quality=85)
        address = "data:image/jpeg;base64," + base64.b64encode(picture.getvalue()).decode()
        text = f'<pre style="white-space: pre-wrap">{html.escape(str(self))}</pre>'
        return f'{text}<img src="{address}" alt="The evidence" style="max-width: 100%">'


@asynccontextmanager
async def all_opened(images: Any, settings: Settings) -> AsyncIterator[list[Picture]]:
    """Opens what is not open yet, and closes only that."""
    with ExitStack() as stack:
        pictures = []
        for image in images if isinstance(images, list | tuple) else [images]:
            if not isinstance(image, Picture):
                opened = await open_picture(image, pages=settings.pages, dpi=settings.dpi)
                image = stack.enter_context(opened)
            pictures.append(image)
        if not pictures:
            raise InputError("The list of images is empty.")
        yield pictures
