"""Starting, resuming and extending a dataset.

A sample is finished once its checksum is on the disk, and that is written last: after its file
of frames, and after its other rows. So a run may die at any instant.
"""

import errno
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
from rich.filesize import decimal

from solvers.backends import Backend, select_backend
from solvers.errors import InputError
from solvers.files import draft_name, is_vacant, publish, remove_drafts, sole_writer, staged
from solvers.initial_conditions import Function
from solvers.integration.layout import Layout
from solvers.integration.renderer import QUALITY_METRICS
from solvers.integration.solver import Progress, Solver, create_frame_counter
from solvers.spec import Spec
from solvers.storage.drafts import Draft, solve_to_drafts
from solvers.storage.group import TABLES, Group, create_group
from solvers.storage.shards import Shards
from solvers.storage.store import StoredDataset


class Workforce(Protocol):
    """Whatever solves: this process, or a cluster."""

    def layout(self) -> Layout: ...

    def solve(
        self, layout: Layout, shards: Shards, work: list[range],
        on_draft: Callable[..., None], on_frames: Callable[[int], None],
    ) -> None: ...  # fmt: skip


class ThisProcess:
    def __init__(self, spec: Spec, backend: Backend) -> None:
        self._solver = Solver(spec, backend)

    def layout(self) -> Layout:
        return self._solver.layout

    def solve(
        self, layout: Layout, shards: Shards, work: list[range],
        on_draft: Callable[..., None], on_frames: Callable[[int], None],
    ) -> None:  # fmt: skip
        self._solver.layout = layout
        for samples in work:
            solve_to_drafts(self._solver, shards, samples, on_draft, on_frames)


def generate_dataset(
    spec: Spec,
    path: Path,
    hired: AbstractContextManager[Workforce],
    progress: Progress | None,
    say: Callable[[str], None],
) -> None:
    if not is_vacant(path) and _is_whole(_existing(spec, path), spec):
        say("kept: this dataset is already there")
        return
    names = list(spec.draw_problems([0]).get_parameters())
    with sole_writer(path), _tidy_after(path), hired as workforce:
        if is_vacant(path):
            work = [range(spec.samples)]
            # The figures alone, since it takes calibration runs to know the size of a frame.
            _require_room(8 * len(QUALITY_METRICS) * len(spec.times) * spec.samples, path.parent)
            with staged(path) as draft:
                layout = workforce.layout()
                _announce(spec, Shards.plan(path, spec, layout), work, path.parent, say)
                create_group(draft, spec, layout, names)
        else:
            existing = _existing(spec, path)
            remove_drafts(path)
            work = _work_left(existing, spec.samples)
            _announce(spec, existing.shards, work, path, say)

        group, frames = Group(path, writable=True), len(spec.times)
        group.reopen(spec, names)
        done = spec.samples - sum(map(len, work))
        on_frames = create_frame_counter(spec.samples * frames, progress, done * frames)
        workforce.solve(group.layout, group.shards, work, partial(_commit, group), on_frames)
        group.finish(*StoredDataset(path).moments())


def _existing(spec: Spec, path: Path) -> StoredDataset:
    """The dataset at `path`, provided it can become one of `spec` with nothing lost."""
    remedy = "choose another path or remove it"
    try:
        existing = StoredDataset(path)
    except InputError as error:
        raise InputError(f"will not overwrite what exists: {error}; {remedy}") from None
    if differing := [key for key in spec.differences(existing.spec) if key != "samples"]:
        raise InputError(f"{path} holds a dataset with other {', '.join(differing)}: {remedy}")
    if spec.samples < len(existing):
        stops = (members[count - 1] + 1 for members, count in existing.intact_counts() if count)
        if (stop := len(existing) if existing.complete else max(stops, default=0)) > spec.samples:
            raise InputError(f"{path} holds {stop:,} samples, and would lose some: {remedy}")
    if isinstance(spec.initial, Function) and (sample := _other_start(spec, existing)) is not None:
        raise InputError(f"sample {sample} of {path} is from another initial function: {remedy}")
    return existing


