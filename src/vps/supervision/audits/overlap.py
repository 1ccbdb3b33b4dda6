"""Which of a benchmark's pictures a model may have seen in training, and what that is worth."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from vps.errors import InputError
from vps.evaluation.answering import OnProgress, silently
from vps.evaluation.folder import RunFolder
from vps.evaluation.results import read_results
from vps.supervision.audits.albums import Album, exposure, lineage_of, read_album, run_album
from vps.supervision.copies import Gallery

Kind = Literal["bytes", "rgb", "phash"]
_STRICTEST_FIRST: list[Kind] = ["bytes", "rgb", "phash"]
MOST_PARTNERS = 10  # listed for one picture, so that blank pages do not give millions of pairs


class Counts(BaseModel):
    """Of pictures. `rgb` includes `bytes`, and `phash` leaves out both."""

    bytes: int
    rgb: int
    phash: int


class Cell(Counts):
    pool: str
    benchmark: str


class Pair(BaseModel):
    version: Literal[1] = 1
    pool: str
    benchmark: str
    pool_image: str
    benchmark_image: str
    kind: Kind
    distance: int
    correlation: float | None  # None between two pictures of one even grey


class Exclusion(BaseModel):
    """The ids of a benchmark's or a run's rows. `phash` includes `rgb`."""

    name: str
    rows: int
    rgb: list[str]
    phash: list[str]


class Tally(BaseModel):
    correct: int
    total: int


class Sensitivity(BaseModel):
    run: str
    exposure: list[str]  # the checkpoints or pools that its exclusions come from
    original: Tally
    without_rgb: Tally
    without_phash: Tally
    excluded: Exclusion


class Overlap(BaseModel):
    version: Literal[1] = 1
    total: Counts  # each benchmark picture once, whichever pools hold it
    cells: list[Cell]
    pairs: list[Pair]
    benchmarks: list[Exclusion]
    runs: list[Sensitivity]


def audit_overlap(
    pools: Sequence[str | Path],
    benchmarks: Sequence[str | Path],
    runs: Sequence[str | Path] = (),
    on_progress: OnProgress = silently,
) -> Overlap:
    with Gallery(on_progress) as gallery:
        # Checkpoints come last, since the others may hold pictures of theirs that have moved.
        names = sorted(map(str, [*pools, *benchmarks]), key=lambda n: bool(lineage_of(Path(n))))
        albums = {name: read_album(name, gallery) for name in dict.fromkeys(names)}
        ours, theirs = (
            [albums[name] for name in dict.fromkeys(map(str, side))] for side in (pools, benchmarks)
        )
        cells, pairs, found = [], [], dict[str, Kind]()
        for pool in ours:
            for benchmark in theirs:
                own = _pairs(gallery, pool, benchmark)
                kinds = _strictest({}, own)
                counts = _count([benchmark], kinds)
                cells.append(Cell(pool=pool.name, benchmark=benchmark.name, **dict(counts)))
                pairs += [pair for some in own.values() for pair in some]
                _strictest(found, own)
        return Overlap(
            total=_count(theirs, found),
            cells=cells,
            pairs=pairs,
            benchmarks=[_exclusion(benchmark, found) for benchmark in theirs],
            runs=[_sensitivity(str(run), ours, theirs, gallery) for run in runs],
        )


def _pairs(gallery: Gallery, pool: Album, benchmark: Album) -> dict[str, list[Pair]]:
    """For each matched picture of the benchmark, its closest partners, the closest first."""
    ours, theirs = ({e.key: e.image for e in reversed(a.entries)} for a in (pool, benchmark))
    partners: dict[str, list[tuple[Kind, int, str]]] = defaultdict(list)
    for group in sorted(gallery.alike(ours, theirs), key=lambda group: group.distance):
        by_pixels = defaultdict(list)
        for key in group.ours:
            by_pixels[gallery.pixels(key)].append(key)
        for key in group.theirs:
            same = by_pixels.get(gallery.pixels(key), [])
            close = [key] * (key in ours and bool(same)) + same[:MOST_PARTNERS]
            for other in dict.fromkeys(close + group.ours[:MOST_PARTNERS]):
                is_rgb = gallery.pixels(other) == gallery.pixels(key)
                kind: Kind = "bytes" if other == key else "rgb" if is_rgb else "phash"
                partners[key].append((kind, group.distance, other))
    return {
        key: [
            Pair(
                pool=pool.name,
                benchmark=benchmark.name,
                pool_image=ours[other],
                benchmark_image=theirs[key],
                kind=kind,
                distance=distance,
                correlation=gallery.correlation(other, key) if kind == "phash" else 1,
            )
            for kind, distance, other in some[:MOST_PARTNERS]
        ]
        for key, some in partners.items()
    }


def _strictest(kinds: dict[str, Kind], pairs: dict[str, list[Pair]]) -> dict[str, Kind]:
    for key, (closest, *_) in pairs.items():
        kinds[key] = min(closest.kind, kinds.get(key, "phash"), key=_STRICTEST_FIRST.index)
    return kinds


def _count(benchmarks: Sequence[Album], kinds: dict[str, Kind]) -> Counts:
    pictures = {(entry.image, entry.key) for album in benchmarks for entry in album.entries}
    found = [kinds.get(key) for _, key in pictures]
    same = found.count("bytes")
    return Counts(bytes=same, rgb=same + found.count("rgb"), phash=found.count("phash"))


def _exclusion(album: Album, kinds: dict[str, Kind]) -> Exclusion:
    matched = {entry.id: kinds[entry.key] for entry in album.entries if entry.key in kinds}
    exact = [row for row, kind in matched.items() if kind != "phash"]
    rows = len({entry.id for entry in album.entries})
    return Exclusion(name=album.name, rows=rows, rgb=exact, phash=list(matched))


def _sensitivity(
    run: str, pools: list[Album], benchmarks: list[Album], gallery: Gallery
) -> Sensitivity:
    rows, path = read_results(run).rows, Path(run).expanduser()
    folder = RunFolder(path.parent if path.name == "episodes.jsonl" else path)
    if folder.config.exists():
        album, seen = run_album(run, folder, gallery), _seen_by(folder, pools, gallery)
    else:
        album, seen = _asked(run, {row.id for row in rows}, benchmarks), pools
    kinds: dict[str, Kind] = {}
    for pool in seen:
        _strictest(kinds, _pairs(gallery, pool, album))
    excluded = _exclusion(album, kinds)

    def without(ids: set[str]) -> Tally:
        kept = [row for row in rows if row.id not in ids]
        return Tally(correct=sum(bool(row.correct) for row in kept), total=len(kept))

    return Sensitivity(
        run=run,
        exposure=[pool.name for pool in seen],
        original=without(set()),
        without_rgb=without(set(excluded.rgb)),
        without_phash=without(set(excluded.phash)),
        excluded=excluded,
    )


def _seen_by(run: RunFolder, pools: list[Album], gallery: Gallery) -> list[Album]:
    """Both roles' own lineages. A model that has none here may have seen any of the pools."""
    agent, seen = run.read_config().agent, dict[str, Album]()
    for name in (agent[role]["name"] for role in ("model", "reader")):
        lineage = lineage_of(Path(name).expanduser())
        own = [exposure(name, lineage, gallery)] if lineage else pools
        seen |= {album.name: album for album in own}
    return list(seen.values())


def _asked(table: str, ids: set[str], benchmarks: list[Album]) -> Album:
    """Another tool's results name no pictures, so their ids must tell the benchmark."""
    fitting = [album for album in benchmarks if ids <= {entry.id for entry in album.entries}]
    if len(fitting) != 1:
        problem = "several benchmarks have" if fitting else "no benchmark has"
        raise InputError(f"Of those given, {problem} all the ids of {table}; give only its own.")
    return Album(table, [entry for entry in fitting[0].entries if entry.id in ids])
