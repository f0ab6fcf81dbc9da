"""Sharing a kernel's tasks among threads, without the GIL.

Helpers wait inside `serve`, watching a board of integers. A kernel posts a job there with `share`,
and draws its tasks along with them. A hand-over through Python would take longer than a whole step
of a small network.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpu_mlp.backends.cpu.counters import fetch_and_add, read, write, yield_core
from gpu_mlp.backends.cpu.jit import kernel, subroutine

# The board. What different threads write lies a cache line or more apart.
POSTED, FUNCTION, ARGUMENTS, N_TASKS, N_THREADS, N_JOBS, CLOSED = range(7)
TAKEN, DRAWN, INSIDE, BOARD_SIZE = 16, 32, 48, 64

PATIENCE = 5000  # Looks at an idle board before a helper sleeps: a few milliseconds.

_TASK = types.void(types.intp, types.intp, types.intp)  # Of the arguments' address, task, worker.


def new_board() -> np.ndarray:
    return np.zeros(BOARD_SIZE, np.int64)


@intrinsic
def share(
    typing_context: Any, board: Any, function: Any, job: Any, n_tasks: Any, n_threads: Any
) -> Any:
    """Call function(job, task, worker) for each task, from workers numbered below `n_threads`.

    Tasks are started in order. The function must not raise.
    """
    signature = typing_context.resolve_function_type(function, (job, types.intp, types.intp), {})
    lead_type = typing_context.resolve_value_type(_lead)
    lead_signature = typing_context.resolve_function_type(lead_type, (board, *[types.intp] * 4), {})

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        packed = cgutils.alloca_once_value(builder, values[2])
        name = builder.module.get_unique_name("task")
        entry = ir.Function(builder.module, _function_type(context), name)
        entry.linkage = "internal"
        inner = ir.IRBuilder(entry.append_basic_block())
        address, task, worker = context.call_conv.get_arguments(entry)
        unpacked = inner.load(inner.inttoptr(address, packed.type))
        context.get_function(function, signature)(inner, (unpacked, task, worker))
        context.call_conv.return_native_none(inner)
        addresses = (builder.ptrtoint(each, cgutils.intp_t) for each in (entry, packed))
        context.get_function(lead_type, lead_signature)(
            builder, (values[0], *addresses, *values[3:])
        )

    return types.void(board, function, job, types.intp, types.intp), generate


def _function_type(context: Any) -> ir.FunctionType:
    return context.call_conv.get_function_type(_TASK.return_type, _TASK.args)


@intrinsic
def _call(typing_context: Any, function: Any, arguments: Any, task: Any, worker: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        callee = builder.inttoptr(values[0], _function_type(context).as_pointer())
        context.call_conv.call_function(builder, callee, _TASK.return_type, _TASK.args, values[1:])

    return types.void(*[types.intp] * 4), generate


@subroutine
def _lead(board: Any, function: int, arguments: int, n_tasks: int, n_threads: int) -> None:
    """If another fit has the helpers, this one works alone."""
    wants_help = min(n_tasks, n_threads) > 1
    if wants_help and fetch_and_add(board, TAKEN, 1) == 0:
        board[FUNCTION], board[ARGUMENTS], board[DRAWN] = function, arguments, 0
        board[N_TASKS], board[N_THREADS] = n_tasks, n_threads
        board[N_JOBS] += 1
        write(board, POSTED, board[N_JOBS])
        _draw_tasks(board, 0)
        write(board, POSTED, 0)
        while read(board, INSIDE):
            yield_core()
    else:
        for task in range(n_tasks):
            _call(function, arguments, task, 0)
    if wants_help:
        fetch_and_add(board, TAKEN, -1)


@subroutine
def _draw_tasks(board: Any, worker: int) -> None:
    while True:
        task = fetch_and_add(board, DRAWN, 1)
        if task >= board[N_TASKS]:
            return
        _call(board[FUNCTION], board[ARGUMENTS], task, worker)


@kernel
def serve(board: Any, worker: int) -> None:
    """Help with jobs, until there has been none for this worker for a while."""
    last, n_looks = 0, 0
    while worker > 0 and n_looks < PATIENCE and not read(board, CLOSED):
        n_looks += 1
        posted = read(board, POSTED)
        if posted == 0 or posted == last:
            yield_core()  # If there are more threads than cores, another needs this one.
            continue
        # A job that is still posted after we are counted in stays valid until we leave.
        fetch_and_add(board, INSIDE, 1)
        last = read(board, POSTED)
        if last and worker < board[N_THREADS]:
            _draw_tasks(board, worker)
            n_looks = 0
        fetch_and_add(board, INSIDE, -1)
