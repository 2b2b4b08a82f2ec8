"""Every hyperparameter, with its default and range, under the name it has in Python, YAML, Optuna and MLflow."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, get_type_hints

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from gbmtune.errors import InputError, unknown_option

MOST_DEPTH = 64
MOST_LEAVES = 4096
MOST_TEXT_TERMS = 32

LossName = Literal["squared", "absolute", "huber", "quantile", "poisson", "tweedie", "gamma", "log_loss"]
Share = Annotated[float, Field(gt=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1, le=10**9)]
# A numpy scalar, as np.unique gives, becomes the plain value that a model file can hold.
ClassLabel = Annotated[bool | int | float | str, BeforeValidator(lambda given: getattr(given, "item", lambda: given)())]


@dataclass(frozen=True)
class GBMOptions:
    """How one model is boosted. docs/python.md explains each field."""

    rounds: Annotated[int, Field(ge=1, le=10**6)] = 300
    tree_depth: Annotated[int, Field(ge=1, le=MOST_DEPTH)] = 3
    min_samples: Count = 8
    learning_rate: Share = 0.05
    row_sample: Share = 0.8
    early_stopping_rounds: Count | None = 25
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 42
    max_leaves: Annotated[int, Field(ge=2, le=MOST_LEAVES)] = MOST_LEAVES
    l2: NonNegative = 0.0
    column_sample: Share = 1.0
    random_thresholds: bool = False
    pair_features: Annotated[int, Field(ge=0, le=200)] = 0
    grid_features: Annotated[int, Field(ge=0, le=50)] = 0
    loss: LossName | None = None  # None: squared for numbers, log_loss for classes
    quantile: Annotated[float, Field(gt=0, lt=1)] = 0.5
    huber_delta: Positive | None = None  # None: set from the spread of the target
    tweedie_power: Annotated[float, Field(ge=1, le=2)] = 1.5
    monotone: dict[str | int, Literal[-1, 0, 1]] | None = None  # by column name, or by position
    class_weight: Literal["balanced"] | dict[ClassLabel, NonNegative] | None = None
    thinning: Annotated[float, Field(ge=0, le=1)] = 0.0
    cross_features: Annotated[int, Field(ge=0, le=100)] = 0
    network_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    leading_columns: Count | None = None
    text_terms: Annotated[int, Field(ge=0, le=MOST_TEXT_TERMS)] = 0
    text_characters: bool = True
    # These four apply to forecasts alone.
    relative_to: Literal["nothing", "level", "last", "season", "trend"] = "trend"
    lag_features: bool = True
    rolling_features: bool = True
    seasonal_features: bool = True

    @property
    def has_log_link(self) -> bool:
        return self.loss in ("poisson", "tweedie", "gamma")

    def __post_init__(self) -> None:
        for name, validator in _VALIDATORS.items():
            value = getattr(self, name)
            try:
                object.__setattr__(self, name, validator.validate_python(value))
            except ValidationError as error:
                rule = error.errors()[-1]["msg"].replace("Input should", "it must")
                raise InputError(f"Option {name} is {value!r}, but {rule}.") from None

    def updated(self, changes: Mapping[str, Any]) -> GBMOptions:
        """These options with some changed; an unknown name is an error."""
        for name in changes:
            if name not in _VALIDATORS:
                raise InputError(unknown_option(name, _VALIDATORS))
        return replace(self, **changes)


_VALIDATORS = {name: TypeAdapter(kind) for name, kind in get_type_hints(GBMOptions, include_extras=True).items()}
