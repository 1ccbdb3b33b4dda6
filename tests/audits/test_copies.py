import shutil

import imagehash
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from vps.errors import InputError
from vps.supervision.copies import close_pairs
from vps.supervision.copies.fingerprints import DRAFT_ERROR, fingerprint
from vps.supervision.split import split_tasks
from vps.tasks import Task


@given(st.integers(0, 2**32), st.integers(0, 9), st.integers(0, 40))
def test_close_pairs_are_those_of_comparing_each_with_each(seed, within, count):
    rng = np.random.default_rng(seed)
    stems = rng.integers(0, 2**64, 3, np.uint64).tolist()
    ours, theirs = (
        [
            stems[n % 3] ^ sum(1 << int(bit) for bit in rng.permutation(64)[: rng.integers(7)])
            for n in range(size)
        ]
        for size in (count, 30)
    )
    every = ([i, j, (a ^ b).bit_count()] for i, a in enumerate(ours) for j, b in enumerate(theirs))
    assert close_pairs(ours, theirs, within).tolist() == [p for p in every if p[2] <= within]


def test_a_crowded_bucket_loses_no_pair():
    assert len(close_pairs([7] * 600 + [2**63 - 1], [6] * 600, 1)) == 600 * 600


@pytest.mark.parametrize("orientation", [1, 2, 3, 5, 6, 8])
def test_the_hash_is_that_of_imagehash(photo, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = photo("a.jpg", orientation, (1101, 833), exif=exif)
    upright = ImageOps.exif_transpose(Image.open(path))
    upright.save(lossless := path.with_suffix(".bmp"))
    exact = fingerprint(path, "a", draft=False)
    assert exact.phash == int(str(imagehash.phash(upright)), 16)
    assert exact == fingerprint(lossless, "a", draft=False)
    assert (fingerprint(path, "a", draft=True).phash ^ exact.phash).bit_count() <= DRAFT_ERROR


def task(name, image, group=None, **extra):
    return Task(id=str(name), image=image, question="?", group=group, extra=extra)


def test_ties_are_transitive(photo):
    tasks = []
    for n in range(16):
        tasks += [
            task(f"{n}a", photo(f"{n}.png", n)),
            task(f"{n}b", photo(f"{n}-small.jpg", n, (160, 120)), group=f"g{n}"),
            task(f"{n}c", other := photo(f"{n}-other.jpg", 100 + n), group=f"g{n}"),
            task(f"{n}d", other.read_bytes()),
        ]
    sides = split_tasks(tasks, 0.5)
    assert all(len({sides[f"{n}{x}"] for x in "abcd"}) == 1 for n in range(16))
    assert set(sides.values()) == {"train", "validation"}


def test_a_side_depends_on_the_picture_alone(photo, tmp_path):
    tasks = [task(n, photo(f"{n}.jpg", n, (64, 48))) for n in range(100)]
    sides = split_tasks(tasks, 0.3)
    assert 18 <= list(sides.values()).count("validation") <= 42
    moved = [task(f"x{t.id}", shutil.copy(t.image, tmp_path / f"x{t.id}")) for t in tasks[::-3]]
    assert split_tasks(moved, 0.3) == {t.id: sides[t.id[1:]] for t in moved}


def test_a_split_column_is_honoured_and_followed(photo):
    tasks = [
        task(1, photo("1.png", 1), split="Val"),
        task(2, photo("2.jpg", 1, (200, 150))),
        task(3, photo("3.png", 3), split="train"),
    ]
    for share in (0, 1):
        assert split_tasks(tasks, share) == {"1": "validation", "2": "validation", "3": "train"}


@pytest.mark.parametrize(
    ("name", "seed", "group", "why"),
    [
        ("1.png", 1, None, "the same picture"),
        ("2.jpg", 1, None, "copies of one picture"),
        ("2.png", 2, "site", "share their group"),
    ],
)
def test_a_leak_in_the_column_is_refused(photo, name, seed, group, why):
    first = task(1, photo("1.png", 1), "site", split="train")
    with pytest.raises(InputError, match=f"leaks.*{why}"):
        split_tasks([first, task(2, photo(name, seed), group, split="validation")])


def test_an_unknown_side_and_a_broken_image_are_named(photo):
    with pytest.raises(InputError, match="'later'; write train or validation"):
        split_tasks([task(1, photo("1.png", 1), split="later")])
    with pytest.raises(InputError, match=r"image of task '1' is not an image.*vps data tasks"):
        split_tasks([task(1, b"no picture")])
