"""How many threads there are, and how those inside one fit give way when they do not get the cores."""

import io
import os
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np

from gbmtune.engine import threads
from gbmtune.engine.kernels.barrier import SIGNALS


def test_a_team_starts_small_and_leaves_ever_more_to_one_thread_when_starved(monkeypatch):
    clock, calls = SimpleNamespace(now=0.0), []
    monkeypatch.setattr(
        "gbmtune.engine.threads.time", SimpleNamespace(perf_counter=lambda: clock.now, thread_time=time.thread_time)
    )

    def run(seconds):
        def task(work, worker, workers):
            if worker == 0:
                clock.now += seconds  # which no thread spent on a core
                calls.append((work, workers))

        team.run(task)

    with closing(threads.Team(2, np.zeros(SIGNALS, np.int64))) as team:
        for seconds in [0] * 5 + [100] * 8:
            run(seconds)
    work, workers = zip(*calls, strict=True)
    assert workers == (2, 2, 2, 2, 2, 2, 1, 2, 1, 1, 1, 1, 2)
    assert work[7] == work[0] < work[4] / 100


def test_all_cores_honours_a_containers_cpu_quota(monkeypatch):
    quota, exists, open_file = "/sys/fs/cgroup/cpu.max", os.path.exists, open
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(os.path, "exists", lambda path: path == quota or exists(path))
    monkeypatch.setattr(
        "builtins.open",
        lambda path, *a, **k: io.StringIO("300000 100000") if path == quota else open_file(path, *a, **k),
    )
    assert threads.all_cores.__wrapped__() == 3
