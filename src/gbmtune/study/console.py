"""What the user sees while a study runs: a few lines, and a progress bar where there is a terminal."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rich.console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from gbmtune.formatting import printable

_LINE_SECONDS, _IDLE_LINE_SECONDS = 5.0, 60.0


class _Terminal(rich.console.Console):
    def on_broken_pipe(self) -> None:
        """The reader has gone, as after `| head`. Rich would exit, but the study goes on."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())  # or Python's last flush fails too


class Console:
    def __init__(self, quiet: bool = False) -> None:
        # Users' text is never markup. A notebook gets plain lines, as rich's live display there needs widgets.
        self._console = _Terminal(
            quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True, force_jupyter=False
        )

    def say(self, line: str) -> None:
        self._console.print(printable(line))

    @contextmanager
    def progress(self, done: int, total: int) -> Iterator[Callable[[int, str], None]]:
        """Gives a function to call with the number of trials done and a remark."""
        if not self._console.file.isatty():  # a notebook claims to be a terminal, but does not move the cursor
            yield self._progress_lines(total)
            return
        columns = "Trials", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
        with Progress(*columns, console=self._console, refresh_per_second=3, transient=True) as bar:
            task = bar.add_task("", total=total, completed=done)
            yield lambda done, remark: bar.update(task, completed=done, description=remark)

    def _progress_lines(self, total: int) -> Callable[[int, str], None]:
        last, shown = time.monotonic(), 0

        def show(done: int, remark: str) -> None:
            nonlocal last, shown
            if time.monotonic() - last >= (_LINE_SECONDS if done > shown else _IDLE_LINE_SECONDS):
                last, shown = time.monotonic(), done
                self.say(f"{done}/{total} trials  {remark}")

        return show
