"""A JPEG file too large to map is piped to its decoder, which must change nothing else."""

import pytest
from sight import draw

from vps.errors import InputError
from vps.geometry import Box, Size
from vps.images import Region, View, open_picture


async def corner(path):
    with await open_picture(path) as picture:
        region = Region(source=picture.source.id, page=1, box=Box(2800, 1800, 3000, 2000))
        return await picture.pixels(View(region=region, size=Size(200, 200)))


async def test_a_piped_jpeg_gives_the_same_pixels_and_the_same_refusal(tmp_path, monkeypatch):
    path = draw(tmp_path / "a.jpg", (3000, 2000), [(2900, 1900, 2950, 1950)])
    mapped = await corner(path)
    monkeypatch.setattr("vps.images.decoders._MOST_MAPPED", 0)
    assert mapped[125, 125, 0] > 240 and (await corner(path) == mapped).all()
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(InputError, match="damaged"):
        await corner(path)
