"""Runs and rows, sorted into what a report shows together."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from learn.experiments.runs import MODEL_KEYS, Run, shown, varying
from learn.experiments.tables import Loss
from solvers.errors import InputError

Item = TypeVar("Item")

SETTINGS = [key for key in MODEL_KEYS if key != "sample"]


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Any, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def rows_of(table: dict[Any, list[Item]], key: Hashable) -> list[Item]:
    if key not in table:
        raise InputError(f"the tables have no row for {key}: repeat the train command")
    return table[key]


class Setting(NamedTuple):
    """Runs of a problem that differ only in their coordinates, sample and seed."""

    runs: dict[str, Run]
    model: str
    own: str  # in words, what sets them apart from the model's other runs
    shared: str

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.model, self.own]))


def settings_of(runs: dict[str, Run]) -> list[Setting]:
    found = []
    for model, names in grouped(runs, lambda name: runs[name].model).items():
        keys = varying((runs[name] for name in names), SETTINGS)
        shared = _described(runs[names[0]], [key for key in SETTINGS if key not in keys])
        title = model.upper() if model in ("mlp", "fcn") else model
        for alike in grouped(
            names, lambda n: tuple(getattr(runs[n], k) for k in SETTINGS)
        ).values():
            own = {name: runs[name] for name in alike}
            found.append(Setting(own, title, _described(runs[alike[0]], keys), shared))
    return found


def _described(run: Run, keys: list[str]) -> str:
    values = run.model_dump(exclude_none=True)
    return ", ".join(f"{key} {shown(values[key])}" for key in keys if key in values)


class Curves:
    def __init__(self, folder: Path) -> None:
        self._rows = grouped(Loss.read(folder), lambda row: (row.run, row.curve))

    def of(self, names: Sequence[str], curve: str) -> tuple[np.ndarray, np.ndarray]:
        """The steps, and the values (run, step)."""
        runs = [rows_of(self._rows, (name, curve)) for name in names]
        steps = np.array([row.step for row in runs[0]])
        return steps, np.array([[row.value for row in rows] for rows in runs])
