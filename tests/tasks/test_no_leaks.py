"""No gold answer, box, crop or target name reaches a model: changing them changes no request."""

import json
import re

import pyarrow
import pyarrow.parquet
import pytest
from standin import call, standin

NOTHING_HERE = {
    "useful": False,
    "priority": 0,
    "evidence": "",
    "candidate_answer": None,
    "bbox": None,
    "confidence": 0,
}


def own_file(write, jpeg, n):
    write("a.jpg", jpeg())
    row = {"image": "a.jpg", "question": "What shade?", "options": ["teal", "rust"]}
    gold = {"answer": "AB"[n], "boxes": [[n, 0, 50, 50 + n]], "category": f"c{n}", "hint": f"h{n}"}
    return write("tasks.jsonl", json.dumps(row | gold))


def vstar(write, jpeg, n):
    write("direct_attributes/a.jpg", jpeg())
    row = {"question": "What shade?", "options": ["teal", "rust"]}
    gold = {"target_object": [f"kite {n}"], "bbox": [[90 * n, 0, 50, 50]]}
    return write("direct_attributes/a.json", json.dumps(row | gold)).parent


def zoom_bench(write, jpeg, n):
    row = {"id": 0, "query": "What shade?\nA. teal\nB. rust", "image": {"bytes": jpeg()}}
    gold = {"response": "AB"[n], "bbox": [90 * n, 0, 150, 50], "crop_image": {"bytes": jpeg(5 + n)}}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row | gold]), write("z.parquet", b""))
    return "z.parquet"


def search_once(seen):
    if not seen.tools:
        return json.dumps(NOTHING_HERE)
    return "Answer: A" if seen.results else call("grid_search", n=3)


@pytest.mark.parametrize("make", [own_file, vstar, zoom_bench])
def test_requests_do_not_depend_on_the_gold(cli, write, jpeg, make):
    requests = []
    for n in (0, 1):
        with standin(search_once) as server:
            run = cli("eval", make(write, jpeg, n), "--out", f"run{n}", "-m", server.model)
        assert run.returncode == 0, run.stderr
        bodies = [re.sub(r"call_\d+", "", json.dumps(body)) for body in server.requests]
        requests.append(sorted(bodies))
    assert len(requests[0]) == 11  # two turns and nine tiles
    assert all("What shade?" in body for body in requests[0])
    assert requests[0] == requests[1]
