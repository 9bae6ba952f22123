"""Copying spectra between a workspace and float64 arrays: initial data, states and snapshots."""

import math
from typing import NamedTuple

import numpy as np

from solvers.backends.pointers import Pointer, Record, as_pointer, iterate_strided
from solvers.backends.programs import Worker, get_control, partition
from solvers.backends.simd import as_int64, inline
from solvers.backends.spectra import get_grid, get_wavenumbers, locate_item, pad_row, read_item
from solvers.backends.vectors import (
    ComplexVector,
    RealVector,
    broadcast,
    convert,
    floor,
    load_interleaved,
    store,
    store_interleaved,
    where,
)
from solvers.integration.records import (
    ACCEPTED_GRID,
    get_accepted,
    get_config,
    get_item,
    get_run,
    get_sample,
    get_state,
    get_trial,
)

COMPLEX_BYTES = 16
ROUNDING_SHIFT = 1.5 * 2.0**52  # adding and subtracting it rounds a float64 to an integer


class Spectrum(NamedTuple):
    """A copy of a `SPECTRUM` record."""

    values: Pointer
    row_count: int
    pitch: int
    cutoff: int


@inline
def view_spectrum(worker: Worker, record: Record) -> Spectrum:
    values = as_pointer(record.address, np.float64, worker.workspace)
    return Spectrum(values, as_int64(record.row_count), as_int64(record.pitch), record.cutoff)


@inline
def find_mode(spectrum: Spectrum, row: int, column: int) -> Pointer:
    wrapped_row = row + spectrum.row_count if row < 0 else row
    return spectrum.values + 2 * (wrapped_row * spectrum.pitch + column)


@inline
def read_modes(spectrum: Spectrum, row: int, column: int) -> ComplexVector:
    """Return one item in float64. Modes past the cutoff are zero."""
    if abs(row) > spectrum.cutoff or column > spectrum.cutoff:
        return complex(broadcast(spectrum.values, 0.0), 0.0)
    return load_interleaved(find_mode(spectrum, row, column), spectrum.cutoff + 1 - column)


@inline
def count_spectrum_bytes(cutoff: int, dimensions: int) -> int:
    return COMPLEX_BYTES * pad_row(cutoff + 1) * (2 * cutoff + 1 if dimensions == 2 else 1)


@inline
def describe_spectrum(record: Record, address: int, cutoff: int, dimensions: int) -> None:
    """Fill in the `SPECTRUM` record of what `_write_spectrum` writes."""
    record.address = address
    record.row_count = 2 * cutoff + 1 if dimensions == 2 else 1
    record.pitch = pad_row(cutoff + 1)
    record.cutoff = cutoff


@inline
def _add_to_mean(modes: ComplexVector, ky: RealVector, mean: float) -> ComplexVector:
    return complex(where(ky < 0.5, modes.real + mean, modes.real), modes.imag)


@inline
def load_source(worker: Worker, run: int) -> None:
    """Copy a run's source to its trial spectrum, in the sample's unit."""
    sample = get_sample(worker)
    grid = get_grid(worker, run)
    source = view_spectrum(worker, get_run(worker, run).source)
    trial = get_trial(worker, run)
    scale = 1 / sample.unit
    mean = sample.mean if sample.has_initial_source else 0.0
    for item in iterate_strided(*partition(worker, grid.item_count)):
        row, column = locate_item(grid, item)
        modes = read_modes(source, row, column)
        if row == 0:
            modes = _add_to_mean(
                modes, convert(get_wavenumbers(grid, row, column)[1], modes), -mean
            )
        store(get_item(trial, item), convert(modes * scale, trial))


@inline
def _compute_phase(turns: RealVector, like: Pointer) -> ComplexVector:
    """Return exp(2πi·turns) for float64 `turns`, to the precision of the pointer `like`."""
    angle = convert(turns - ((turns + ROUNDING_SHIFT) - ROUNDING_SHIFT), like) * (math.pi / 2)
    square = angle * angle
    cos = sin = broadcast(like, 1.0)
    for order in range(16, 0, -2):
        cos = 1.0 - cos * square * (1 / (order * (order - 1)))
        sin = 1.0 - sin * square * (1 / (order * (order + 1)))
    quarter = complex(cos, sin * angle)
    half = quarter * quarter
    return half * half


@inline
def _write_spectrum(
    worker: Worker, grid_index: int, spectrum: Pointer, address: int,
    unit: float, mean: float, shift: float,
) -> None:  # fmt: skip
    """Write `spectrum` times `unit`, with `mean` added and moved by `shift` box lengths."""
    grid = get_grid(worker, grid_index)
    values = as_pointer(address, np.float64, spectrum)
    target = Spectrum(values, 2 * grid.row_cutoff + 1, pad_row(grid.cutoff + 1), grid.cutoff)
    for item in iterate_strided(*partition(worker, grid.item_count)):
        row, column = locate_item(grid, item)
        kx, ky = get_wavenumbers(grid, row, column)
        modes = read_item(spectrum, grid, row, column)
        if shift:
            modes *= _compute_phase(convert(kx + ky, values) * -shift, spectrum)
        physical = convert(modes, values) * unit
        if row == 0:
            physical = _add_to_mean(physical, convert(ky, values), mean)
        store_interleaved(find_mode(target, row, column), physical, target.pitch)


@inline
def write_snapshot(worker: Worker, is_middle: int) -> None:
    """Write the stored run's trial, after the first half step or at the end of the step."""
    config = get_config(worker)
    sample = get_sample(worker)
    run = config.stored_run
    address = get_state(worker).snapshot_address
    time = sample.time + sample.first_step if is_middle else sample.end_time
    if sample.frame_count == 2 and not is_middle:
        address += count_spectrum_bytes(get_run(worker, run).cutoff, config.dimensions)
    mean = sample.mean * math.exp(-config.drag * time) if config.drag else sample.mean
    shift = config.mean_speed * sample.mean * (time - sample.start_time) / sample.length
    unit = get_state(worker).trial_unit
    _write_spectrum(worker, run, get_trial(worker, run), address, unit, mean, shift - floor(shift))


@inline
def get_save_address(config: Record, task: int, run: int) -> int:
    return config.save_address + (2 * task + run) * config.save_bytes


@inline
def save_state(worker: Worker, run: int) -> None:
    address = get_save_address(get_config(worker), get_control(worker).task, run)
    unit = get_sample(worker).unit
    _write_spectrum(worker, ACCEPTED_GRID + run, get_accepted(worker, run), address, unit, 0.0, 0.0)
