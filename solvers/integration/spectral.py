"""The integrator for every equation with a `Scheme`: what the host tells the compiled program."""

from typing import NamedTuple

import numpy as np

from solvers.backends import Array, Backend
from solvers.backends.programs import Launch
from solvers.backends.spectra import count_mode_elements, count_plane_elements
from solvers.errors import InputError
from solvers.initial_conditions.problems import InitialValueProblems
from solvers.integration.etdrk4 import create_noise_table
from solvers.integration.grid_sizes import (
    get_max_cutoff,
    get_min_size,
    list_sizes,
    require_grid_limit,
    round_up_size,
)
from solvers.integration.integrator import Group, Integrator, set_sources
from solvers.integration.layout import get_norm_floor
from solvers.integration.measurement import BIN_SIZE
from solvers.integration.program import build_program
from solvers.integration.records import COARSE, CONFIG, FINE, PLANE_COUNT, SAMPLE
from solvers.integration.resampling import count_weight_elements
from solvers.integration.start import compute_initial_states
from solvers.integration.transfer import count_spectrum_bytes
from solvers.schemes import SCHEMES
from solvers.schemes.base import DOUBLED_GRID
from solvers.spec import MAX_RESOLUTION, Spec

MIN_FLOAT32_ACCURACY = 3e-6  # below this, float32 data are stepped in float64
CAVEAT_COARSENING = 0.7  # of a fixed grid, for the run that it is compared with


class ErrorEstimateConfig(NamedTuple):
    """Which run is stored, and the share of the runs' difference that is charged to it."""

    stored_run: int
    error_share: float


