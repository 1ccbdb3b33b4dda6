"""Trajectories from each teacher: what is kept, what is dropped, and that it replays."""

import json
import re
import subprocess

import datasets
import pytest
from eyes import Eyes, picture
from running import VPS, environment
from sight import draw, read, searcher
from standin import call, completion, error, standin

from vps.background import wait
from vps.errors import InputError
from vps.search import Agent
from vps.settings import load_settings
from vps.supervision.derive import derive_record
from vps.supervision.examples import open_source, read_examples
from vps.supervision.manifest import read_manifest
from vps.supervision.reading import reader_coordinates, record_text
from vps.supervision.script import in_place_of
from vps.supervision.student import student_agent
from vps.supervision.teachers import Recipe
from vps.supervision.trajectories import UNSEEN, make_trajectories
from vps.tasks import load_tasks

SIZE = (2400, 1800)
LONE, SEAM, FAR = [100, 100, 200, 200], [750, 200, 870, 300], [2000, 1500, 2100, 1600]
MARK = [1900, 300, 1912, 312]
BOX = r"\[.*?\]"


def student(name="SmolVLM", **settings):
    model = {"name": f"{name}@http://127.0.0.1:9/v1", "pixels": 512 * 512}  # it is never called
    return load_settings(model=model | settings.pop("model", {}), **settings)


def write(folder, *rows):
    if not (folder / "a.png").exists():
        draw(folder / "a.png", SIZE, [MARK])
    path, shared = folder / "tasks.jsonl", {"image": "a.png", "split": "train"}
    path.write_text("".join(json.dumps(shared | row) + "\n" for row in rows))
    return path


def about(name, instances, *labelled, **more):
    labels = [[x1 + 30, y1 + 40, x2 - 30, y1 + 55] for x1, y1, x2, _ in labelled]
    asked = {"question": "What is on the cart?", "options": ["moon", "star"], "answer": "star"}
    return {"id": name, "boxes": labels, "subject": "cart", "instances": instances} | asked | more


def colour(name="red", **more):
    asked = {"question": f"What colour is the mark ({name})?", "answer": "red", "boxes": [MARK]}
    return {"id": name} | asked | more


def examples(out):
    return {example.task: example for example in read_examples(out)}


def reasons(manifest):
    return {row.id: row.reason for row in manifest.dropped}


def calls(example):
    return [call.arguments for message in example.messages for call in message.calls]


def replay(agent, example, task):
    async def run():
        with await open_source(example.sources[0]) as opened:
            return await agent.run(task.question, [opened], options=task.options)

    return wait(run())


def test_the_exact_teacher_covers_every_kind_and_accounts_for_the_rest(tmp_path):
    tasks = write(
        tmp_path,
        about("lone", [LONE, FAR], FAR),
        about("seam", [SEAM], SEAM),
        about("plain", [LONE], boxes=[[100, 100, 400, 300]]),
        about("absent", [LONE, FAR]),
        about("crowded", [[5, 5, 105, 105], [750, 500, 850, 600]], options=[], answer="2"),
        about("hinted", [LONE], LONE, subject="cart with a star on it"),
        about("option", [LONE], LONE, subject="star"),
        {"id": "bare", "question": "Why?", "answer": "so"},
        {"id": "open", "question": "Why not?"},
    )
    manifest = make_trajectories(tasks, tmp_path / "out", student(), recipe=Recipe(grid=3))
    assert reasons(manifest) == {
        "crowded/1": UNSEEN,
        "hinted/1": "the question does not name its subject",
        "option/1": "the question does not name its subject",
        "bare/1": "the task has no gold boxes",
        "open/1": "the task has no gold answer",
    }
    taught = {"answering at once": 1, "merging neighbouring tiles": 1, "searching": 3, "zooming": 3}
    assert manifest.counts == taught
    made = examples(tmp_path / "out")
    assert calls(made["plain"]) == []
    assert made["absent"].messages[-1].text == "Evidence: none, so star\nAnswer: B"

    *_, report, _, wrong, right, last = made["lone"].messages
    first, second = re.findall(f"at ({BOX})", report.text)
    grid = '{"n": 3, "query": "cart"}'
    assert calls(made["lone"]) == [grid, f'{{"boxes": [{first}]}}', f'{{"boxes": [{second}]}}']
    assert last.text == f"Evidence: star {re.findall(BOX, right.text)[0]}\nAnswer: B"
    assert wrong.views and len(json.loads(calls(made["seam"])[1])["boxes"]) == 2
    rows = datasets.load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    assert len(rows["train"]) == 4


