import csv
import json

from PIL import Image
from standin import standin


def test_a_batch_says_where_it_read_only_the_first_frame(tmp_path, cli):
    blue, red = (Image.new("RGB", (64, 64), colour) for colour in ("blue", "red"))
    blue.save(tmp_path / "film.gif", save_all=True, append_images=[red])
    blue.save(tmp_path / "still.gif")
    with standin(lambda seen: "Answer: no") as server:
        done = cli("batch", ".", "--question", "Red?", "--out", "run", "-m", server.model)
    run = tmp_path / "run"
    assert "only the first frame" in done.stderr
    assert "only the first frame" in (run / "report.html").read_text(encoding="utf-8")
    assert json.loads((run / "summary.json").read_text())["first_frame_only"] == 1
    with (run / "results.csv").open(encoding="utf-8-sig") as file:
        assert [row["first_frame_only"] for row in csv.DictReader(file)] == ["true", "false"]
