"""Tensors that record the arithmetic that is done with them, and the ONNX graph that those records make."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

OPSETS = {"": 21, "ai.onnx.ml": 5}  # the second is the first whose trees add up doubles
_DOMAINS = {"LabelEncoder": "ai.onnx.ml", "TreeEnsemble": "ai.onnx.ml"}


@dataclass(eq=False)
class Tensor:
    """The first output of one operator, or a graph's input. A plain operand takes the tensor's type."""

    dtype: np.dtype[Any]
    operator: str = ""
    inputs: tuple[Tensor, ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)

    def then(self, operator: str, *others: Any, dtype: DTypeLike | None = None, **attributes: Any) -> Tensor:
        """The operator on this tensor and the others. A list is of axes or sizes, which ONNX takes as int64."""
        inputs = (constant(each, np.int64 if isinstance(each, list) else self.dtype) for each in others)
        return Tensor(np.dtype(dtype or self.dtype), operator, (self, *inputs), attributes)

    def astype(self, dtype: DTypeLike) -> Tensor:
        return self if self.dtype == dtype else self.then("Cast", dtype=dtype, to=_element_type(dtype))

    def reshape(self, *shape: int) -> Tensor:
        return self.then("Reshape", list(shape))

    def transpose(self, *axes: int) -> Tensor:
        return self.then("Transpose", perm=axes)

    def isnan(self) -> Tensor:
        return self.then("IsNaN", dtype=bool)

    def equals(self, other: Any) -> Tensor:
        return self.then("Equal", other, dtype=bool)

    def __getitem__(self, part: slice) -> Tensor:
        return self.then("Slice", [part.start], [part.stop], [0])

    def __abs__(self) -> Tensor:
        return self.then("Abs")

    def __add__(self, other: Any) -> Tensor:
        return self.then("Add", other)

    def __sub__(self, other: Any) -> Tensor:
        return self.then("Sub", other)

    def __mul__(self, other: Any) -> Tensor:
        return (self.astype(float) if isinstance(other, float) and self.dtype.kind != "f" else self).then("Mul", other)

    def __truediv__(self, other: Any) -> Tensor:
        return self.then("Div", other)

    def __floordiv__(self, other: int) -> Tensor:
        return (self - self.then("Mod", other)) / other  # Div alone would round towards zero

    def __lt__(self, other: Any) -> Tensor:
        return self.then("Less", other, dtype=bool)

    def __gt__(self, other: Any) -> Tensor:
        return self.then("Greater", other, dtype=bool)

    def __xor__(self, other: Any) -> Tensor:
        return self.then("BitwiseXor", other)

    def __rshift__(self, bits: int) -> Tensor:
        return self.then("BitShift", bits, direction="RIGHT")


def constant(value: Any, dtype: DTypeLike | None = None) -> Tensor:
    if isinstance(value, Tensor):
        return value
    array = np.asarray(value, dtype)
    array = array.astype(object) if array.dtype.kind == "U" else array
    return Tensor(array.dtype, "Constant", attributes={"value": array})


def where(condition: Tensor, yes: Any, no: Tensor) -> Tensor:
    return condition.then("Where", constant(yes, no.dtype), no, dtype=no.dtype)


def take(table: Any, places: Tensor) -> Tensor:
    return constant(table).then("Gather", places.astype(np.int64))


def stack(columns: Sequence[Tensor]) -> Tensor:
    """[columns, rows]"""
    return columns[0].then("Concat", *columns[1:], axis=0).reshape(len(columns), -1)


def look_up(keys: Any, values: Any, given: Tensor, default: float) -> Tensor:
    """The double that belongs to each given string or int64."""
    tables = {"keys_tensor": np.asarray(keys, given.dtype), "values_tensor": np.asarray(values, float)}
    return given.then("LabelEncoder", dtype=float, default_tensor=np.array([default], float), **tables)


def fold(step: Callable[..., Tensor], first: Tensor, *sequences: Tensor) -> Tensor:
    """As `functools.reduce`, along the first axis of the sequences. `step` may use no other tensor but constants."""
    given = [Tensor(each.dtype) for each in (first, *sequences)]
    return first.then("Scan", *sequences, body=_Body(given, step(*given)), num_scan_inputs=len(sequences))


class Port(NamedTuple):
    """An input or output of a graph."""

    name: str
    tensor: Tensor
    shape: Sequence[int | str] | None = None
    description: str = ""


class _Body(NamedTuple):
    inputs: list[Tensor]
    output: Tensor


def make_graph(inputs: Sequence[Port], outputs: Sequence[Port], prefix: str) -> onnx.GraphProto:
    """The operators that the outputs need, and no others. All names but those of the ports begin with `prefix`."""
    needs: dict[Tensor, tuple[Tensor, ...]] = {}
    waiting = [port.tensor for port in outputs]
    while waiting:
        if (tensor := waiting.pop()) not in needs:
            needs[tensor] = tensor.inputs
            waiting += tensor.inputs
    names, nodes = {port.tensor: port.name for port in [*inputs, *outputs]}, list[onnx.NodeProto]()
    for tensor in TopologicalSorter(needs).static_order():
        if operator := tensor.operator:
            own = f"{prefix}{len(nodes)}"
            written = [names.setdefault(tensor, own), *([f"{own}.counts"] if operator == "StringSplit" else [])]
            node = helper.make_node(operator, [names[each] for each in tensor.inputs], written, own)
            node.domain = _DOMAINS.get(operator, "")
            node.attribute.extend(_attribute(name, value, f"{own}.") for name, value in tensor.attributes.items())
            nodes.append(node)
    return helper.make_graph(nodes, prefix, [*map(_value_info, inputs)], [*map(_value_info, outputs)])


def _attribute(name: str, value: Any, prefix: str) -> onnx.AttributeProto:
    if isinstance(value, list):  # of integers; make_attribute would take seconds to check the types of millions
        return onnx.AttributeProto(name=name, type=onnx.AttributeProto.INTS, ints=value)
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    elif isinstance(value, _Body):
        inputs = [Port(f"{prefix}in{at}", tensor) for at, tensor in enumerate(value.inputs)]
        value = make_graph(inputs, [Port(f"{prefix}out", value.output)], prefix)
    return helper.make_attribute(name, value)


def _value_info(port: Port) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(port.name, _element_type(port.tensor.dtype), port.shape, port.description)


def _element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
