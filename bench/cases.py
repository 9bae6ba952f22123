"""The problems on which the solvers are compared with baselines, and the target speed-ups."""

import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import solvers
from solvers import Spec

TARGET_ERRORS = {"float32": 1e-4, "float64": 1e-7}  # the worst relative L² error of any frame
# The viscosity with which the eddies need about their grid to reach that, and the end time.
EDDY_FLOWS = {"float32": (0.33, 64.0), "float64": (0.8, 16.0)}
LARGE_BATCH_POINTS = {"cpu": 2**21, "cuda": 2**25}  # where throughput has stopped growing
GRID_SIZES = {"float32": (64, 128, 256, 512, 1024, 2048), "float64": (64, 128, 256, 512, 1024)}
OTHER_DATA = "other initial data"
# No constant of the integrator was chosen on these problems, or on any of their sizes.
HELD_OUT = "held-out problems"


@dataclass(frozen=True)
class BenchmarkCase:
    group: str
    label: str
    baseline: str
    create_spec: Callable[[int], Spec]  # from the number of samples
    sample_counts: dict[str, int]  # by device
    target_speedups: dict[str, float]
    target_error: float = 1e-4
    checked_count: int = 16  # of the first samples, whose errors are measured
    baseline_count: int | None = None  # its samples on a CPU, where a few already take long
    eddy_size: int = 0  # of the grid, in the series of decaying eddies
    is_quick: bool = False

    @property
    def name(self) -> str:
        return f"{self.group}, {self.label}"


def _load_preset(preset: str, changes: dict[str, Any], sample_count: int) -> Spec:
    return solvers.load_spec(preset).replace(samples=sample_count, **changes)


@cache
def _get_scratch_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


@cache
def _create_eddy_spec(size: int, dtype: str, sample_count: int) -> Spec:
    """The cells have length 1, the eddies are some 64 cells long, and their RMS speed is 1."""
    k = 2 * np.pi * np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size))
    path = Path(_get_scratch_directory().name) / f"{size}-{sample_count}-{dtype}.npy"
    stored = np.lib.format.open_memmap(path, "w+", dtype, (sample_count, size, size))
    smoothing = np.exp(-((k / (2 * np.pi / 64)) ** 2) / 2)

    def draw_sample(sample: int) -> None:
        stream = np.fft.rfft2(np.random.default_rng(sample).normal(size=(size, size))) * smoothing
        stored[sample] = np.fft.irfft2(stream * k**2) / np.fft.irfft2(stream * k).std()

    with ThreadPoolExecutor() as threads:
        list(threads.map(draw_sample, range(sample_count)))
    stored.flush()
    viscosity, end_time = EDDY_FLOWS[dtype]
    return solvers.load_spec(
        {"equation": "navier-stokes", "domain": "periodic", "length": float(size)}
        | {"viscosity": viscosity, "times": {"stop": end_time, "count": 5}, "dtype": dtype}
        | {"samples": sample_count, "store_resolution": size}
        | {"initial": {"kind": "file", "path": path}}
    )


def _create_turbulence_spec(size: int, sample_count: int) -> Spec:
    """Decaying flow from the initial velocities of the `kolmogorov` preset's family."""
    initial = {"kind": "random-velocity", "peak_wavenumber": size / 48, "top_speed": 3.0}
    return solvers.load_spec(
        {"equation": "navier-stokes", "domain": "periodic", "length": 2 * np.pi, "seed": 11}
        | {"viscosity": 1.5 / size, "times": {"stop": 192 / size, "count": 11}, "dtype": "float32"}
        | {"samples": sample_count, "store_resolution": size, "initial": initial}
    )


