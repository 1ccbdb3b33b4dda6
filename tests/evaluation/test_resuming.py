import asyncio
import base64
import csv
import json
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from runs import is_reader, number_of, policy, read_lines, write_lines, write_tasks
from standin import call, completion, error, standin

from vps.errors import InputError, Outage
from vps.evaluation import compare, estimate_run, evaluate, merge, score
from vps.images import open_picture

DOWN = error(503, "Down for repairs", {"retry-after-ms": 1})


def asked(server):
    numbers = sorted(number_of(seen.text) for seen in server.seen)
    server.seen.clear()
    return numbers


def ids(run):
    return sorted(line["id"] for line in read_lines(run / "episodes.jsonl"))


def direct(server, tasks, name="run", **options):
    return evaluate(tasks, tasks.parent / name, model=server.model, strategy="direct", **options)


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_loses_and_repeats_nothing(tmp_path, cli, blow):
    stuck = True

    async def handler(seen):
        while stuck and number_of(seen.text) >= 3:
            await asyncio.sleep(0.02)
        return "Answer: red"

    write_tasks(tmp_path, 6)
    episodes = tmp_path / "run" / "episodes.jsonl"
    with standin(handler) as server:
        command = ["eval", "tasks.jsonl", "--out", "run", "-m", server.model]
        with subprocess.Popen(
            [Path(sys.executable).with_name("vps"), *command], cwd=tmp_path
        ) as first:
            try:
                deadline = time.monotonic() + 60
                while server.count < 6 or episodes.read_text().count("\n") < 3:
                    assert time.monotonic() < deadline
                    time.sleep(0.02)
                with pytest.raises(InputError, match=rf"Another process \({first.pid} on"):
                    evaluate(tmp_path / "tasks.jsonl", tmp_path / "run", model=server.model)
            finally:
                first.send_signal(blow)
        assert first.returncode in (130, -signal.SIGKILL)
        with episodes.open("a") as file:
            file.write('{"version":1,"id":"q4","repl')
        stuck = False
        server.seen.clear()
        assert cli(*command).returncode == 0
        assert asked(server) == [3, 4, 5]
    assert ids(tmp_path / "run") == [f"q{n}" for n in range(6)]


def test_a_killed_episode_goes_on_from_its_last_reply(tmp_path):
    doomed = []

    def handler(seen):
        if seen.results and doomed:
            doomed.pop().kill()
        return "Answer: red" if seen.results else call("zoom_in", boxes=[0, 0, 0.5, 0.5])

    tasks = write_tasks(tmp_path, 1)
    with standin(handler) as server:
        command = ["eval", tasks, "--out", tmp_path / "run", "-m", server.model]
        with subprocess.Popen([Path(sys.executable).with_name("vps"), *command]) as first:
            doomed.append(first)
        assert first.returncode == -signal.SIGKILL
        summary = evaluate(tasks, tmp_path / "run", model=server.model)
    assert [bool(seen.results) for seen in server.seen] == [False, True, True]
    assert (summary.correct, summary.usage["main"].calls) == (1, 2)


def test_a_full_disk_gives_one_sentence_and_resumes(tmp_path, cli):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    tasks = write_tasks(tmp_path, 20)
    with standin(policy()) as server:
        command = [
            "eval",
            "tasks.jsonl",
            "--out",
            "run",
            "-m",
            server.model,
            "--strategy",
            "direct",
        ]
        full = cli(*command, preexec_fn=small_disk)
        assert (full.returncode, full.stderr.count("\n")) == (2, 1), full.stderr
        assert "Cannot write run/episodes.jsonl" in full.stderr
        *whole, _ = (tmp_path / "run" / "episodes.jsonl").read_text().split("\n")
        saved = {json.loads(line)["position"] for line in whole}
        server.seen.clear()
        assert direct(server, tasks).correct == 20
        assert saved
        assert not saved & set(asked(server))
    assert len(ids(tmp_path / "run")) == 20


