"""Training time against the faster of LightGBM and XGBoost, binning included."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from experiments.benchmark import libraries
from experiments.benchmark.cases import Case, catalogue, generated, real
from experiments.benchmark.libraries import Setup, geometric_mean, timed

DEPTHS, TASKS = (3, 6, 8), ("regression", "binary", "multiclass")
SHAPES = [(1_000, 5), (1_000, 50), (20_000, 10), (20_000, 48), (5_000, 500), (200_000, 16), (100_000, 128)]
LARGE_SHAPES = [(1_000_000, 32), (5_000_000, 8)]
TREES = 100


def _cases(data: Path | None, large: bool) -> Iterator[tuple[Case, int, str]]:
    for name in catalogue(data) if data else ():
        case = real(data or Path(), name)
        yield from ((case, depth, "real") for depth in DEPTHS)
    # Each shape meets each depth and each task, in a pairing that rotates from shape to shape.
    for turn, shape in enumerate(SHAPES + LARGE_SHAPES * large):
        for at, depth in enumerate(DEPTHS):
            yield generated(*shape, TASKS[(at + turn) % 3]), depth, "generated"


def race(case: Case, setup: Setup) -> dict[str, Any]:
    from lightgbm.basic import LightGBMError

    seconds, losses = {}, {}

    def run(name: str, train: Callable[..., Any], **mode: bool) -> None:
        seconds[name], predict = timed(partial(train, case, setup, **mode))
        losses[name] = case.loss(predict(case.X_test))

    libraries.train_gbmtune(case, Setup(1, 1, 1))  # compiles
    run("gbmtune", libraries.train_gbmtune)
    for mode in libraries.lightgbm_modes(case, setup):
        with suppress(LightGBMError):  # its quantized mode crashes on some tables
            run("lightgbm", libraries.train_lightgbm, **mode)
            break
    run("xgboost", libraries.train_xgboost)
    faster = min(("lightgbm", "xgboost"), key=seconds.__getitem__)
    return seconds | {
        "speedup": seconds[faster] / seconds["gbmtune"],
        "loss_to_faster": losses["gbmtune"] / losses[faster],
        "loss_to_better": losses["gbmtune"] / min(losses["lightgbm"], losses["xgboost"]),
    }


def _plot(results: pl.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    tables = results["table"].unique(maintain_order=True).to_list()
    figure = Figure((8, 0.28 * len(tables) + 1.4), layout="constrained")
    axes = figure.subplots()
    for (shift, depth), threads in itertools.product(enumerate(DEPTHS), (1, 2)):
        own, colour = results.filter(depth=depth, threads=threads), f"C{shift}"
        heights = [tables.index(table) + 0.2 * (shift - 1) for table in own["table"]]
        fill, label = colour if threads == 1 else "none", f"depth {depth}, {threads} thread{'s' * (threads - 1)}"
        axes.scatter(own["speedup"], heights, s=22, facecolors=fill, edgecolors=colour, label=label)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(
        xscale="log", xlabel="Times faster than the faster of LightGBM and XGBoost", ylim=(len(tables) - 0.4, -0.6)
    )
    axes.set_xticks([1, 2, 4, 8, 16], ["1", "2", "4", "8", "16"])
    axes.set_yticks(range(len(tables)), tables)
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


def main(data: Path | None = None, large: bool = True, only: str = "", plot: Path | None = None) -> None:
    """Training time and test loss, against LightGBM and XGBoost."""
    rows = []
    for case, depth, source in _cases(data, large):
        for threads in (1, 2) if only in case.name else ():
            setup = Setup(depth, threads, TREES if case.task != "multiclass" else max(20, TREES // case.classes))
            rows.append({"table": case.name, "source": source, "task": case.task, **vars(setup), **race(case, setup)})
            print(*(f"{value:.3g}" if isinstance(value, float) else value for value in rows[-1].values()), flush=True)
    results = pl.DataFrame(rows)
    groups = {"all": results, "real regression": results.filter(source="real", task="regression")}
    for key in ("table", "task", "depth", "threads"):
        groups |= {f"{key} {value}": own for (value,), own in results.group_by(key, maintain_order=True)}
    print("\n| Cases | Speed-up | Worst | Loss / faster peer's | Loss / better peer's |\n|---|---|---|---|---|")
    for name, own in groups.items():
        if len(own):
            speedup, faster, better = (
                geometric_mean(own[key]) for key in ("speedup", "loss_to_faster", "loss_to_better")
            )
            print(f"| {name} | {speedup:.1f} | {min(own['speedup']):.1f} | {faster:.3f} | {better:.3f} |")
    if plot:
        _plot(results, plot)
