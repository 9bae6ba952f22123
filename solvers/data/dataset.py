"""A dataset, in memory or on disk: its frames, their parameters and their quality."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from operator import index

import numpy as np
from numpy.typing import ArrayLike

from solvers.backends import Array, select_backend
from solvers.errors import InputError, SourceUnavailableError
from solvers.initial_conditions.external import interpolate_grids
from solvers.initial_conditions.problems import InitialValueProblems
from solvers.integration.layout import Layout
from solvers.integration.renderer import QUALITY_METRICS
from solvers.integration.solver import Progress, Solver, create_frame_counter
from solvers.spec import Spec

METRICS_AT_ONCE = 2**18
ALIASING = 1.5  # a mode that the grid cannot hold is both lost and mistaken for another


class Dataset(ABC):
    """`device` is what solved it."""

    def __init__(self, spec: Spec, layout: Layout, device: str) -> None:
        self.spec, self.layout, self.device = spec, layout, device
        self.times = np.array(spec.times)

    def __len__(self) -> int:
        return self.spec.samples

    def frames(self, sample: int = 0) -> Array:
        """One sample's stored values (time, space…), not copied. `layout` gives their variables."""
        return self._frames(self._checked(sample))

    @abstractmethod
    def host_frames(self, sample: int = 0, frames: slice = slice(None)) -> np.ndarray: ...

    def expect(self, samples: Iterable[int], frames: int) -> None:  # noqa: B027
        """A hint that the first so many frames of these samples will soon be read."""

    @abstractmethod
    def _frames(self, sample: int) -> Array: ...

    @abstractmethod
    def table(self, name: str, samples: range | np.ndarray) -> np.ndarray:
        """Rows of "parameters", or of one of `QUALITY_METRICS`."""

    @property
    @abstractmethod
    def parameter_names(self) -> list[str]: ...

    def parameters(self, sample: int = 0) -> dict[str, float]:
        """Its viscosity, and the numbers that were drawn for its initial data."""
        values = self._row("parameters", sample).tolist()
        return dict(zip(self.parameter_names, values, strict=True))

    def figures(self, sample: int = 0) -> dict[str, np.ndarray]:
        """Its quality figures, each with a value for every frame."""
        return {name: self._row(name, sample) for name in QUALITY_METRICS}

    @property
    def error(self) -> np.ndarray:
        """(sample, time): the estimated relative L² error of each frame."""
        return self.table("error", range(len(self)))

    def table_parts(self, name: str) -> Iterator[np.ndarray]:
        rows, samples = max(1, METRICS_AT_ONCE // len(self.times)), range(len(self))
        return (self.table(name, samples[first : first + rows]) for first in samples[::rows])

    def moments(self) -> tuple[float, float]:
        """The mean and variance of all stored values, from those of the frames, in two passes."""
        count = len(self) * len(self.times)
        mean = sum(part.sum() for part in self.table_parts("mean")) / count
        between = sum(np.square(part - mean).sum() for part in self.table_parts("mean"))
        within = sum(part.sum() for part in self.table_parts("variance"))
        return float(mean), float((between + within) / count)

    def integral(self, sample: int = 0) -> float:
        """That of the first frame, over its grid."""
        t, layout = self.times[0], self.layout
        volume = (layout.size * layout.physical_grid(t)[1]) ** len(layout.shape)
        return float(self._row("mean", sample)[0] * volume * layout.similarity.amplitude_scale(t))

    def spare_tolerance(self, sample: int) -> np.ndarray:
        """For each frame, what is left of the tolerance between its grid points."""
        error, tail, edge = (self._row(n, sample) for n in ("error", "spectral_tail", "edge_mass"))
        spare = self.spec.tolerance - error - ALIASING * tail - edge
        if self.spec.starts_with_jumps and self.spec.stores_initial_data:  # never interpolated
            spare[0] = self.spec.tolerance
        return spare

    def get_problem(self, sample: int = 0) -> InitialValueProblems:
        """Return a batch of one. If its file or function is gone, its first frame stands in."""
        spec, layout = self.spec, self.layout
        samples = np.array([self._checked(sample)])
        try:
            return spec.draw_problems(samples)
        except SourceUnavailableError:
            if not spec.stores_initial_data or self.spare_tolerance(sample)[0] < 0:
                raise
        (low,), (spacing,) = layout.physical_grid(np.zeros(1))
        first = self.host_frames(sample, slice(1)).astype(float)
        profiles = interpolate_grids(first, spec.space, low, low + spacing * (layout.size - 1))
        return InitialValueProblems(samples, profiles, spec.draw_viscosities(samples), spec.space)

    def solve_again(self, sample: int, times: np.ndarray) -> "Solution":
        """One sample at other times, on the CPU and on a grid that holds it, as sample 0."""
        spec = self.spec.without_fixed_discretization(
            times=tuple(times.tolist()), samples=1, store_resolution=None
        )
        return Solution(Solver(spec, select_backend("cpu"), problem=self.get_problem(sample)))

    def evaluate(
        self, t: ArrayLike, x: ArrayLike, y: ArrayLike | None = None, sample: int = 0
    ) -> np.ndarray:
        """Physical values at physical times and points, which broadcast against each other.

        It interpolates where that keeps the tolerance, and otherwise solves.
        """
        from solvers.data.evaluation import evaluate

        return evaluate(self, self._checked(sample), t, x, y)

    def _row(self, name: str, sample: int) -> np.ndarray:
        sample = self._checked(sample)
        return self.table(name, range(sample, sample + 1))[0]

    def _checked(self, sample: int) -> int:
        if not 0 <= index(sample) < len(self):
            raise InputError(f"there is no sample {sample}: the dataset has {len(self)}")
        return index(sample)


class Solution(Dataset):
    """A dataset in memory. `field` is a NumPy array, or a CuPy array if a GPU solved it."""

    def __init__(self, solver: Solver, progress: Progress | None = None) -> None:
        spec, backend = solver.spec, solver.backend
        super().__init__(spec, solver.layout, backend.model)
        self._draw_problems = solver.draw_problems
        self._backend = backend
        frame_count = len(self) * len(self.times)
        frame_bytes = np.prod(self.layout.shape) * np.dtype(spec.dtype).itemsize
        backend.require_memory(
            float(frame_count) * (frame_bytes + 8 * len(QUALITY_METRICS)), "this dataset"
        )

        output = solver.renderer.allocate(len(self), len(self.times))
        self.field, self._metrics = output
        parameters = []
        on_frames = create_frame_counter(frame_count, progress)
        for samples in solver.split_samples(range(len(self)), is_timed=False):
            problems = solver.draw_problems(samples)
            parameters.append(problems.get_parameters())
            for _ in solver.solve_batch(problems, on_frames, output):
                pass
        self._names = list(parameters[0])
        self._tables = {"parameters": np.hstack([list(part.values()) for part in parameters]).T}

    @property
    def parameter_names(self) -> list[str]:
        return self._names

    def table(self, name: str, samples: range | np.ndarray) -> np.ndarray:
        if name not in self._tables:
            index = list(QUALITY_METRICS).index(name)
            self._tables[name] = self._backend.to_host(self._metrics[index])
        return self._tables[name][samples]

    def get_problem(self, sample: int = 0) -> InitialValueProblems:
        return self._draw_problems([self._checked(sample)])

    def _frames(self, sample: int) -> Array:
        return self.field[sample]

    def host_frames(self, sample: int = 0, frames: slice = slice(None)) -> np.ndarray:
        return self._backend.to_host(self.frames(sample)[frames])
