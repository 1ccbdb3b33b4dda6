"""An overlap audit as tables and as files."""

import re
from pathlib import Path

from vps.evaluation.tables import Table, number, signed
from vps.storage import Journal, replacing, writing
from vps.supervision.audits.overlap import Exclusion, Overlap, Pair, Sensitivity, Tally
from vps.supervision.copies import NEAR
from vps.supervision.manifest import Dropped, Manifest, Setup
from vps.supervision.steps import claimed

PAIRS_SHOWN = 20


def overlap_tables(overlap: Overlap) -> list[Table | str]:
    counts = [[c.pool, c.benchmark, c.bytes, c.rgb, c.phash] for c in overlap.cells]
    if len(counts) > 1:
        counts.append(["any", "all", *dict(overlap.total).values()])
    header = ["Pool", "Benchmark", "Same bytes", "Same RGB", "pHash only"]
    blocks: list[Table | str] = [Table(header, [list(map(str, row)) for row in counts], labels=2)]
    near = {
        (pair.benchmark_image, pair.pool_image): pair
        for pair in overlap.pairs
        if pair.kind == "phash"
    }
    if near:
        rows = [
            [*(Path(name).name for name in names), str(p.distance), number(p.correlation, ".4f")]
            for names, p in list(near.items())[:PAIRS_SHOWN]
        ]
        blocks.append(Table(["Near copy", "Of", "Bits", "Correlation"], rows, labels=2))
    if len(near) > PAIRS_SHOWN:
        blocks.append(f"There are {len(near):,} such pairs; --out saves them all.")
    if overlap.runs:
        header = ["Run", "Exposure", "Original", "Without RGB", "Without RGB and pHash"]
        blocks.append(Table(header, list(map(_accuracies, overlap.runs)), labels=2))
    return blocks


def _accuracies(run: Sensitivity) -> list[str]:
    def cell(tally: Tally, compared: bool = True) -> str:
        if not tally.total:
            return "no rows left"
        before, now = (100 * one.correct / one.total for one in (run.original, tally))
        change = f" {signed(now - before, 2)}" if compared else ""
        return f"{tally.correct}/{tally.total} ({now:.2f}%){change}"

    cells = cell(run.original, compared=False), cell(run.without_rgb), cell(run.without_phash)
    return [run.run, ", ".join(run.exposure), *cells]


def write_overlap(overlap: Overlap, out: Path) -> None:
    """Exclusion lists for `--exclude`, every pair, the figures and a manifest."""
    lists = _by_file_name([*overlap.benchmarks, *(run.excluded for run in overlap.runs)])
    with claimed(out, Setup(step="overlap")):
        with writing(out):  # an earlier audit's lists must not pass for this one's
            for old in [*out.glob("*.rgb.txt"), *out.glob("*.phash.txt")]:
                old.unlink()
        for stem, exclusion in lists.items():
            for kind, ids in {"rgb": exclusion.rgb, "phash": exclusion.phash}.items():
                with replacing(out / f"{stem}.{kind}.txt") as file:
                    file.writelines(f"{row}\n" for row in ids)
        Journal(out / "pairs.jsonl", Pair).replace(overlap.pairs)
        with replacing(out / "overlap.json") as file:
            print(overlap.model_dump_json(exclude={"pairs"}, indent=2), file=file)
        _manifest(overlap, lists).write(out)


def _by_file_name(exclusions: list[Exclusion]) -> dict[str, Exclusion]:
    named: dict[str, Exclusion] = {}
    for exclusion in exclusions:
        path = Path(exclusion.name).absolute()
        is_generic = path.stem in ("tasks", "episodes", "test", "val", "test_questions")
        stem = re.sub(r"[^\w-]+", "-", path.parent.name if is_generic else path.stem).lower()
        named[f"{stem}.{len(named) + 1}" if stem in named else stem] = exclusion
    return named


def _manifest(overlap: Overlap, lists: dict[str, Exclusion]) -> Manifest:
    dropped = []
    for benchmark in overlap.benchmarks:
        exact = set(benchmark.rgb)
        for row in benchmark.phash:
            reason = "a pool has its pixels" if row in exact else "a pool has a near copy"
            dropped.append(Dropped(id=row, reason=reason, detail=benchmark.name))
    rows = sum(benchmark.rows for benchmark in overlap.benchmarks)
    return Manifest(
        step="overlap",
        options={
            "pools": list(dict.fromkeys(cell.pool for cell in overlap.cells)),
            "lists": {stem: exclusion.name for stem, exclusion in lists.items()},
            "phash_distance": NEAR,
        },
        tasks=rows,
        considered=rows,
        kept={each.name: each.rows - len(each.phash) for each in overlap.benchmarks},
        dropped=dropped,
    )
