"""One study's settings: a bundled file, then the user's file, then flags. The default numbers are in conf/."""

import os
import re
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag, ValidationError, model_validator

from gbmtune.config.files import merge_settings, read_config
from gbmtune.config.threshold import Threshold
from gbmtune.data.read_options import ReadOptions
from gbmtune.data.roles import Kind, Label, Task
from gbmtune.data.splits import MOST_FOLDS
from gbmtune.errors import InputError, did_you_mean
from gbmtune.options import Count, GBMOptions, NonNegative, Positive, Share

Names = Annotated[tuple[str, ...], BeforeValidator(lambda given: (given,) if isinstance(given, str) else given)]
_OUR_TAGS = re.compile(r"(gbmtune|best|version)\..*|data|verdict|best_trial|mlflow\.(user|note\.content)")
Folds = Annotated[int, Field(ge=1, le=MOST_FOLDS)]
Changes = dict[str, Any]  # fields of GBMOptions, which checks them
Origin = Literal["default", "start", "sampled"]  # a trial has the default options, a starting point's, or drawn ones


class _Section(BaseModel):
    """A stored study holds its config, so a key that a later release adds needs a default here."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Validation(_Section):
    test_fraction: Annotated[float, Field(ge=0, lt=1)] | None
    folds: Folds | None
    folds_by_rows: Annotated[dict[int, Folds], Field(min_length=1)]
    holdout_fraction: Annotated[float, Field(gt=0, lt=1)]


class Range(_Section):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError("low must be at most high, and above 0 on a log scale")
        return self


Choices = Annotated[list[bool | int | float | str | None], Field(min_length=1)]
Dimension = Annotated[
    Annotated[Range, Tag("range")] | Annotated[Choices, Tag("choices")],
    Discriminator(lambda given: "choices" if isinstance(given, list | tuple) else "range"),
]


class Cost(_Section):
    weight: NonNegative
    free_work: Positive


class WorkLimit(_Section):
    least: Positive
    per_cell: NonNegative
    start_factor: Positive


class Pruning(_Section):
    keep: Annotated[list[Share], Field(min_length=1)]
    after: Count


class ForecastSearch(_Section):
    starts: list[Changes]
    space: dict[str, Dimension]


class SearchSettings(_Section):
    default_first: bool
    base: Changes
    starts: list[Changes]
    space: dict[str, Dimension]
    random_trials: Count
    lag: Count
    cost: Cost | None
    work_limit: WorkLimit | None
    pruning: Pruning | None
    candidates: Count
    reward: Literal["score", "blend"] = "score"
    forecast: ForecastSearch | None = None
    rows: Annotated[int, Field(ge=100)] | None = None
    large_starts: list[Changes] = []


class Final(_Section):
    refit: bool
    blend: Count
    reserve_seconds: NonNegative


def _checked_tags(given: Any) -> Any:
    """As in MLflow, any value becomes text. What it would refuse is refused before the study starts."""
    if not isinstance(given, Mapping):
        return given
    for key, value in given.items():
        if (
            not re.fullmatch(r"[\w:-][\w .:-]*(/[\w:-][\w .:-]*)*", str(key))
            or len(str(key)) > 250
            or len(str(value)) > 8000
        ):
            raise ValueError(
                "a tag's name is up to 250 letters, digits, spaces and _ - . : /, and its value up to 8,000 characters"
            )
        if _OUR_TAGS.fullmatch(str(key)):
            raise ValueError(f"gbmtune sets the tag {key!r} itself")
    return {str(key): str(value) for key, value in given.items()}


class Config(_Section):
    """docs/tuning.md explains each key. `Config.load` makes one."""

    data: Path | None = None
    test_data: Path | None = None
    valid_data: Path | None = None
    demo: Literal["diamonds", "sine"] = "diamonds"
    read: ReadOptions = ReadOptions()
    target: str | None = None
    drop: Names = ()
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    series: Names | None = None
    horizon: Annotated[int, Field(ge=0, le=10**6)] | None = None
    offset: str | None = None
    fold_column: str | None = None
    task: Task | None = None
    positive: Label | None = None
    kinds: dict[str, Kind] = {}
    metric: str | None = None
    threshold: Threshold | None = None
    options: Changes = {}

    study: str | None = None
    experiment: str | None = None
    tags: Annotated[dict[str, str], BeforeValidator(_checked_tags)] = {}
    trials: Annotated[int, Field(ge=1, le=100_000)]
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    threads: int | None = None
    time_budget: Positive | None = None
    importance_repeats: Annotated[int, Field(ge=1, le=1000)]
    validation: Validation
    search: SearchSettings
    final: Final

    @classmethod
    def load(cls, source: Config | str | os.PathLike[str] | None = None, /, **settings: Any) -> Config:
        """A config file, a bundled one by name or the default, changed by `settings`.

        Besides the top-level keys, settings may be `folds`, `test_fraction`, `lag`, `single`, and any read option or
        field of GBMOptions. A setting of None leaves the file's value, but for a field of GBMOptions.
        """
        given = source.model_dump() if isinstance(source, Config) else read_config(source or "default")
        try:
            return cls.model_validate(merge_settings(given, _nested(settings)))
        except ValidationError as error:
            raise InputError(_in_words(error)) from None

    def plain(self) -> dict[str, Any]:
        """Every setting, as JSON or YAML can hold it."""
        return self.model_dump(mode="json", fallback=str)

    @property
    def starts(self) -> list[tuple[Origin, Changes]]:
        """The first trials."""
        default: list[tuple[Origin, Changes]] = [("default", {})] if self.search.default_first else []
        return default + [("start", changes) for changes in self.search.starts]

    def for_forecast(self) -> Config:
        """With the starting points and the space for a set of series."""
        if self.search.forecast is None:
            return self
        search = self.search.model_copy(update={**dict(self.search.forecast), "forecast": None})
        return self.model_copy(update={"search": search})

    def for_sample(self) -> Config:
        """With the starting points for a large table before the others."""
        starts = {"starts": [*self.search.large_starts, *self.search.starts], "large_starts": []}
        return self.model_copy(update={"search": self.search.model_copy(update=starts)})

    def trial_options(self, changes: Changes, origin: Origin = "sampled") -> GBMOptions:
        """The options that the user has fixed win over all others."""
        base = {} if origin == "default" else self.search.base
        return GBMOptions(seed=self.seed).updated(base | changes | self.options)

    def extreme_options(self) -> list[GBMOptions]:
        """The options of every starting point, and of each end of the search space: enough to check them all."""
        ends = [
            {name: value}
            for name, values in self.search.space.items()
            for value in ((values.low, values.high) if isinstance(values, Range) else values)
        ]
        starts = [self.trial_options(changes, origin) for origin, changes in self.starts]
        return starts + [self.trial_options(changes) for changes in [{}, *ends, *self.search.large_starts]]

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.extreme_options()
        if self.final.blend > 1 and not self.final.refit:
            raise ValueError("A blend is made of refitted trials: set final.refit to true, or final.blend to 1.")
        return self


_SHORTCUTS = (
    {field.name: "options" for field in fields(GBMOptions) if field.name not in Config.model_fields}
    | {field.name: "read" for field in fields(ReadOptions)}
    | {"folds": "validation", "test_fraction": "validation", "lag": "search"}
)
_SECTIONS = {
    name: section
    for section, model in (("validation", Validation), ("search", SearchSettings), ("final", Final))
    for name in model.model_fields
}


def _nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, value in settings.items():
        section = _SHORTCUTS.get(name)
        if name == "single":
            nested = merge_settings(nested, {"final": {"blend": 1}} if value else {})
        elif value is not None or section == "options":
            nested = merge_settings(nested, {section: {name: value}} if section else {name: value})
    return nested


def _in_words(error: ValidationError) -> str:
    problems = error.errors()
    unknown = [each for each in problems if each["type"] in ("extra_forbidden", "unexpected_keyword_argument")]
    problem = (unknown or problems)[0]  # a misspelt key is also a missing one
    key = ".".join(str(part) for part in problem["loc"] if part not in ("range", "choices"))
    if unknown:
        known = [] if "." in key else [*Config.model_fields, *_SHORTCUTS]
        section = _SHORTCUTS.get(key) or _SECTIONS.get(key)
        hint = f" It belongs under `{section}`, as `{section}.{key}`." if section else did_you_mean(key, known)
        return f"Unknown setting {key!r}.{hint}"
    if problem["type"] == "missing":
        return f"The config lacks the key {key!r}."
    rule = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    found = repr(problem["input"])
    found = found if len(found) < 80 and found.isprintable() else f"a {type(problem['input']).__name__}"
    return f"{key} is {found}, but {rule.rstrip('.')}." if key else rule
