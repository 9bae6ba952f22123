"""The host's part of an integration: launch a batch, and regroup the suspended samples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from solvers.backends import Array, Backend
from solvers.backends.programs import Launch
from solvers.errors import InputError
from solvers.initial_conditions.problems import InitialValueProblems
from solvers.integration.grid_sizes import require_grid_limit
from solvers.integration.records import FRAME, POOL, Status
from solvers.integration.snapshots import Snapshots
from solvers.spec import MAX_STEPS, Spec

SNAPSHOTS_IN_FLIGHT = 8  # that a pool must have room for, so that some sample always proceeds


class Group(NamedTuple):
    """Samples that share a launch. Its config still lacks the addresses."""

    indices: np.ndarray  # among the records that were grouped
    launch: Launch
    state_bytes: int  # the most that one run's saved state, or one snapshot, can take


class Integrator(ABC):
    """Advances batches of one spec's samples to its output times, on one device."""

    def __init__(self, spec: Spec, backend: Backend) -> None:
        self.spec = spec
        self.backend = backend
        self.times = backend.xp.asarray(spec.warmup + np.array(spec.times))
        # It is called with each launch before it runs.
        self.on_launch: Callable[[Launch], None] = lambda launch: None

    @abstractmethod
    def create_records(
        self, problems: InitialValueProblems, accuracy: np.ndarray
    ) -> tuple[np.ndarray, list[Array]]:
        """Return the samples' records at the start, and the arrays that those point into."""

    @abstractmethod
    def group_samples(self, records: np.ndarray) -> list[Group]: ...

    def start(self, problems: InitialValueProblems, accuracy: np.ndarray) -> "Integration":
        """Begin an integration. `accuracy` is the tolerance that each sample's control aims at."""
        records, storage = self.create_records(problems, accuracy)
        records["index"] = np.arange(len(records))
        records["viscosity"] = problems.viscosity
        return Integration(self, records, storage)

    def raise_for_status(self, record: np.ndarray) -> None:
        """Raise `InputError` if a sample has stopped at a limit."""
        if record["status"] == Status.TOO_MANY_POINTS:
            require_grid_limit(float(record["required_count"]), self.spec.space.dimensions)
        if record["status"] == Status.TOO_MANY_STEPS:
            hint = "raise viscosity or end earlier"
            if self.spec.resolution:
                hint += f", or remove resolution = {self.spec.resolution}"
            if np.isinf(record["required_count"]):
                raise InputError(f"the step has shrunk to zero at t = {record['time']:g}: {hint}")
            raise InputError(
                f"this needs about {record['required_count']:.0e} steps and the limit is "
                f"{MAX_STEPS:.0e}: {hint}"
            )


