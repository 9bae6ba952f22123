"""One sample at any times and points of a training window, fast and on the training device."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from solvers.backends import Array, Backend
from solvers.data.dataset import Dataset
from solvers.data.interpolation import FrameTable
from solvers.data.timeline import Timeline
from solvers.errors import InputError
from solvers.fourier import TINY

WIDTH = 4
PROBES = 1024
# Estimated relative RMS errors over the window. After jumps the first instants need ever finer
# frames, and the estimate, which charges them all with the error at t = 0, is several times high.
SMOOTH_LIMIT, JUMPS_LIMIT = 2e-6, 5e-4
REFINEMENTS = 5


class WindowInterpolant:
    """Physical values for t ≤ t_max and |x| ≤ radius·√(1+t). It reads no frame past t_max.

    Where the stored frames are too sparse to interpolate, it solves the window again with more.
    """

    def __init__(
        self, dataset: Dataset, sample: int, t_max: float, radius: float, backend: Backend
    ) -> None:
        spec, first, last = dataset.spec, dataset.times[0], dataset.times[-1]
        require_unbounded(dataset)
        if first > 0 or t_max > last:
            raise InputError(
                f"the window from 0 to {t_max:g} is outside the stored times, {first:g} to {last:g}"
            )
        self._backend, self._similarity = backend, spec.physics.similarity
        limit = max(JUMPS_LIMIT if spec.starts_with_jumps else SMOOTH_LIMIT, spec.tolerance)
        for source, number in _ever_denser(dataset, sample, t_max):
            self._tabulate(source, number, t_max, radius)
            if self._error_in_time(source, number, radius) <= limit:
                return
        raise InputError(f"the solution moves too fast to interpolate up to t = {t_max:g}")

    def _tabulate(self, dataset: Dataset, sample: int, t_max: float, radius: float) -> None:
        frames = dataset.host_frames(sample)[: np.searchsorted(dataset.times, t_max) + 1]
        self._timeline = Timeline(dataset.spec, dataset.get_problem(sample), frames)
        # The table is in the paper's variables, where the window stands still. The stored ones
        # may contract so fast that a front crosses its own width between two frames.
        t = self._timeline.times
        fields = dataset.layout.to_field_batch(self._backend, self._timeline.frames, t)
        origin = np.transpose(self._similarity.xi(t, *fields.origin.T))
        fields = replace(
            fields, origin=origin, spacing=fields.spacing / self._similarity.length_scale(t)
        )
        accuracy = max(dataset.spec.tolerance, SMOOTH_LIMIT)
        self._table = FrameTable(fields, WIDTH, accuracy, np.float32, radius)

    def __call__(self, t: Array, *x: Array, width: int = WIDTH) -> Array:
        """t is (groups, 1) and each axis of x is (groups, count), float32 on the device."""
        first, weights = self._timeline.stencils(self._backend, t.ravel(), width)
        return self._table(first, weights.astype(np.float32), *self._similarity.xi(t, *x))

    def _error_in_time(self, dataset: Dataset, sample: int, radius: float) -> float:
        """The relative RMS error over the window, judged midway between frames."""
        times, backend = self._timeline.times, self._backend
        t = np.append(0, (times[1:] + times[:-1]) / 2)[:, None]
        shape = (dataset.spec.physics.dimensions, len(t), PROBES)
        x = self._similarity.x(t, *np.random.default_rng(0).uniform(-radius, radius, shape))
        points = [backend.xp.asarray(values, np.float32) for values in (t, *x)]
        used, better = (backend.to_host(self(*points, width=w)) for w in (WIDTH, WIDTH + 2))
        # After jumps, the first frame stands in for all earlier times.
        better[0] = dataset.get_problem(sample).evaluate(*(axis[0] for axis in x))[0]
        gap, size = (
            np.diff(times, prepend=0) @ np.square(part, dtype=float).sum(axis=1)
            for part in (used - better, better)
        )
        return np.sqrt(gap / (size + TINY))


def require_unbounded(dataset: Dataset) -> None:
    if dataset.spec.domain != "unbounded":
        raise InputError(
            f"a self-similar window needs an unbounded domain, not a {dataset.spec.domain} one"
        )


def _ever_denser(dataset: Dataset, sample: int, t_max: float) -> Iterator[tuple[Dataset, int]]:
    """Datasets with a frame at t_max and enough before it to judge, and the sample in each."""
    if t_max in dataset.times[WIDTH + 2 :] and dataset.spare_tolerance(sample).min() >= 0:
        yield dataset, sample
    age = float(dataset.get_problem(sample).ages[0])
    for level in range(REFINEMENTS):
        if age:
            times = age * np.expm1(np.linspace(0, np.log1p(t_max / age), 24 << level))
        else:
            times = np.append(0, np.geomspace(t_max * 4e-6 / 2**level, t_max, 72 << level))
        yield dataset.solve_again(sample, np.append(times[:-1], t_max)), 0
