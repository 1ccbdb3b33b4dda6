"""Time and peak memory to check and then read a task file, at two sizes ten times apart.

python benchmarks/loading.py
"""

import base64
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pyarrow
import pyarrow.parquet

MEASURE = """
import re, sys, time
from vps.tasks import load_tasks
start = time.perf_counter()
tasks = load_tasks(sys.argv[1])
checked = time.perf_counter()
count = sum(1 for _ in tasks)
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024
print(f"{count} rows, checked in {checked - start:.1f} s,",
      f"read in {time.perf_counter() - checked:.1f} s, {peak} MB")
"""


def hr_bench_rows(count):
    for index in range(count):
        row = {"index": index, "question": "Which?", "answer": "B", "A": "1", "B": "2"}
        yield row | {
            "cycle_category": index % 4,
            "image": base64.b64encode(os.urandom(3 << 20)).decode(),
        }


def write_tsv(path, count):
    with path.open("w") as file:
        for row in hr_bench_rows(count):
            if row["index"] == 0:
                print(*row, sep="\t", file=file)
            print(*row.values(), sep="\t", file=file)


def write_parquet(path, count, **options):
    """One row group. By default, pyarrow puts up to 1,024 values into one page."""
    table = pyarrow.Table.from_pylist(list(hr_bench_rows(count)))
    pyarrow.parquet.write_table(table, path, **options)


def write_jsonl(path, count):
    path.with_name("a.jpg").touch()
    row = {"image": "a.jpg", "question": "Which?", "options": ["red", "blue"], "answer": "blue"}
    path.write_text((json.dumps(row) + "\n") * count)


def main():
    for name, write, count in (
        ("images.tsv", write_tsv, 25),
        ("small-pages.parquet", partial(write_parquet, write_batch_size=1), 25),
        ("one-page.parquet", write_parquet, 25),
        ("paths.jsonl", write_jsonl, 10_000),
    ):
        for rows in (count, 10 * count):
            with tempfile.TemporaryDirectory() as folder:
                write(path := Path(folder, name), rows)
                print(f"{name}, {path.stat().st_size >> 20} MB: ", end="", flush=True)
                subprocess.run([sys.executable, "-c", MEASURE, path], check=True)


if __name__ == "__main__":
    main()
