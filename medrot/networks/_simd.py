"""Explicit float32 vectors for Numba kernels.

LLVM's auto-vectorizer does poorly on loops as short as a layer's channel count. These intrinsics name
the vectors outright, and LLVM lowers them to the CPU at hand (AVX-512, AVX2, NEON). Arrays are
C-contiguous float32, indexed as if flat, with no bounds check.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils, config
from numba.extending import models, overload, register_model

from medrot._compiling import compiled

intrinsic: Any = extending.intrinsic  # its annotations keep the first argument, which callers leave out
_FEATURES = getattr(config, "CPU_FEATURES", None) or binding.get_host_cpu_features().flatten()

#: Floats in one of this CPU's registers.
WIDE = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4


@compiled
def aligned_zeros(size: int) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    raw = np.zeros(size + 16, np.float32)
    skip = (16 - np.intp(raw.ctypes.data) // 4 % 16) % 16
    return raw[skip : skip + size]


class Vector(types.Type):
    """The Numba type of ``lanes`` floats."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"float32x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.lanes))


def _pointer(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    """The address of element ``args[1]`` of array ``args[0]``."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """``lanes`` floats from ``array[index]`` on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_pointer(context, builder, signature, args, vector), align=4)

    return Vector(lanes.literal_value)(array, index, lanes), build


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write ``vector`` from ``array[index]`` on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, signature, args, args[2].type), align=4)

    return types.none(array, index, vector), build


@intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """One element of an array of any type, without Numba's test for a negative index."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args, context.get_value_type(array.dtype)))

    return array.dtype(array, index), build


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """``value`` in each of ``lanes`` lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        scalar = context.cast(builder, args[0], signature.args[0], types.float32)
        first = builder.insert_element(vector(ir.Undefined), scalar, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.count)(None))

    return Vector(lanes.literal_value)(value, lanes), build


def _call(builder: Any, name: str, result: Any, args: list[Any], flags: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{args[-1].type.count}f32")
    return builder.call(function, args, fastmath=flags)


@intrinsic
def absolute(_: Any, vector: Any) -> Any:
    """Each lane's magnitude."""
    return vector(vector), lambda context, builder, signature, args: _call(builder, "fabs", args[0].type, [args[0]])


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "vector.reduce.fadd", ir.FloatType(), [ir.FloatType()(-0.0), args[0]], ("reassoc",))

    return types.float32(vector), build


@intrinsic
def choose(_: Any, vector: Any, limit: Any, below: Any, above: Any) -> Any:
    """``below`` in the lanes where ``vector <= limit``, and else ``above``."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", args[0], args[1]), args[2], args[3])

    return vector(vector, limit, below, above), build


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=("contract",))  # lets a * b + c fuse

        return left(left, right), build

    @overload(operation, strict=False)  # strict mode takes annotations for a different signature
    def _(left: Any, right: Any) -> Any:
        if isinstance(left, Vector) and left == right:
            return lambda left, right: apply(left, right)
        return None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