class Integration:
    """A batch of samples on its way through the frames. `records` is their state on the host."""

    def __init__(self, integrator: Integrator, records: np.ndarray, storage: list[Array]) -> None:
        self.records = records
        self._integrator = integrator
        self._backend = integrator.backend
        self._initial_states = storage  # which the first frames point into as well
        self._saved_states: list[Array] = []

    def advance(
        self, stop_frame: int, on_frames: Callable[[int], None], pool_bytes: int = 0
    ) -> Iterator[Snapshots]:
        """Yield the frames before `stop_frame`, which is even or the last, in no order.

        Each `Snapshots` is valid until the next is requested, and takes about `pool_bytes` or the
        device's default. `on_frames` receives the number of frames of each round of launches.
        """
        xp, records = self._backend.xp, self.records
        frame_count = int(np.maximum(stop_frame - records["frame"], 0).sum())
        frames = xp.empty(frame_count * FRAME.itemsize, np.uint8)
        snapshots = xp.empty(0, np.uint8)
        pool = np.zeros(1, POOL)
        while len(
            pending := np.flatnonzero((records["frame"] < stop_frame) & (records["status"] == 0))
        ):
            groups = self._integrator.group_samples(_take_records(records, pending))
            state_bytes = max(group.state_bytes for group in groups)
            min_bytes = SNAPSHOTS_IN_FLIGHT * state_bytes
            if pool["used_bytes"][0] > len(snapshots) or min_bytes > len(snapshots):
                yield from self._flush(pool, frames, snapshots)
                usual_bytes = pool_bytes or self._backend.snapshot_bytes
                byte_count = max(min(usual_bytes, 16 * frame_count * state_bytes), min_bytes)
                if byte_count > len(snapshots):
                    snapshots = xp.empty(byte_count, np.uint8)
            done_count = int(pool["frame_count"][0])
            order = pending[np.concatenate([group.indices for group in groups])]
            self._run_round(groups, order, stop_frame, pool, frames, snapshots)
            on_frames(int(pool["frame_count"][0]) - done_count)
        yield from self._flush(pool, frames, snapshots)

    def _run_round(
        self, groups: list[Group], order: np.ndarray, stop_frame: int,
        pool: np.ndarray, frames: Array, snapshots: Array,
    ) -> None:  # fmt: skip
        """Launch every group, and read back `pool` and the records together."""
        backend, integrator, dtype = self._backend, self._integrator, self.records.dtype
        memory = np.empty(POOL.itemsize + len(order) * dtype.itemsize, np.uint8)
        memory[: POOL.itemsize] = pool.view(np.uint8)
        _view_opaque(self.records).take(
            order, out=_view_opaque(memory[POOL.itemsize :].view(dtype))
        )
        memory = backend.xp.asarray(memory)
        samples_address = backend.get_address(memory) + POOL.itemsize
        saved = []
        for _, launch, state_bytes in groups:
            saved.append(backend.xp.empty(2 * launch.task_count * state_bytes, np.uint8))
            values = {
                "samples_address": samples_address,
                "times_address": backend.get_address(integrator.times),
                "frame_count": len(integrator.times),
                "stop_frame": stop_frame,
                "pool_address": backend.get_address(memory),
                "frames_address": backend.get_address(frames),
                "snapshots_address": backend.get_address(snapshots),
                "snapshot_capacity": len(snapshots),
                "save_address": backend.get_address(saved[-1]),
                "save_bytes": state_bytes,
                "tolerance": integrator.spec.tolerance,
                "storage_rounding": np.finfo(integrator.spec.dtype).eps,
            }
            for name, value in values.items():
                launch.config[name] = value
            integrator.on_launch(launch)
            backend.run_program(launch)
            samples_address += launch.task_count * dtype.itemsize

        memory = backend.to_host(memory)
        pool[...] = memory[: POOL.itemsize].view(POOL)
        _view_opaque(self.records)[order] = _view_opaque(memory[POOL.itemsize :].view(dtype))
        for index in np.flatnonzero(self.records["status"]):
            integrator.raise_for_status(self.records[index])
        self._saved_states = [*filter(self._is_referenced, self._saved_states + saved)]

    def _flush(self, pool: np.ndarray, frames: Array, snapshots: Array) -> Iterator[Snapshots]:
        if count := int(pool["frame_count"][0]):
            max_cutoff = int(self.records["max_snapshot_cutoff"].max())
            yield Snapshots(
                self._backend, frames, count, max_cutoff, (snapshots, *self._initial_states)
            )
        pool[...] = 0
        self.records["max_snapshot_cutoff"] = 0

    def _is_referenced(self, array: Array) -> bool:
        offsets = self.records["runs"]["source"]["address"] - self._backend.get_address(array)
        return bool(((offsets >= 0) & (offsets < array.nbytes)).any())


def _view_opaque(records: np.ndarray) -> np.ndarray:
    """View records as bytes, which NumPy copies ten times faster."""
    return records.view(f"V{records.itemsize}")


def _take_records(records: np.ndarray, indices: np.ndarray) -> np.ndarray:
    if len(indices) == len(records):
        return records
    return _view_opaque(records)[indices].view(records.dtype)


def set_sources(
    backend: Backend, records: np.ndarray, indices: np.ndarray, run: int, arrays: Array,
    cutoffs: np.ndarray | int,
) -> None:  # fmt: skip
    """Point `run` of the records at `indices` to C-contiguous `arrays` (sample, rows, pitch)."""
    source = records["runs"]["source"][:, run]
    stride = arrays.nbytes // len(arrays)
    source["address"][indices] = backend.get_address(arrays) + stride * np.arange(len(indices))
    source["row_count"][indices] = arrays.shape[1]
    source["pitch"][indices] = arrays.shape[2]
    source["cutoff"][indices] = cutoffs
