"""Assembles pages. Each is one file that holds its styles and scripts, and may load no others."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup
from pydantic_core import to_jsonable_python

# In the order in which they build on each other.
_STYLES = ("viewer.css", "stage.css", "panel.css", "figures.css", "live.css", "browse.css")
_SCRIPTS = (
    "vendor/openseadragon.min.js",
    "dom.js",
    "pixels.js",
    "marks.js",
    "pager.js",
    "stage.js",
    "figures.js",
    "tiles.js",
    "turns.js",
    "answer.js",
    "replay.js",
    "live.js",
    "browse.js",
    "main.js",
)


def render(
    template: str,
    *,
    styles: Sequence[str] = (),
    scripts: Sequence[str] = (),
    connects: bool = False,
    **values: Any,
) -> Iterator[str]:
    """Fill in a Jinja template, given as text, that extends "base.html".

    `styles` and `scripts` are texts, and follow base.css. Nothing else runs or applies, not even
    a `style` attribute, and pictures must be data URLs. `connects` lets scripts call their server.
    """
    styles = [asset("base.css"), *styles]
    policy = {
        "default-src": "'none'",
        "base-uri": "'none'",
        "form-action": "'none'",
        "img-src": "data:",
        "style-src": " ".join(map(_digest, styles)),
        "script-src": " ".join(map(_digest, scripts)) or "'none'",
        "connect-src": "'self'" if connects else "'none'",
    }
    environment = Environment(
        loader=FunctionLoader(asset),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.from_string(template).generate(
        policy="; ".join(map(" ".join, policy.items())),
        styles=list(map(Markup, styles)),
        scripts=list(map(Markup, scripts)),
        **values,
    )


def viewer_page(mode: str, title: str, **data: Any) -> str:
    """The front end, whose main.js starts `mode` with `data`."""
    parts = render(
        asset("viewer.html"),
        styles=list(map(asset, _STYLES)),
        scripts=list(map(asset, _SCRIPTS)),
        connects=mode != "file",
        title=title,
        data=to_jsonable_python({"mode": mode} | data),
    )
    return "".join(parts)


@cache
def asset(name: str) -> str:
    return files(__package__).joinpath("web", name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
