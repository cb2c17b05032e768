"""Sixteen float32 values as one value inside kernels, which LLVM keeps in vector registers.

Numba vectorises only an innermost loop, through memory. The decoders need a running best for
each sample across such a loop, and are over ten times faster with it in a register.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import models, overload, register_model
from numpy.typing import NDArray

from nextstop.compiled import kernel

LANES = 16
Lanes = Any
"""A vector. It has `+`, `-` and `*`, and exists only in compiled code."""

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.extending.intrinsic
VECTOR = ir.VectorType(ir.FloatType(), LANES)


class LanesType(numba.types.Type):  # type: ignore[misc]
    """What Numba calls such a value."""


@register_model(LanesType)
class LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, VECTOR)


LANES_TYPE = LanesType("Lanes")


def in_blocks(values: NDArray[Any]) -> NDArray[Any]:
    """The last axis, a multiple of `LANES`, divided into blocks along a new first axis."""
    return np.moveaxis(values.reshape(*values.shape[:-1], -1, LANES), -2, 0).copy()


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, indices = signature.args[0], cgutils.unpack_tuple(builder, values[1])
    array = context.make_array(kind)(context, builder, values[0])
    shape = [*cgutils.unpack_tuple(builder, array.shape)[:-1], cgutils.intp_t(LANES)]
    first = cgutils.get_item_pointer2(
        context, builder, array.data, shape, None, "C", [*indices, cgutils.intp_t(0)]
    )
    return builder.bitcast(first, VECTOR.as_pointer())


def _holds_lanes(array: Any, index: Any) -> bool:
    return bool(
        array.dtype == numba.float32 and array.layout == "C" and array.ndim == len(index) + 1
    )


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`array[index]`, of a contiguous float32 array whose last axis has length `LANES`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4, typ=VECTOR)

    return (LANES_TYPE(array, index), emit) if _holds_lanes(array, index) else None


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`array[index] = lanes`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return (numba.void(array, index, lanes), emit) if _holds_lanes(array, index) else None


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """A number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(VECTOR(None), values[0], cgutils.int32_t(0))
        return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))

    return LANES_TYPE(numba.float32), emit


@intrinsic
def if_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`np.where(a > b, then, otherwise)`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values[:2]), *values[2:])

    return LANES_TYPE(a, b, then, otherwise), emit


@intrinsic
def sqrt(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, name = ir.FunctionType(VECTOR, [VECTOR]), f"llvm.sqrt.v{LANES}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)

    return LANES_TYPE(lanes), emit


@intrinsic
def _lane(_: Any, lanes: Any, lane: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return numba.float32(lanes, lane), emit


@kernel
def total(lanes: Lanes) -> float:
    """The sum of the lanes."""
    summed = 0.0
    for lane in range(LANES):
        summed += _lane(lanes, lane)
    return summed


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values)

        return LANES_TYPE(a, b), emit

    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == LANES_TYPE else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
