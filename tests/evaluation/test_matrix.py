import json

from PIL import Image
from runs import is_reader, number_of, policy, write_tasks
from standin import completion, standin


def test_one_command_says_whether_searching_helps(tmp_path, cli):
    def answer(seen):
        return "red" if seen.results or number_of(seen.text) < 2 else "grey"

    write_tasks(tmp_path, 10)
    with standin(policy(answer)) as server:
        done = cli("matrix", "tasks.jsonl", "--out", "m", "-m", server.model)
        calls = server.count
        assert cli("matrix", "tasks.jsonl", "--out", "m", "-m", server.model).stdout == done.stdout
        assert server.count == calls
    verdict = done.stdout.splitlines()[-1]
    assert verdict.startswith("Searching helps standin on tasks: grid scores +80.0 points"), done
    assert "| Δ over direct |" in (tmp_path / "m" / "matrix.md").read_text()
    assert Image.open(tmp_path / "m" / "cost.png").width > 600


def test_the_role_matrix_and_its_interaction(tmp_path, cli):
    rights = {("a", "a"): 1, ("a", "b"): 2, ("b", "a"): 2, ("b", "b"): 4}

    def answer(seen):
        reader = "b" if "seen by b" in seen.results[0] else "a"
        return "red" if number_of(seen.text) < rights[seen.body["model"], reader] else "grey"

    def handler(seen):
        said = policy(answer)(seen)
        return said.replace("a mark", f"seen by {seen.body['model']}") if is_reader(seen) else said

    write_tasks(tmp_path, 4)
    with standin(handler, name="a") as a, standin(handler, name="b") as b:
        roles = [word for s in (a, b) for word in ("-m", s.model, "--reader", s.model)]
        done = cli("matrix", "tasks.jsonl", "--out", "m", "--strategy", "grid", *roles)
    assert done.returncode == 0, done.stderr
    effects = json.loads((tmp_path / "m" / "matrix.json").read_text())["contrasts"]
    assert sorted((effect["factor"], effect["difference"]) for effect in effects) == [
        ("both roles", 75),
        ("main", 25),
        ("main", 50),
        ("reader", 25),
        ("reader", 50),
        ("role interaction", 25),
    ]
    assert ["b", "50.0", "100.0"] in [line.split() for line in done.stdout.splitlines()]


def test_a_cap_holds_for_all_combinations_and_sittings_together(tmp_path, cli):
    def answer(_):
        return completion("red", usage=(99, 1))

    write_tasks(tmp_path, 4)
    with standin(answer, name="a") as a, standin(answer, name="b") as b:
        run = ["matrix", "tasks.jsonl", "--out", "m", "--strategy", "direct"]
        run += ["-m", a.model, "-m", b.model, "--set", "model.concurrency=1"]
        for _ in range(2):
            stopped = cli(*run, "--max-tokens", "600")
            assert stopped.returncode == 1 and "stopped at 600 tokens" in stopped.stderr
            assert (a.count, b.count) == (4, 2)
        assert cli(*run, "--max-tokens", "900").returncode == 0
        assert (a.count, b.count) == (4, 4)
