"""Solving a spec, in memory or to disk, and opening what was stored."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from solvers.backends import Backend, select_backend
from solvers.data.dataset import Solution
from solvers.integration.solver import Progress, Solver
from solvers.loading import SpecLike, load_spec
from solvers.storage.cluster import cluster
from solvers.storage.generation import ThisProcess, generate_dataset
from solvers.storage.store import StoredDataset
from solvers.workers import wanted


def solve(
    spec: SpecLike, device: str | Backend = "auto", progress: Progress | None = None
) -> Solution:
    """Solve in memory. `spec` is a preset's name, a TOML file, a dataset, a dict or a `Spec`."""
    return Solution(Solver(load_spec(spec), select_backend(device)), progress)


def generate(
    spec: SpecLike,
    path: str | os.PathLike[str],
    device: str | Backend = "auto",
    progress: Progress | None = None,
    *,
    workers: int | None = None,
    scheduler: Any = None,
    say: Callable[[str], None] = lambda line: None,
) -> StoredDataset:
    """Solve and store. A dataset of this spec at `path` is kept, resumed or extended.

    `workers` starts a Dask cluster on this machine, and `scheduler`, an address or a client, joins
    one. `say` is told the size before the work starts.
    """
    spec = load_spec(spec)
    if not wanted(workers, scheduler):
        workforce: Any = nullcontext(ThisProcess(spec, select_backend(device)))
    else:
        workforce = cluster(spec, getattr(device, "name", str(device)), workers, scheduler)
    generate_dataset(spec, Path(os.path.realpath(path)), workforce, progress, say)
    return StoredDataset(path, spec)


def open_dataset(path: str | os.PathLike[str]) -> StoredDataset:
    return StoredDataset(path)