@pytest.mark.parametrize(
    "settings", [{"report": "dense"}, {"preset": "paper"}, {"model": {"frame": "pixels"}}]
)
def test_an_exact_trajectory_replays_to_the_same_messages_and_crops(tmp_path, settings):
    tasks, settings = write(tmp_path, about("seam", [SEAM, FAR], SEAM)), student(**settings)
    make_trajectories(tasks, tmp_path / "out", settings, recipe=Recipe(grid=3))
    (example,), (task,) = read_examples(tmp_path / "out"), load_tasks(tasks)
    turns, asked = iter(m for m in example.messages if m.role == "assistant"), []

    def reader(request):
        (view,) = request.messages[0].views
        return record_text(derive_record(task, view), reader_coordinates(agent, view))

    agent = student_agent(settings)
    agent.main = in_place_of(agent.main, lambda r: asked.append(r) or next(turns))
    agent.reader = in_place_of(agent.reader, reader)
    episode = replay(agent, example, task)
    assert episode.messages == example.messages and episode.outcome.choice == "B"
    assert (asked[-1].messages, asked[-1].tools) == (example.messages[:-1], example.tools)
    assert [len(json.loads(text)["boxes"]) for text in calls(example)[1:]] == [2, 1]


def test_gold_decides_nothing_but_the_last_message(tmp_path):
    both = [LONE, FAR]
    tasks = write(tmp_path, about("a", both, LONE, answer="moon"), about("b", both, FAR))
    make_trajectories(tasks, tmp_path / "out", student())
    a, b = read_examples(tmp_path / "out")
    assert a.messages[:-1] == b.messages[:-1] and a.messages[-1] != b.messages[-1]


def test_a_loose_box_is_not_answered_from_the_overview(tmp_path):
    box = {"boxes": [[100, 100, 300, 250]]}
    tasks = write(tmp_path, colour("tight", **box), colour("loose", loose_boxes=True, **box))
    make_trajectories(tasks, tmp_path / "out", student())
    assert [len(calls(example)) for example in read_examples(tmp_path / "out")] == [0, 2]


def test_whole_tiles_are_not_merged_into_a_blur(tmp_path):
    thing, label = [560, 100, 760, 300], [600, 150, 640, 180]
    tasks = write(tmp_path, about("seam", [thing], boxes=[label]))
    make_trajectories(tasks, tmp_path / "out", student(), recipe=Recipe(decimals=0))
    (example,) = read_examples(tmp_path / "out")
    assert example.messages[3].text.count("USEFUL") == 2
    assert [len(json.loads(text)["boxes"]) for text in calls(example)[1:]] == [1, 1]


def test_noise_is_seeded_and_its_false_reports_are_looked_at(tmp_path):
    tasks, noisy = write(tmp_path, about("lone", [LONE], LONE)), Recipe(replicates=8, noise=1)
    for out in "ab":
        make_trajectories(tasks, tmp_path / out, student(), recipe=noisy)
    made = list(read_examples(tmp_path / "a"))
    assert made == list(read_examples(tmp_path / "b")) and len(made) > 4
    assert max(len(calls(example)) for example in made) > 2
    with pytest.raises(InputError, match="same every time"):
        make_trajectories(tasks, tmp_path / "c", student(), recipe=Recipe(replicates=2))


