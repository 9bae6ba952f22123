"""Every stage compiles for an H100, and so do a few whole programs, or all with `--thorough`."""

import re
from dataclasses import replace

import pytest

pytest.importorskip("numba_cuda")

from bench.counting import H100, compile_for_h100, iterate_launches, measure_resources
from solvers.backends.base import KERNELS
from solvers.backends.cuda.compiling import compile_cubin
from solvers.backends.cuda.kernels import define_point_kernel, list_kernels
from solvers.data.interpolation import gather, lagrange_weight

LAUNCHES = dict(iterate_launches())
USUAL_PROGRAMS = (
    "periodic navier-stokes, float32",
    "porous-medium, float64",
    "rendering porous-medium, float64",
)
POINT_SIGNATURES = {
    lagrange_weight.__name__: "{0}2 {0}1 {0}1 i1 l0 l0 l0",
    gather.__name__: "{0}2 {0}3 i1 {0}2 i1 {0}2 i1 {0}2 l0 l0 l0",
}
# These are most of a step. The other stages work with float64 records and snapshots.
FLOAT32_STAGES = "apply_product", "compute_fluxes", "induce_velocity", "compute_vorticity_flux"
STAGE_KERNELS = {
    definition: launch.dtype
    for name, launch in LAUNCHES.items()
    if "porous" not in name
    for definition in list_kernels(replace(launch, fixed_sizes={0: 16}))
}


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        is_thorough = metafunc.config.getoption("thorough", False)
        metafunc.parametrize("name", LAUNCHES if is_thorough else USUAL_PROGRAMS)


def compile_kernel(definition):
    ptx = compile_for_h100(definition)
    assert ".target sm_90" in ptx
    assert f".entry {definition.name}(" in ptx
    assert ptx.count(".param .u64") >= definition.integer_count, "CuPy passes them one by one"
    assert re.search(r"\bst\.", ptx), f"{definition.name} writes nothing"
    return ptx


def test_a_program_compiles_as_one_kernel(name):
    (definition,) = list_kernels(LAUNCHES[name])
    ptx = compile_kernel(definition)
    assert "ld.shared" in ptx
    assert measure_resources(ptx).register_count <= definition.max_registers


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_stage_compiles_as_a_kernel(dtype):
    for definition in (each for each in STAGE_KERNELS if STAGE_KERNELS[each] == dtype):
        ptx = compile_kernel(definition)
        if dtype == "float32" and definition.name in FLOAT32_STAGES:
            assert ".f64" not in ptx, f"{definition.name} widens to float64"
        assert measure_resources(ptx).spilled_bytes == 0, definition.name


@pytest.mark.parametrize("code", ["f", "d"])
@pytest.mark.parametrize("body", KERNELS)
def test_a_point_kernel_compiles_in_its_own_precision(body, code):
    definition = define_point_kernel(body, POINT_SIGNATURES[body.__name__].format(code))
    ptx = compile_kernel(definition)
    assert compile_cubin(ptx, H100).startswith(b"\x7fELF")
    assert (".f64" in ptx) == (code == "d")
    assert measure_resources(ptx).spilled_bytes == 0
