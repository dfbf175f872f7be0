"""Machine instructions that Numba does not expose, written in portable LLVM."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model, type_callable
from numba.extending import lower_builtin as lower

BLOCK = 64  # Bytes that `marks` reads at once. A scanned buffer is padded by as many.
I8, I32, I64, I128 = (ir.IntType(bits) for bits in (8, 32, 64, 128))
QUAD = ir.VectorType(ir.DoubleType(), 4)


class _QuadType(types.Type):  # type: ignore[misc]
    """Four float64 in one register. `+ - * /` work lane by lane, with a number or another quad."""


quad_type = _QuadType("Quad")


@register_model(_QuadType)
class _QuadModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, QUAD)


def _instruction(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *values)` into a function that kernels can call.

    Integers arrive as 64 bits, and an array as `address(index, count)`, which points at `count`
    elements and honours NUMBA_BOUNDSCHECK.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = cgutils.unpack_tuple(builder, packed[0])
            pairs = zip(signature.args[0], values, strict=True)
            return emit(builder, *(_operand(context, builder, *pair) for pair in pairs))

        def typed(_: Any, *kinds: Any) -> Any:
            return result(types.StarArgTuple.from_types(kinds)), generate

        typed.__name__ = emit.__name__
        return intrinsic(typed)

    return define


def _operand(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Integer):
        return context.cast(builder, value, kind, types.int64)
    if not isinstance(kind, types.Array):
        return value
    array = context.make_array(kind)(context, builder, value)

    def address(index: Any, count: int) -> Any:
        if context.enable_boundscheck and count:
            for edge in (index, builder.add(index, I64(count - 1))):
                cgutils.do_boundscheck(context, builder, edge, array.nitems)
        return builder.gep(array.data, [index])

    return address


def _vector(builder: Any, values: list[Any]) -> Any:
    vector = ir.VectorType(values[0].type, len(values))(ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, I32(lane))
    return vector


def _repeated(builder: Any, value: Any, count: int) -> Any:
    single = _vector(builder, [value])
    return builder.shuffle_vector(single, single, ir.VectorType(I32, count)(None))


def _load(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


@_instruction(types.uint64)
def word(builder: Any, text: Any, at: Any) -> Any:
    """Eight bytes of `text`, the first one lowest."""
    return _load(builder, text(at, 8), I64)


@_instruction(types.uint64)
def marks(builder: Any, text: Any, at: Any, characters: Any) -> Any:
    """One bit for each of the next BLOCK bytes, set where it is in the tuple `characters`."""
    block = _load(builder, text(at, BLOCK), ir.VectorType(I8, BLOCK))
    found = I64(0)
    for character in cgutils.unpack_tuple(builder, characters):
        repeated = _repeated(builder, builder.trunc(character, I8), BLOCK)
        equal = builder.icmp_unsigned("==", block, repeated)
        found = builder.or_(found, builder.bitcast(equal, I64))
    return found


@_instruction(types.void)
def copy_block(builder: Any, out: Any, to: Any, text: Any, at: Any) -> Any:
    """Copy BLOCK bytes."""
    block = _load(builder, text(at, BLOCK), ir.VectorType(I8, BLOCK))
    builder.store(block, builder.bitcast(out(to, BLOCK), block.type.as_pointer()), align=1)
    return cgutils.voidptr_t(None)


@_instruction(types.uint64)
def agreeing(builder: Any, words: Any, at: Any, wanted: Any, ignored: Any) -> Any:
    """One bit for each of 16 uint32, set where it is `wanted` but for the low bits `ignored`."""
    line = _load(builder, words(at, 16), ir.VectorType(I32, 16))
    kept = builder.not_(ignored)
    kept, wanted = (
        _repeated(builder, builder.trunc(v, I32), 16) for v in (kept, builder.and_(wanted, kept))
    )
    agree = builder.icmp_unsigned("==", builder.and_(line, kept), wanted)
    return builder.zext(builder.bitcast(agree, ir.IntType(16)), I64)


@_instruction(types.uint64)
def bits_of(builder: Any, number: Any) -> Any:
    return builder.bitcast(number, I64)


@_instruction(types.int64)
def lowest_bit(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, cgutils.false_bit)


@_instruction(types.int64)
def count_bits(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@_instruction(types.uint64)
def folded_product(builder: Any, a: Any, b: Any) -> Any:
    """The two halves of a 128-bit product, xored."""
    product = builder.mul(builder.zext(a, I128), builder.zext(b, I128))
    return builder.trunc(builder.xor(product, builder.lshr(product, I128(64))), I64)


@_instruction(types.void)
def prefetch(builder: Any, array: Any, index: Any) -> Any:
    """Start to load `array[index]` into the cache. Any index is safe."""
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    pointer = builder.bitcast(array(index, 0), cgutils.voidptr_t)
    builder.call(function, [pointer, I32(0), I32(3), I32(1)])
    return cgutils.voidptr_t(None)


@_instruction(quad_type)
def quad(builder: Any, *lanes: Any) -> Any:
    """A quad of four floats."""
    return _vector(builder, list(lanes))


@_instruction(types.float64)
def lane(builder: Any, vector: Any, index: Any) -> Any:
    return builder.extract_element(vector, index)


@_instruction(quad_type)
def smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_instruction(quad_type)
def root_of_ratio(builder: Any, a: Any, b: Any) -> Any:
    """sqrt(a / b), to the precision of a float32."""
    narrow = ir.VectorType(ir.FloatType(), 4)
    kind = ir.FunctionType(narrow, [narrow])
    root = cgutils.get_or_insert_function(builder.module, kind, "llvm.sqrt.v4f32")
    ratio = builder.fdiv(builder.fptrunc(a, narrow), builder.fptrunc(b, narrow))
    return builder.fpext(builder.call(root, [ratio]), QUAD)


@_instruction(quad_type)
def load(builder: Any, array: Any, at: Any) -> Any:
    """Four float32 or float64 of an array, as a quad."""
    pointer = array(at, 4)
    vector = _load(builder, pointer, ir.VectorType(pointer.type.pointee, 4))
    return vector if vector.type == QUAD else builder.fpext(vector, QUAD)


@_instruction(types.void)
def store(builder: Any, array: Any, at: Any, vector: Any) -> Any:
    pointer = array(at, 4)
    kind = ir.VectorType(pointer.type.pointee, 4)
    vector = vector if kind == QUAD else builder.fptrunc(vector, kind)
    builder.store(vector, builder.bitcast(pointer, kind.as_pointer()), align=1)
    return cgutils.voidptr_t(None)


def _define_arithmetic(operation: Any, instruction: str) -> None:
    def result(a: Any, b: Any) -> Any:
        return quad_type if quad_type in (a, b) else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            value
            if kind == quad_type
            else _repeated(builder, context.cast(builder, value, kind, types.float64), 4)
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return getattr(builder, instruction)(*operands)

    type_callable(operation)(lambda _: result)
    for pair in ((_QuadType, _QuadType), (_QuadType, types.Number), (types.Number, _QuadType)):
        lower(operation, *pair)(generate)


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
_define_arithmetic(operator.truediv, "fdiv")
