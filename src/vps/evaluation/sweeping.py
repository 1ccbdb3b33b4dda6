"""Run every combination of strategies, main models and readers, each into a folder of its own."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from vps.background import wait
from vps.errors import InputError, Outage
from vps.evaluation.answering import OnProgress, silently
from vps.evaluation.contrasts import Arm, Cell, Matrix, matrix_of
from vps.evaluation.evaluating import run, split_plan
from vps.evaluation.matrix_tables import matrix_blocks
from vps.evaluation.plot import plot_accuracy_against_cost
from vps.evaluation.presenting import shortfalls
from vps.evaluation.tables import as_markdown
from vps.search import Agent
from vps.search.spending import Spent
from vps.settings import load_settings
from vps.storage import digest, replacing, write_json
from vps.tasks import load_tasks

log = logging.getLogger(__name__)


def matrix(
    tasks: Sequence[str | Path],
    out: str | Path,
    *,
    strategies: Sequence[str] = (),
    models: Sequence[str] = (),
    readers: Sequence[str] = (),
    on_progress: OnProgress = silently,
    **options: Any,
) -> Matrix:
    """Without `strategies`, each model's own search is set against `direct`.

    `options` are as for `evaluate`. The first of each list is the baseline for the others.
    """
    out = Path(out).expanduser()
    plan, options = split_plan(options)
    sources = dict(zip(_labels([str(source) for source in tasks], _stem), tasks, strict=True))
    loaded = {name: load_tasks(source, seed=plan.shuffle_seed) for name, source in sources.items()}
    chosen = load_settings(**options).strategy
    cells, spent = [], Spent()
    for arm, agent in _arms(strategies or ["direct", chosen], models, readers, options):
        for name, source in sources.items():
            folder = out / _folder_name(name) / _folder_name(*filter(None, arm))
            log.info("Running %s on %s.", " / ".join(filter(None, arm)), name)
            summary = run(source, loaded[name], folder, agent, plan, on_progress, spent=spent)
            if not summary.complete:
                error = InputError if summary.bad_inputs and not summary.outages else Outage
                raise error(f"{folder}: {' '.join(shortfalls(summary))}")
            cells.append(Cell(tasks=name, arm=arm, folder=folder, summary=summary))
    result = matrix_of(cells, plan.exclude)
    write_json(out / "matrix.json", result)
    plot_accuracy_against_cost(result, out / "cost.png")
    with replacing(out / "matrix.md") as file:
        file.write(f"{as_markdown(matrix_blocks(result))}\n\n![Accuracy against cost](cost.png)\n")
    return result


def _arms(
    strategies: Sequence[str | None],
    models: Sequence[str],
    readers: Sequence[str],
    options: dict[str, Any],
) -> Iterator[tuple[Arm, Agent]]:
    options = {key: value for key, value in options.items() if key != "strategy"}
    model, reader = options.pop("model", None), options.pop("reader", None)
    combinations = [  # all made first, so that a mistake in the last shows before any is run
        load_settings(**options, model=main, strategy=strategy, reader=reads)
        for main, strategy, reads in product(models or [model], strategies, readers or [reader])
    ]
    named = {
        name: None
        for settings in combinations
        for role in settings.model_dump(mode="json", include={"model", "reader"}).values()
        if (name := role["name"])  # as it is stored, which is without any key in its address
    }
    labels = dict(zip(named, _labels(list(named), _short), strict=True))
    seen = set()
    for settings in combinations:
        agent = Agent(settings)
        wait(agent.prepare())
        names = settings.model_dump(mode="json", include={"model", "reader"})
        main = labels.get(names["model"]["name"]) or _short(agent.main.name)
        reader = labels.get(names["reader"]["name"]) or main
        arm = Arm(main, reader if agent.has_readers else None, agent.strategy)
        if arm not in seen:
            seen.add(arm)
            yield arm, agent


def _labels(names: Sequence[str], shorten: Callable[[str], str]) -> list[str]:
    """Short names, where they tell the things apart."""
    short = [shorten(name) for name in names]
    return [own if short.count(own) == 1 else name for name, own in zip(names, short, strict=True)]


def _short(model: str) -> str:
    name, _, _ = model.partition("@http")
    return name if "://" in name else name.rstrip("/").rpartition("/")[2]


def _stem(source: str) -> str:
    path = Path(source).resolve()
    return path.stem if path.is_file() else path.name


def _folder_name(*parts: str) -> str:
    """Readable, and different for different parts."""
    parts = tuple(dict.fromkeys(parts))
    name = "_".join(re.sub(r"[^\w.-]+", "-", part).strip(".-")[:60] for part in parts)
    return name if name == "_".join(parts) else f"{name}-{digest(parts)[:6]}"