def test_an_outage_stops_the_run_early_and_is_no_low_score(tmp_path, cli):
    down = True
    tasks = write_tasks(tmp_path, 30)
    with standin(lambda seen: DOWN if down and number_of(seen.text) > 1 else "red") as server:
        flags = ["-m", server.model, "--strategy", "direct", "--concurrency", 2, "--json"]
        stopped = cli("eval", "tasks.jsonl", "--out", "run", *flags)
        summary = json.loads(stopped.stdout)
        assert stopped.returncode == 1
        assert "Down for repairs" in stopped.stderr
        assert [summary[key] for key in ("complete", "total", "accuracy")] == [False, 2, 100]
        assert 3 <= summary["outages"] < 10
        down = False
        server.seen.clear()
        resumed = direct(server, tasks)
        assert asked(server) == list(range(2, 30))
    assert (resumed.complete, resumed.correct, resumed.outages) == (True, 30, 0)


def test_tasks_that_always_bring_the_server_down_do_not_hold_up_the_rest(tmp_path):
    tasks = write_tasks(tmp_path, 10)
    with standin(lambda seen: DOWN if number_of(seen.text) < 4 else "red") as server:
        summaries = [direct(server, tasks, concurrency=1) for _ in range(2)]
    assert (summaries[1].total, summaries[1].complete) == (6, False)


def test_a_tile_lost_to_an_outage_sets_the_episode_aside(tmp_path):
    search = policy(lambda seen: "blue")

    def handler(seen):
        return DOWN if is_reader(seen) and "r3c3" in seen.text else search(seen)

    with standin(handler) as server:
        summary = evaluate(write_tasks(tmp_path, 1), tmp_path / "run", model=server.model)
    assert (summary.total, summary.outages, summary.accuracy) == (0, 1, None)


def test_a_server_that_hangs_is_an_outage_not_a_slow_model(tmp_path):
    async def hang(seen):
        await asyncio.sleep(60)

    with standin(hang) as server:
        summary = direct(server, write_tasks(tmp_path, 2), limits={"seconds": 0.3})
    assert (summary.total, summary.outages) == (0, 2)


def test_other_settings_are_refused_by_name_but_limits_are_not(tmp_path):
    tasks = write_tasks(tmp_path, 4)
    with standin(policy()) as server:
        direct(server, tasks, limit=2)
        for change, named in [
            ({"strategy": "zoom"}, 'strategy is "direct" there and "zoom" here'),
            ({"seed": 1}, "seed is unset there and 1 here"),
            ({"model": {"name": server.model, "temperature": 0.5}}, r"model\.temperature is"),
            ({"judge": server.model}, "vps score changes"),
        ]:
            with pytest.raises(InputError, match=named):
                same = {"model": server.model, "strategy": "direct"}
                evaluate(tasks, tmp_path / "run", **same | change)
        summary = direct(server, tasks, replicates=2, concurrency=3, limits={"tokens": 99_000})
        assert (summary.total, server.count) == (8, 8)
        assert direct(server, tasks, limit=1).total == 8


def slow_on_odd_marks(seen):
    """Those take three zooms, and a guess if the search must end sooner."""
    zooms = len(seen.results)
    if number_of(seen.text) % 2 == 0 or zooms == 3:
        return completion("Answer: red", usage=(999, 1))
    if seen.body.get("tool_choice") == "none":
        return completion("Answer: blue", usage=(999, 1))
    return completion(calls=[call("zoom_in", boxes=[[0, 0, 0.3 + zooms / 5, 0.5]])], usage=(999, 1))


def test_a_raised_limit_asks_again_what_it_had_cut_short(tmp_path):
    tasks, run = write_tasks(tmp_path, 4), tmp_path / "run"
    with standin(slow_on_odd_marks) as server:
        same = {"model": server.model, "strategy": "zoom"}
        assert evaluate(tasks, run, limits={"turns": 2}, **same).accuracy == 50
        server.seen.clear()
        for limits in ({"turns": 1}, {"turns": 2, "seconds": 9999}):
            assert evaluate(tasks, run, limits=limits, **same).complete and not server.seen
        assert estimate_run(tasks, run, **same).searches == 2
        assert evaluate(tasks, run, limit=2, **same).correct == 3
        assert evaluate(tasks, run, **same).accuracy == 100
        assert asked(server) == [1] * 4 + [3] * 4
    assert len(read_lines(run / "superseded.jsonl")) == 2


