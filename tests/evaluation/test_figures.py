import base64
import csv
import json
import re
from collections import Counter

import pytest
from runs import MARK, is_reader, number_of, policy, read_lines, write_lines, write_tasks
from standin import call, completion, error, standin

from vps.errors import InputError
from vps.evaluation import batch, compare, evaluate, score


def read_table(run):
    with (run / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_run_from_the_command_line(tmp_path, cli):
    kinds = ["near", "far"]
    write_tasks(tmp_path, 4, boxes=[MARK], category=lambda n: kinds[n // 2], site=lambda n: f"s{n}")
    with standin(policy(lambda seen: "red" if number_of(seen.text) else "blue")) as server:
        prices = ["--set", "model.input_price=1", "--set", "model.output_price=1"]
        done = cli("eval", "tasks.jsonl", "--out", "run", "-m", server.model, *prices)
    assert done.returncode == 0, done.stderr
    assert "Accuracy 75.0% (3 of 4; 95% interval [" in done.stdout
    run = tmp_path / "run"
    lines = sorted(read_lines(run / "episodes.jsonl"), key=lambda line: line["id"])
    assert [[line[key] for key in ("id", "replicate", "answer", "status")] for line in lines] == [
        [f"q{n}", 1, "red" if n else "blue", "answered"] for n in range(4)
    ]
    summary = json.loads((run / "summary.json").read_text())
    assert [summary[key] for key in ("total", "correct", "unfinished", "sd")] == [4, 3, 0, None]
    assert {k: v["accuracy"] for k, v in summary["categories"].items()} == {"near": 50, "far": 100}
    assert [summary["usage"][role]["calls"] for role in ("main", "reader")] == [12, 36]
    tokens = sum(u["input_tokens"] + u["output_tokens"] for u in summary["usage"].values())
    assert summary["cost"] == pytest.approx(tokens / 1e6)
    assert summary["tools"]["zoom_in"] == {"calls": 4, "failed": 0, "episodes": 4}
    assert 0 < summary["latency"]["max"] <= summary["seconds"]
    hits = summary["localisation"]
    assert [hits[f"{kind}_hit_rate"] for kind in ("reader", "reader_box", "zoom")] == [100] * 3
    assert (hits["useful_recall"], hits["tiles"]) == (100, 36)
    assert hits["confidence_auc"] > 0.9
    assert [(row["id"], row["site"]) for row in read_table(run)] == [
        (f"q{n}", f"s{n}") for n in range(4)
    ]
    assert "You inspect one tile" in (run / "config.json").read_text()


def test_targets_that_were_missed(tmp_path):
    tasks = write_tasks(tmp_path, 2, boxes=lambda n: [MARK if n else (20, 20, 60, 50)])
    with standin(policy()) as server:
        hits = evaluate(tasks, tmp_path / "run", model=server.model).localisation
    assert (hits.reader_hit_rate, hits.zoom_hit_rate, hits.useful_recall < 100) == (50, 50, True)


def test_replicates_are_seeded_and_give_pass_at_k(tmp_path):
    def answer(seen):  # task n is right in n of the 3 replicates
        return "red" if seen.body["seed"] - 7 < number_of(seen.text) else "blue"

    tasks = write_tasks(tmp_path, 4)
    with standin(policy(answer)) as server:
        summary = evaluate(
            tasks, tmp_path / "run", model=server.model, strategy="direct", replicates=3, seed=7
        )
    assert (summary.total, summary.accuracy, summary.sd) == (12, 50, 25)
    assert summary.replicates.accuracies == [75, 50, 25]
    assert (summary.replicates.pass_at[1], summary.replicates.pass_at[3]) == (50, 75)
    assert summary.replicates.mixed == 50
    assert summary.replicates.disagreement == pytest.approx(100 / 3)


def test_circular_eval_exposes_a_model_that_always_says_a(tmp_path):
    def answer(seen):
        return "red" if number_of(seen.text) else "A"

    tasks = write_tasks(tmp_path, 3, options=["red", "green", "blue"])
    with standin(policy(answer)) as server:
        summary = evaluate(
            tasks, tmp_path / "run", model=server.model, strategy="direct", circular=True, limit=2
        )
    assert (summary.correct, summary.total) == (4, 6)
    assert (summary.circular.questions, summary.circular.accuracy) == (2, 50)
    assert compare(tmp_path / "run", tmp_path / "run").groups == 2


def test_a_models_failure_is_wrong_and_kept_apart_from_truncation(tmp_path):
    def handler(seen):
        return [
            call("zoom_in", boxes=[0, 0, 0.5, 0.5]),
            "",
            completion("Answer: B\nbecause", finish="length"),
            "Answer: purple, perhaps",
        ][number_of(seen.text)]

    tasks = write_tasks(tmp_path, 4, options=["blue", "red"])
    with standin(handler) as server:
        summary = evaluate(
            tasks, tmp_path / "run", model=server.model, strategy="zoom", preset="paper"
        )
    assert (summary.complete, summary.accuracy, summary.completed.accuracy) == (True, 25, 50)
    assert summary.unfinished_reasons == {"turn_limit": 1, "model_failure": 1}
    assert (summary.truncated["main"], summary.unreadable) == (1, 1)
    assert (summary.tool_calls["failed"].long, summary.tool_calls["completed"].mean) == (1, 0)


def test_an_exclusion_list_shows_both_denominators(tmp_path, cli):
    tasks = write_tasks(tmp_path, 4)
    with standin(policy(lambda seen: "red" if number_of(seen.text) else "blue")) as server:
        evaluate(tasks, tmp_path / "run", model=server.model, strategy="direct")
    (tmp_path / "list.txt").write_text("# ambiguous\nq0  # by id\n\n1.png\n")
    summary = json.loads(cli("score", "run", "--exclude", "list.txt", "--json").stdout)
    kept = summary["after_exclusion"]
    assert [summary["correct"], summary["total"], kept["correct"], kept["total"]] == [3, 4, 2, 2]


@pytest.mark.parametrize("strategy", ["grid", "zoom", "direct", "guided"])
def test_nothing_gold_reaches_a_model(tmp_path, strategy):
    """Two sets that differ in everything but the pixels and the questions send the same bytes."""
    search, sent = policy(), []

    def handler(seen):
        if seen.body.get("logprobs"):
            return completion("Yes", chances={"Yes": 0.5, "No": 0.3, "A": 0.1, "B": 0.05})
        return search(seen) if strategy != "guided" or is_reader(seen) else "mark"

    for side, secret in enumerate(["quokka", "narwhal"]):
        (folder := tmp_path / secret).mkdir()
        rows = read_lines(write_tasks(folder, 2))
        for n, row in enumerate(rows):
            row["image"] = (folder / row["image"]).rename(folder / f"{secret}{n}.png").name
            row |= dict.fromkeys(["group", "category", "target_object", "answer"], secret)
            row |= {"id": f"{secret}{n}", "boxes": [[11 + 400 * side, 13, 77 + 400 * side, 99]]}
            row["crop_image"] = base64.b64encode(secret.encode()).decode()
        rows[1] |= {"options": ["red", "green"], "answer": "AB"[side]}
        tasks = write_lines(folder / "tasks.jsonl", rows)
        with standin(handler) as server:
            assert evaluate(tasks, folder / "run", model=server.model, strategy=strategy).total == 2
        texts = [json.dumps(body) for body in server.requests]
        assert not any(secret in text for text in texts)
        sent.append(Counter(re.sub(r'"(tool_call_)?id": "[^"]*"', "", text) for text in texts))
    assert sent[0] == sent[1]
    assert sent[0]


def test_text_stays_text_in_the_table_the_page_and_the_terminal(tmp_path, cli):
    hostile = '=HYPERLINK("x") <script>alert(1)</script> \x1b[31m[bold]'
    write_tasks(tmp_path, 1, id="@id", category=hostile, status="+1", **{"-column": "-3"})
    with standin(policy(lambda seen: hostile)) as server:
        done = cli("eval", "tasks.jsonl", "--out", "run", "-m", server.model)
    (row,) = read_table(tmp_path / "run")
    assert (row["id"], row["task_status"], row["status"]) == ("'@id", "'+1", "answered")
    assert row["answer"].startswith("'=HYPERLINK")
    assert "-3" in row.values()
    page = (tmp_path / "run" / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert "\x1b" not in done.stdout
    assert "[bold]" in done.stdout


def test_a_batch_over_a_folder_lists_the_file_that_it_could_not_open(tmp_path, cli):
    (photos := tmp_path / "photos").mkdir()
    write_tasks(photos, 2)
    for name in "abcd":
        (photos / f"{name}.jpg").write_bytes(b"no picture")
    with standin(policy()) as server:
        done = cli("batch", "photos", "--question", "Colour?", "--out", "run", "-m", server.model)
    assert done.returncode == 2
    assert "4 stopped by a bad input" in done.stderr
    rows = {row["id"]: (row["status"], row["answer"]) for row in read_table(tmp_path / "run")}
    assert rows["0.png"] == rows["1.png"] == ("answered", "red")
    assert rows["d.jpg"] == ("bad input", "")


def test_tasks_without_gold_are_for_batch(tmp_path):
    tasks = write_tasks(tmp_path, 2, answer=lambda n: None if n else "red")
    with standin(policy()) as server:
        with pytest.raises(InputError, match="'q1' has no answer"):
            evaluate(tasks, tmp_path / "run", model=server.model)
        assert server.count == 0
        summary = batch(tasks, tmp_path / "run", model=server.model)
    assert (summary.complete, summary.total, summary.accuracy) == (True, 2, None)
    with pytest.raises(InputError, match="no gold answer"):
        score(tmp_path / "run")


def test_an_images_questions_are_resampled_together_unless_it_is_the_only_one(tmp_path):
    with standin(policy()) as server:
        for images, groups in [(2, 2), (1, 6)]:
            tasks = write_tasks(tmp_path, 6, image=lambda n, images=images: f"{n % images}.png")
            evaluate(tasks, run := tmp_path / f"run{images}", model=server.model, strategy="direct")
            assert compare(run, run).groups == groups
            assert compare(run, run, by="question").groups == 6


def test_a_server_that_refuses_everything_gives_no_score(tmp_path, cli):
    write_tasks(tmp_path, 2)
    with standin(lambda seen: error(400, "Unknown field foo")) as server:
        run = cli("eval", "tasks.jsonl", "--out", "run", "-m", server.model, "--strategy", "direct")
    assert run.returncode == 1 and "Unknown field foo" in run.stderr
    assert json.loads((tmp_path / "run/summary.json").read_text())["total"] == 0


def test_refused_requests_that_count_as_wrong_name_their_cause(tmp_path, cli):
    write_tasks(tmp_path, 3)
    replies = iter(["Answer: red"])
    with standin(lambda seen: next(replies, error(400, "Unknown field foo"))) as server:
        flags = "-m", server.model, "--strategy", "direct", "--concurrency", 1
        run = cli("eval", "tasks.jsonl", "--out", "run", *flags)
    assert "2 × no answer" in run.stderr
    assert "Unknown field foo" in (tmp_path / "run/report.html").read_text().partition("<table")[0]


def test_a_forced_grid_comes_first_and_leaves_no_zoom(tmp_path, cli):
    write_tasks(tmp_path, 1)
    with standin(policy()) as server:
        forced = ["-m", server.model, "--set", "forced_grid=true"]
        done = cli("eval", "tasks.jsonl", "--out", "run", *forced)
    assert done.returncode == 0, done.stderr
    (line,) = read_lines(tmp_path / "run" / "episodes.jsonl")
    assert line["correct"]
    assert [len(step["tiles"]) for step in line["episode"]["steps"]] == [9]
    assert [seen.tools for seen in server.seen if seen.tools] == [["grid_search"]]
    assert [seen.body["temperature"] for seen in server.seen if is_reader(seen)] == [0] * 9
