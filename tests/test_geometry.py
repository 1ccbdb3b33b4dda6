from hypothesis import given
from hypothesis import strategies as st

from vps.geometry import Box, Coordinates, Size, enclosing, grid, grid_shape

sides = st.integers(1, 200_000)
frames = st.sampled_from(["unit", "thousand", "thousand-yx", "pixels"])


@st.composite
def boxes(draw, within=None):
    within = within or Box(0, 0, 200_000, 200_000)
    x1, y1 = (draw(st.integers(within[i], within[i + 2] - 1)) for i in (0, 1))
    return Box(x1, y1, draw(st.integers(x1 + 1, within.x2)), draw(st.integers(y1 + 1, within.y2)))


@given(boxes(), st.integers(1, 8), st.integers(1, 8))
def test_without_overlap_a_grid_is_a_partition(box, rows, columns):
    tiles = [tile for row in grid(box, rows, columns) for tile in row]
    assert enclosing(tiles) == box and sum(tile.area for tile in tiles) == box.area
    assert not any(a.intersection(b) for i, a in enumerate(tiles) for b in tiles[:i])
    assert all(tile.area for tile in tiles)


@given(boxes(), st.integers(2, 8), st.floats(0, 0.5))
def test_neighbours_share_their_overlap(box, n, overlap):
    rows = grid(box, n, n, overlap)
    assert enclosing(tile for row in rows for tile in row) == box
    for left, right in zip(rows[0], rows[0][1:], strict=False):
        assert left.x2 - right.x1 >= max(0, overlap * left.width - 2)


@given(sides, sides, st.integers(2, 8))
def test_a_grid_has_about_n_squared_tiles(width, height, n):
    rows, columns = grid_shape(Size(width, height), n)
    assert 0.85 * n * n <= rows * columns <= 1.15 * n * n


@given(frames, boxes(), st.data())
def test_a_written_box_reads_back_around_itself(frame, region, data):
    box = data.draw(boxes(region))
    coordinates = Coordinates(frame, region, region.size.within(1_000_000))
    again = coordinates.read(coordinates.write(box))
    assert box.share_in(again) == 1
    assert max(abs(a - b) for a, b in zip(again, box, strict=True)) <= 5


@given(boxes(), st.floats(0, 300_000), st.floats(0, 300_000), st.data())
def test_a_grown_box_holds_the_box_and_stays_inside(bounds, width, height, data):
    box = data.draw(boxes(bounds))
    grown = box.grown(width, height, bounds)
    assert box.share_in(grown) == grown.share_in(bounds) == 1
    assert grown.width >= min(width, bounds.width) and grown.height >= min(height, bounds.height)
