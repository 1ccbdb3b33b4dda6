"""Times the search for near copies against the usual loops over the imagehash library.

    python benchmarks/overlap.py [--hashes 100000] [--photos FOLDER] [--count 40]

Times are CPU seconds, so threads give no advantage. The pairwise loop would take hours, and is
timed on a sample and scaled. The photos are enlarged to 7 megapixels.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import imagehash
import numpy as np
from PIL import Image

from vps.supervision.copies import NEAR, Gallery, close_pairs
from vps.supervision.copies.fingerprints import DRAFT_ERROR
from vps.tasks.loading import images_in


def timed(work):
    started = time.process_time()
    result = work()
    return result, time.process_time() - started


def balanced_hashes(count, rng):
    """As real pHashes are: half of the bits set, the first among them."""
    values = rng.random((count, 64), np.float32)
    values[:, 0] = 1
    bits = values > np.median(values, axis=1, keepdims=True)
    return np.packbits(bits, axis=1).view(">u8").ravel().astype(np.uint64)


def time_matching(count):
    rng = np.random.default_rng(0)
    ours, theirs = balanced_hashes(count, rng), balanced_hashes(count, rng)
    theirs[:1000] = ours[:1000] ^ np.uint64(0b1001 << 20 | 0b11 << 50)
    sample = [[imagehash.hex_to_hash(f"{h:016x}") for h in side[:500]] for side in (ours, theirs)]
    _, loop = timed(lambda: [a - b <= NEAR for a in sample[0] for b in sample[1]])
    _, scan = timed(
        lambda: [np.flatnonzero(np.bitwise_count(h ^ theirs) <= NEAR) for h in ours[:2000]]
    )
    loop, scan = loop * (count / 500) ** 2, scan * count / 2000
    print(
        f"{count:,} hashes against {count:,}: imagehash loop {loop:,.0f} s, NumPy scan {scan:.1f} s"
    )
    for bits in (NEAR, NEAR + 2 * DRAFT_ERROR):
        pairs, seconds = timed(lambda bits=bits: close_pairs(ours, theirs, bits))
        assert {(n, n) for n in range(1000)} <= {(a, b) for a, b, _ in pairs.tolist()}
        ratios = f"{loop / seconds:,.0f}× the loop, {scan / seconds:.1f}× the scan"
        print(f"  within {bits} bits: {seconds:.2f} s, {ratios}")


def time_hashing(photos, count, folder):
    files = []
    for number, name in enumerate(images_in(photos)[:count]):
        files.append(folder / f"{number}.jpg")
        Image.open(photos / name).convert("RGB").resize((3072, 2304)).save(files[-1], quality=90)

    def compare():
        with Gallery() as gallery:
            keys = [gallery.add(file, file.name) for file in files]
            gallery.alike(keys, keys)

    _, theirs = timed(lambda: [imagehash.phash(Image.open(file)) for file in files])
    print(f"{len(files)} JPEGs: imagehash {1000 * theirs / len(files):.1f} ms each")
    for name in ("new", "cached"):
        _, ours = timed(compare)
        print(f"  {name}: {1000 * ours / len(files):.1f} ms each, {theirs / ours:.1f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hashes", type=int, default=100_000)
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--count", type=int, default=40)
    arguments = parser.parse_args()
    time_matching(arguments.hashes)
    if arguments.photos:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["XDG_CACHE_HOME"] = scratch
            time_hashing(arguments.photos, arguments.count, Path(scratch))
