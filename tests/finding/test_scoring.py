"""`vps eval --strategy find`."""

import json

from marks import finder, paint
from standin import standin

from vps.evaluation.detection import Detections
from vps.geometry import Box


def test_eval_scores_finding_against_gold_boxes(cli, tmp_path):
    a, b, c = ([x, 100, x + 40, 140] for x in (100, 300, 500))
    scenes = [([a, b], [a, b]), ([a], [a, b, c]), ([a], []), ([], [])]  # painted, gold
    with (tmp_path / "tasks.jsonl").open("w") as file:
        for n, (painted, gold) in enumerate(scenes):
            paint(tmp_path / f"{n}.png", (700, 300), painted)
            print(json.dumps({"image": f"{n}.png", "what": "mark", "boxes": gold}), file=file)
    with standin(finder()) as server:
        done = cli("eval", "tasks.jsonl", "--strategy", "find", "--out", "run", "-m", server.model)
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    figures = [summary["finding"][name] for name in ("precision", "recall", "count_error")]
    assert figures == [75, 60, 0.75] and summary["correct"] == 2
    assert done.returncode == 0 and "mean count error" in done.stdout


def test_neither_a_duplicate_nor_a_box_around_everything_scores():
    gold, tally = [Box(0, 0, 10, 10), Box(80, 80, 90, 90)], Detections()
    tally.count([Box(0, 0, 10, 10), Box(1, 1, 11, 11), Box(0, 0, 100, 100)], gold)
    assert (tally.figures().recall, tally.figures().f1) == (50, 40)
