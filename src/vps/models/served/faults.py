"""What a server's complaint means. Its words count for more than its status."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any


class Kind(Enum):
    UNREACHABLE = auto()
    PASSING = auto()
    STALLED = auto()
    RATE_LIMITED = auto()
    CROWDED = auto()  # requests in flight together have filled a context that they share
    OVERFLOW = auto()
    TOO_MANY_IMAGES = auto()
    TOO_LARGE = auto()
    NO_VISION = auto()
    NO_MODEL = auto()
    NO_KEY = auto()
    NO_CREDIT = auto()
    NO_API = auto()
    REFUSED = auto()  # something in this request


@dataclass
class Fault(Exception):
    kind: Kind
    words: str  # the server's own, without any key
    limit: int | None = None  # tokens or images
    wait: float | None = None  # seconds that the server asked for


_BY_WORDS = {
    Kind.NO_CREDIT: r"insufficient_quota|credit balance|insufficient credits",
    Kind.RATE_LIMITED: r"rate.?limit|resource_exhausted",
    Kind.CROWDED: r"context size has been exceeded|failed to find (a memory slot|free space)",
    Kind.NO_VISION: (
        r"not (a )?multi-?modal|(not|n't) support (images?|vision|multi-?modal)(?! (format|type))"
        r"|image (input|_url)s? (is|are) not supported|image_url is only supported"
        r"|text.only model|only text (\w+ )?is supported|(not|n't) (accept|process) image inputs?"
        r"|support image input|required for image input|at most 0 image|unknown variant .image_url"
    ),
    Kind.TOO_MANY_IMAGES: (
        r"at most \d+ image|image count \d+ exceeds|too many images|number of images"
        r"|only supports? (one|1) image"
    ),
    Kind.OVERFLOW: (
        r"context_length_exceeded|exceed_context_size|maximum (context|model|allowed) length"
        r"|too long to fit|longer than the model's context|no user query found"
        r"|trying to keep the first|the prompt has \d+ tokens|(prompt|input) (is )?too long"
        r"|exceeds? .{0,30}context|context (length|window|size) (is only|exceeded|overflow)"
        r"|input token count.{0,20} exceeds|greater than the context length|n_keep.{0,20}n_ctx"
    ),
    Kind.NO_KEY: r"api.?key not valid|(invalid|incorrect|valid).(x-)?api.?key",
    Kind.NO_MODEL: (
        r"model_not_found|\bmodels?\b(/\S+| [`'\"]\S+| \S+)? (does not exist|(is |was )?not found)"
        r"|not a valid model|(unknown|invalid|no such) model|server is pinned to|no models loaded"
        r"|^model: \S+"
    ),
    Kind.NO_API: r"unexpected endpoint",
    # These come with a status that would otherwise be retried, or taken for a wrong address.
    Kind.REFUSED: r"requires --jinja|support tool|roles must alternate|unsupported param|flagged",
}
_BY_STATUS = {
    401: Kind.NO_KEY,
    402: Kind.NO_CREDIT,
    403: Kind.NO_KEY,
    404: Kind.NO_API,
    405: Kind.NO_API,
    408: Kind.PASSING,
    409: Kind.PASSING,
    413: Kind.TOO_LARGE,
    429: Kind.RATE_LIMITED,
    501: Kind.REFUSED,
}
_LIMITS = {
    Kind.TOO_MANY_IMAGES: r"(?:at most|limit|maximum|max|up to)\D{0,20}(\d+)",
    Kind.OVERFLOW: (
        r"(?:n_ctx|context (?:length|size|window)|(?:model|allowed) length|at most|tokens allowed"
        r"|(?:\d|tokens) >)(?: is| of| only|[ :=(])*(\d[\d,]{2,})"
    ),
}


def read_fault(status: int, headers: Mapping[str, str], text: str) -> Fault | None:
    """The complaint in a reply, which even one with status 200 may hold."""
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = None
    problem = _problem(body, failed=status >= 300)
    if 300 <= status < 400:
        return Fault(Kind.NO_API, "it redirects elsewhere")
    if status < 300 and not problem:
        if isinstance(body, dict):
            return None
        return Fault(Kind.PASSING, "its reply was not a JSON object")
    if status < 300:
        code = problem.get("code")
        status = code if isinstance(code, int) and 400 <= code < 600 else 500
    words = _words(problem) if problem else re.sub(r"<[^<>]*>", " ", text[:4000])
    words = " ".join(words.split()) or f"status {status}"
    labels = (f"{key}={problem[key]}" for key in ("code", "type", "n_ctx") if key in problem)
    evidence = " ".join([words[:4000], *labels]).lower()
    usual = _BY_STATUS.get(status, Kind.PASSING if status >= 500 else Kind.REFUSED)
    kind = next((k for k, pattern in _BY_WORDS.items() if re.search(pattern, evidence)), usual)
    limit = re.search(_LIMITS[kind], evidence) if kind in _LIMITS else None
    return Fault(
        kind, words, int(limit[1].replace(",", "")) if limit else None, _wait(headers, text)
    )


def _problem(body: Any, failed: bool) -> dict[str, Any]:
    """The error's record, wherever this server keeps it."""
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return {}
    choices = body.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    dropped = isinstance(choice, dict) and choice.get("finish_reason") in ("error", "abort")
    if isinstance(choice, dict) and (dropped or choice.get("error")):
        body = {"error": choice.get("error") or body.get("error") or "generation failed"}
    if problem := body.get("error"):
        return (
            problem
            if isinstance(problem, dict)
            else body | {"message": body.get("message", problem)}
        )
    return body if failed or body.get("object") == "error" else {}


def _words(problem: dict[str, Any]) -> str:
    said = problem.get("message") or problem.get("detail") or problem
    if isinstance(said, list):  # validation errors, which also repeat the whole request
        said = [
            (item.get("loc"), item.get("msg")) if isinstance(item, dict) else item for item in said
        ]
    metadata, field = problem.get("metadata"), problem.get("param")
    upstream = metadata.get("raw", "") if isinstance(metadata, dict) else ""  # OpenRouter's
    return f"{said} {upstream}" + (f" ({field})" if field and str(field) not in str(said) else "")


def _wait(headers: Mapping[str, str], text: str) -> float | None:
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError, OverflowError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    delay = re.search(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"', text)  # Gemini's
    return float(delay[1]) if delay else None
