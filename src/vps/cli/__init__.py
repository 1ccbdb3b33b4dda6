"""The `vps` command: parsing and printing. Commands import their work late, to start quickly."""

import gc
import io
import logging
import sys

import typer

from vps.cli import ask, compare, data, demo, doctor, evaluate, find, mcp, serve, train, view
from vps.cli.console import remarks
from vps.errors import InputError, VpsError

app = typer.Typer(
    help="Answer questions about images too large for a vision-language model to see.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (ask, find, demo, evaluate, compare, data, train, doctor, serve, mcp, view):
    app.add_typer(command.app)


class _Remarks(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        remarks.print(record.getMessage())


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot take every character
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("vps")
    log.addHandler(_Remarks())
    log.setLevel(logging.INFO)
    try:
        app(prog_name="vps")
    except VpsError as error:
        remarks.print(str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()  # or Python walks through every loaded module before it exits
