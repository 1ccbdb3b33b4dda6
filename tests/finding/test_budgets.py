"""--dry-run, --max-tokens and --max-cost, for ask, find, batch and eval."""

import json
import time

import pytest
from marks import finder, kind, paint
from sight import draw, searcher
from standin import completion, standin

import vps
from vps import evaluation

PRICES = ["--set", "model.input_price=2", "--set", "model.output_price=10"]


def billed(handler, usage=(900, 100)):
    def handle(seen):
        time.sleep(0.01)
        said = handler(seen)
        if isinstance(said, str):
            return completion(said, usage=usage)
        return completion(calls=[said], usage=usage)

    return handle


@pytest.fixture
def field(tmp_path):
    """One picture of 20 tiles and 5 marks."""
    marks = [(x, 100, x + 40, 140) for x in range(100, 4000, 800)]
    return paint(tmp_path / "field.tif", (4400, 3500), marks)


@pytest.fixture
def tasks(tmp_path):
    with (tmp_path / "tasks.jsonl").open("w") as file:
        for n in range(3):
            draw(tmp_path / f"{n}.png", (900, 600), [(100 + n, 100, 130, 130)])
            print(json.dumps({"image": f"{n}.png", "question": "Hue?", "answer": "red"}), file=file)
    return tmp_path / "tasks.jsonl"


def test_a_dry_run_of_find_calls_nothing_and_holds_what_is_then_spent(cli, field, tmp_path):
    with standin(finder()) as server:
        command = ["find", field, "--what", "mark", "--json", "--out", "run", "-m", server.model]
        told = json.loads(cli(*command, *PRICES, "--dry-run").stdout)
        assert not server.count and not (tmp_path / "run").exists()
        spent = json.loads(cli(*command, *PRICES).stdout)
        assert "Left to run: 0" in cli(*command[:4], *command[5:], "--dry-run").stdout
    assert told["scan_calls"] == list(map(kind, server.seen)).count("scan") == 20
    tokens = sum(use["input_tokens"] + use["output_tokens"] for use in spent["usage"].values())
    for name, amount in {"calls": server.count, "tokens": tokens, "cost": spent["cost"]}.items():
        assert told[name][0] <= amount <= told[name][1]


@pytest.mark.parametrize(("cap", "each"), [("tokens", 1000), ("cost", 0.0028)])
def test_a_cap_stops_inside_a_picture_and_nothing_is_paid_twice(field, tmp_path, cap, each):
    with standin(billed(finder())) as server:
        model = {"name": server.model, "input_price": 2, "output_price": 10, "concurrency": 3}
        options = {"out": tmp_path / "run", "model": model}
        for calls in (6, 6, 14):
            found = vps.find(field, "mark", **{f"max_{cap}": calls * each}, **options)
            assert calls <= server.count <= calls + 3
            assert not found.complete and f"--max-{cap}" in found.stopped
        found = vps.find(field, "mark", **{f"max_{cap}": 100 * each}, **options)
    assert found.complete and (len(found.objects), server.count) == (5, 1 + 20 + 5)


def test_a_cap_holds_on_a_server_that_counts_no_tokens(cli, field):
    with standin(billed(finder(), usage=None)) as server:
        limits = ["--max-tokens", 3000, "--concurrency", 2]
        done = cli("find", field, "--what", "mark", "-m", server.model, *limits)
    assert done.returncode == 1 and "raise --max-tokens" in done.stderr and server.count <= 5


def test_a_cap_holds_for_one_question_too(field):
    with standin(billed(searcher())) as server:
        result = vps.ask(field, "Hue?", model=server.model, max_tokens=3000, concurrency=2)
    assert result.status == "unfinished" and "--max-tokens" in result.reason and server.count <= 5


def test_a_cap_stops_an_eval_and_its_judge_and_counts_nothing_as_wrong(tasks, tmp_path):
    with standin(billed(searcher())) as server, standin(billed(lambda seen: "yes")) as judge:
        options = {"model": server.model, "judge": judge.model, "concurrency": 2}
        for calls in (10, 45):
            summary = evaluation.evaluate(
                tasks, tmp_path / "run", max_tokens=calls * 1000, **options
            )
            assert calls <= server.count + judge.count <= calls + 2
            assert not summary.complete and not summary.unfinished
        summary = evaluation.evaluate(tasks, tmp_path / "run", **options)
    assert (summary.correct, server.count, judge.count) == (3, 3 * (3 + 16), 3)
    assert not (tmp_path / "run" / "unfinished").exists()


@pytest.mark.parametrize("command", ["eval", "batch"])
def test_the_commands_estimate_and_stop(cli, tasks, command):
    with standin(searcher()) as server:
        run = [command, tasks, "--out", "run", "-m", server.model, *PRICES]
        told = json.loads(cli(*run, "--dry-run", "--json").stdout)
        assert (server.count, told["searches"], told["calls"]) == (0, 3, [3, 3 * (15 + 400)])
        assert 0 < told["cost"][0] < told["cost"][1]
        done = cli(*run, "--max-cost", 0.001)
    assert done.returncode == 1 and "raise --max-cost" in done.stderr


def test_one_call_for_each_question_is_estimated_closely(tasks, tmp_path):
    with standin(lambda seen: "Answer: red") as server:
        options = {"model": server.model, "strategy": "direct"}
        told = evaluation.estimate_run(tasks, **options)
        spent = evaluation.batch(tasks, tmp_path / "run", **options).usage["main"]
    assert told.to_dict()["calls"] == [3, 3] and "input_price" in str(told)
    assert told.least["main"].tokens == pytest.approx(spent.tokens, rel=0.1)
