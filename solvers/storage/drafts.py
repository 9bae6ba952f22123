"""Solving samples into files that are not yet part of a dataset. Writing overlaps solving."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from zlib_ng import zlib_ng

from solvers.files import draft_name, sync, uncache
from solvers.integration.renderer import QUALITY_METRICS
from solvers.integration.solver import Solver
from solvers.storage.shards import Shards
from solvers.storage.store import StoredDataset

# What may wait for a thread. Blocks hold memory; files hold little, and a batch ends many at once.
WAITING_BLOCKS, WAITING_SEALS = 3, 8
FILES_TOGETHER = 16  # in one commit, whose many small syncs take longer than a file's own


class Draft(NamedTuple):
    """A whole file on the disk under another name, and the rows of its new samples."""

    path: Path
    samples: range
    tables: dict[str, np.ndarray]
    device: str


def solve_to_drafts(
    solver: Solver,
    shards: Shards,
    samples: range,
    on_draft: Callable[..., None],
    on_frames: Callable[[int], None] = lambda count: None,
) -> None:
    """`samples` ends with a file. If it starts within one, the earlier samples are copied.

    One thread solves, one writes, and one waits for the disk and then calls `on_draft` with
    one or more consecutive drafts.
    """
    with _in_background(WAITING_SEALS) as sealer, _in_background(WAITING_BLOCKS) as writer:
        files = _OpenFiles(shards, samples, solver.backend.model)

        def seal(*drafts: Draft) -> None:
            for draft in drafts:
                shards.seal(draft.path, (draft.samples.stop - 1) % shards.samples + 1)
                sync(draft.path)
                uncache(draft.path)
            on_draft(*drafts)

        def close(stop: int) -> None:
            drafts = files.take_until(stop)
            for first in range(0, len(drafts), FILES_TOGETHER):
                sealer(seal, *drafts[first : first + FILES_TOGETHER])

        for batch_samples in solver.split_samples(samples):
            for batch in solver.solve_batch(solver.draw_problems(batch_samples), on_frames):
                downloads = map(solver.backend.start_download, (batch.values, batch.tables))
                parameters = np.transpose([*batch.problems.get_parameters().values()])
                samples_and_rows = batch.problems.samples, batch.rows
                writer(files.write, *samples_and_rows, batch.frames, parameters, *downloads)
            writer(close, batch_samples.stop)


class _OpenFiles:
    def __init__(self, shards: Shards, samples: range, device: str) -> None:
        self._shards, self._samples, self._device = shards, samples, device
        self._drafts: dict[int, Draft] = {}

    def write(
        self, samples: np.ndarray, batch_rows: np.ndarray, frames: slice, parameters: np.ndarray,
        get_values: Callable[[], np.ndarray], get_tables: Callable[[], np.ndarray],
    ) -> None:  # fmt: skip
        shards, values, tables = self._shards, get_values(), get_tables()
        for number in np.unique(samples // shards.samples).tolist():
            draft = self._drafts.get(number) or self._begin(number, parameters.shape[1])
            indices = np.flatnonzero(samples // shards.samples == number)
            rows, checksums = samples[indices] - draft.samples.start, draft.tables["checksum"]
            for name, table in zip(QUALITY_METRICS, tables, strict=False):
                draft.tables[name][rows, frames] = table[batch_rows[indices]]
            if frames.start == 0:  # also where a sample starts again, more finely
                draft.tables["parameters"][rows] = parameters[indices]
                checksums[rows] = 0
            with draft.path.open("r+b") as file:
                for index, row in zip(indices, rows, strict=True):
                    start = samples[index] % shards.samples * shards.sample_bytes
                    file.seek(start + frames.start * shards.frame_bytes)
                    data = values[batch_rows[index]].data
                    file.write(data)
                    checksums[row] = zlib_ng.crc32(data, checksums[row])

    def take_until(self, stop: int) -> list[Draft]:
        done = [number for number, draft in self._drafts.items() if draft.samples.stop <= stop]
        return [self._drafts.pop(number) for number in sorted(done)]

    def _begin(self, number: int, parameter_count: int) -> Draft:
        shards = self._shards
        members = shards.members(number, self._samples.stop)
        new = range(max(members.start, self._samples.start), members.stop)
        tables: dict[str, np.ndarray] = {
            name: np.empty((len(new), shards.frames)) for name in QUALITY_METRICS
        }
        tables["parameters"] = np.empty((len(new), parameter_count))
        tables["checksum"] = np.zeros(len(new), np.int64)
        path = draft_name(shards.path(number))
        with path.open("wb") as file:
            if new != members:
                dataset = StoredDataset(shards.folder.parent)
                for slot in range(new.start - members.start):
                    file.seek(slot * shards.sample_bytes)
                    file.write(dataset.host_frames(members[slot]).data)
        self._drafts[number] = Draft(path, new, tables, self._device)
        return self._drafts[number]


@contextmanager
def _in_background(backlog: int) -> Iterator[Callable[..., None]]:
    """Makes calls in order on another thread. A failure is raised here, and stops the rest."""
    waiting: deque[Future[None]] = deque()
    failures: list[BaseException] = []

    def guarded(call: Callable[..., None], *arguments: Any) -> None:
        if not failures:
            try:
                call(*arguments)
            except BaseException as error:
                failures.append(error)

    def submit(*call: Any) -> None:
        waiting.append(thread.submit(guarded, *call))
        if len(waiting) > backlog:
            waiting.popleft().result()
        if failures:
            raise failures[0]

    with ThreadPoolExecutor(1) as thread:
        yield submit
    if failures:
        raise failures[0]
