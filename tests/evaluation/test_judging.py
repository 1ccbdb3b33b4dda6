import json

import pytest
from runs import number_of, policy, write_tasks
from standin import error, standin

from vps.errors import Outage
from vps.evaluation import compare, evaluate, score
from vps.evaluation.judging import read_verdict

DOWN = error(503, "The judge is down", {"retry-after-ms": 1})
painter = policy(lambda seen: ["red", "crimson", "blue", ""][number_of(seen.text) % 4])


def fair(seen):
    case = json.loads(seen.text.splitlines()[-1])
    assert case["reference"] == "red"
    return "No." if "blue" in case["reply"] else "Yes."


def run(folder, server, **options):
    tasks = folder / "tasks.jsonl"
    return evaluate(tasks, folder / "run", model=server.model, strategy="direct", **options)


def test_the_judge_sees_every_answer_and_is_named(tmp_path):
    write_tasks(tmp_path, 4)
    with standin(painter) as server, standin(fair, name="fair") as judge:
        summary = run(tmp_path, server, judge=judge.model)
    assert (summary.correct, summary.total, judge.count) == (2, 4, 3)
    assert summary.scorer.startswith("fair")
    spent = summary.usage["judge"]
    assert (spent.calls, spent.input_tokens) == (3, sum(seen.tokens for seen in judge.seen))
    assert compare(tmp_path / "run", tmp_path / "run").a.accuracy == 50


@pytest.mark.parametrize("trouble", [DOWN, "It depends."])
def test_a_judges_trouble_is_no_wrong_answer_and_loses_no_episode(tmp_path, trouble):
    write_tasks(tmp_path, 4)
    with standin(painter) as server, standin(lambda seen: trouble or fair(seen)) as judge:
        summary = run(tmp_path, server, judge=judge.model)
        assert (summary.complete, summary.accuracy, summary.unjudged) == (False, None, 3)
        trouble = None
        assert run(tmp_path, server, judge=judge.model).accuracy == 50
    assert server.count == 4


def test_a_missing_judge_fails_before_any_question(tmp_path):
    write_tasks(tmp_path, 1)
    with standin(painter) as server:
        with standin(fair) as gone:
            pass
        with pytest.raises(Outage):
            run(tmp_path, server, judge=gone.model)
        assert server.count == 0


def test_a_run_is_scored_again_from_its_folder_alone(tmp_path, cli):
    tasks, folder = write_tasks(tmp_path, 4), tmp_path / "run"
    with standin(painter) as server:
        assert run(tmp_path, server).correct == 1
    for path in [tasks, *tmp_path.glob("*.png")]:
        path.unlink()
    down = True
    with standin(lambda seen: DOWN if down and "blue" in seen.text else fair(seen)) as judge:
        before = (folder / "episodes.jsonl").read_bytes()
        with pytest.raises(Outage, match="old scores stay"):
            score(folder, judge=judge.model)
        assert (folder / "episodes.jsonl").read_bytes() == before
        down = False
        judge.seen.clear()
        assert "(2 of 4;" in cli("score", "run", "--judge", judge.model).stdout
        assert len(judge.seen) == 1
    assert score(folder, exclude=["q0"]).correct == 2
    assert (score(folder, rules=True).correct, score(folder).scorer) == (1, "rules")


def test_scoring_again_stops_at_a_cap_and_goes_on_under_a_higher_one(tmp_path):
    write_tasks(tmp_path, 4)
    with standin(painter) as server, standin(fair) as judge:
        run(tmp_path, server)
        for _ in range(2):
            with pytest.raises(Outage, match="raise --max-tokens"):
                score(tmp_path / "run", judge=judge.model, max_tokens=1, concurrency=1)
            assert judge.count == 1
        assert (score(tmp_path / "run", judge=judge.model).correct, judge.count) == (2, 3)


def test_the_rules_read_the_reply_itself_for_several_letters(tmp_path):
    write_tasks(tmp_path, 1, options=["red", "green", "blue"], answer="A,C")
    with standin(lambda seen: "Answer: A. red, C. blue\nEvidence: none") as server:
        assert run(tmp_path, server).correct == 1


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("yes", True),
        ("**No.**", False),
        ("Yes, it says no parking.", True),
        ("No, it is not correct.", False),
        ("The reply says yes, the reference no.\n\nVerdict: no", False),
        ("No difference in meaning, so the reply is correct.", True),
        ("The reply is not correct.", False),
        ('{"correct": false, "why": "yes"}', False),
        ("Judgement: 1", True),
        ("INCORRECT", False),
        ("**Answer:** Yes", True),
        ("The reference answer: no", None),
        ("No idea", None),
        ("The reply says yes", None),
        ("", None),
    ],
)
def test_verdicts(text, verdict):
    assert read_verdict(text) is verdict


def test_the_cost_includes_the_judge_and_is_unknown_without_its_prices(tmp_path):
    tasks = write_tasks(tmp_path, 4)
    prices = ["model.input_price=1", "model.output_price=1"]
    with standin(painter) as server, standin(fair, name="fair") as judge:
        models = {"model": server.model, "judge": judge.model, "strategy": "direct"}
        partly = evaluate(tasks, tmp_path / "partly", assignments=prices, **models)
        prices += ["judge.input_price=10", "judge.output_price=10"]
        summary = evaluate(tasks, tmp_path / "run", assignments=prices, **models)
    answering, judging = summary.usage["main"].tokens / 1e6, summary.usage["judge"].tokens / 1e5
    assert (summary.answering_cost, summary.judging_cost) == pytest.approx((answering, judging))
    assert summary.cost == pytest.approx(answering + judging)
    assert (partly.cost, partly.answering_cost) == (None, pytest.approx(answering))
