"""The kinds of question. Each puts its subjects into a scene and says what it asks.

Two rules keep them honest. The right option is drawn like the wrong ones, so the options tell
nothing. And every option fits what an overview shows, so only a label can decide between them.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from random import Random
from typing import NamedTuple

from vps.geometry import LARGEST_GRID, SMALLEST_GRID, Box
from vps.tasks.scenes.pen import COLOURS, INK, SYMBOLS, Label
from vps.tasks.scenes.scene import SUBJECT_SIDE, Placed, Scene

# Words in a row blur alike.
_WORDS = [
    "BEACH PEACH REACH BENCH",
    "SHARK SPARK SHARE SPARE",
    "HORSE HOUSE NURSE PURSE",
    "BRAND GRAND BREAD GREED",
    "SHORE SCORE SPORE SNORE",
    "ROUND SOUND POUND FOUND",
    "CRANE GRAPE GRADE CRAZE",
    "BAKER RACER EAGER PAPER",
    "SHEEP SPEED SHEER STEEP",
    "DANCE RANGE BADGE FENCE",
]


class Question(NamedTuple):
    text: str
    options: list[str]
    answer: str
    boxes: list[Box]  # what the answer rests on
    subjects: list[Placed]


Kind = tuple[str, Callable[[Scene, str], Question]]  # a category, and what asks it


def _numbers(rng: Random) -> list[str]:
    """Four that differ in one digit. None has a 1 or a 7, whose outline shows through a blur."""
    digits = "2345689"
    stem, place = "".join(rng.choices(digits, k=3)), rng.randrange(3)
    return [stem[:place] + digit + stem[place + 1 :] for digit in rng.sample(digits, 4)]


def _read(
    scene: Scene,
    name: str,
    noun: str,
    options: list[str],
    *,
    detail: int | None = None,
    spots: list[tuple[int, int]] | None = None,
) -> Question:
    answer = scene.rng.choice(options)
    placed = scene.put(name, Label(answer), detail=detail, spots=spots)
    text = f"What {noun} is written on {scene.theme.label_of.format(name)}?"
    return Question(text, options, answer, [placed.label], [placed])


def _text(scene: Scene, name: str) -> Question:
    return _read(scene, name, "word", scene.rng.choice(_WORDS).split())


def _number(scene: Scene, name: str) -> Question:
    return _read(scene, name, "number", _numbers(scene.rng))


def _easy(scene: Scene, name: str) -> Question:
    detail = max(scene.detail, min(scene.size) // 3 // SUBJECT_SIDE)
    return _read(scene, name, "number", _numbers(scene.rng), detail=detail)


def _seam(scene: Scene, name: str) -> Question:
    """The label lies where four tiles of some grid meet."""
    width, height = scene.size
    corners = [
        (width * i // n, height * j // n)
        for n in range(SMALLEST_GRID, LARGEST_GRID + 1)
        for i, j in product(range(1, n), repeat=2)
    ]
    scene.rng.shuffle(corners)
    return _read(scene, name, "number", _numbers(scene.rng), spots=corners)


def _colour(scene: Scene, name: str) -> Question:
    symbols, colours = scene.rng.sample(SYMBOLS, 4), scene.rng.sample(list(COLOURS), 4)
    row = tuple((symbol, COLOURS[colour]) for symbol, colour in zip(symbols, colours, strict=True))
    placed, asked = scene.put(name, Label(symbols=row)), scene.rng.randrange(4)
    text = f"What colour is the {symbols[asked]} on {scene.theme.label_of.format(name)}?"
    return Question(text, colours, colours[asked], [placed.label], [placed])


def _marked(symbol: str) -> Label:
    return Label(symbols=((symbol, INK),))


def _count(scene: Scene, name: str) -> Question:
    (wanted, *others), count = scene.rng.sample(SYMBOLS, 4), scene.rng.randint(1, 4)
    symbols = [wanted] * count + scene.rng.choices(others, k=5 - count)
    counted = [scene.put(name, _marked(symbol)) for symbol in symbols][:count]
    text = f"On how many {name} labels is there a {wanted}?"
    return Question(text, list("1234"), str(count), [p.label for p in counted], counted)


def _relation(scene: Scene, name: str) -> Question:
    """Two of a kind, at least a third of the scene apart."""
    rng, axis = scene.rng, scene.rng.randrange(2)
    symbols, length = rng.sample(SYMBOLS, 2), scene.size[axis]
    placed = []
    for symbol, third in zip(symbols, (0, 2), strict=True):
        spots = [scene.anywhere() for _ in range(600)]
        spots = [spot for spot in spots if spot[axis] * 3 // length == third]
        placed.append(scene.put(name, _marked(symbol), spots=spots))
    options = [["to the left", "to the right"], ["above", "below"]][axis]
    sides, asked = ["to the left or to the right of", "above or below"][axis], rng.randrange(2)
    this, other = (f"the {name} marked with a {symbols[n]}" for n in (asked, 1 - asked))
    boxes = [p.label for p in placed]
    return Question(f"Is {this} {sides} {other}?", options, options[asked], boxes, placed)


def _lookalike(scene: Scene, name: str, *, absent: bool = False) -> Question:
    """Three of a kind, whose numbers differ in one digit. A fourth such number is on none."""
    rng = scene.rng
    numbers, colours = _numbers(rng), rng.sample(list(COLOURS), 3)
    placed = [scene.put(name, Label(numbers[n]), colour=colours[n]) for n in range(3)]
    options, asked = [*colours, f"there is no such {name}"], 3 if absent else rng.randrange(3)
    text = f"What colour is {scene.theme.colour_of.format(name)} with the number {numbers[asked]}?"
    found = placed[asked : asked + 1]
    return Question(text, options, options[asked], [p.subject for p in found], found)


# Questions take these in turn. Three look-alikes to one absent target make "there is no such…"
# right exactly as often as any other option.
KINDS: list[Kind] = [
    ("text", _text),
    ("colour", _colour),
    ("lookalike", _lookalike),
    ("easy", _easy),
    ("number", _number),
    ("relation", _relation),
    ("absent", partial(_lookalike, absent=True)),
    ("count", _count),
    ("seam", _seam),
    ("lookalike", _lookalike),
    ("lookalike", _lookalike),
]
