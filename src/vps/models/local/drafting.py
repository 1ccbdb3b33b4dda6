"""Guesses at how a reply goes on, which a model can check many at a time in one pass."""

from collections import Counter
from collections.abc import Sequence

_ORDERS = (16, 8, 4, 3, 2, 1)  # tokens of context, longest first
_CONTEXTS = 100_000  # remembered at most
_LONGEST = 64


class Drafter:
    """Guesses from n-grams of earlier replies and of the text so far.

    Tokens are held as characters, so that searching for a run of them is searching a string.
    """

    def __init__(self) -> None:
        self._followers: dict[str, Counter[str]] = {}

    def learn(self, ids: Sequence[int], start: int = 0) -> None:
        """Remember a reply that begins at `start`, after (the end of) its prompt."""
        if len(self._followers) > _CONTEXTS:
            self._followers.clear()
        text = "".join(map(chr, ids))
        for place in range(start, len(text)):
            for order in _ORDERS:
                if order <= place:
                    context = text[place - order : place]
                    self._followers.setdefault(context, Counter())[text[place]] += 1

    def propose(self, ids: Sequence[int], least: float = 0.25) -> list[int]:
        """What may follow a prompt and its reply so far, while the chance of it all is `least`."""
        known = "".join(map(chr, ids))
        tail, chance = known[-_ORDERS[0] :], 1.0
        guesses: list[int] = []
        while len(guesses) < _LONGEST:
            own, token = self._recalled(tail)
            if own < 0.9:
                own, token = max((own, token), _copied(tail, known))
            if (chance := chance * own) < least or not token:
                break
            guesses.append(ord(token))
            tail = (tail + token)[-_ORDERS[0] :]
        return guesses

    def _recalled(self, tail: str) -> tuple[float, str]:
        """The usual next token in replies, and its chance."""
        found = [seen for order in _ORDERS if (seen := self._followers.get(tail[-order:]))]
        if not found:
            return 0, ""
        longest, short = found[0], found[-2:][0]
        token = max(longest, key=longest.__getitem__)
        # A long context that was seen once says little where a short one has many followers.
        prior = short[token] / (short.total() + 0.1)
        return (longest[token] + 2 * prior) / (longest.total() + 2), token


def _copied(tail: str, known: str) -> tuple[float, str]:
    """What followed the longest end of `tail` earlier in `known`, and its chance."""
    for order in _ORDERS:
        if order <= len(tail) and (place := known.rfind(tail[-order:], 0, -1)) >= 0:
            return order**2 / (order**2 + 4), known[place + order]
    return 0, ""
