import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vps.errors import InputError
from vps.geometry import Box
from vps.supervision.audits.boxes import audit_boxes, union_iou
from vps.supervision.manifest import read_manifest

_corner, _side = st.integers(0, 12), st.integers(1, 8)
_boxes = st.lists(
    st.builds(lambda x, y, w, h: Box(x, y, x + w, y + h), _corner, _corner, _side, _side),
    min_size=1,
    max_size=4,
)


@given(_boxes, _boxes)
def test_iou_is_that_of_the_pixels_covered(a, b):
    ours, theirs = (
        {(x, y) for x1, y1, x2, y2 in boxes for x in range(x1, x2) for y in range(y1, y2)}
        for boxes in (a, b)
    )
    assert union_iou(a, b) == pytest.approx(len(ours & theirs) / len(ours | theirs))


@pytest.fixture
def labelled(photo, table):
    photo("a.jpg", 1)
    row = {"image": "a.jpg", "question": "<b>What</b>?", "answer": "x", "boxes": [10, 10, 50, 50]}
    sources = ["zwz", "zwz", "probe", "probe", "probe", "probe"]
    return table("a.jsonl", [row | {"id": n, "source": s} for n, s in enumerate(sources, 1)])


def test_figures_by_source_and_the_sheet(cli, labelled, tmp_path):
    second = "ID;Boxes\n1;[10,10,30,50]\n1;[30,10,50,50]\n2;[10,10,30,50]\n3;[50,10,90,50]\n"
    (tmp_path / "b.csv").write_text(
        second + "4;[200,200,220,220]\n5;[10,10,20,50]\n6;\n7;[1,1,9,9]"
    )
    done = cli("data", "box-audit", labelled, "b.csv", "--json", "--out", "audit", "--worst", 2)
    sources = json.loads(done.stdout)["sources"]
    assert sources["zwz"] == {"compared": 2, "skipped": 0, "median_iou": 0.75, "disjoint": 0}
    assert sources["probe"] == {"compared": 3, "skipped": 1, "median_iou": 0, "disjoint": 2 / 3}
    sheet = (tmp_path / "audit/worst.html").read_text()
    assert sheet.index("0.000 · 4") < sheet.index("0.000 · 3")
    assert sheet.count("<img") == 6
    assert "&lt;b&gt;What" in sheet
    reasons = [row.reason for row in read_manifest(tmp_path / "audit").dropped]
    assert reasons == ["B has no box", "only B has the id"]


def test_rows_that_only_share_a_number_are_not_compared(labelled, table):
    other = table("b.jsonl", [{"image": "a.jpg", "question": "Who?", "boxes": [10, 10, 50, 50]}])
    with pytest.raises(InputError, match="another question"):
        audit_boxes(labelled, other)
