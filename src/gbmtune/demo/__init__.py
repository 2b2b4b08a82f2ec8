"""The tables that a study runs on when it is given no data."""

from pathlib import Path

import numpy as np
import polars as pl

TARGETS = {"diamonds": "price", "sine": "y"}


def demo_source(name: str, seed: int) -> Path | pl.DataFrame:
    if name == "diamonds":
        return Path(__file__).with_name("diamonds.csv.gz")
    generator = np.random.default_rng(seed)
    a, b = generator.uniform(-3, 3, size=(2, 320))
    return pl.DataFrame({"a": a, "b": b, "y": np.sin(a) + 0.35 * b**2 + generator.normal(0, 0.15, size=len(a))})
