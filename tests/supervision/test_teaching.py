"""A teacher that makes planted mistakes, and the verifier and rewrite that catch them."""

import json
import re
import subprocess
import threading
from types import SimpleNamespace

import pytest
from running import VPS
from sight import RED, draw, near, record, spot
from standin import completion, error, standin

from vps.errors import VpsError
from vps.settings import load_settings
from vps.supervision.examples import read_examples, read_tiles
from vps.supervision.hints import mentions_hint
from vps.supervision.manifest import read_manifest
from vps.supervision.naming import labellers
from vps.supervision.tiles import TileOptions, label_tiles

STUDENT = "SmolVLM@http://127.0.0.1:9/v1"  # only its name is used
MARK = [150, 50, 250, 130]  # tile r1c2 of a 3×3 grid holds over half, and r1c1 over half too
WHOLE = [40, 40, 120, 100]  # within r1c1


def write_tasks(folder, **cases):
    """Each case is a gold box, and the marks that are really there."""
    rows = []
    for name, (box, marks) in cases.items():
        draw(folder / f"{name}.png", (600, 450), marks)
        row = {"id": name, "image": f"{name}.png", "question": f"What colour is it? ({name})"}
        rows.append(json.dumps(row | {"answer": "red", "boxes": [box], "split": "train"}))
    (folder / "tasks.jsonl").write_text("\n".join(rows))


def label(folder, teacher=None, verifier=None, caps=None, **options):
    student, options = load_settings(model=STUDENT, **caps or {}), TileOptions(grids=[3], **options)
    return label_tiles(folder, folder / "out", student, options, **labellers(teacher, verifier))


def honest(seen):
    mark = spot(seen.images[0], RED)
    whole = mark and min(mark) > 0 and max(mark) < 1
    if not mark:
        return record()
    return record(3, mark, "A red mark.", candidate_answer="red" if whole else None)


def flawed(seen):
    if not seen.images:  # the rewrite
        return "The ROI is red." if "Stubborn" in seen.text else "A red mark, top left."
    case, mark = re.search(r"\((\w+)\)", seen.text)[1], spot(seen.images[0], RED)
    box = [0.1, 0.1, 0.5, 0.5]
    if "Hint:" not in seen.text:
        return honest(seen)
    if case == "invents" and not mark:
        return record(2, box, "A mark.")
    if case == "trusts" and "lies at" in seen.text:
        return record(2, None, "A mark.")
    if case == "guesses" and mark:
        return record(3, mark, "A mark.", candidate_answer="red")
    if case == "errs" and mark:
        return record(3, mark, "A mark.", candidate_answer="blue")
    if case == "misses":
        return record()
    if case == "babbles" and mark:
        return "It is lovely."
    if case in ("tells", "insists") and mark:
        lead = "Stubborn red. " if case == "insists" else ""
        return record(3, mark, f"{lead}The hinted region is red.", candidate_answer="red")
    return honest(seen)


def test_planted_mistakes_are_caught(tmp_path):
    plain = ("sound", "invents", "errs", "misses", "babbles", "tells", "insists")
    cases = dict.fromkeys(plain, (WHOLE, [WHOLE]))
    odd = {"trusts": (WHOLE, []), "guesses": (MARK, [MARK])}
    write_tasks(tmp_path, **cases, **odd)
    with standin(flawed) as server:
        manifest = label(tmp_path, server.model, negatives=2, recheck=0)
    assert {(row.id.partition("/")[0], row.reason) for row in manifest.dropped} == {
        ("invents", "the verifier found the tile useless"),
        ("trusts", "the verifier found the tile useless"),
        ("misses", "the verifier found the tile useful"),
        ("guesses", "the verifier did not see the answer"),
        ("errs", "the teacher's answer is not the gold answer"),
        ("babbles", "the teacher gave no record"),
    }
    assert manifest.counts["rechecked: answer from low coverage"] == 2
    assert manifest.models["teacher"]["name"] == server.model and "hint" in manifest.prompts

    tiles = {tile.id: tile for tile in read_tiles(tmp_path / "out")}
    sound = tiles["sound/3/r1c1"].record
    for name, evidence, how in [
        ("tells", "A red mark, top left.", "teacher"),
        ("insists", "Stubborn red.", "fallback"),
    ]:
        assert tiles[f"{name}/3/r1c1"].record == sound.model_copy(update={"evidence": evidence})
        assert manifest.counts[f"rewritten: by the {how}"] == 1
    for example in read_examples(tmp_path / "out"):
        assert not re.search(r"hint|lies at|\broi\b", repr(example.messages), re.I)


