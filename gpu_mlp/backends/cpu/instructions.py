"""Writing vector code as LLVM instructions, for what Numba's own vectoriser cannot find."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.base import BaseContext
from numba.core.codegen import get_host_cpu_features
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

# The processor that Numba compiles for and keys its cache by, which need not be this one.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
INTERLEAVED = 4
AHEAD = 32  # How many rows early a loop over scattered rows should `prefetch`.


class Matrix(NamedTuple):
    """A matrix in memory: its address, and the bytes from one row, and one column, to the next."""

    builder: Any
    address: Any
    row_step: Any
    column_step: Any

    def load(self, row: ir.Value, column: ir.Value, kind: ir.Type) -> ir.Value:
        return self.builder.load(self._place(row, column, kind), align=4)

    def prefetch(self, row: ir.Value, column: ir.Value) -> None:
        _prefetch(self.builder, self._place(row, column, cgutils.int8_t))

    def store(self, value: ir.Value, row: ir.Value, column: ir.Value) -> None:
        self.builder.store(value, self._place(row, column, value.type), align=4)

    def put(self, entries: list[tuple[Any, Any, Any]], add: ir.Value) -> None:
        """Write or `add` each value at its row and column."""
        builder = self.builder
        with builder.if_else(builder.trunc(add, cgutils.bool_t)) as branches:
            for branch, adding in zip(branches, (True, False), strict=True):
                with branch:
                    for value, row, column in entries:
                        if adding:
                            value = builder.fadd(value, self.load(row, column, value.type))
                        self.store(value, row, column)

    def _place(self, row: ir.Value, column: ir.Value, kind: ir.Type) -> ir.Value:
        builder = self.builder
        offset = builder.add(builder.mul(row, self.row_step), builder.mul(column, self.column_step))
        start = builder.inttoptr(self.address, cgutils.voidptr_t)
        return builder.bitcast(builder.gep(start, [offset]), kind.as_pointer())


class Emitter:
    """Vector arithmetic and tiled loops, as instructions."""

    def __init__(self, builder: ir.IRBuilder, dtype: Any) -> None:
        self.builder, self.lanes = builder, VECTOR_BYTES // (dtype.bitwidth // 8)
        self.scalar = ir.DoubleType() if dtype == types.float64 else ir.FloatType()
        self.vector = ir.VectorType(self.scalar, self.lanes)
        self.zero = self.vector([0] * self.lanes)

    def at(self, first: ir.Value, offset: int) -> ir.Value:
        return self.builder.add(first, cgutils.intp_t(offset))

    def shuffle(self, a: ir.Value, b: ir.Value, picks: list[int]) -> ir.Value:
        return self.builder.shuffle_vector(a, b, ir.VectorType(cgutils.int32_t, len(picks))(picks))

    def splat(self, scalar: ir.Value) -> ir.Value:
        first = self.builder.insert_element(self.zero, scalar, cgutils.int32_t(0))
        return self.shuffle(first, first, [0] * self.lanes)

    def accumulate(self, total: ir.Value, a: ir.Value, b: ir.Value) -> None:
        builder, fused = self.builder, ["contract"]
        product = builder.fmul(a, b, flags=fused)
        builder.store(builder.fadd(builder.load(total), product, flags=fused), total)

    def tiles(
        self, length: ir.Value, sizes: tuple[int, ...], unit: int, visit: Callable[..., None]
    ) -> None:
        """Call visit(first, size) over `length`, in tiles of the largest of `sizes` that fits."""
        builder, begin = self.builder, cgutils.intp_t(0)
        for size in sizes:
            step = cgutils.intp_t(size * unit)
            end = builder.sub(length, builder.urem(builder.sub(length, begin), step))
            with cgutils.for_range_slice(builder, begin, end, step) as (first, _):
                visit(first, size)
            begin = end

    @contextmanager
    def summing(
        self, starts: list[list[Any]], length: ir.Value, step: int
    ) -> Iterator[tuple[Any, Any]]:
        """A loop, and sums that it carries in registers. `starts` then holds their values."""
        builder = self.builder
        totals = [[cgutils.alloca_once_value(builder, each) for each in row] for row in starts]
        limits = cgutils.intp_t(0), length, cgutils.intp_t(step)
        with cgutils.for_range_slice(builder, *limits) as (index, _):
            yield index, totals
        starts[:] = [[builder.load(each) for each in row] for row in totals]

    def exchanged(self, x: ir.Value, y: ir.Value, width: int) -> tuple[Any, Any]:
        """In each 2 * width lanes, x's second half changes places with y's first."""
        lanes = x.type.count
        low = [i if i // width % 2 == 0 else lanes + i - width for i in range(lanes)]
        return self.shuffle(x, y, low), self.shuffle(x, y, [i + width for i in low])

    def transposed(self, lines: list[Any]) -> list[Any]:
        """The columns of a square whose rows are these vectors."""
        for width in (2**power for power in range(len(lines).bit_length() - 1)):
            for i in (i for i in range(len(lines)) if i // width % 2 == 0):
                lines[i], lines[i + width] = self.exchanged(lines[i], lines[i + width], width)
        return lines

    def sum_lanes(self, vectors: list[Any]) -> ir.Value:
        """A vector of each one's sum. Up to four share the additions."""
        builder, lanes, (a, b, c, d) = self.builder, self.lanes, (vectors * 4)[:4]

        def add_halves(x: ir.Value, y: ir.Value, width: int) -> ir.Value:
            return builder.fadd(*self.exchanged(x, y, width))

        pairs = add_halves(a, b, 1), add_halves(c, d, 1)
        sums = add_halves(*pairs, 2) if lanes > 2 else self.shuffle(*pairs, [0, 1, 2, 3])
        while (half := sums.type.count // 2) >= 4:
            halves = (self.shuffle(sums, sums, list(range(k, k + half))) for k in (0, half))
            sums = builder.fadd(*halves)
        return self.shuffle(sums, sums, list(range(len(vectors))))


@intrinsic
def interleave(
    typing_context: Context, function: types.Type, length: types.Type, arguments: types.Type
) -> Any:
    """Call function(i, *arguments) for i below `length`, several vectors of i at a time.

    An activation is one long chain of dependent steps, too long for the processor to overlap.
    """
    signature = typing_context.resolve_function_type(function, (types.intp, *arguments), {})

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        _signature: Signature,
        values: Sequence[ir.Value],
    ) -> None:
        module, members = builder.module, cgutils.unpack_tuple(builder, values[2])
        with cgutils.for_range(builder, values[1]) as loop:
            context.get_function(function, signature)(builder, (loop.index, *members))
        hint = module.add_metadata(["llvm.loop.interleave.count", cgutils.int32_t(INTERLEAVED)])
        hints = ir.MDValue(module, [], name=str(len(module.metadata)))
        hints.operands = hints, hint  # A loop's metadata starts with itself.
        loop.index.incomings[-1][1].terminator.set_metadata("llvm.loop", hints)

    return types.void(function, types.intp, arguments), generate


@intrinsic
def prefetch(typing_context: Context, address: types.Type) -> Any:
    """Start to bring an address into the cache. It need not be valid."""

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        _signature: Signature,
        values: Sequence[ir.Value],
    ) -> None:
        _prefetch(builder, builder.inttoptr(values[0], cgutils.voidptr_t))

    return types.void(types.intp), generate


def _prefetch(builder: ir.IRBuilder, pointer: ir.Value) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    read_and_keep_data = map(cgutils.int32_t, (0, 3, 1))
    builder.call(function, [pointer, *read_and_keep_data])


@intrinsic
def copy_row(typing_context: Context, source: types.Type, out: types.Type) -> Any:
    """Between contiguous arrays. Numba's own loop is vectorised only for long ones."""

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> None:
        given, wanted = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, values, strict=True)
        )
        cgutils.raw_memcpy(builder, wanted.data, given.data, given.nitems, given.itemsize)

    return types.void(source, out), generate


@intrinsic
def fused_multiply_add(typing_context: Context, a: types.Type, b: types.Type, c: types.Type) -> Any:
    """a b + c with one rounding, on any processor."""
    return a(a, a, a), lambda context, builder, _signature, values: builder.fma(*values)