def test_a_raised_limit_survives_a_kill_and_caps_count_each_episode_once(tmp_path):
    tasks, run = write_tasks(tmp_path, 2), tmp_path / "run"
    with standin(slow_on_odd_marks) as server:
        same = {"model": server.model, "strategy": "zoom"}
        evaluate(tasks, run, limits={"turns": 2}, **same)
        before = (run / "episodes.jsonl").read_bytes()
        for _ in range(2):
            assert not evaluate(tasks, run, max_tokens=3000, **same).complete
        assert server.count == 3
        (run / "episodes.jsonl").write_bytes(before)  # as if killed before it was rewritten
        assert evaluate(tasks, run, max_tokens=6001, **same).accuracy == 100
    assert len(read_lines(run / "superseded.jsonl")) == 1


def test_more_reader_calls_ask_again_where_a_grid_was_refused(tmp_path):
    tasks, run = write_tasks(tmp_path, 1), tmp_path / "run"

    def handler(seen):
        if is_reader(seen):
            return policy()(seen)
        return "Answer: red" if seen.results else call("grid_search", n=3, query="mark 0")

    with standin(handler) as server:
        for calls, reads in [(3, False), (40, True)]:
            summary = evaluate(tasks, run, model=server.model, limits={"reader_calls": calls})
            assert bool(summary.usage["reader"].calls) == reads


def test_a_folder_with_other_things_is_left_alone(tmp_path):
    tasks = write_tasks(tmp_path, 2)
    other = write_tasks(tmp_path, 2, "other.jsonl", question="And mark 9?")
    (tmp_path / "results.csv").write_text("mine")
    with standin(policy()) as server:
        with pytest.raises(InputError, match="belongs to no run"):
            direct(server, tasks, ".")
        direct(server, tasks)
        with pytest.raises(InputError, match="run of other tasks"):
            direct(server, other)
        direct(server, other, "second")
    assert (tmp_path / "results.csv").read_text() == "mine"
    with pytest.raises(InputError, match="no row in common"):
        compare(tmp_path / "run", tmp_path / "second")


def test_resuming_goes_by_content(tmp_path):
    tasks = write_tasks(tmp_path, 5, id=None)
    rows = read_lines(tasks)
    with standin(policy()) as server:
        direct(server, write_lines(tasks, rows[1:]))
        server.seen.clear()
        rows[1]["answer"] = "green"
        rows[2]["question"] = "Shade of mark 2?"
        shutil.copy(tmp_path / "0.png", tmp_path / "3.png")
        summary = direct(server, write_lines(tasks, rows))  # every id has moved by one
        assert asked(server) == [0, 2, 3]
    assert (summary.total, summary.correct, len(set(ids(tmp_path / "run")))) == (5, 4, 5)
    assert len(read_lines(tmp_path / "run" / "superseded.jsonl")) == 2


def test_shards_merge_into_the_whole_run_with_their_images(tmp_path, cli):
    write_tasks(tmp_path, 2)
    tasks = tmp_path / "hr_bench_4k.tsv"
    with tasks.open("w", newline="") as file:
        table = csv.writer(file, delimiter="\t")
        table.writerow(
            ["index", "question", "answer", *"ABCD", "category", "cycle_category", "image"]
        )
        for n in range(8):
            image = base64.b64encode((tmp_path / f"{n // 4}.png").read_bytes()).decode()
            table.writerow(
                [n, f"Is mark {n // 4}?", "AABA"[n % 4], *"wxyz", "single", n % 4, image]
            )
    with standin(lambda seen: "A") as first, standin(lambda seen: "A") as second:
        direct(first, tasks, "one", shard=(1, 2))
        direct(second, tasks, "two", shard=(2, 2))
        direct(second, tasks, "seeded", shard=(2, 2), seed=1)
        for names, problem in [("one", "2/2 is missing"), ("one seeded", "seed is unset")]:
            with pytest.raises(InputError, match=problem):
                merge([tmp_path / name for name in names.split()], tmp_path / "whole")
        assert cli("merge", "one", "two", "--out", "whole").returncode == 0
        shutil.rmtree(tmp_path / "one")
        summary = direct(first, tasks, "whole")
        assert first.count == 4
    assert (summary.complete, summary.correct, summary.total) == (True, 6, 8)
    assert (summary.circular.questions, summary.circular.accuracy) == (2, 0)
    for line in read_lines(tmp_path / "whole" / "episodes.jsonl"):
        assert Path(line["episode"]["sources"][0]["path"]).is_file()


