"""Generated pandas frames of awkward shapes, as a user would hold them: text is text, and labels are labels."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from experiments.benchmark.cases import Case, friedman


def _case(name: str, task: str, columns: dict[str, np.ndarray], y: np.ndarray) -> Case:
    X, cut = pd.DataFrame(columns), len(y) * 4 // 5
    return Case(name, task, X[:cut], y[:cut], X[cut:], y[cut:])


def _numbers(values: np.ndarray) -> dict[str, np.ndarray]:
    return {f"x{at}": column for at, column in enumerate(values.round(4).T)}


def _levels(random: np.random.Generator, rows: int, levels: int) -> tuple[np.ndarray, np.ndarray]:
    """A column of text whose first levels are the commonest, and each row's effect on the target."""
    codes = (levels * random.random(rows) ** 2).astype(int)
    return np.char.add("k", codes.astype(str)), 2 * random.normal(size=levels)[codes]


def tiny(random: np.random.Generator) -> Case:
    X, (town, effect) = random.random((250, 5)), _levels(random, 250, 6)
    return _case("200 x 6", "regression", _numbers(X) | {"town": town}, friedman(X, random) + effect)


def wide(random: np.random.Generator) -> Case:
    X = random.random((2500, 5000))
    return _case("2,000 x 5,000", "binary", _numbers(X), (friedman(X, random) > 14).astype(int))


def many_levels(random: np.random.Generator) -> Case:
    X = random.random((rows := 375_000, 6))
    (user, by_user), (item, by_item) = _levels(random, rows, 100_000), _levels(random, rows, 5000)
    columns = _numbers(X) | {"user": user, "item": item}
    return _case("300,000 x 8, 100,000 levels", "regression", columns, friedman(X, random) + by_user + by_item)


def mostly_missing(random: np.random.Generator) -> Case:
    X = random.random((125_000, 200))
    X[random.random(X.shape) < 0.95] = np.nan
    y = np.nan_to_num(np.sin(6 * X[:, :40])) @ random.normal(size=40) + random.normal(0, 0.3, len(X))
    return _case("100,000 x 200, 95% missing", "regression", _numbers(X), y)


def one_hot(random: np.random.Generator) -> Case:
    """Twenty categories of twenty levels, as `pandas.get_dummies` leaves them."""
    X, levels = random.random((rows := 125_000, 5)), [_levels(random, rows, 20) for _ in range(20)]
    y = friedman(X, random) + sum(effect for _, effect in levels)
    dummies = pd.get_dummies(pd.DataFrame({f"c{at}": text for at, (text, _) in enumerate(levels)}))
    return _case("100,000 x 405, one-hot", "binary", _numbers(X) | dict(dummies), (y > np.median(y)).astype(int))


def many_classes(random: np.random.Generator) -> Case:
    y = random.integers(0, 100, 25_000)
    X = random.normal(size=(100, 20))[y] + random.normal(size=(len(y), 20))
    return _case("20,000 x 20, 100 classes", "multiclass", _numbers(X), y)


SHAPES: dict[str, Callable[[np.random.Generator], Case]] = {
    make.__name__: make for make in (tiny, wide, many_levels, mostly_missing, one_hot, many_classes)
}
