"""What a server will not take, as learnt from its refusals."""

import logging
import re
from typing import Any

from vps.models.messages import Request
from vps.settings import ModelSettings

log = logging.getLogger(__name__)

# A quirk is the name of a field that the server refuses, or one of these.
TOOLS_AS_TEXT = "tools"
TOOLS_WITHOUT_REASONING = "tools with reasoning"
REPLAYED_THINKING = "thinking in the history"

BUDGET_FIELDS = ("max_tokens", "max_completion_tokens")
_ESSENTIAL = {"model", "messages", "tools"}
_OTHER_NAMES = {  # what errors call a field
    "response_format": r"json.?schema|structured.output|grammar|guided|output_config|schema",
    "reasoning_effort": r"thinking|reasoning",
    "chat_template_kwargs": r"enable_thinking",
}
_ABOUT_TOOLS = r"\btools?\b|tool.(call|choice)|function.(call|declaration)|roles must alternate"
_REMARKS = {
    TOOLS_AS_TEXT: "%(name)s does not take tools, so they are described in the prompt.",
    TOOLS_WITHOUT_REASONING: "%(name)s takes tools only without reasoning, so reasoning is off.",
}


def quirk_behind(words: str, fields: dict[str, Any], request: Request) -> str | None:
    """What to change about a request that was refused in these words, if anything."""
    about_tools = "tools" in fields and re.search(_ABOUT_TOOLS, words, re.I)
    if about_tools and "reasoning_effort" in words and fields.get("reasoning_effort") != "none":
        return TOOLS_WITHOUT_REASONING
    thought = any(message.reasoning for message in request.messages)
    if thought and re.search(r"reasoning_content|messages.{0,80}\breasoning\b", words):
        return REPLAYED_THINKING
    optional = [name for name in fields if name not in _ESSENTIAL]
    places = {
        name: found.start()
        for name in optional
        if (found := re.search(rf"(?<!\w){re.escape(name).replace('_', '_?')}(?!\w)", words, re.I))
    }
    if places:
        return min(places, key=places.__getitem__)
    if about_tools:
        return TOOLS_AS_TEXT
    described = (name for name, other in _OTHER_NAMES.items() if re.search(other, words, re.I))
    return next((name for name in described if name in optional), None)


def remark_on(quirk: str, name: str, settings: ModelSettings) -> None:
    """Tell the user if the change goes against a setting, or may change the answers."""
    chosen = quirk in settings.extra or getattr(settings, quirk, None) is not None
    matters = quirk in _REMARKS or (chosen and quirk not in BUDGET_FIELDS)
    remark = _REMARKS.get(quirk, "%(name)s refuses %(quirk)s, so that is left out.")
    log.log(logging.WARNING if matters else logging.DEBUG, remark, {"name": name, "quirk": quirk})