def test_an_empty_report_is_followed_by_a_finer_grid(tmp_path):
    tasks = write(tmp_path, about("lone", [LONE], LONE))
    make_trajectories(tasks, tmp_path / "out", student(), recipe=Recipe(replicates=24, noise=1))
    followed = {
        "USEFUL" in example.messages[3].text: calls(example)[1]
        for example in read_examples(tmp_path / "out")
    }
    assert followed[False] == '{"n": 5, "query": "cart"}'
    assert followed[True].startswith('{"boxes"')


@pytest.mark.parametrize(
    ("listing", "answer"),
    [
        ("{{ options | join(' or ') }}", "gate B"),
        ("A camera, model B, took it. {{ options | join(', ') }}", "gate B"),
        ("{% for o in options %}({{ 'ABC'[loop.index0] }}) {{ o }} {% endfor %}", "B"),
    ],
)
def test_a_student_answers_with_a_letter_only_if_it_is_shown_them(tmp_path, listing, answer):
    (prompt := tmp_path / "question.md").write_text("{{ question }} " + listing)
    asked = {"options": ["gate A", "gate B", "gate C"], "answer": "gate B"}
    tasks = write(tmp_path, about("lone", [LONE], LONE, **asked))
    make_trajectories(tasks, tmp_path / "out", student(prompts={"question": prompt}))
    assert examples(tmp_path / "out")["lone"].messages[-1].text.endswith(f"\nAnswer: {answer}")


def test_what_the_student_has_no_room_for_is_dropped(tmp_path):
    tasks = write(tmp_path, about("lone", [LONE, FAR], FAR))
    manifest = make_trajectories(tasks, tmp_path / "out", student(model={"context": 1100}))
    assert reasons(manifest) == {"lone/1": "the context was shortened"}


def test_a_served_teacher_sees_what_the_student_will_and_its_episode_replays(tmp_path):
    tasks = write(tmp_path, colour(note="a secret"))
    settings, search = student("qwen3.5", reader={"frame": "unit"}), searcher(n=3)

    def thinks(seen):
        said = search(seen)
        return completion(said, reasoning="Hmm.") if seen.tools and isinstance(said, str) else said

    with standin(thinks) as teacher:
        agent = Agent(load_settings(model=teacher.model))
        manifest = make_trajectories(tasks, tmp_path / "out", settings, agent, Recipe(replicates=2))
    assert reasons(manifest) == {"red/2": "it repeats a kept episode"}
    assert not any(re.search("secret|1912", seen.text) for seen in teacher.seen)
    (example,), (task,) = read_examples(tmp_path / "out"), load_tasks(tasks)
    assert "from 0 to 1000" in example.messages[0].text and not example.messages[-1].reasoning
    turns = iter(m for m in example.messages if m.role == "assistant")

    def again(seen):
        if not seen.tools:
            return read(seen)
        turn = next(turns)
        return turn.text or [call(c.name, c.arguments) | {"id": c.id} for c in turn.calls]

    with standin(again, name="qwen3.5") as server:
        served = student(model={"name": server.model}, reader={"frame": "unit"})
        episode = replay(Agent(served), example, task)
    assert episode.messages == example.messages
    assert server.seen[-1].image_urls == teacher.seen[-1].image_urls
    assert len(server.seen[-1].images) == 2


def test_a_served_teachers_slips_and_lucky_guesses_are_dropped(tmp_path):
    tasks = write(tmp_path, *map(colour, ["lucky", "wrong", "clumsy", "down"]))
    search = searcher(n=3)

    def handle(seen):
        if seen.tools and "(down)" in seen.text:
            return error(503, "busy")
        if seen.tools and "(clumsy)" in seen.text:
            return search(seen) if seen.results else call("grid_search", n=2)
        if seen.tools:
            return f"Evidence: [0, 0, 1, 1] it\nAnswer: {'red' if 'lucky' in seen.text else 'blue'}"
        return read(seen)

    with standin(handle) as server:
        teacher = Agent(load_settings(model={"name": server.model, "retries": 0}))
        manifest = make_trajectories(
            tasks, tmp_path / "o", student(), teacher, Recipe(replicates=1)
        )
    assert reasons(manifest) == {
        "lucky/1": UNSEEN,
        "wrong/1": "the answer was wrong",
        "clumsy/1": "a tool call failed",
    }
    assert [row.id for row in manifest.unfinished] == ["down"]


