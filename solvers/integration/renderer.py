"""Frames as they will be stored, and the metrics that say how good they are."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from solvers.backends import Array, Backend
from solvers.backends.programs import Launch, Program
from solvers.backends.spectra import count_plane_elements
from solvers.errors import InputError
from solvers.fourier import compute_tail
from solvers.initial_conditions.external import External
from solvers.initial_conditions.problems import InitialValueProblems
from solvers.integration import rendering
from solvers.integration.grid_sizes import list_sizes
from solvers.integration.layout import Layout, get_norm_floor
from solvers.integration.porous_stages import POROUS_RENDER_PROGRAM
from solvers.integration.rendering import FAULTS, FRAME_GEOMETRY, RENDER_CONFIG, TABLE_COUNT
from solvers.integration.resampling import count_weight_elements
from solvers.integration.snapshots import Snapshots
from solvers.integration.transfer import count_spectrum_bytes
from solvers.spec import Spec

# In the order of the first tables that `rendering` fills in.
QUALITY_METRICS = {
    "error": "estimated relative L2 error of the stored values",
    "drift": "change in the integral of the stored values, over the integral of their size",
    "spectral_tail": "share of the L2 norm at or past the finest scale of the grid",
    "edge_mass": "share of the L2 norm at or past the edge of the stored box",
    "mean": "mean of the stored values",
    "variance": "variance of the stored values",
}
MIN_FLOAT32_TOLERANCE = 1e-5  # below this, float32 frames are rendered in float64


class FrameBatch(NamedTuple):
    """Consecutive frames of some samples, on a device. A later batch may replace them."""

    problems: InitialValueProblems
    frames: slice
    values: Array  # (row, time, space…)
    tables: Array  # (table, row, time): the quality metrics, then what errors are relative to
    rows: np.ndarray  # of each sample

    @property
    def reference_norms(self) -> Array:
        return self.tables[rendering.REFERENCE_NORM]


class Renderer:
    """Writes snapshots to a layout. With `checks_box`, a sample that leaves its box is an error."""

    def __init__(self, spec: Spec, backend: Backend, layout: Layout, checks_box: bool) -> None:
        self._spec = spec
        self._backend = backend
        self._layout = layout
        self._checks_box = checks_box and not spec.caveat
        self._dimensions = spec.space.dimensions
        is_single = spec.dtype == "float32" and spec.tolerance >= MIN_FLOAT32_TOLERANCE
        self._dtype = np.dtype(np.float32 if is_single and not spec.exponent else np.float64)
        self.on_launch: Callable[[Launch], None] = lambda launch: None
        times = np.array(spec.times)
        geometry = np.zeros(len(times), FRAME_GEOMETRY)
        geometry["origin"][:, : self._dimensions], geometry["spacing"] = layout.physical_grid(times)
        geometry["amplitude"] = layout.similarity.amplitude_scale(times)
        self._geometry = backend.upload_records(geometry)
        self._faults = backend.upload_records(np.zeros(1, FAULTS))

    def allocate(self, row_count: int, frame_count: int) -> tuple[Array, Array]:
        """Return the `values` and `tables` of a `FrameBatch`."""
        shape = row_count, frame_count
        values = self._backend.allocate_output(shape + self._layout.shape, self._spec.dtype)
        return values, self._backend.xp.zeros((TABLE_COUNT, *shape))

    def store_initial_data(self, batch: FrameBatch) -> None:
        """Store the first frame from its definition. `render` then only measures it."""
        backend, layout = self._backend, self._layout
        count = backend.get_batch_size(math.prod(layout.shape))
        for first in range(0, len(batch.rows), count):
            indices = np.arange(first, min(first + count, len(batch.rows)))
            values = layout.sample_initial_data(backend, batch.problems.take(indices))
            with np.errstate(over="ignore"):  # which the metrics report
                rows = backend.xp.asarray(batch.rows[indices])
                batch.values[rows, 0] = values.reshape(len(indices), *layout.shape)

    def render(self, snapshots: Snapshots, batch: FrameBatch) -> None:
        """Write the values and metrics of `snapshots`, whose samples are those of `batch`."""
        spec, backend, layout = self._spec, self._backend, self._layout
        rows = backend.xp.asarray(batch.rows)
        limits = np.finfo(spec.dtype)
        point_count = math.prod(layout.shape)
        values = {
            "frames_address": backend.get_address(snapshots.records),
            "geometry_address": backend.get_address(self._geometry),
            "rows_address": backend.get_address(rows),
            "values_address": backend.get_address(batch.values),
            "tables_address": backend.get_address(batch.tables),
            "faults_address": backend.get_address(self._faults),
            "row_count": len(batch.values),
            "first_frame": batch.frames.start,
            "frame_count": batch.values.shape[1],
            "dimensions": self._dimensions,
            "size": layout.size,
            "cell_count": spec.space.cells(layout.size) if spec.space.period else 0,
            "itemsize": limits.dtype.itemsize,
            "part_count": backend.count_sum_parts(point_count, rendering.MAX_PART_COUNT),
            "has_initial_values": spec.stores_initial_data,
            "is_dirichlet": spec.domain == "dirichlet",
            "norm_floor": get_norm_floor(spec),
            "tolerance": spec.tolerance,
            "min_value": float(limits.tiny) / float(limits.eps),
            "max_value": float(limits.max) / 2,
        }
        config = np.zeros((), RENDER_CONFIG)
        for name, value in values.items():
            config[name] = value
        config["work_offset"] = (
            rendering.SUM_COUNT * 8 * config["part_count"] // self._dtype.itemsize | 15
        ) + 1
        for launch in self._list_launches(config, snapshots):
            self.on_launch(launch)
            backend.run_program(launch)

    def _list_launches(self, config: np.ndarray, snapshots: Snapshots) -> list[Launch]:
        backend, dimensions, dtype = self._backend, self._dimensions, self._dtype
        stored_size = self._layout.size

        def create_launch(
            program: Program,
            config: np.ndarray,
            sizes: tuple[int, ...],
            grid: int | None,
            extra: int,
        ) -> Launch:
            """`grid` is the index of the one that a library transforms. `extra` is workspace."""
            extent = max(*sizes, stored_size, 1)
            return Launch(
                program, dtype, config, snapshots.count, int(config["work_offset"]) + extra, sizes,
                {} if grid is None else {grid: sizes[0]}, 1 + (not config["cell_count"]),
                count_plane_elements(extent, dimensions),
                max((*sizes[:1], stored_size)) ** dimensions,
            )  # fmt: skip

        if self._spec.exponent:
            return [create_launch(POROUS_RENDER_PROGRAM, config, (), None, 0)]
        cell_count = int(config["cell_count"])
        program = rendering.build_render_program(dimensions, cell_count > 0)
        if cell_count:
            grid = (
                None
                if backend.is_resident(cell_count, dimensions, dtype)
                else rendering.STORED_GRID
            )
            folded_size = count_spectrum_bytes(cell_count // 2, dimensions) // dtype.itemsize
            return [create_launch(program, config, (cell_count,), grid, folded_size)]

        weight_count = count_weight_elements(stored_size, dimensions)
        max_size = rendering.get_doubled_size(snapshots.max_cutoff, dimensions)
        resident_size = min(max_size, backend.get_max_resident_size(dimensions, dtype))
        launches = []
        if sizes := tuple(2 * size for size in list_sizes(1, resident_size // 2, dimensions)):
            config["max_size"] = resident_size
            launches.append(create_launch(program, config.copy(), sizes, None, weight_count))
        if max_size > resident_size:
            config["min_size"] = resident_size + 1
            config["max_size"] = config["transform_size"] = max_size
            grid = rendering.DOUBLED_GRID
            launches.append(create_launch(program, config, (max_size,), grid, weight_count))
        return launches

    def finish(self, batch: FrameBatch) -> None:
        """Complete the metrics of a rendered `batch`, and raise `InputError` if it is unusable."""
        spec, backend = self._spec, self._backend
        if (
            spec.stores_initial_data
            and batch.frames.start == 0
            and isinstance(spec.initial, External)
        ):
            self._measure_initial_tails(batch)
        (faults,) = backend.download_records(self._faults, FAULTS)
        if faults["value_out_of_range"]:
            raise InputError(
                f"values of {faults['value_out_of_range']:.0e} do not fit in {spec.dtype}: "
                "rescale the data"
            )
        if not (faults["is_not_finite"] or (faults["leaves_box"] and self._checks_box)):
            return
        tables = backend.to_host(batch.tables)[:, batch.rows]
        samples, times = batch.problems.samples, spec.times[batch.frames]
        for index, frame in np.argwhere(~np.isfinite(tables.sum(axis=0)))[:1]:
            raise InputError(
                f"sample {samples[index]} at t = {times[frame]:g} is not finite in {spec.dtype}: "
                "rescale the data"
            )
        for index, frame in np.argwhere(tables[rendering.EDGE_MASS] > spec.tolerance)[:1]:
            raise InputError(
                f"sample {samples[index]} leaves the stored box by t = {times[frame]:g}: raise "
                f"headroom, which is {spec.headroom:g}, and start at a new path, or ask for fewer "
                "samples"
            )

    def _measure_initial_tails(self, batch: FrameBatch) -> None:
        """A user's data may have kinks, which the solver leaves out and the first frame has."""
        backend, xp = self._backend, self._backend.xp
        cell_count = self._spec.space.cells(self._layout.size)
        origin, spacing = self._layout.physical_grid(np.zeros(1))
        if batch.problems.profiles.get_series_cutoffs().all():  # the snapshot had all modes
            return
        count = backend.get_batch_size((2 * cell_count) ** self._dimensions)
        for first in range(0, len(batch.rows), count):
            indices = np.arange(first, min(first + count, len(batch.rows)))
            values = batch.problems.take(indices).sample_grids(
                backend, origin, spacing / 2, 2 * cell_count
            )
            tail = compute_tail(xp, backend.compute_spectrum(xp.asarray(values, float)))
            rows = xp.asarray(batch.rows[indices])
            batch.tables[rendering.SPECTRAL_TAIL, rows, 0] = tail[:, cell_count // 2 - 1]
