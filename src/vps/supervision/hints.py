"""The hint that a teacher is given, and getting every trace of it out of the evidence."""

import re

from vps.errors import ModelFailure
from vps.geometry import Coordinates, enclosing
from vps.models import Message
from vps.search.state import Search
from vps.supervision.examples import LabelledTile

HINT = """\
Hint: {place} The hint may be wrong, and other evidence may lie elsewhere, so judge by what you \
see. Your colleague knows nothing of this hint: never mention it."""
INSIDE = "the evidence for the question lies at {box} in this tile."
OUTSIDE = "the evidence for the question lies outside this tile."
REWRITE = """\
The note below describes part of a picture. Rewrite it so that it says only what is visible, \
with no word about hints, annotations, marked regions, boxes or coordinates. Add nothing, and \
reply with the new note alone.

{evidence}"""

_TOLD = "given|provided|specified|indicated|suggested|designated|highlighted|marked|labell?ed"
_MENTION = re.compile(
    rf"""\b(?: hint(?:s|ed)? | annotat\w+ | ROIs? | regions?[ -]of[ -]interest | ground[ -]truth
    | b(?:ounding[ -])?box(?:es)? | coordinates | I[ ]was[ ]told
    | (?:{_TOLD}|gold|target|reference)[ ](?:region|area|box|location|position|spot)s?
    | (?:region|area|box|location|position)[ ](?:you[ ])?(?:{_TOLD})\b(?![ ](?:with|in|as|[\"']))
    | as[ ](?:{_TOLD})\b(?![ ](?:by|on)) | (?:outside|in[ ]another)[ ](?:of[ ])?(?:this[ ])?tile
    )\b | \[(?:\s*[\d.]+\s*,){{3}}\s*[\d.]+\s*\]""",
    re.I | re.X,
)


def hint_for(tile: LabelledTile, coordinates: Coordinates) -> str:
    parts = [part for box in tile.targets if (part := box.intersection(coordinates.region))]
    place = INSIDE.format(box=coordinates.write(enclosing(parts))) if parts else OUTSIDE
    return HINT.format(place=place)


def mentions_hint(text: str, tile: LabelledTile) -> bool:
    """Words that the question itself uses are about the picture."""
    asked = " ".join([tile.question, *tile.options, tile.answer or ""]).casefold()
    return any(
        not re.search(rf"(?<!\w){re.escape(found[0].casefold())}(?!\w)", asked)
        for found in _MENTION.finditer(text)
    )


async def rewrite(search: Search, tile: LabelledTile) -> str | None:
    """The evidence in the model's new words, or None if it gave none that are clean."""
    evidence = tile.record.evidence
    request = Message(role="user", parts=(REWRITE.format(evidence=evidence),))
    try:
        reply = await search.call("reader", [request], max_tokens=256, temperature=0)
    except ModelFailure:
        return None
    text = " ".join(reply.message.text.split())
    rambles = reply.truncated or len(text) > len(evidence) + 80 or text.startswith(("{", "```"))
    return None if not text or rambles or mentions_hint(text, tile) else text


def without_mentions(tile: LabelledTile) -> str:
    """The fallback: the evidence's other sentences, or else just what was sought."""
    sentences = re.split(r"(?<=[.!?;])\s+", tile.record.evidence)
    kept = " ".join(text for text in sentences if not mentions_hint(text, tile)).rstrip(";")
    return kept or (tile.query if tile.record.useful else None) or ""