def test_a_zero_overlap_tile_stays_useful_if_the_verifier_agrees(tmp_path):
    write_tasks(tmp_path, twin=(WHOLE, [WHOLE, [480, 340, 560, 400]]))
    with standin(honest) as teacher, standin(honest) as verifier:
        label(tmp_path, teacher.model, verifier.model, negatives=8, recheck=0)
    twin = next(tile for tile in read_tiles(tmp_path / "out") if tile.tile_id == "r3c3")
    assert (twin.candidate, twin.record.useful) == ("zero-overlap", True)
    assert twin.checks == ["rechecked: zero-overlap positive"]
    assert [("Hint:" in seen.text) for seen in teacher.seen] == [True] * 9
    assert [("Hint:" in seen.text) for seen in verifier.seen] == [False]


def test_the_teachers_key_does_not_go_to_the_verifiers_server(tmp_path, monkeypatch):
    monkeypatch.setenv("VPS_API_KEY", "the-teachers-key")
    write_tasks(tmp_path, sound=(WHOLE, [WHOLE]))
    with standin(honest) as teacher, standin(honest) as verifier:
        label(tmp_path, teacher.model, verifier.model, recheck=1)
    assert {"the-teachers-key" in repr(seen.headers) for seen in teacher.seen} == {True}
    assert {"the-teachers-key" in repr(seen.headers) for seen in verifier.seen} == {False}


def test_the_random_sample_catches_a_wrong_box_in_geometrys_labels(tmp_path):
    write_tasks(tmp_path, sound=(WHOLE, [WHOLE]), wrong=(WHOLE, []))
    with standin(honest) as server:
        manifest = label(tmp_path, verifier=server.model, recheck=1)
    assert [(row.id, row.detail) for row in manifest.dropped] == [("wrong/3/r1c1", "random sample")]
    assert {tile.labeller for tile in read_tiles(tmp_path / "out")} == {"geometry"}


def test_a_model_that_only_scores_can_teach_and_verify(tmp_path, monkeypatch):
    def scores(seen):
        yes = 0.9 if seen.images and spot(seen.images[0], RED) else 0.1
        return completion("Yes", chances={"Yes": yes, "No": 1 - yes})

    write_tasks(tmp_path, sound=(WHOLE, [WHOLE]), twin=(WHOLE, [WHOLE, [40, 190, 120, 250]]))
    monkeypatch.setenv("VPS_MODEL", STUDENT)
    with standin(scores, name="SmolVLM") as server:
        (tmp_path / "teacher.toml").write_text(f'[model]\nname = "{server.model}"')
        manifest = label(tmp_path, str(tmp_path / "teacher.toml"), recheck=1)
    found, empty, _ = (tile.record for tile in read_tiles(tmp_path / "out"))
    assert (found.useful, near(found.bbox, WHOLE), empty.useful) == (True, True, False)
    assert manifest.counts["rechecked: random sample"] == 3
    assert [(row.id, "another verifier" in row.reason) for row in manifest.dropped] == [
        ("twin/3/r2c1", True)
    ]


