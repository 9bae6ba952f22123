"""exponax, stepped in Fourier space, on a grid of its own choice."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import equinox
import exponax
import jax
import jax.numpy as jnp
import numpy as np

from bench.baselines.base import BaselineRun, BaselineSettings, bind_batches
from solvers import Dataset, Spec
from solvers.backends import select_backend
from solvers.fourier import resample, resize

FINE_GRID = 2**15  # on which 1D data, which may have kinks, are projected onto the baseline's modes


def prepare_run(spec: Spec, settings: BaselineSettings, device: str) -> BaselineRun:
    """Frames after t = 0, which must be evenly spaced, on the stored grid or else on the box."""
    size, frames = settings.size, sum(t > 0 for t in spec.times)
    step = spec.times[-1] / (frames * max(settings.steps, 1))
    grid = spec.physics.dimensions, settings.box or spec.length, size, step
    options = {"diffusivity": spec.viscosity, "order": settings.order}
    with jax.enable_x64(spec.dtype == "float64"), jax.default_device(jax.devices(device)[0]):
        if spec.equation == "burgers":
            stepper: Any = exponax.stepper.Burgers(*grid, conservative=True, **options)
        else:  # its vorticity has the other sign
            options["vorticity_convection_scale"] = -1.0
            stepper = exponax.stepper.NavierStokesVorticity(*grid, **options)
    with ThreadPoolExecutor() as threads:
        starts = np.stack(
            [*threads.map(partial(_project_initial_data, spec, settings), range(spec.samples))]
        )
    # So that another number of steps needs no compiling. The step is in the weights by now.
    integrator = equinox.tree_at(lambda weights: weights.dt, stepper._integrator, 0.0)
    steps = np.array(settings.steps) if device == "cpu" else settings.steps  # fixed, it is faster
    shared = integrator, steps, frames, spec.store_resolution or size
    return bind_batches(_solve_sample, starts.astype(spec.dtype), settings, device, *shared)


def _project_initial_data(spec: Spec, settings: BaselineSettings, sample: int) -> np.ndarray:
    size = settings.size
    dimensions = spec.physics.dimensions
    sample_grids = partial(spec.draw_problems([sample]).sample_grids, select_backend("cpu"))
    if settings.box:
        spacing = np.array([settings.box / size])
        return sample_grids(np.full((1, 2), -settings.box / 2), spacing, size)[0]
    fine = FINE_GRID if dimensions == 1 else spec.store_resolution or size
    (values,) = sample_grids(np.zeros((1, dimensions)), np.array([spec.space.length / fine]), fine)
    spectrum = np.fft.rfftn(values.astype(float), norm="forward").reshape(1, -1, fine // 2 + 1)
    low = resize(np, spectrum, size)[0]
    return (
        np.fft.irfft2(low, norm="forward")
        if dimensions == 2
        else np.fft.irfft(low[0], norm="forward")
    )


def _solve_sample(start: Any, integrator: Any, steps: Any, frames: int, stored: int) -> Any:
    size = len(start)

    def frame(spectrum: Any, _: None) -> tuple[Any, Any]:
        spectrum = jax.lax.fori_loop(0, steps, lambda _, u: integrator.step_fourier(u), spectrum)
        return spectrum, _values(spectrum[0], size, stored)

    return jax.lax.scan(frame, jnp.fft.rfftn(start)[None], length=frames)[1]


def _values(spectrum: Any, size: int, stored: int) -> Any:
    """Point values on the stored grid."""
    stride, dimensions = -(-size // stored), spectrum.ndim
    wide = stored * stride
    if dimensions == 2 and wide > size:
        gap = jnp.zeros((wide - size, size // 2 + 1), spectrum.dtype)
        spectrum = jnp.concatenate([spectrum[: size // 2], gap, spectrum[size // 2 :]])
    values = jnp.fft.irfftn(spectrum * (wide / size) ** dimensions, (wide,) * dimensions)
    return values[(slice(None, None, stride),) * dimensions]


def convert_to_layout(
    frames: np.ndarray, settings: BaselineSettings, reference: Dataset
) -> np.ndarray:
    """The last frames on a box, in the variables and on the grid of `reference`."""
    layout, t, cell = (
        reference.layout,
        np.full(len(frames), reference.times[-1]),
        settings.box / settings.size,
    )
    origin, spacing = layout.physical_grid(t)
    spectra = np.fft.rfft2(frames[:, -1].astype(float), norm="forward")
    start = (origin + settings.box / 2) / cell
    values = resample(np, spectra, start, spacing / cell, layout.size, periodic=False)
    return values[:, None] / layout.similarity.amplitude_scale(t[0])
