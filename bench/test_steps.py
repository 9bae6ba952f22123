"""The integrator's steps, as a fraction of the rate at which their transforms alone would run."""

import timeit

import numpy as np
import pytest

import solvers
from solvers.backends.programs import Direction, Transform
from solvers.integration.error_control import create_integrator
from solvers.integration.records import COARSE, FINE
from solvers.schemes import SCHEMES

TARGET_FRACTION = 0.7  # of the rate of the library's transforms: SciPy's, or cuFFT's
STEP_COUNT = 32
STAGE_COUNTS = {FINE: 8, COARSE: 4}  # of Runge–Kutta stages in a step
CASES = [
    *(("fno-navier-stokes", size, "float32") for size in (64, 256, 1024)),
    *(("fno-navier-stokes", size, "float64") for size in (64, 256, 1024)),
    ("random-vortices", 48, "float32"),
    ("random-steps", 512, "float32"),
]


def time_bare_stage(backend, finished, scheme, batch_size, size, dtype):
    """Return the seconds of the real FFTs in one evaluation of a scheme's term."""
    seconds = 0
    for step in (step for step in scheme.list_steps(0) if isinstance(step, Transform)):
        extent = size * (2 if step.is_padded else 1)
        shape = batch_size * step.field_count, extent ** (scheme.dimensions - 1), extent
        values = backend.xp.ones(shape, dtype)
        calls = {
            Direction.INVERSE: finished(backend.compute_spectrum, values),
            Direction.FORWARD: finished(
                backend.compute_values, backend.compute_spectrum(values), extent
            ),
        }
        calls.pop(step.direction, None)  # each is listed under the direction that lacks it
        seconds += sum(min(timeit.repeat(call, number=1, repeat=3)) for call in calls.values())
    return seconds


@pytest.mark.benchmark(group="steps against their bare transforms")
@pytest.mark.parametrize(
    ("preset", "size", "dtype"),
    [pytest.param(*case, marks=[pytest.mark.quick] * (case[1] == 64)) for case in CASES],
)
def test_step(benchmark, backend, finished, preset, size, dtype):
    spec = solvers.load_spec(preset, ["initial.modes=8"] * (preset == "fno-navier-stokes"))
    spec = spec.replace(dtype=dtype, resolution=size, caveat="Fixed steps.", times=[0.2])
    spec = spec.replace(time_step=0.2 / STEP_COUNT)
    scheme = SCHEMES[spec.scheme]
    count = max(backend.batch_points // size**scheme.dimensions, 2) if benchmark.enabled else 2
    problems = spec.draw_problems(range(count)).to_device(backend)
    integrator = create_integrator(spec, backend)

    def start_integration():
        return [integrator.start(problems, np.full(count, spec.tolerance))], {}

    def advance(integration):
        list(integration.advance(1, lambda frame_count: None))
        return integration.records

    records = benchmark.pedantic(advance, setup=start_integration, rounds=5, warmup_rounds=1)
    assert records["time"] == pytest.approx(0.2)
    assert records["worst_error"].max() < 0.01
    if not benchmark.enabled:
        return

    step_count = records["step_count"].mean()
    bare_seconds = point_count = 0
    for run, stage_count in STAGE_COUNTS.items():
        run_size = int(records["runs"]["size"][0, run])
        stage_seconds = time_bare_stage(backend, finished, scheme, count, run_size, dtype)
        bare_seconds += step_count * stage_count * stage_seconds
        point_count += step_count * stage_count / 4 * count * run_size**scheme.dimensions
    benchmark.extra_info |= {
        "case": f"{spec.scheme}, {size}{'²' * (scheme.dimensions - 1)}, {dtype}",
        "ns a point and step": 1e9 * benchmark.stats["min"] / point_count,
        "fraction of their rate": bare_seconds / benchmark.stats["min"],
        "target": TARGET_FRACTION,
    }
    assert bare_seconds / benchmark.stats["min"] >= TARGET_FRACTION