def _create_vortex_spec(size: int, sample_count: int) -> Spec:
    """Gaussian vortices of either sign, at the same density on a torus of any size."""
    length = size / 12
    initial = {"kind": "random-gaussians", "count": size**2 // 1250, "center": [0, length]}
    initial |= {"amplitude": [-4, 4], "width": [0.5, 0.9]}
    return solvers.load_spec(
        {"equation": "navier-stokes", "domain": "periodic", "length": length, "seed": 5}
        | {"viscosity": 0.03, "times": {"stop": 6.0, "count": 7}, "dtype": "float32"}
        | {"samples": sample_count, "store_resolution": size, "initial": initial}
    )


def _create_flow_case(
    group: str, create_spec: Callable[[int], Spec], size: int, dtype: str, is_batch: bool,
    **options: Any,
) -> BenchmarkCase:  # fmt: skip
    counts = {name: max(points // size**2, 2) for name, points in LARGE_BATCH_POINTS.items()}
    return BenchmarkCase(
        group,
        f"{size}², {dtype}, {'large batch' if is_batch else 'batch 1'}",
        "exponax",
        create_spec,
        counts if is_batch else dict.fromkeys(counts, 1),
        {"cpu": 4, "cuda": 5 if size <= 128 else 2} if is_batch else dict.fromkeys(counts, 2),
        TARGET_ERRORS[dtype],
        checked_count=min(max(2**17 // size**2, 1), 16) if is_batch else 1,
        **options,
    )


def _create_burgers_case(
    baseline: str, nu: float, target_error: float = 1e-4, **options: Any
) -> BenchmarkCase:
    """PDEBench's parameter Nu is π times the viscosity."""
    is_muscl = baseline == "MUSCL"
    return BenchmarkCase(
        "PDEBench Burgers" if is_muscl else "periodic Burgers",
        f"Nu = {nu:g}" + f", error {target_error:g}" * is_muscl,
        baseline,
        partial(_load_preset, "pdebench-burgers", {"viscosity": nu / np.pi}),
        {"cpu": 256, "cuda": 4096},
        {"cpu": 30, "cuda": 30} if is_muscl else {"cpu": 2, "cuda": 4},
        target_error,
        **options,
    )


CASES = [
    *(
        _create_flow_case(
            "periodic Navier-Stokes", partial(_create_eddy_spec, size, dtype), size, dtype,
            is_batch, eddy_size=size,
            is_quick=(size, dtype, is_batch) in ((64, "float32", True), (256, "float64", False)),
        )
        for dtype, sizes in GRID_SIZES.items()
        for is_batch in (False, True)
        for size in sizes
    ),
    BenchmarkCase(
        "whole-plane Navier-Stokes", "random vortices", "exponax",
        partial(_load_preset, "random-vortices", {"times": [5.0]}),
        {"cpu": 256, "cuda": 2048}, {"cpu": 100, "cuda": 50}, checked_count=4, baseline_count=4,
    ),
    # PDEBench's 1,024 cells give an error between these two. Rounding in float32 keeps MUSCL from
    # reaching 1e-4.
    _create_burgers_case("MUSCL", 0.01, target_error=3e-4, baseline_count=32),
    _create_burgers_case("MUSCL", 0.01, target_error=1e-3, baseline_count=64, is_quick=True),
    # So many steps in float32 leave exponax no closer than 3e-4.
    _create_burgers_case("exponax", 0.001, target_error=1e-3, baseline_count=16),
    _create_burgers_case("exponax", 0.01, checked_count=256, is_quick=True),
    _create_burgers_case("exponax", 0.1, checked_count=256),
    _create_burgers_case("exponax", 1, checked_count=256),
    *(
        _create_flow_case(
            group, partial(create_spec, size), size, "float32", is_batch
        )
        for group, create_spec, sizes in (
            (OTHER_DATA, _create_turbulence_spec, (120, 360)),
            (HELD_OUT, _create_vortex_spec, (100, 300)),
        )
        for size in sizes
        for is_batch in (False, True)
    ),
    BenchmarkCase(
        OTHER_DATA, "Burgers from random fields", "exponax",
        partial(_load_preset, "fno-burgers", {
            "viscosity": 0.004, "times": {"stop": 1.0, "count": 41}, "store_resolution": 600,
            "initial": {"kind": "random-field", "modes": 12, "shift": 30.0, "exponent": 1.5},
        }),
        {"cpu": 256, "cuda": 4096}, {"cpu": 2, "cuda": 4}, checked_count=64,
    ),
    BenchmarkCase(
        HELD_OUT, "Burgers from random Gaussians", "exponax",
        partial(_load_preset, "fno-burgers", {
            "length": 8.0, "viscosity": 0.02, "times": {"stop": 6.0, "count": 25},
            "store_resolution": 500, "initial": {"kind": "random-gaussians", "center": [0, 8]},
        }),
        {"cpu": 256, "cuda": 4096}, {"cpu": 2, "cuda": 4}, checked_count=64,
    ),
]  # fmt: skip
