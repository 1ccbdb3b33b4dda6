import json
import random

from vps.models.local.drafting import Drafter


def passes(drafter, prompt, reply):
    """How many passes write `reply`, and how many wrong guesses they carry."""
    prompt, reply = list(prompt.encode()), list(reply.encode())
    done = count = wasted = 0
    while done < len(reply):
        guesses = drafter.propose(prompt + reply[:done])
        right = max(n for n in range(len(guesses) + 1) if guesses[:n] == reply[done : done + n])
        done, count, wasted = done + right + 1, count + 1, wasted + len(guesses) - right
    drafter.learn(prompt + reply, len(prompt))
    return count, wasted


def test_a_record_takes_passes_only_where_it_differs_from_earlier_ones():
    drafter, numbers = Drafter(), random.Random(0)
    for _ in range(30):
        record = json.dumps({"useful": True, "box": numbers.sample(range(10, 99), 4), "sure": 1})
        count, wasted = passes(drafter, "Where?", record)
    assert len(record) > 50 and count <= 10 and wasted < len(record)


def test_a_box_is_copied_from_the_prompt():
    box = "[1204, 377, 1530, 642]"
    count, _ = passes(Drafter(), f"Tile 3 has a kite at {box}. Go on.", f"zoom({box})")
    assert count <= len("zoom([120") + 3


def test_nothing_is_guessed_without_evidence():
    assert Drafter().propose([]) == Drafter().propose([1, 2, 3]) == []
