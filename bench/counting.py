"""What each program asks of an H100, found without one: `python -m bench.counting`."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np

from solvers.backends.cuda.kernels import KernelDefinition, list_kernels
from solvers.backends.programs import Launch, Program
from solvers.backends.stepwise import list_stepwise_steps
from solvers.integration.porous_stages import POROUS_CONFIG, POROUS_PROGRAM, POROUS_RENDER_PROGRAM
from solvers.integration.program import build_program
from solvers.integration.records import CONFIG
from solvers.integration.rendering import RENDER_CONFIG, build_render_program
from solvers.schemes import SCHEMES

H100 = 9, 0


class ResourceUsage(NamedTuple):
    register_count: int
    spilled_bytes: int


def iterate_launches() -> Iterator[tuple[str, Launch]]:
    """Yield a name and a resident launch, with no tasks, for every program in every dtype."""
    programs: list[tuple[str, Program, np.dtype, bool]] = [
        ("porous-medium", POROUS_PROGRAM, POROUS_CONFIG, False),
        ("rendering porous-medium", POROUS_RENDER_PROGRAM, RENDER_CONFIG, False),
    ]
    for name, scheme in SCHEMES.items():
        if scheme.load_term:
            programs.append((name, build_program(scheme, "periodic" in name), CONFIG, True))
        else:
            programs.append((name, build_program(scheme, False), CONFIG, False))
            programs.append((f"periodic {name}", build_program(scheme, True), CONFIG, False))
    for dimensions in (1, 2):
        for domain in ("periodic", "unbounded"):
            program = build_render_program(dimensions, domain == "periodic")
            programs.append((f"rendering {domain} {dimensions}D", program, RENDER_CONFIG, True))
    for name, program, config_type, has_float32 in programs:
        for dtype in ("float32", "float64") if has_float32 else ("float64",):
            launch = Launch(program, np.dtype(dtype), np.zeros((), config_type), 0, 0)
            yield f"{name}, {dtype}", launch


def compile_for_h100(definition: KernelDefinition) -> str:
    """Return the PTX."""
    from solvers.backends.cuda.compiling import compile_ptx

    device = SimpleNamespace(compute_capability=H100)
    with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device):
        return compile_ptx(definition, H100)


def measure_resources(ptx: str) -> ResourceUsage:
    from cuda.pathfinder import find_nvidia_binary_utility

    with tempfile.TemporaryDirectory() as directory:
        (source := Path(directory, "kernel.ptx")).write_text(ptx, encoding="utf-8")
        ptxas = find_nvidia_binary_utility("ptxas")
        command = [ptxas, "-arch=sm_90", "-v", source, "-o", source.with_suffix(".cubin")]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    matches = (re.findall(pattern, log) for pattern in (r"(\d+) registers", r"(\d+) bytes spill"))
    return ResourceUsage(*(max(map(int, values)) for values in matches))


def main() -> None:
    print("| program | registers | bytes spilled | launches in a graph |\n|---|---|---|---|")
    for name, launch in iterate_launches():
        (definition,) = list_kernels(launch)
        usage = measure_resources(compile_for_h100(definition))
        steps = list_stepwise_steps(launch.program, lambda transform, sign: None)
        print(f"| {name} | {usage.register_count} | {usage.spilled_bytes} | {len(steps)} |")


if __name__ == "__main__":
    main()
