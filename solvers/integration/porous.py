"""The integrator for the porous medium equation: its first cells, and its launches."""

from typing import NamedTuple

import numpy as np

from solvers.backends import Array
from solvers.backends.programs import MAX_LANE_COUNT, Launch
from solvers.errors import InputError
from solvers.fourier import TINY
from solvers.initial_conditions.problems import InitialValueProblems
from solvers.integration.grid_sizes import require_grid_limit, round_up_stored_size
from solvers.integration.integrator import Group, Integrator, set_sources
from solvers.integration.porous_stages import (
    PLANE_COUNT,
    POROUS_CONFIG,
    POROUS_PROGRAM,
    POROUS_SAMPLE,
    compute_diffusivity,
    compute_max_spacing,
    is_too_much_work,
)
from solvers.integration.records import FINE
from solvers.integration.start import iterate_size_groups
from solvers.spec import MAX_TIME

RUN_ACCURACIES = 1 / 16, 1 / 4  # of a sample's, for the fine and the coarse run
PROBE_CELL_COUNT = 4096
MIN_CAPACITY = 2**13


class _Probe(NamedTuple):
    """What fine samples of the initial data show. The support has a row for each run."""

    peak: np.ndarray
    norm: np.ndarray
    low: np.ndarray
    high: np.ndarray


class PorousMediumIntegrator(Integrator):
    def create_records(
        self, problems: InitialValueProblems, accuracy: np.ndarray
    ) -> tuple[np.ndarray, list[Array]]:
        backend, exponent = self.backend, self.spec.physics.exponent
        records = np.zeros(len(problems), POROUS_SAMPLE)
        records["accuracy"] = accuracy
        accuracies = np.outer(RUN_ACCURACIES, accuracy)
        probe = self._probe(problems, accuracies)
        diffusivity = compute_diffusivity(exponent, problems.viscosity, probe.peak)
        storage = []
        with np.errstate(over="ignore"):  # a jump is a cell wide, and data that are zero never age
            age = np.minimum(problems.profiles.finest_width**2 / (12 * diffusivity), MAX_TIME)
            for run, run_accuracy in enumerate(accuracies):
                arguments = (
                    problems.viscosity,
                    run_accuracy,
                    probe.peak,
                    probe.norm,
                    age + self._first_time,
                )
                spacing = np.vectorize(compute_max_spacing)(exponent, *arguments)
                cell_counts = (probe.high[run] - probe.low[run]) / spacing
                for count, budget in zip(cell_counts.tolist(), run_accuracy.tolist(), strict=True):
                    if is_too_much_work(exponent, budget, count):
                        raise self._create_work_error(count)
                lines = records["lines"][:, run]
                lines["accuracy"] = run_accuracy
                lines["age"] = age + np.minimum(spacing**2 / diffusivity, MAX_TIME)
                lines["unit"] = probe.peak
                lines["spacing"] = spacing
                lines["size"] = sizes = round_up_stored_size(1.2 * cell_counts + 8, 1)
                lines["origin"] = (probe.low[run] + probe.high[run] - (sizes - 1) * spacing) / 2
                records["runs"]["size"][:, run] = sizes
                for size, indices in iterate_size_groups(backend, sizes, 1):
                    grid = lines["origin"][indices, None], spacing[indices]
                    values = backend.to_host(
                        problems.take(indices).sample_grids(backend, *grid, size)
                    )
                    if run == FINE:
                        records["mass"][indices] = values.sum(axis=(1, 2)) * spacing[indices]
                    storage.append(backend.xp.asarray(values / probe.peak[indices, None, None]))
                    set_sources(backend, records, indices, run, storage[-1], size)
        return records, storage

    @property
    def _first_time(self) -> float:
        return next((t for t in self.spec.times if t > 0), MAX_TIME)

    def _probe(self, problems: InitialValueProblems, accuracies: np.ndarray) -> _Probe:
        assert problems.profiles.bounds
        low, high = (corner[:, 0] for corner in problems.profiles.bounds)
        finest = problems.profiles.finest_width
        needed = np.divide(4 * (high - low), finest, out=np.zeros(len(low)), where=finest > 0)
        cell_counts = np.maximum(needed, PROBE_CELL_COUNT)
        sizes = round_up_stored_size(1.2 * cell_counts + 8, 1)
        all_spacings = (high - low) / cell_counts
        all_origins = (low + high - (sizes - 1) * all_spacings) / 2
        probe = _Probe(*np.empty((2, len(problems))), *np.empty((2, *accuracies.shape)))
        for size, indices in iterate_size_groups(self.backend, sizes, 1):
            origin, spacing = all_origins[indices], all_spacings[indices]
            values = problems.take(indices).sample_grids(
                self.backend, origin[:, None], spacing, size
            )
            values = self.backend.to_host(values)[:, 0]
            probe.peak[indices] = peak = np.maximum(abs(values).max(axis=1), TINY)
            for index in np.flatnonzero(values.min(axis=1) < -accuracies[FINE, indices] * peak)[:1]:
                raise InputError(
                    f"sample {problems.samples[indices[index]]} has negative values, "
                    "and a porous medium's density cannot be"
                )
            # Data that are zero count as constant.
            squares = np.where(peak[:, None] > TINY, (values / peak[:, None]) ** 2, 1)
            total = squares.sum(axis=1)
            probe.norm[indices] = peak * np.sqrt(total * spacing)
            limits = (accuracies[:, indices] ** 2 * total)[..., None]
            first, last = (
                (squares[:, ::direction].cumsum(axis=1) < limits).sum(axis=2)
                for direction in (1, -1)
            )
            probe.low[:, indices] = origin + (first - 0.5) * spacing
            probe.high[:, indices] = origin + (size - last - 0.5) * spacing
        return probe

    def group_samples(self, records: np.ndarray) -> list[Group]:
        size = int(max(records["runs"]["size"].max(), records["lines"]["size"].max()))
        require_grid_limit(size, 1)
        capacity = max(2 * size, MIN_CAPACITY) | 15
        config = np.zeros((), POROUS_CONFIG)
        config["exponent"] = self.spec.physics.exponent
        config["first_time"] = self._first_time
        config["max_sizes"] = capacity
        config["plane_size"] = plane_size = capacity + 1 + 3 * MAX_LANE_COUNT
        launch = Launch(
            POROUS_PROGRAM, np.dtype(float), config, len(records), PLANE_COUNT * plane_size,
            task_points=8 * size, should_stop_early=True,
        )  # fmt: skip
        return [Group(np.arange(len(records)), launch, 8 * (capacity + 1))]

    def raise_for_status(self, record: np.ndarray) -> None:
        raise self._create_work_error(float(record["required_count"]))

    def _create_work_error(self, cell_count: float) -> InputError:
        return InputError(
            f"these fronts need {cell_count:.3g} cells and too many steps for tolerance "
            f"{self.spec.tolerance:g}: raise it, or bring the features closer together"
        )
