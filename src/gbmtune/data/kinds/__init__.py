"""The column kinds. A new one is a file here, an entry below, and its name in `roles.Kind`."""

from gbmtune.data.columns import Column, Detected, RawColumn
from gbmtune.data.kinds import boolean, category, date, ignore, number, sparse, text, time
from gbmtune.data.parse.coded import Coded, Values
from gbmtune.data.read_options import ReadState
from gbmtune.data.roles import Kind

# In the order in which they are tried on a training column. Any plain value can be a category, so that comes last.
_ORDER = (
    sparse.Sparse,
    ignore.Ignored,
    boolean.Boolean,
    time.Time,
    date.Date,
    number.Number,
    text.Text,
    category.Category,
)
KINDS: dict[str, type[Column]] = {each.kind: each for each in _ORDER}


def detect_kind(values: Values, reading: ReadState, asked: Kind | None = None) -> Detected:
    """The first kind that the values look like. The kind that is asked for is tried first."""
    if isinstance(values, Coded):
        return Detected(category.Category(values.name, ordered=values.ordered and not asked), values)
    raw, kinds = RawColumn(values, reading, asked), sorted(KINDS.values(), key=lambda each: each.kind != asked)
    return next(found for each in kinds if (found := each.detect(raw)))