def test_an_outage_drops_nothing_and_is_tried_again(tmp_path):
    write_tasks(tmp_path, first=(WHOLE, [WHOLE]), second=(WHOLE, [WHOLE]))
    state = SimpleNamespace(down=True)

    def unsteady(seen):
        return error(503, "down") if state.down and "(second)" in seen.text else honest(seen)

    with standin(unsteady) as server:
        config = tmp_path / "teacher.toml"
        config.write_text(f'[model]\nname = "{server.model}"\nretries = 0')
        manifest = label(tmp_path, str(config))
        assert ([row.id for row in manifest.unfinished], manifest.dropped) == (["second"], [])
        state.down = False
        manifest = label(tmp_path, str(config))
    assert (manifest.unfinished, manifest.kept) == ([], {"train": 4})


def test_caps_stop_the_teacher_over_all_sittings_and_nothing_is_paid_twice(tmp_path):
    write_tasks(tmp_path, **dict.fromkeys(["a", "b"], (WHOLE, [WHOLE])))
    config = tmp_path / "teacher.toml"
    with standin(honest) as server:
        model = f'[model]\nname = "{server.model}"\nconcurrency = 1\n'
        config.write_text(model + "input_price = 1\noutput_price = 1\n")
        for _ in range(2):
            with pytest.raises(VpsError, match="raise --max-cost"):
                label(tmp_path, str(config), caps={"max_cost": 1e-9}, recheck=1)
            assert len(server.seen) == 1
        config.write_text("max_tokens = 1\n" + model)
        with pytest.raises(VpsError, match="raise --max-tokens"):
            label(tmp_path, str(config), caps={"max_tokens": 10**9}, recheck=1)
        manifest = label(tmp_path, server.model, recheck=1)
    assert (manifest.kept, len(server.seen)) == ({"train": 4}, 8)


def test_a_killed_command_resumes_without_asking_twice(tmp_path, cli):
    write_tasks(tmp_path, **dict.fromkeys(["a", "b", "c"], (WHOLE, [WHOLE])))
    journal, released = tmp_path / "resumed" / ".journal.jsonl", threading.Event()

    def stalling(seen):
        if "(c)" in seen.text:
            released.wait(60)
        return honest(seen)

    with standin(stalling) as server:
        words = ["data", "tiles", "tasks.jsonl", "-m", STUDENT, "--grid", "3", "--out", "resumed"]
        words += ["--teacher", server.model, "--sheet", "4"]
        with subprocess.Popen([VPS, *words], cwd=tmp_path) as process:
            while not journal.exists() or journal.read_text().count("\n") < 2:
                assert process.poll() is None
                released.wait(0.05)
            process.kill()
        with journal.open("a") as file:
            file.write('{"considered": 2, "ro')
        released.set()
        before = len(server.seen)
        done = cli(*words)
        assert done.returncode == 0 and "6 kept: train" in done.stdout, done.stderr
        assert all("(c)" in seen.text for seen in server.seen[before:])
        unbroken = label(tmp_path, server.model)
    assert read_manifest(tmp_path / "resumed") == unbroken
    assert list(read_examples(tmp_path / "resumed")) == list(read_examples(tmp_path / "out"))
    assert (tmp_path / "resumed" / "sheet.jpg").exists()


@pytest.mark.parametrize(
    ("text", "mentions"),
    [
        ("As the hint says, a bus.", True),
        ("The annotated area shows a bus.", True),
        ("A bus inside the ROI.", True),
        ("The provided bounding box holds a bus.", True),
        ("A bus at [0.1, 0.2, 0.3, 0.4].", True),
        ("The evidence lies outside this tile.", True),
        ("A cardboard box marked with a star.", False),
        ("Boxes of oranges beside a heroic statue.", False),
        ("The sign's coordinates read 51 N.", False),  # the question's own word
    ],
)
def test_what_counts_as_a_mention(text, mentions):
    tile = SimpleNamespace(question="Which coordinates are on the sign?", options=[], answer=None)
    assert mentions_hint(text, tile) == mentions