class SpectralIntegrator(Integrator):
    """A fixed `resolution` or `time_step` applies to the stored run."""

    def __init__(self, spec: Spec, backend: Backend, estimate: ErrorEstimateConfig) -> None:
        super().__init__(spec, backend)
        if spec.scheme not in SCHEMES:
            raise InputError(f"there is no scheme for {spec.scheme}")
        self._scheme = SCHEMES[spec.scheme]
        self._estimate = estimate
        self._dimensions = spec.space.dimensions
        self._is_periodic = spec.space.period > 0
        self._program = build_program(self._scheme, self._is_periodic)
        self._padding = 1 if self._is_periodic else 2  # of the largest transform, over the grid
        self._noise = backend.xp.asarray(create_noise_table())
        self._forcing = backend.xp.zeros(0)
        self._config = self._build_config()

    def create_records(
        self, problems: InitialValueProblems, accuracy: np.ndarray
    ) -> tuple[np.ndarray, list[Array]]:
        spec, xp = self.spec, self.backend.xp
        records = np.zeros(len(problems), SAMPLE)
        records["accuracy"] = accuracy
        records["age"] = problems.ages
        records["unit"] = records["gain"] = records["has_initial_source"] = 1
        is_single = spec.dtype == "float32" and self._scheme.load_term is not None
        records["uses_float32"] = is_single & (accuracy >= MIN_FLOAT32_ACCURACY)
        storage = []
        for states in compute_initial_states(spec, self.backend, problems, accuracy):
            indices = states.indices
            for run, spectra in enumerate((states.fine, states.coarse)):
                storage.append(xp.ascontiguousarray(spectra))
                set_sources(self.backend, records, indices, run, storage[-1], states.cutoffs)
            records["origin"][indices, : self._dimensions] = states.origin
            records["length"][indices] = spec.space.period or states.length
            records["time"][indices] = records["start_time"][indices] = states.time
        # Measuring the support takes a transform, and a large spectrum is too much for one block.
        cutoffs, inverse = np.unique(
            records["runs"]["source"]["cutoff"][:, FINE], return_inverse=True
        )
        sizes = np.array(
            [round_up_size(2 * cutoff + 2, self._dimensions) for cutoff in cutoffs.tolist()]
        )
        if self._is_periodic:
            sizes *= sizes > self.backend.get_max_resident_size(
                self._dimensions, np.dtype(np.float32)
            )
        records["runs"]["size"] = sizes[inverse, None]
        return records, storage

    def group_samples(self, records: np.ndarray) -> list[Group]:
        sizes = records["runs"]["size"].astype(np.int64)
        keys = (sizes[:, FINE] << 32 | sizes[:, COARSE]) << 1 | records["uses_float32"]
        distinct, inverse = np.unique(keys, return_inverse=True)
        launch_keys = [
            self._classify(key >> 33, key >> 1 & 2**32 - 1, key & 1, len(records))
            for key in distinct.tolist()
        ]
        labels = {key: label for label, key in enumerate(dict.fromkeys(launch_keys))}
        sample_labels = np.array([labels[key] for key in launch_keys])[inverse]
        groups = []
        for (dtype, max_sizes, is_resident), label in labels.items():
            indices = np.flatnonzero(sample_labels == label)
            source_cutoff = int(records["runs"]["source"]["cutoff"][indices].max())
            typical_size = int(sizes[indices, FINE].mean())
            groups.append(
                self._create_group(
                    indices, dtype, max_sizes, is_resident, source_cutoff, typical_size
                )
            )
        return groups

    def _classify(
        self, fine_size: int, coarse_size: int, uses_float32: int, task_count: int
    ) -> tuple[np.dtype, tuple[int, int], bool]:
        """Return the dtype, the largest sizes and the residency of the launch for these grids."""
        dtype = np.dtype(np.float32 if uses_float32 else np.float64)
        problem = self._dimensions, dtype
        sizes = [self._padding * size for size in (fine_size, coarse_size) if size]
        if not all(self.backend.is_resident(size, *problem) for size in sizes):
            return dtype, (fine_size, coarse_size), False
        capacity = (
            self.backend.select_capacity(max(sizes, default=0), *problem, task_count)
            // self._padding
        )
        return dtype, (capacity, capacity), True

    def _create_group(
        self, indices: np.ndarray, dtype: np.dtype, max_sizes: tuple[int, int], is_resident: bool,
        source_cutoff: int, typical_size: int,
    ) -> Group:  # fmt: skip
        scheme, dimensions, max_size = self._scheme, self._dimensions, max(max_sizes)
        config = self._config.copy()
        fixed_sizes = {}
        if is_resident:
            sizes = {*list_sizes(1, max_size, dimensions)}
            for size in config["fixed_sizes"].tolist():
                is_usable = self.backend.is_resident(self._padding * size, dimensions, dtype)
                sizes |= {size} if is_usable and size <= max_size else set()
            # A fixed size that only a library can transform must leave this launch.
            fine_limit, coarse_limit = (
                0 if size and size not in sizes else max_size
                for size in config["fixed_sizes"].tolist()
            )
            max_sizes = fine_limit, coarse_limit
        else:
            sizes = {*max_sizes}
            config["min_sizes"] = max_sizes
            fixed_sizes = dict(enumerate(max_sizes))
            if not self._is_periodic:
                fixed_sizes |= {run + DOUBLED_GRID: 2 * size for run, size in fixed_sizes.items()}
        max_cutoff = get_max_cutoff(max(max_size, 16), scheme.points_per_mode, scheme.order)
        # Planes a whole number of pages apart would share cache sets.
        plane_size = count_mode_elements(max(max_cutoff, source_cutoff), dimensions) | 16
        weights_offset = PLANE_COUNT * plane_size + BIN_SIZE
        config["max_sizes"] = max_sizes
        config["plane_size"] = plane_size
        config["weights_offset"] = weights_offset
        config["uses_float32"] = dtype == np.float32
        config["epsilon"] = np.finfo(dtype).eps
        config["max_resident_size"] = (
            self.backend.get_max_resident_size(dimensions, dtype) // self._padding
        )
        launch = Launch(
            self._program,
            dtype,
            config,
            len(indices),
            weights_offset + count_weight_elements(max_size, dimensions) * (not self._is_periodic),
            tuple(sorted(sizes | {self._padding * size for size in sizes})),
            fixed_sizes,
            max(scheme.plane_count, 2 * (not self._is_periodic)),
            count_plane_elements(self._padding * max_size, dimensions),
            (self._padding * typical_size) ** dimensions,
            scheme.build_table,
            should_stop_early=True,
        )
        return Group(indices, launch, count_spectrum_bytes(max_cutoff, dimensions))

    def _build_config(self) -> np.ndarray:
        """Return the part of the config that all launches share."""
        spec, scheme, estimate = self.spec, self._scheme, self._estimate
        stored_points = spec.store_resolution or spec.resolution
        values = {
            "dimensions": self._dimensions,
            "points_per_mode": scheme.points_per_mode,
            "order": scheme.order,
            "accurate_phase": scheme.accurate_phase,
            "is_linear": scheme.load_term is None,
            "is_curl": scheme.is_curl,
            "separates_mean": self._is_periodic and scheme.mean_speed is not None,
            "mean_speed": scheme.mean_speed or 0,
            "derivative_count": scheme.derivative_count,
            "is_periodic": self._is_periodic,
            "end_time": max(spec.warmup + spec.times[-1], 1e-300),
            "drag": spec.drag,
            "norm_floor": get_norm_floor(spec),
            "stored_size": spec.space.cells(stored_points)
            if stored_points and self._is_periodic
            else 0,
            "stored_run": estimate.stored_run,
            "error_share": estimate.error_share,
            "fixed_step": 0 if scheme.load_term is None else spec.time_step or 0,
            "has_caveat": bool(spec.caveat),
            "fork_time": spec.warmup + spec.times[0] if spec.caveat and spec.warmup else -1,
            "stops_when_saturated": not spec.caveat and scheme.is_curl and self._is_periodic,
            "max_size": MAX_RESOLUTION[self._dimensions],
            "noise_address": self.backend.get_address(self._noise),
        }
        config = np.zeros((), CONFIG)
        for name, value in values.items():
            config[name] = value
        config["forcing"]["cutoff"] = -1
        if spec.resolution:
            size = spec.space.cells(spec.resolution)
            self._fix_grid(config, estimate.stored_run, size)
            if spec.caveat:  # a finer run has unbounded cost and need not converge
                coarse_size = round_up_size(int(CAVEAT_COARSENING * size), self._dimensions)
                self._fix_grid(config, 1 - estimate.stored_run, min(coarse_size, size))
        if spec.forcing:
            self._add_forcing(config)
        return config

    def _fix_grid(self, config: np.ndarray, run: int, size: int) -> None:
        """Fix the modes of `run`. A spectral scheme may hold them on a larger, faster grid."""
        scheme = self._scheme
        config["fixed_cutoffs"][run] = get_max_cutoff(size, scheme.points_per_mode, scheme.order)
        config["fixed_sizes"][run] = size if scheme.order else round_up_size(size, self._dimensions)

    def _add_forcing(self, config: np.ndarray) -> None:
        spec = self.spec
        assert spec.forcing
        sums = spec.forcing.create_sums(1, spec.space)
        cutoff = int(sums.get_series_cutoffs()[0])
        min_size = get_min_size(cutoff, self._scheme.points_per_mode, 0)
        require_grid_limit(min_size, self._dimensions)
        if min_size > (spec.resolution or np.inf):
            raise InputError(f"the forcing needs a resolution of {min_size} or more")
        config["force"] = force = abs(sums.amplitude).sum()
        if force:
            self._forcing = sums.compute_series(self.backend) / force
            config["forcing"] = (
                self.backend.get_address(self._forcing),
                *self._forcing.shape[1:],
                cutoff,
            )