@pytest.mark.parametrize("strategy", ["direct", "grid"])
def test_the_server_is_filled_to_its_limit_and_progress_is_told(tmp_path, strategy):
    async def handler(seen):
        for _ in range(40):  # a busy machine is slow to fill it
            await asyncio.sleep(0.25)
            if server.peak >= 8:
                break
        return "red"

    updates = []
    with standin(handler) as server:
        options = {"model": server.model, "strategy": strategy, "concurrency": 8}
        evaluate(write_tasks(tmp_path, 24), tmp_path / "run", on_progress=updates.append, **options)
    assert server.peak == 8
    assert [update.done for update in updates] == list(range(25))
    assert (updates[-1].correct, updates[-1].tokens > 0) == (24, True)


def test_moved_pictures_are_found_again_without_asking_again(tmp_path):
    (tmp_path / "old").mkdir()
    with standin(policy()) as server:
        direct(server, write_tasks(tmp_path / "old", 2))
        direct(server, (tmp_path / "old").rename(tmp_path / "new") / "tasks.jsonl")
    assert server.count == 2
    for line in read_lines(tmp_path / "new" / "run" / "episodes.jsonl"):
        assert Path(line["episode"]["sources"][0]["path"]).is_file()


def test_tasks_that_ask_the_same_keep_their_own_episodes(tmp_path):
    tasks = write_tasks(tmp_path, 6, image="0.png", question="Colour of mark 0?")
    with standin(policy()) as server:
        for _ in range(2):
            evaluate(tasks, tmp_path / "run", model=server.model, strategy="direct", shard=(2, 2))
    saved = read_lines(tmp_path / "run/episodes.jsonl")
    assert (sorted(line["id"] for line in saved), server.count) == (["q1", "q3", "q5"], 3)


def test_a_server_that_is_down_from_the_start_leaves_a_summary(tmp_path):
    tasks = write_tasks(tmp_path, 3)
    with standin(policy()) as gone:
        pass
    with pytest.raises(Outage):
        direct(gone, tasks)
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    keys = "complete", "planned", "total", "outages", "accuracy"
    assert [summary[key] for key in keys] == [False, 3, 0, 1, None]
    with standin(policy()) as server:
        assert direct(server, tasks).complete
    with pytest.raises(Outage):
        direct(gone, tasks)
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["correct"] == 3


@pytest.mark.parametrize(("change", "tiles"), [({}, 1), ({"reader": {"temperature": 0.123}}, 9)])
def test_replies_from_before_an_outage_serve_the_same_settings_only(tmp_path, change, tiles):
    tasks, search, down = write_tasks(tmp_path, 1), policy(), True

    def handler(seen):
        return DOWN if down and is_reader(seen) and "r3c3" in seen.text else search(seen)

    with standin(handler) as server:
        assert evaluate(tasks, tmp_path / "run", model=server.model).outages == 1
        down = False
        server.seen.clear()
        assert evaluate(tasks, tmp_path / "run", model=server.model, **change).correct == 1
    assert sum(map(is_reader, server.seen)) == tiles


def test_a_cost_that_is_known_for_only_some_episodes_is_unknown(tmp_path):
    tasks, prices = write_tasks(tmp_path, 2), ["model.input_price=1", "model.output_price=1"]
    with standin(policy()) as server:
        direct(server, tasks, limit=1)
        assert direct(server, tasks, assignments=prices).cost is None


def test_python_takes_what_the_flags_take(tmp_path):
    tasks, listed = write_tasks(tmp_path, 4), tmp_path / "listed.txt"
    listed.write_text("q0\n")
    with standin(policy()) as server:
        summary = direct(server, tasks, shard="1/2", exclude=listed)
    assert (summary.total, summary.after_exclusion.total) == (2, 1)
    assert score(tmp_path / "run", exclude=str(listed)).after_exclusion.total == 1


def test_replicates_share_one_opening_of_their_picture(tmp_path, monkeypatch):
    opened = []

    async def counted(image, **options):
        opened.append(await open_picture(image, **options))
        return opened[-1]

    monkeypatch.setattr("vps.evaluation.answering.open_picture", counted)
    with standin(policy()) as server:
        assert direct(server, write_tasks(tmp_path, 2), replicates=3).correct == 6
    assert len(opened) == 2
    for picture in opened:
        with pytest.raises(ValueError, match="closed"):
            asyncio.run(picture.text(1))
