"""Made-up series, and a study of them that keeps no record."""

import numpy as np
import polars as pl

from gbmtune.config.settings import Config
from gbmtune.tuning.final_model import make_final_model
from gbmtune.tuning.problem import load_problem
from tests.helpers import searched

START = np.datetime64("2023-01-02")


def shops(days=280, sizes=(3, 200, 50_000), seed=0):
    """Rising daily sales with a weekly pattern, in shops of very different sizes."""
    random, day = np.random.default_rng(seed), np.arange(days)
    pattern = (1 + day / 200) * (1 + 0.3 * np.sin(day * 2 * np.pi / 7))
    return pl.concat(
        pl.DataFrame(
            {"date": START + day, "shop": f"shop {at}", "sales": size * pattern * random.normal(1, 0.04, days)}
        )
        for at, size in enumerate(sizes)
    )


def split(table, days):
    is_past = pl.col("date") <= pl.col("date").max() - pl.duration(days=days)
    return table.filter(is_past), table.filter(~is_past)


def problem(table, **settings):
    usual = {"target": "sales", "time": "date", "trials": 4, "rounds": 40, "threads": 1, "importance_repeats": 1}
    return load_problem(Config.load(**usual | settings), table)


def final(table, **settings):
    return make_final_model(searched(problem(table, **settings)), 1)
