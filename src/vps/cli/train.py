"""`vps train`: teach a model to search, and export it."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from vps.cli import train_grpo
from vps.errors import require_extra

app = typer.Typer()
train = typer.Typer(help="Train the main model and the reader.", no_args_is_help=True)
app.add_typer(train, name="train")
train.add_typer(train_grpo.app)


def _require_torch() -> None:
    require_extra("train", "accelerate", "peft", "torch", "transformers", needed_by="Training")


@train.command()
def sft(
    config: Annotated[Path, typer.Argument(help="The run's TOML file.")],
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="One key of that file; repeatable."),
    ] = None,
) -> None:
    """Train on examples from `vps data`. The same command resumes a run."""
    _require_torch()
    from vps.training.sft.running import train

    if checkpoint := train(config, assignments or ()):
        print(checkpoint)


@train.command()
def merge(
    checkpoint: Annotated[str, typer.Argument(help="A checkpoint's folder.")],
    out: Annotated[Path, typer.Option("--out", help="A new folder for the full model.")],
    precision: Annotated[
        Literal["bfloat16", "float32"], typer.Option(help="Of the weights written.")
    ] = "bfloat16",
) -> None:
    """Add a checkpoint's adapter into its base model, as vLLM and other servers load it."""
    _require_torch()
    from vps.training.checkpoints import merge_checkpoint

    for folder in merge_checkpoint(checkpoint, out.expanduser(), precision):
        print(folder)
