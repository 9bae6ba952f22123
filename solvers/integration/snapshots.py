"""Frames on the solver's own grids, which workers append to a shared pool for later rendering."""

from typing import NamedTuple

import numpy as np

from solvers.backends import Array, Backend
from solvers.backends.pointers import Record, as_pointer, as_record, fetch_and_add
from solvers.backends.simd import inline
from solvers.integration.records import FRAME

FRAME_BYTES = FRAME.itemsize


class Snapshots(NamedTuple):
    """`count` records of `FRAME`, as bytes on the device, and the arrays that they point into."""

    backend: Backend
    records: Array
    count: int  # type: ignore[assignment]
    max_cutoff: int
    storage: tuple[Array, ...]

    def download_records(self) -> np.ndarray:
        return self.backend.download_records(self.records[: self.count * FRAME_BYTES], FRAME)


@inline
def reserve_snapshots(config: Record, state: Record, byte_count: int) -> bool:
    """Make sure that `state.snapshot_address` has `byte_count` bytes, or return False."""
    if byte_count <= state.snapshot_bytes:
        return True
    offset = fetch_and_add(as_pointer(config.pool_address, np.int64, 1), byte_count)
    if offset + byte_count > config.snapshot_capacity:
        return False
    state.snapshot_address = config.snapshots_address + offset
    state.snapshot_bytes = byte_count
    return True


@inline
def append_frame(config: Record, sample: Record, error: float, cutoff: int) -> Record:
    """Return a new record for the sample's next frame, with its relative `error` and `cutoff`."""
    index = fetch_and_add(as_pointer(config.pool_address, np.int64, 1) + 1, 1)
    frame = as_record(config.frames_address + index * FRAME_BYTES, FRAME)
    frame.sample = sample.index
    frame.frame = sample.frame
    frame.error = error + config.storage_rounding
    if not frame.error <= sample.worst_error:
        sample.worst_error = frame.error
    sample.max_snapshot_cutoff = max(sample.max_snapshot_cutoff, cutoff)
    sample.frame += 1
    return frame
