"""The GPU's kernels, compiled for the CPU and run block by block.

The threads of a block take turns: each runs from one barrier to the next while the others wait.
A missing barrier therefore changes the result, on every run and in one order or the other.
"""

import ctypes
import threading
from contextlib import ExitStack
from functools import cache
from unittest import mock

import numba
import numpy as np
from llvmlite import binding
from numba import types

from solvers.backends.arguments import INTEGER_CODE, unpack_arguments
from solvers.backends.cpu.compiling import compile_c_function
from solvers.backends.cuda import block_fft, kernels
from solvers.backends.cuda.kernels import Thread
from solvers.backends.pointers import as_pointer, fetch_and_add
from solvers.backends.simd import inline
from solvers.schemes import porous

GUARD_BYTES = 256
POISON = 0xFF  # NaN as a float, and -1 as an integer
MODULES_WITH_BARRIERS = block_fft, kernels, porous

# The number of turns so far, the number of threads, whether one has returned, and whether
# another has reached a barrier since.
TURN, THREAD_COUNT, HAS_RETURNED, HAS_DIVERGED = range(4)
_schedule = np.zeros(4, np.int64)
SCHEDULE_ADDRESS = _schedule.ctypes.data
_launch_lock = threading.Lock()
sched_yield = ctypes.CDLL(None).sched_yield
sched_yield.argtypes = ()

# `compile_c_function` replaces these in `_run_threads`.
FUNCTION = None
TYPE_SIGNATURE = ""


@cache
def _compile_scheduler():
    @numba.cfunc(types.void(types.int64))
    def wait_for_turn(turn):
        while fetch_and_add(as_pointer(SCHEDULE_ADDRESS, np.int64, 1), 0) != turn:
            sched_yield()

    @numba.cfunc(types.void())
    def pass_barrier():
        schedule = as_pointer(SCHEDULE_ADDRESS, np.int64, 1)
        if schedule[HAS_RETURNED]:
            schedule[HAS_DIVERGED] = 1
        elif schedule[THREAD_COUNT] > 1:
            wait_for_turn(fetch_and_add(schedule, 1) + schedule[THREAD_COUNT])

    binding.add_symbol("emulated_barrier", pass_barrier.address)
    return wait_for_turn, pass_barrier


_call_barrier = types.ExternalFunction("emulated_barrier", types.void())


@inline
def _synchronize_threads():
    _call_barrier()


def _run_threads(address, worker, block, block_count, first, stop, block_size, shared):
    integers = unpack_arguments(address, TYPE_SIGNATURE)
    memory = as_pointer(shared, np.uint8, 1)
    for index in range(first, stop):
        FUNCTION(Thread(worker, block, block_count, index, block_size, memory), integers)


@cache
def _compile_kernel(definition):
    _compile_scheduler()
    with ExitStack() as stack:
        for module in MODULES_WITH_BARRIERS:
            stack.enter_context(
                mock.patch.object(module, "synchronize_threads", _synchronize_threads)
            )
        signature = " ".join([f"{INTEGER_CODE}0"] * definition.integer_count)
        return compile_c_function(_run_threads, definition.body, TYPE_SIGNATURE=signature)


def run_kernel(definition, grid, block_size, integers, shared_bytes, thread_order):
    """A kernel with shared memory has one thread for each index in `thread_order`."""
    run_threads = _compile_kernel(definition).ctypes
    values = np.array(integers)
    block_count, worker_count = (*grid, 1)[:2]
    with _launch_lock:
        for worker, block in np.ndindex(worker_count, block_count):
            position = values.ctypes.data, worker, block, block_count
            if shared_bytes:
                _run_cooperative_block(run_threads, position, shared_bytes, thread_order)
            else:
                run_threads(*position, 0, block_size, block_size, 0)


def _run_cooperative_block(run_threads, position, shared_bytes, thread_order):
    memory = np.full(shared_bytes + 2 * GUARD_BYTES, POISON, np.uint8)
    _schedule[:] = 0, len(thread_order), 0, 0
    wait_for_turn = _compile_scheduler()[0].ctypes

    def run_thread(turn, index):
        wait_for_turn(turn)
        run_threads(
            *position, index, index + 1, len(thread_order), memory.ctypes.data + GUARD_BYTES
        )
        _schedule[HAS_RETURNED] = 1
        _schedule[TURN] += 1

    threads = [threading.Thread(target=run_thread, args=pair) for pair in enumerate(thread_order)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not _schedule[HAS_DIVERGED], (
        "the threads of a block passed different numbers of barriers"
    )
    assert (memory[:GUARD_BYTES] == POISON).all(), "a block wrote before its shared memory"
    assert (memory[-GUARD_BYTES:] == POISON).all(), "a block wrote past its shared memory"
