"""What one fit takes of threads, memory and compiling."""

import os
import subprocess
import sys
import tempfile
from functools import partial

from experiments.benchmark import libraries
from experiments.benchmark.cases import generated
from experiments.benchmark.libraries import Setup, timed

_PREAMBLE = """
import re, time
from experiments.benchmark.cases import generated
from experiments.benchmark.libraries import *
"""


def _in_new_process(code: str, **environment: str) -> str:
    command = [sys.executable, "-c", _PREAMBLE + code]
    return subprocess.run(
        command, env=os.environ | environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout.strip()


def threads() -> None:
    """One large fit on two threads, against one."""
    for task in ("regression", "binary"):
        case = generated(1_000_000, 32, task)
        libraries.gbmtune_model(case, Setup(1, 1, 1))
        (one, first), (two, second) = (timed(partial(libraries.gbmtune_model, case, Setup(6, n)), 5) for n in (1, 2))
        same = "the same" if first.to_bytes() == second.to_bytes() else "A DIFFERENT"
        print(f"{case.name}, {task}: {one:.2f} s on 1 thread, {two:.2f} s on 2: {one / two:.2f} times, {same} model")


def memory() -> None:
    """Peak memory of a process that trains on 5,000,000 x 32 float32 values (Linux only)."""
    calls = {
        "gbmtune": "gbmtune_model(case, setup)",
        "LightGBM": "lightgbm_model(case, setup)",
        "LightGBM by columns": "lightgbm_model(case, setup, force_col_wise=True)",
    }
    for task in ("regression", "binary"):
        for name, call in calls.items():
            code = f"""
case, setup = generated(5_000_000, 32, {task!r}), Setup(6, 2, 10)
open("/proc/self/clear_refs", "w").write("5")  # forget the peak that making the table reached
{call}
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024)"""
            print(f"{task}, {name}: {_in_new_process(code)} MB", flush=True)


def compiling() -> None:
    """A first fit and prediction with an empty compile cache, and again in a second process."""
    for task in ("regression", "multiclass"):
        code = f"""
case, began = generated(1000, 5, {task!r}), time.perf_counter()
predict = train_gbmtune(case, Setup(3, 1))
predict(case.X), predict(case.X[:1])
print(f"{{time.perf_counter() - began:.1f}}")"""
        with tempfile.TemporaryDirectory() as cache:
            first, second = (_in_new_process(code, NUMBA_CACHE_DIR=cache) for _ in range(2))
        print(f"{task}: {first} s at first, {second} s in the next process")


def main() -> None:
    """Gain from a second thread, peak memory, and compile time."""
    threads()
    memory()
    compiling()
