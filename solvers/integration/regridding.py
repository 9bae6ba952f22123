"""Stages that move both runs of an unbounded problem to a new box."""

from solvers.backends.pointers import get_lane_count, iterate_strided
from solvers.backends.programs import Direction, Stage, Transform, Worker, partition
from solvers.backends.simd import inline
from solvers.backends.spectra import (
    get_grid,
    get_plane,
    get_wavenumbers,
    load_modes,
    locate_item,
    pad_row,
    read_item,
)
from solvers.backends.vectors import broadcast, load, store, where
from solvers.integration.measurement import (
    BIN_FIELD_COUNT,
    SQUARES,
    TOTAL,
    get_bin_width,
    get_bins,
    sum_bins,
)
from solvers.integration.records import (
    ACCEPTED_GRID,
    REGRID,
    TINY,
    get_accepted,
    get_item,
    get_sample,
)
from solvers.integration.resampling import (
    get_result_plane,
    list_resampling_steps,
    store_spline_modes,
)
from solvers.schemes.base import DOUBLED_GRID


def list_regridding_steps(run: int, dimensions: int) -> list[Stage | Transform]:
    plane = get_result_plane(dimensions)
    transforms, stages = list_resampling_steps(run + DOUBLED_GRID, run, dimensions, REGRID)
    return [
        Stage(store_accepted, (run,), REGRID),
        *transforms,
        *stages,
        Stage(sum_bins, (run, plane), REGRID),
        Stage(restore_mass, (run, plane), REGRID),
        Transform(Direction.FORWARD, run, 1, plane, condition=REGRID),
        Stage(load_accepted, (run,), REGRID),
    ]


@inline
def store_accepted(worker: Worker, run: int) -> None:
    grid = get_grid(worker, run + DOUBLED_GRID)
    source_grid = get_grid(worker, ACCEPTED_GRID + run)
    source = get_accepted(worker, run)
    for item in iterate_strided(*partition(worker, grid.item_count)):
        row, column = locate_item(grid, item)
        store_spline_modes(grid, row, column, read_item(source, source_grid, row, column))


@inline
def restore_mass(worker: Worker, run: int, plane: int) -> None:
    """Return the mass of the cropped tails.

    Where the net mass is small, losing it would be an error that outlives the solution. Weighting
    by u² keeps the repair smooth and local.
    """
    sample = get_sample(worker)
    grid = get_grid(worker, run)
    bins = get_bins(worker)
    width = get_bin_width(grid.size)
    total = squares = 0.0
    for index in range((grid.size + width - 1) // width):
        total += bins[BIN_FIELD_COUNT * index + TOTAL]
        squares += bins[BIN_FIELD_COUNT * index + SQUARES]
    density = grid.size / sample.next_length
    expected = sample.mass * density / sample.unit * (density if grid.is_planar else 1.0)
    values = get_plane(worker, plane)
    factor = broadcast(values, (expected - total) / squares if squares > TINY else 0.0)
    lane_count = get_lane_count(values)
    point_count = pad_row(grid.size) * (grid.size if grid.is_planar else 1)
    for index in iterate_strided(*partition(worker, point_count // lane_count)):
        value = load(values + index * lane_count)
        store(values + index * lane_count, value + factor * value * value)


@inline
def load_accepted(worker: Worker, run: int) -> None:
    """Replace the accepted state by the transformed values, in the layout of the run's grid."""
    grid = get_grid(worker, run)
    target = get_accepted(worker, run)
    cutoff = broadcast(target, min(grid.cutoff, (grid.size >> 1) - 1))
    scale = broadcast(target, 1 / (grid.size * (grid.size if grid.is_planar else 1)))
    for item in iterate_strided(*partition(worker, grid.item_count)):
        row, column = locate_item(grid, item)
        is_retained = get_wavenumbers(grid, row, column)[1] <= cutoff
        store(
            get_item(target, item), where(is_retained, load_modes(grid, row, column) * scale, 0.0)
        )
