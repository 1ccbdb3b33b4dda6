"""Whole questions with the default model, beside stock transformers.

python benchmarks/questions.py speed TASKS                  seconds a question, each in turn
python benchmarks/questions.py plot FILE GUIDED DIRECT      two runs of `vps eval`, as a picture
"""

import argparse
import asyncio
import json
import statistics
import time
from pathlib import Path

from PIL import Image

import vps
from vps.models.local.loading import SMALL
from vps.search.answers import letter
from vps.tasks import load_tasks


class Stock:
    """Answers once from the processor's own tiling, with the fewest tokens that hold a letter."""

    def __init__(self, precision):
        import transformers

        transformers.logging.disable_progress_bar()
        self.processor = transformers.AutoProcessor.from_pretrained(SMALL)
        self.model = transformers.AutoModelForImageTextToText.from_pretrained(
            SMALL, dtype=precision
        )

    def answer(self, task):
        options = "".join(f"{letter(n)}. {text}\n" for n, text in enumerate(task.options))
        text = f"{task.question}\n{options}Answer with the letter."
        chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}]
        prompt = self.processor.apply_chat_template(chat, add_generation_prompt=True)
        image = Image.open(task.image).convert("RGB")
        inputs = self.processor(text=prompt, images=[image], return_tensors="pt")
        self.model.generate(**inputs.to(self.model.dtype), max_new_tokens=3, do_sample=False)


def views(result):
    return {view for call in result.episode.calls for m in call.messages for view in m.views}


async def timed(agent, image, question, options=()):
    started = time.perf_counter()
    result = await agent.ask(image, question, options)
    return time.perf_counter() - started, result


async def speed(options):
    warm_up, *tasks = load_tasks(options.tasks)
    tasks = [tasks[n * len(tasks) // options.count] for n in range(options.count)]
    agent, stock = vps.Agent(SMALL), Stock(options.precision)
    await agent.ask(warm_up.image, warm_up.question, warm_up.options)
    stock.answer(warm_up)
    theirs, ours, again = [], [], []
    for task in tasks:
        started = time.perf_counter()
        stock.answer(task)
        theirs.append(time.perf_counter() - started)
        seconds, first = await timed(agent, task.image, task.question, task.options)
        ours.append(seconds)
        seconds, second = await timed(agent, task.image, "What colour is the bag?")
        again.append(seconds)
        print(
            f"{task.id}: stock {theirs[-1]:.1f} s; guided {ours[-1]:.1f} s for {len(views(first))}"
            f" views; another question {seconds:.1f} s, {len(views(second) - views(first))} new"
        )
    stock_mean, mean = statistics.mean(theirs), statistics.mean(ours)
    print(f"stock {stock_mean:.2f} s, guided {mean:.2f} s: {mean / stock_mean:.2f} of its time")
    print(f"another question about the same photo: {statistics.mean(again):.2f} s")


def plot(options):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.5, 3.8), dpi=150, layout="constrained")
    axes = figure.add_subplot()
    guided, direct = (json.loads((run / "summary.json").read_bytes()) for run in options.runs)
    points = [
        ("guided", guided, guided["seconds"] / guided["total"], "C0"),
        ("direct", direct, direct["seconds"] / direct["total"], "C1"),
    ]
    for name, summary, seconds, colour in points:
        accuracy = summary["accuracy"]
        axes.vlines(seconds, *summary["interval"], color=colour, alpha=0.5)
        axes.plot(seconds, accuracy, "o", color=colour)
        label = f"{name}\n{accuracy:.0f}% in {seconds:.1f} s"
        axes.annotate(label, (seconds, accuracy), (8, 0), textcoords="offset points", va="center")
    if options.stock:
        axes.axvline(options.stock, color="grey", linestyle="--")
        axes.text(
            options.stock, 3, "one answer from \nstock transformers ", ha="right", color="grey"
        )
    axes.set(xlabel="Seconds a question", ylabel="Accuracy, % (95% interval)", ylim=(0, 100))
    axes.set_xlim(0, 1.2 * max(options.stock, *(point[2] for point in points)))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(options.file)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    jobs = parser.add_subparsers(required=True)
    timing = jobs.add_parser("speed")
    timing.add_argument("tasks", type=Path)
    timing.add_argument("--count", type=int, default=10)
    timing.add_argument("--precision", default="bfloat16", help="the fastest for this CPU")
    timing.set_defaults(job=lambda options: asyncio.run(speed(options)))
    drawing = jobs.add_parser("plot")
    drawing.add_argument("file", type=Path)
    drawing.add_argument("runs", type=Path, nargs=2)
    drawing.add_argument("--stock", type=float, default=0, help="its seconds, from `speed`")
    drawing.set_defaults(job=plot)
    arguments = parser.parse_args()
    arguments.job(arguments)
