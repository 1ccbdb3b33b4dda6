import json

import pytest
from runs import write_lines

from vps.errors import InputError
from vps.evaluation import compare


def counts(path, rights, total, **columns):
    rows = [
        {"id": n, "replicate": replicate, "correct": n < right}
        | {name: value(n) for name, value in columns.items()}
        for replicate, right in enumerate(rights)
        for n in range(total)
    ]
    return write_lines(path, rows)


def pairs(folder, kinds):
    """`kinds` counts rows by how A and B end on them: r(ight), w(rong) or u(nfinished)."""
    ends = [kind for kind, count in kinds.items() for _ in range(count)]
    rows = [
        [
            {"id": n, "correct": end[side] == "r", "completed": end[side] != "u"}
            for n, end in enumerate(ends)
        ]
        for side in (0, 1)
    ]
    return write_lines(folder / "a.jsonl", rows[0]), write_lines(folder / "b.jsonl", rows[1])


def test_the_papers_mean_and_deviation(tmp_path, cli):
    counts(tmp_path / "zoom.jsonl", [62, 65, 62], 120)
    counts(tmp_path / "grid.jsonl", [74, 75, 65], 120)
    result = json.loads(cli("compare", "zoom.jsonl", "grid.jsonl", "--json").stdout)
    assert (round(result["b"]["accuracy"], 1), round(result["b"]["sd"], 2)) == (59.4, 4.59)
    assert (round(result["a"]["accuracy"], 1), round(result["a"]["sd"], 2)) == (52.5, 1.44)
    assert result["interval"][0] < result["difference"] < result["interval"][1]
    assert result["pass_at_k"]["difference"] == pytest.approx(100 * (75 - 65) / 120)
    text = cli("compare", "zoom.jsonl", "grid.jsonl").stdout
    assert "59.4 ± 4.59" in text
    assert "B is better than A: 59.4% against 52.5%, +6.9 points" in text


def test_the_papers_gain_of_one_run_over_three(tmp_path):
    a = counts(tmp_path / "a.jsonl", [627, 638, 621], 800, group=lambda n: n // 4)
    result = compare(a, counts(tmp_path / "b.jsonl", [662], 800))
    assert round(result.difference, 4) == 4.1667
    assert (result.groups, result.b.sd, result.completion) == (200, None, None)


@pytest.mark.parametrize(("wins", "losses", "p"), [(24, 12, 0.065), (7, 15, 0.134)])
def test_the_papers_p_values(tmp_path, wins, losses, p):
    result = compare(*pairs(tmp_path, {"wr": wins, "ru": losses, "rr": 100}))
    assert (result.wins, result.losses, result.ties) == (wins, losses, 100)
    assert round(result.mcnemar_p, 3) == p
    assert result.completion.mcnemar_p == pytest.approx(2 * 0.5**losses)


def test_the_papers_split_by_who_completed(tmp_path):
    kinds = {"rr": 620, "wr": 34, "rw": 16, "ww": 46, "ru": 40, "wu": 33, "ur": 3, "uw": 1, "uu": 7}
    result = compare(*pairs(tmp_path, kinds))
    assert {name: (part.rows, part.net) for name, part in result.by_completion.items()} == {
        "both": (716, 18),
        "only_a": (73, -40),
        "only_b": (4, 3),
        "neither": (7, 0),
    }
    assert (result.a.accuracy, result.b.accuracy) == (84.5, 82.125)


def test_other_rows_are_refused_or_compared_on_a_stated_common_part(tmp_path):
    a, b = counts(tmp_path / "a.jsonl", [5], 10), counts(tmp_path / "b.jsonl", [6], 8)
    with pytest.raises(InputError, match=r"'8' is missing.*--common compares the 8"):
        compare(a, b)
    result = compare(a, b, common=True)
    assert (result.rows, result.a.rows, result.a.accuracy) == (8, 10, 62.5)
    assert "Only the 8 rows in common" in result.notes[0]
    assert compare(a, b, exclude=["8", "9", "0"]).rows == 7


def test_an_excluded_name_may_hold_the_sign_that_starts_a_remark(tmp_path):
    names = ["Photo #3.jpg", "#4", "van", "bus", "car"]
    (table := tmp_path / "a.csv").write_text("id,correct\n" + "".join(f"{n},1\n" for n in names))
    (listed := tmp_path / "list.txt").write_text("# car\nPhoto #3.jpg  # a copy\n#4\nvan #two\n")
    assert compare(table, table, exclude=listed).rows == 2


def test_a_few_lucky_rows_give_no_verdict(tmp_path):
    result = compare(*pairs(tmp_path, {"wr": 4}))
    assert (result.difference, result.better) == (100, None)


def test_one_group_reads_as_unknown(tmp_path, cli):
    counts(tmp_path / "a.jsonl", [3], 10, group=lambda n: "photo")
    counts(tmp_path / "b.jsonl", [9], 10, group=lambda n: "photo")
    assert "95% interval unknown" in cli("compare", "a.jsonl", "b.jsonl").stdout


def test_a_spreadsheet_reads_like_json(tmp_path):
    sheet = tmp_path / "b.csv"
    text = "Tuesday\r\n\r\nID;Correct;Tool calls\r\n0;TRUE;2,0\r\n;;\r\n1;no;0\r\n2;1,0;1\r\n"
    sheet.write_text(text, encoding="utf-8-sig")
    result = compare(counts(tmp_path / "a.jsonl", [1], 3, tool_calls=lambda n: 3), sheet)
    assert (result.wins, result.losses, result.tool_calls.difference) == (1, 0, -2)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("id,correct\n1,0.5\n", "line 2: correct is '0.5'"),
        ("id,correct\n1,1\n2,\n", "line 3: correct is missing"),
        ("id,correct\n1,1\n1,0\n", "line 3: the id '1' comes twice"),
        ("id,correct\n", "holds no results"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_line(tmp_path, text, problem):
    (table := tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=problem):
        compare(table, table)


def test_whole_numbers_saved_as_decimals_are_the_same_numbers(tmp_path):
    sheet = tmp_path / "b.csv"
    sheet.write_text("id,replicate,correct\n0.0,1,1.0\n1.0,1.0,1.0\n0.0,2,1.0\n1.0,2.0,0.0\n")
    result = compare(counts(tmp_path / "a.jsonl", [1], 2), sheet)
    assert (result.b.accuracy, round(result.b.sd, 1), result.notes) == (75, 35.4, [])
