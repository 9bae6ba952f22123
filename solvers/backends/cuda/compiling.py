"""From Python to a cubin, by numba-cuda. It is imported only when the cache has no such cubin."""

import re
from importlib import import_module
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from solvers.backends.cuda.kernels import REGISTERS_PER_PROCESSOR, KernelDefinition, Thread
from solvers.backends.simd import PointerType, as_int64, intrinsic

# numba-cuda 0.30 looks this name up when it first compiles, and NumPy 2.5 dropped it.
vars(np).setdefault("row_stack", np.vstack)

cuda: Any = import_module("numba.cuda")

SHARED_ADDRESS_SPACE = 3


@intrinsic
def _get_shared_memory(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        byte = ir.IntType(8)
        memory = ir.GlobalVariable(
            builder.module, ir.ArrayType(byte, 0), "shared_memory", SHARED_ADDRESS_SPACE
        )
        memory.linkage = "external"
        memory.align = 16
        start = builder.bitcast(memory, byte.as_pointer(SHARED_ADDRESS_SPACE))
        return builder.addrspacecast(start, byte.as_pointer())

    return PointerType(types.uint8, 1)(), generate


def compile_ptx(definition: KernelDefinition, capability: tuple[int, int]) -> str:
    """Return the PTX of a kernel that is called `definition.name`."""
    body = definition.body

    def run_thread(integers: tuple[int, ...]) -> None:
        thread = Thread(
            as_int64(cuda.blockIdx.y),
            as_int64(cuda.blockIdx.x),
            as_int64(cuda.gridDim.x),
            as_int64(cuda.threadIdx.x),
            as_int64(cuda.blockDim.x),
            _get_shared_memory(),
        )
        body(thread, integers)

    signature = (types.UniTuple(types.int64, definition.integer_count),)
    bounds = (
        (REGISTERS_PER_PROCESSOR // definition.max_registers, 1)
        if definition.max_registers
        else None
    )
    ptx, _ = cuda.compile_ptx(run_thread, signature, cc=capability, launch_bounds=bounds)
    (name,) = re.findall(r"\.entry (\w+)", ptx)
    return ptx.replace(name, definition.name)


def compile_cubin(ptx: str, capability: tuple[int, int]) -> bytes:
    """The driver could do this, unless it is older than the compiler."""
    core = import_module("cuda.core")
    options = core.ProgramOptions(arch="sm_{}{}".format(*capability))
    return core.Program(ptx, "ptx", options).compile("cubin").code