def _other_start(spec: Spec, existing: StoredDataset) -> int | None:
    """A finished sample, among a few, whose first frame is not what `spec` gives."""
    if spec.caveat and not spec.stores_initial_data:  # another solve need not repeat it
        return None
    lasts = [members[count - 1] for members, count in existing.intact_counts() if count]
    finished = {*lasts[:: len(lasts) // 4 + 1], *lasts[-1:]}
    solver = Solver(spec.variant(times=spec.times[:1]), select_backend("cpu"), existing.layout)
    for sample in sorted(finished):
        *_, batch = solver.solve_batch(solver.draw_problems([sample]))
        stored = existing.host_frames(sample, slice(1))
        gap = existing.layout.compute_relative_norms(
            solver.backend, batch.values[0] - stored, existing.times[:1], batch.reference_norms[0]
        )
        if not gap[0] <= 2 * spec.tolerance:
            return sample
    return None


def _is_whole(existing: StoredDataset, spec: Spec) -> bool:
    finished = existing.complete and len(existing) == spec.samples
    return finished and not (
        _work_left(existing, spec.samples) or existing.group.wrong_coordinates()
    )


def _work_left(existing: StoredDataset, total: int) -> list[range]:
    """Runs of consecutive samples."""
    gaps = [members[count:] for members, count in existing.intact_counts()]
    work: list[range] = []
    for gap in [*gaps, range(len(existing), total)]:
        if gap := range(gap.start, min(gap.stop, total)):
            joins = work and work[-1].stop == gap.start
            work.append(range(work.pop().start, gap.stop) if joins else gap)
    return work


def _announce(
    spec: Spec, shards: Shards, work: list[range], place: Path, say: Callable[[str], None]
) -> None:
    each = shards.sample_bytes + 8 * len(QUALITY_METRICS) * shards.frames
    left = sum(map(len, work))
    # A file that gains samples is written again beside itself.
    needed = each * (left + max((gap.start % shards.samples for gap in work), default=0))
    _require_room(needed, place)
    shape = " × ".join(f"{size:,}" for size in (spec.samples, shards.frames, *shards.space))
    size = decimal(spec.samples * each) + " before compression" * shards.compressed
    files = len(shards.numbers(spec.samples))
    say(f"size: {size}, as {shape} {spec.dtype} in {files:,} file(s) of frames")
    if left < spec.samples:
        say(f"resuming: {spec.samples - left:,} of {spec.samples:,} samples are already there")


def _require_room(needed: int, place: Path) -> None:
    if needed > (free := shutil.disk_usage(place).free):
        raise InputError(
            f"this needs at least {decimal(needed)} and the disk at {place} has {decimal(free)} "
            "free: ask for fewer samples or times, or a lower store_resolution"
        )


def _commit(group: Group, *drafts: Draft) -> None:
    """Consecutive ones, from one device."""
    devices, first = set(filter(None, group.attributes["device"].split("; "))), drafts[0]
    if first.device not in devices:
        group.update(device="; ".join(sorted({*devices, first.device})))
    for draft in drafts:
        publish(draft.path, group.shards.path(draft.samples.start // group.shards.samples))
    for name in TABLES:
        rows = np.concatenate([draft.tables[name] for draft in drafts])
        group.write(name, first.samples.start, rows)


@contextmanager
def _tidy_after(path: Path) -> Iterator[None]:
    """Leaves no drafts, and no new dataset that holds nothing and would block a corrected spec."""
    new, was_folder = is_vacant(path), path.is_dir()
    try:
        yield
    except BaseException as error:
        if new and not is_vacant(path) and not any((path / "checksum").glob("c.*")):
            path.rename(draft_name(path))  # so that a worker that still runs cannot add to it
            if was_folder:
                path.mkdir()
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise InputError(
                f"the disk at {path} is full: free some space, and repeat the command to resume"
            ) from error
        raise
    finally:
        if new or (path / "checksum").is_dir():
            remove_drafts(path)
