"""`vps train`: teach a model to search, and export it."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from vps.cli.console import out
from vps.cli.flags import JsonFlag
from vps.errors import require_extra

app = typer.Typer()
train = typer.Typer(help="Train the main model and the reader.", no_args_is_help=True)
app.add_typer(train, name="train")

_Config = Annotated[Path, typer.Argument(help="The run's TOML file.")]
_Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="One key of that file; repeatable."),
]


def _require_torch() -> None:
    require_extra("train", "accelerate", "peft", "torch", "transformers", needed_by="Training")


@train.command()
def sft(config: _Config, assignments: _Assignments = None) -> None:
    """Train on examples from `vps data`. The same command resumes a run."""
    _require_torch()
    from vps.training.sft.config import SftConfig
    from vps.training.sft.loop import train

    if checkpoint := train(SftConfig.load(config, assignments or ())):
        print(checkpoint)


@train.command()
def grpo(config: _Config, assignments: _Assignments = None) -> None:
    """Train on rewards, the main model and the reader in one update. The same command resumes."""
    _require_torch()
    from vps.training.grpo.config import GrpoConfig
    from vps.training.grpo.loop import train

    if checkpoint := train(GrpoConfig.load(config, assignments or ())):
        print(checkpoint)


@train.command()
def score(
    config: _Config,
    a: Annotated[str, typer.Argument(metavar="A", help="A checkpoint, or a base model.")],
    b: Annotated[str, typer.Argument(metavar="B", help="Another.")],
    folder: Annotated[Path, typer.Option("--out", help="A folder for the rows and the result.")],
    tasks: Annotated[Path | None, typer.Option(help="Held-out tasks, for the main role.")] = None,
    tiles: Annotated[Path | None, typer.Option(help="Held-out tiles, for the reader.")] = None,
    samples: Annotated[int, typer.Option(min=1, help="For each prompt; one is greedy.")] = 4,
    assignments: _Assignments = None,
    json: JsonFlag = False,
) -> None:
    """Compare each role's reward under two checkpoints: B minus A, with an interval."""
    _require_torch()
    from vps.training.grpo import scoring
    from vps.training.grpo.config import GrpoConfig, ValidationConfig

    held_out = ValidationConfig(tasks=tasks, tiles=tiles, samples=samples)
    gains = scoring.score(GrpoConfig.load(config, assignments or ()), held_out, a, b, folder)
    if json:
        print(gains.model_dump_json(indent=2, ensure_ascii=True))
    else:
        out.print(gains.table().text())


@train.command()
def merge(
    checkpoint: Annotated[str, typer.Argument(help="A checkpoint's folder.")],
    folder: Annotated[Path, typer.Option("--out", help="A new folder for the full model.")],
    precision: Annotated[
        Literal["bfloat16", "float32"], typer.Option(help="Of the weights written.")
    ] = "bfloat16",
) -> None:
    """Add a checkpoint's adapter into its base model, as vLLM and other servers load it."""
    _require_torch()
    from vps.training.checkpoints import merge_checkpoint

    for written in merge_checkpoint(checkpoint, folder.expanduser(), precision):
        print(written)
