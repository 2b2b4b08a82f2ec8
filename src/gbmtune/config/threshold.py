"""What a user may require of a decision threshold."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gbmtune.options import Positive, Share


class Threshold(BaseModel):
    """A fixed probability, the least precision, the least recall, or the costs of the two errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    probability: Annotated[float, Field(ge=0, le=1)] | None = None
    precision: Share | None = None
    recall: Share | None = None
    false_positive: Positive | None = None
    false_negative: Positive | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, given: Any) -> Any:
        return given if isinstance(given, dict | cls) else {"probability": given}

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = [name for name, value in self if value is not None]
        if given not in (["probability"], ["precision"], ["recall"], ["false_positive", "false_negative"]):
            raise ValueError("it must be a probability, a precision, a recall, or false_positive and false_negative")
        return self