def test_guided_is_restaged_as_a_short_path_and_never_run_twice(tmp_path):
    kite, elsewhere = [1700, 300, 1724, 324], [400, 1100, 424, 1124]
    picture(kite=[kite]).save(tmp_path / "a.png")
    asked = {"question": "What colour is the kite?", "options": ["green", "red"], "answer": "red"}
    rows = {"seen": [kite], "unboxed": [], "lucky": [elsewhere]}
    tasks = write(tmp_path, *({"id": name, "boxes": rows[name]} | asked for name in rows))
    looks = []

    def teacher():
        return Agent(load_settings(), main=Eyes(fails=looks.append))

    manifest = make_trajectories(tasks, tmp_path / "out", student(), teacher())
    assert reasons(manifest) == {"lucky/1": UNSEEN}
    example = examples(tmp_path / "out")["seen"]
    assert calls(example)[0] == '{"n": 4, "query": "kite"}'
    assert sum(message.role == "assistant" for message in example.messages) == 3
    assert re.fullmatch(f"Evidence: red {BOX}\nAnswer: B", example.messages[-1].text)

    looks.clear()
    make_trajectories(tasks, tmp_path / "out", student(), teacher())
    make_trajectories(tasks, tmp_path / "new", student(), tmp_path / "out", Recipe(grid=5))
    assert not looks and '"n": 5' in calls(examples(tmp_path / "new")["seen"])[0]


def test_guided_teaches_answering_at_once_on_a_small_picture_without_boxes(tmp_path):
    picture((500, 400), kite=[[100, 100, 200, 200]]).save(tmp_path / "a.png")
    tasks = write(tmp_path, {"id": "a", "question": "What colour is the kite?", "answer": "red"})
    teacher = Agent(load_settings(), main=Eyes())
    manifest = make_trajectories(tasks, tmp_path / "out", student(), teacher)
    assert (manifest.kept["train"], manifest.counts["answering at once"]) == (1, 1)


@pytest.mark.parametrize("step", ["tiles", "trajectories"])
def test_a_step_that_makes_no_example_fails_and_says_what_it_needs(cli, tmp_path, step):
    tasks = write(tmp_path, {"question": "What colour is the mark?", "answer": "red"})
    done = cli("data", step, tasks, "-m", "HuggingFaceTB/SmolVLM-256M-Instruct", "--out", "out")
    assert done.returncode == 1
    assert "boxes column" in " ".join(done.stderr.split())
    with pytest.raises(InputError, match="says what its step kept"):
        read_examples(tmp_path / "out")


def test_a_killed_run_resumes_and_asks_nothing_twice(tmp_path):
    tasks, search, doomed = write(tmp_path, *map(colour, "abcdef")), searcher(n=3), []
    saved = tmp_path / "out/episodes/episodes.jsonl"

    def handle(seen):
        if doomed and saved.exists() and saved.read_text().count("\n") >= 2:
            doomed[0].kill()
        return search(seen)

    with standin(handle) as server:
        command = [VPS, "data", "trajectories", tasks, "--out", tmp_path / "out", "-k", "1"]
        command += ["-m", student().model.name, "--teacher", server.model, "--concurrency", "1"]
        doomed.append(subprocess.Popen(command, env=environment()))
        assert doomed[0].wait() == -9
        doomed.clear()
        done = [json.loads(line)["id"] for line in saved.read_text().split("\n")[:-1]]
        server.seen.clear()
        subprocess.run(command, env=environment(), check=True)
    assert not any(f"({name})" in seen.text for name in done for seen in server.seen)
    assert list(examples(tmp_path / "out")) == list("abcdef")
    assert read_manifest(tmp_path / "out").kept == {"train": 6}
