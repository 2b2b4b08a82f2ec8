"""Working in a forked process. A fork does not copy polars' threads, and polars then waits for them for ever.

So in such a process, functions from plain data to plain data run in a fresh interpreter, and the others refuse.
"""

import os
import pickle
import re
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

import polars as pl

from gbmtune.errors import GbmtuneError

_had_threads = _lost_threads = False
_helper: subprocess.Popen[bytes] | None = None
_lock = threading.Lock()


def require_polars() -> None:
    if _lost_threads:
        raise GbmtuneError(
            "This needs polars, which hangs in a process that was forked after its use. "
            "Start the process with multiprocessing.get_context('spawn')."
        )


def fork_safe[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not _lost_threads:
            return function(*args, **kwargs)
        if any(isinstance(each, pl.DataFrame | pl.LazyFrame | pl.Series) for each in (*args, *kwargs.values())):
            require_polars()
        result, caught = _ask_helper(pickle.dumps((Path.cwd(), call, args, kwargs)))
        for warning in caught:
            warnings.warn(warning, stacklevel=3)
        if isinstance(result, Exception):
            raise result
        return result

    return call


def _ask_helper(request: bytes) -> Any:
    global _helper
    with _lock:
        command = [sys.executable, "-P", "-c", f"import {__name__} as forked; forked.serve()"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        helper = _helper or subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        assert helper.stdin and helper.stdout
        _helper = None  # a helper that was interrupted in mid-answer is not asked again
        with suppress(EOFError, BrokenPipeError):
            pickle.dump(request, helper.stdin)
            helper.stdin.flush()
            answer, _helper = pickle.load(helper.stdout), helper
            return answer
    require_polars()


def serve() -> None:
    """The helper's loop. It ends when the process that started it does."""
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while request := pickle.load(sys.stdin.buffer):
            with warnings.catch_warnings(record=True, action="always") as caught:
                try:
                    folder, function, args, kwargs = pickle.loads(request)
                    os.chdir(folder)
                    result = function(*args, **kwargs)
                except Exception as error:
                    result = error
            pickle.dump((result, [warning.message for warning in caught]), sys.stdout.buffer)
            sys.stdout.buffer.flush()


def _before_fork() -> None:
    global _had_threads
    _had_threads = True  # unless the system lists its threads, and none works for polars
    with suppress(OSError):
        names = [(task / "comm").read_text() for task in Path("/proc/self/task").iterdir()]
        _had_threads = any(re.match(r"polars-\d|tokio|async-exec", name) for name in names)


def _after_fork() -> None:
    global _lost_threads, _helper, _lock
    _lost_threads, _helper, _lock = _lost_threads or _had_threads, None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
