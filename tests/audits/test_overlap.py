import json
import shutil

import pytest
from PIL import Image

import vps
from vps import evaluation
from vps.background import wait
from vps.errors import InputError
from vps.evaluation.rows import read_names
from vps.images import open_picture
from vps.models import FunctionModel
from vps.models.local.lineage import Lineage, Pool
from vps.supervision.audits.overlap import audit_overlap
from vps.supervision.audits.overlap_report import write_overlap
from vps.supervision.examples import Example, write_examples
from vps.supervision.manifest import Manifest, read_manifest


@pytest.fixture
def bench(photo, table, tmp_path):
    """Of the pool's pictures, one is renamed, one re-encoded and one resized; two are new."""
    originals = [photo(f"pool/{n}.jpg", n, (1200, 900)) for n in range(4)]
    photo("bench/new.jpg", 10), photo("bench/also.jpg", 11)
    shutil.copy(originals[0], tmp_path / "bench/renamed.jpeg")
    Image.open(originals[1]).save(tmp_path / "bench/lossless.png", compress_level=1)
    Image.open(originals[2]).resize((500, 375)).save(tmp_path / "bench/resized.jpg")
    names = ["renamed.jpeg", "renamed.jpeg", "lossless.png", "resized.jpg", "new.jpg", "also.jpg"]
    rows = [
        {"id": f"q{n}", "image": name, "question": f"Number {n}?", "answer": answer}
        for n, (name, answer) in enumerate(zip(names, "111011", strict=True))
    ]
    return table("bench/tasks.jsonl", rows)


def source_of(path):
    with wait(open_picture(path)) as picture:
        return picture.source


def checkpoint(folder, role, images, parents=()):
    pool = Pool(path="corpus", role=role, sources=list(map(source_of, images)))
    lineage = Lineage(base="base", stage="sft", per_role=True, pools=[pool], parents=list(parents))
    (folder / "reader").mkdir(parents=True)
    (folder / "vps.json").write_text(lineage.model_dump_json())
    return lineage


def test_planted_copies_land_in_their_classes(cli, bench, tmp_path):
    done = cli("data", "overlap", "pool", "bench", "--json", "--out", "audit")
    assert json.loads(done.stdout) == {"bytes": 1, "rgb": 2, "phash": 1}
    out = tmp_path / "audit"
    assert read_names(out / "bench.rgb.txt") == ["q0", "q1", "q2"]
    assert read_names(out / "bench.phash.txt") == ["q0", "q1", "q2", "q3"]
    pairs = {p["kind"]: p for p in map(json.loads, (out / "pairs.jsonl").read_text().splitlines())}
    assert pairs["phash"]["pool_image"].endswith("2.jpg")
    assert 0.999 < pairs["phash"]["correlation"] < 1
    manifest = read_manifest(out)
    assert (manifest.considered, manifest.kept) == (6, {"bench": 2})


def test_pools_that_share_a_picture_are_not_summed(bench, photo, tmp_path):
    photo("other/small.png", 1, (300, 225)), photo("other/new.png", 10)
    found = audit_overlap([tmp_path / "pool", tmp_path / "other"], [bench])
    assert [(c.bytes, c.rgb, c.phash) for c in found.cells] == [(1, 2, 1), (0, 0, 2)]
    assert dict(found.total) == {"bytes": 1, "rgb": 2, "phash": 2}


def test_a_corpus_is_a_pool(bench, tmp_path):
    sources = [source_of(tmp_path / "pool/1.jpg")]
    row = Example(id="e", task="t", split="train", sources=sources, role="main", messages=[])
    write_examples(corpus := tmp_path / "corpus", [row])
    Manifest(step="tiles", tasks=1, considered=1, kept={"train": 1}).write(corpus)
    assert dict(audit_overlap([corpus], [bench]).total) == {"bytes": 0, "rgb": 1, "phash": 0}


def test_each_run_loses_what_its_roles_and_their_ancestors_saw(bench, tmp_path):
    pool = tmp_path / "pool"
    sft = checkpoint(tmp_path / "sft", "reader", [pool / "0.jpg"])
    checkpoint(tmp_path / "rl", "main", [pool / "2.jpg"], [sft])
    checkpoint(tmp_path / "other", "reader", [pool / "1.jpg"])
    runs = []
    for main, reader in [("sft", "sft"), ("rl", "rl"), ("rl", "other/reader")]:
        models = (FunctionModel(lambda _: "1", name=str(tmp_path / n)) for n in (main, reader))
        runs.append(tmp_path / f"run-{len(runs)}")
        evaluation.evaluate(bench, runs[-1], agent=vps.Agent(*models, strategy="direct"))
    found = audit_overlap([tmp_path / "rl"], [bench], runs)
    assert dict(found.total) == {"bytes": 1, "rgb": 1, "phash": 1}
    assert [
        [(t.correct, t.total) for t in (run.original, run.without_rgb, run.without_phash)]
        for run in found.runs
    ] == [[(5, 6), (3, 4), (3, 4)], [(5, 6), (3, 4), (3, 3)], [(5, 6), (2, 3), (2, 2)]]


def test_another_tools_results_are_matched_by_id(cli, bench, tmp_path):
    (tmp_path / "theirs.csv").write_text("id,correct\nq0,1\nq3,1\nq4,0\nq5,1\n")
    done = cli("data", "overlap", "pool", "bench", "--run", "theirs.csv")
    assert "3/4 (75.00%)  2/3 (66.67%) -8.33" in done.stdout
    assert "1/2 (50.00%) -25.00" in done.stdout


def test_a_lost_training_picture_is_never_taken_for_no_overlap(bench, tmp_path):
    checkpoint(tmp_path / "sft", "main", [tmp_path / "pool/2.jpg"])
    (tmp_path / "pool").rename(tmp_path / "moved")
    with pytest.raises(InputError, match=r"2\.jpg is gone"):
        audit_overlap([tmp_path / "sft"], [bench])
    assert audit_overlap([tmp_path / "sft", tmp_path / "moved"], [bench]).cells[0].phash == 1


def test_an_audit_overwrites_only_its_own_kind(bench, tmp_path):
    found = audit_overlap([tmp_path / "pool"], [bench])
    for _ in range(2):
        write_overlap(found, tmp_path / "audit")
    with pytest.raises(InputError, match="holds other files"):
        write_overlap(found, tmp_path / "pool")


def test_no_distinct_sample_photo_is_flagged(shared_data):
    folders = [shared_data / name for name in ("tiny-coco", "scene-text", "vstar-dev")]
    pairs = audit_overlap(folders, folders).pairs
    assert len(pairs) == 240
    assert all(pair.pool_image == pair.benchmark_image for pair in pairs)
