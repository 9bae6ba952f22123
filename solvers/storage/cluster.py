"""Solving on the workers of a Dask cluster, which share the dataset's file system.

A worker only ever writes drafts. The process that holds the lock commits them, so a worker that
dies, or outlives its run, can spoil nothing.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from solvers.backends import select_backend
from solvers.errors import InputError
from solvers.integration.layout import Layout
from solvers.integration.solver import Solver
from solvers.spec import Spec
from solvers.storage.drafts import Draft, solve_to_drafts
from solvers.storage.shards import Shards
from solvers.workers import connect, outcomes


class Cluster:
    def __init__(self, client: Any, spec: Spec, device: str) -> None:
        self._client, self._spec, self._device = client, spec, device

    def layout(self) -> Layout:
        (layout,) = outcomes(self._client, partial(_layout, self._spec), [self._device])
        return layout

    def solve(
        self, layout: Layout, shards: Shards, work: list[range],
        on_draft: Callable[[Draft], None], on_frames: Callable[[int], None],
    ) -> None:  # fmt: skip
        solve = partial(_solve_file, self._spec, self._device, layout, shards)
        with closing(outcomes(self._client, solve, _by_file(shards, work))) as drafts:
            for draft in drafts:
                on_draft(draft)
                on_frames(len(draft.samples) * shards.frames)


def _by_file(shards: Shards, work: list[range]) -> Iterator[range]:
    for samples in work:
        for number in range(samples.start // shards.samples, samples[-1] // shards.samples + 1):
            members = shards.members(number, samples.stop)
            yield range(max(members.start, samples.start), members.stop)


def _layout(spec: Spec, device: str) -> Layout:
    return Solver(spec, select_backend(device)).layout


def _solve_file(spec: Spec, device: str, layout: Layout, shards: Shards, samples: range) -> Draft:
    if not shards.folder.is_dir():
        raise InputError(f"a worker cannot see {shards.folder.parent}: use a shared file system")
    drafts: list[Draft] = []
    solve_to_drafts(Solver(spec, select_backend(device), layout), shards, samples, drafts.append)
    return drafts[0]


@contextmanager
def cluster(spec: Spec, device: str, workers: int | None, scheduler: Any) -> Iterator[Cluster]:
    with connect(device, workers, scheduler) as client:
        yield Cluster(client, spec, device)
