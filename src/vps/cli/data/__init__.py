"""`vps data`: tasks, training data and audits. Each command is a module with its own `app`."""

import typer

from vps.cli.data import audits, difficulty, synth, tasks, tiles, trajectories

app = typer.Typer()
data = typer.Typer(help="Make tasks and training data, and audit them.", no_args_is_help=True)
app.add_typer(data, name="data")
for command in (synth, tasks, tiles, trajectories, difficulty, audits):
    data.add_typer(command.app)
