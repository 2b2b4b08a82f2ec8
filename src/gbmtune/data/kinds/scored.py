"""What text and wide sparse input share: the column is a bag of terms, and trees see linear models' scores of them."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

from pydantic import Field

from gbmtune.data.columns import Column
from gbmtune.data.parse.coded import Values
from gbmtune.data.terms import Terms

MOST_OUTPUTS = 100


class Slots(NamedTuple):
    """Neighbouring features that one scorer fills."""

    bag: int  # its input, among the terms of all columns
    features: range
    is_linear: bool  # otherwise they are the bag's most telling terms


@dataclass(frozen=True)
class Scored(Column):
    """Its last features depend on targets, so `encode` leaves them out, and each fold learns scorers for them."""

    bags: ClassVar[tuple[str, ...]]  # a name for each of `terms`
    telling_terms: ClassVar[int]  # of the first bag
    outputs: Annotated[int, Field(ge=1, le=MOST_OUTPUTS)] = 1  # scores for each bag: of many classes, one each

    def terms(self, parsed: Values) -> tuple[Terms, ...]:
        raise NotImplementedError

    @property
    def slot_names(self) -> tuple[str, ...]:
        numbers = [f" {output + 1}" for output in range(self.outputs)] if self.outputs > 1 else [""]
        scores = (f"{self.name} ({bag} score{number})" for bag in self.bags for number in numbers)
        return (*scores, *(f"{self.name} (term {rank + 1})" for rank in range(self.telling_terms)))

    def slots(self, first_bag: int, stop: int) -> list[Slots]:
        """Given the place of this column's first bag, and the end of its features."""
        first, size = stop - len(self.slot_names), self.outputs
        scores = [Slots(first_bag + at, range(first + at * size, stop)[:size], True) for at in range(len(self.bags))]
        return [*scores, Slots(first_bag, range(stop - self.telling_terms, stop), False)]
