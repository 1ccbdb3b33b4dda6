"""Asking and finding from Python."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vps import search
from vps.api.result import Images, Result, all_opened
from vps.background import wait
from vps.errors import InputError
from vps.models import Message, Model
from vps.search.episode import Event
from vps.settings import load_settings

if TYPE_CHECKING:
    from vps.evaluation import Progress
    from vps.evaluation.estimating import Estimate
    from vps.finding import Findings

Paths = str | Path | Iterable[str | Path]


class Agent(search.Agent):
    """Answers many questions with the same models. Keywords are settings, or `config`: a file."""

    def __init__(
        self,
        model: str | dict[str, Any] | Model | None = None,
        reader: str | dict[str, Any] | Model | None = None,
        *,
        tools: Sequence[Callable[..., Any] | str] = (),
        **settings: Any,
    ) -> None:
        roles = {"model": model, "reader": reader}
        settings |= {role: named for role, named in roles.items() if not isinstance(named, Model)}
        files = [tool for tool in tools if isinstance(tool, str)] or None
        self._given = load_settings(tools=files, **settings)
        super().__init__(
            self._given,
            main=model if isinstance(model, Model) else None,
            reader=reader if isinstance(reader, Model) else None,
            tools=[tool for tool in tools if callable(tool)],
        )

    async def ask(
        self,
        image: Images,
        question: str,
        choices: Sequence[str] = (),
        *,
        history: Sequence[Message] = (),
        seed: int | None = None,
        on_event: Callable[[Event], None] | None = None,
        on_cancel: Callable[[Result], None] = lambda _: None,
    ) -> Result:
        """`image` is a path, a URL, bytes, a PIL image, an array, or a list of them.

        If the search is cancelled, `on_cancel` gets as much of it as there is.
        """
        async with all_opened(image, self.settings) as pictures:
            episode = await self.run(
                question,
                pictures,
                options=choices,
                history=history,
                seed=seed,
                on_event=on_event,
                on_cancel=lambda so_far: on_cancel(Result(so_far, image, self.settings)),
            )
        return Result(episode, image, self.settings)

    async def find(
        self,
        paths: Paths,
        what: str,
        *,
        size: int | None = None,
        out: str | Path | None = None,
        allowed: Callable[[Path], bool] = lambda _: True,
        on_progress: Callable[["Progress"], None] = lambda _: None,
    ) -> "Findings":
        """Every instance of `what` in pictures, documents and folders. `out` makes it resumable.

        A file or folder whose real path is not `allowed` is listed as unread, and never opened.
        """
        from vps.finding import find_all

        return await find_all(self._finder(size), _listed(paths), what, out, allowed, on_progress)

    async def estimate(
        self, paths: Paths, what: str, *, size: int | None = None, out: str | Path | None = None
    ) -> "Estimate":
        """What `find` would take, with no model call."""
        from vps.finding import estimate_finding

        return await estimate_finding(self._finder(size), _listed(paths), what, out)

    def _finder(self, size: int | None) -> search.Agent:
        own: dict[str, Any] = {"strategy": "find", "tools": [], "thorough": False}
        if size is not None:
            own["size"] = load_settings(size=size).size
        return search.Agent(self._given.model_copy(update=own), main=self.main, reader=self.reader)


def ask(
    image: Images,
    question: str,
    choices: Sequence[str] = (),
    *,
    seed: int | None = None,
    **settings: Any,
) -> Result:
    """Answer one question about an image. The keywords are those of Agent."""
    return wait(Agent(**settings).ask(image, question, choices, seed=seed))


def find(paths: Paths, what: str, *, out: str | Path | None = None, **settings: Any) -> "Findings":
    """Every instance of `what` in pictures, documents and folders. Other keywords are Agent's."""
    return wait(Agent(**settings).find(paths, what, out=out))


def _listed(paths: Any) -> list[str | Path]:
    listed = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not all(isinstance(path, str | Path) for path in listed):
        raise InputError("Give find paths; for a picture in memory, ask with strategy='find'.")
    return listed
