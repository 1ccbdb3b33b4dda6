"""Prompts are Jinja templates: the files in `prompts/`, unless the user names others."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from vps.errors import InputError
from vps.search.answers import letter

FOLDER = Path(__file__).with_name("prompts")


class Prompts:
    def __init__(self, replacements: Mapping[str, Path]) -> None:
        files = {file.stem: file for file in sorted(FOLDER.glob("*.md"))}
        replacements = {name: file for name, file in replacements.items() if name != "judge"}
        if unknown := sorted(replacements.keys() - files.keys()):
            raise InputError(f"There is no prompt {unknown[0]!r}; there are {', '.join(files)}.")
        self.texts = {name: _read(file) for name, file in {**files, **replacements}.items()}
        self._templates = SandboxedEnvironment(
            loader=jinja2.DictLoader(self.texts), undefined=jinja2.StrictUndefined, trim_blocks=True
        )
        self._templates.globals["letter"] = letter

    def render(self, prompt: str, /, **values: Any) -> str:
        try:
            return self._templates.get_template(prompt).render(values).strip()
        except jinja2.TemplateError as error:
            raise InputError(f"The prompt {prompt!r} is no valid template: {error}.") from None


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read the prompt file {file} as UTF-8 text: {error}.") from None
