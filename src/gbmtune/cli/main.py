"""The command line. Each command's file imports what is slow inside its function, so that `--help` is quick."""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

import gbmtune
from gbmtune.cli.models import evaluate, save
from gbmtune.cli.predict import predict
from gbmtune.cli.studies import promote, refit, studies, ui
from gbmtune.cli.tune import tune
from gbmtune.errors import GbmtuneError
from gbmtune.formatting import printable

COMMANDS = tune, ui, predict, evaluate, save, refit, studies, promote


def main() -> None:
    run(*COMMANDS)


def application(*commands: Callable[..., None]) -> typer.Typer:
    """A single command needs no name."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    if len(commands) > 1:
        app.callback(help=gbmtune.__doc__)(_shared_flags)
    for command in commands:
        app.command()(command)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        print(f"gbmtune {gbmtune.__version__}")
        raise typer.Exit


def _shared_flags(
    _: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    pass


def run(*commands: Callable[..., None]) -> NoReturn:
    """Run as a program: errors and warnings are one line each, and SIGTERM is as Ctrl-C."""
    gc.set_threshold(100_000, 20, 100)  # by default, a third of the libraries' import time goes to collecting
    warnings.showwarning = lambda message, *_, **__: _complain(f"Warning: {message}")
    received: list[int] = []

    def interrupt(number: int, _: object) -> NoReturn:
        received.append(number)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    try:
        application(*commands)()
    except GbmtuneError as error:
        _complain(f"Error: {error}")
        _leave(1)
    except SystemExit as leaving:
        _leave(128 + received[0] if received else leaving.code if isinstance(leaving.code, int) else 0)
    _leave(0)


def _complain(line: str) -> None:
    with suppress(BrokenPipeError):
        print(printable(line), file=sys.stderr)


def _leave(status: int) -> NoReturn:
    """All is written by now. Python's own exit would wait for abandoned threads, then take a second to unload."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)
