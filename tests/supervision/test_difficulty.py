"""Prompts sorted by their rollouts, for each role."""

import itertools
import json
import re

import pytest
from sight import RED, draw, spot
from standin import error, standin

from vps.errors import InputError
from vps.evaluation import evaluate
from vps.settings import load_settings
from vps.supervision.difficulty import Filter, filter_tasks, filter_tiles, player
from vps.supervision.examples import read_tiles
from vps.supervision.tiles import TileOptions, label_tiles
from vps.tasks import load_tasks

MARK = [100, 100, 200, 200]
RIGHT_OF_FOUR = {"never": 0, "sometimes": 2, "always": 4, "held": 0}


@pytest.fixture
def tasks(tmp_path):
    draw(tmp_path / "a.png", (1200, 900), [MARK])
    draw(tmp_path / "b.png", (1200, 900), [[900, 700, 1000, 800]])
    asked = {"options": ["red", "blue"], "answer": "red", "boxes": [MARK], "note": "kept"}
    rows = [
        {"id": name, "question": f"Colour ({name})?", "image": "a.png", "split": "train"} | asked
        for name in RIGHT_OF_FOUR
    ]
    rows[-1] |= {"image": "b.png", "split": "validation"}
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tmp_path / "tasks.jsonl"


def is_right(seen, turn):
    return turn % 4 < RIGHT_OF_FOUR[re.search(r"Colour \((\w+)", seen.text)[1]]


def answers(seen):
    return f"Answer: {'A' if is_right(seen, seen.body['seed']) else 'B'}"


def test_tasks_are_sorted_and_validation_stays_whole(tasks, tmp_path):
    with standin(answers) as server:
        agent = player(load_settings(model=server.model), "model")
        manifest = filter_tasks(tasks, tmp_path / "out", agent, Filter())
    assert [seen.body["temperature"] for seen in server.seen] == [1] * 12
    assert manifest.counts == {"all-wrong": 1, "mixed": 1, "all-correct": 1}
    assert manifest.kept == {"mixed": 1, "validation": 1}
    given = {task.id: task for task in load_tasks(tasks)}
    kept = list(load_tasks(tmp_path / "out/tasks.jsonl"))
    assert [task.id for task in kept] == ["sometimes", "held"]
    for task in kept:
        assert task.image.samefile(given[task.id].image)
        assert (task.answer, task.boxes, task.extra) == ("A", [tuple(MARK)], given[task.id].extra)

    harder = Filter(keep=["all-wrong", "mixed"])
    again = filter_tasks(tasks, tmp_path / "hard", tmp_path / "out", harder)
    assert [row.id for row in again.dropped] == ["always"]


def test_a_stored_run_serves_only_the_tasks_that_it_asked(tasks, tmp_path):
    with standin(answers) as server:
        evaluate(tasks, tmp_path / "run", model=server.model, replicates=3, seed=0)
    with pytest.raises(InputError, match="3 of the 4"):
        filter_tasks(tasks, tmp_path / "out", tmp_path / "run", Filter(replicates=4))
    tasks.write_text(tasks.read_text().replace("(always)", "(reworded)"))
    manifest = filter_tasks(tasks, tmp_path / "out", tmp_path / "run", Filter())
    assert manifest.counts == {"all-wrong": 1, "mixed": 1}
    assert [row.id for row in manifest.unfinished] == ["always"]


def test_another_runs_episodes_are_sorted_afresh(tasks, tmp_path):
    said, counts = [], []
    with standin(lambda _: said[-1]) as server:
        for letter in "AB":
            said.append(f"Answer: {letter}")
            evaluate(tasks, tmp_path / letter, model=server.model, replicates=2)
            counts.append(filter_tasks(tasks, tmp_path / "out", tmp_path / letter, Filter()).counts)
    assert counts == [{"all-correct": 3}, {"all-wrong": 3}]


def test_a_task_without_an_answer_is_dropped_unasked(tasks, tmp_path):
    tasks.write_text(tasks.read_text().replace('"answer": "red", ', "", 1))
    with standin(answers) as server:
        agent = player(load_settings(model=server.model), "model")
        manifest = filter_tasks(tasks, tmp_path / "out", agent, Filter(replicates=2))
    assert (manifest.dropped[0].reason, manifest.unfinished) == ("the task has no gold answer", [])
    assert not any("(never)" in seen.text for seen in server.seen)


def test_tiles_are_sorted_by_local_reward_and_an_outage_is_no_wrong_reply(tasks, tmp_path):
    down = ["never"]

    def reads(seen):
        if down and f"({down[0]})" in seen.text:
            return error(503, "busy")
        box = spot(seen.images[0], RED)
        record = {"evidence": "", "useful": bool(box), "priority": 3, "candidate_answer": None}
        text = json.dumps(record | {"bbox": box, "confidence": 1})
        turn = next(turns.setdefault((seen.text, *seen.image_urls), itertools.count()))
        return text if is_right(seen, turn) else f"Well: {text}"

    turns = {}
    with standin(reads) as server:
        settings = load_settings(model={"name": server.model, "retries": 0})
        label_tiles(tasks, tmp_path / "tiles", settings, TileOptions(grids=[3]))
        run = tmp_path / "tiles", tmp_path / "out", player(settings, "reader"), Filter()
        first = filter_tiles(*run)
        assert [row.id for row in first.unfinished] == ["never"] and "all-wrong" not in first.counts
        down.clear()
        manifest = filter_tiles(*run)
    assert manifest.counts == {"all-wrong": 2, "mixed": 2, "all-correct": 2}
    assert not any("response_format" in seen.body for seen in server.seen)
    seeds = {body["seed"] for body in server.requests}
    assert len(seeds) == 6 * 4 and max(seeds) < 2**31
    wanted = [t for t in read_tiles(tmp_path / "tiles") if t.task in ("sometimes", "held")]
    assert list(read_tiles(tmp_path / "out")) == wanted


def test_a_policy_that_cannot_vary_is_refused():
    with pytest.raises(InputError, match="must differ"):
        player(load_settings(model={"name": "any", "temperature": 0}), "model")
