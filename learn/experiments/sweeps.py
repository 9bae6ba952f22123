"""An experiment's file as lists of settings. It needs no PyTorch, so a fault is named at once."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import ConfigDict

from learn.coordinates import PAIR
from learn.experiments.runs import KEYS, PRESETS, Name, Run
from solvers.errors import InputError
from solvers.settings import Positive, Settings, apply_overrides, lowered, preset_or_path, read_toml

ExperimentLike = Mapping[str, Any] | str | os.PathLike[str]

MAX_RUNS = 10_000


class File(Settings):
    """Its other keys are a run's."""

    model_config = ConfigDict(extra="allow")

    title: str | None = None
    judged_at: Positive | None = None
    data: Path | None = None
    problems: dict[Name, dict[str, Any]] = {}  # noqa: RUF012
    runs: tuple[dict[str, Any], ...] = ()


class Sweeps(NamedTuple):
    label: str
    base: Path  # which its paths are relative to
    file: File
    sweeps: list[dict[str, Any]]
    overridden: dict[str, Any]


def read_sweeps(source: ExperimentLike, overrides: Iterable[str] = ()) -> Sweeps:
    if isinstance(source, Mapping):
        label, base, table = "experiment", Path(), dict(source)
    else:
        label = os.fspath(source)
        path = preset_or_path(label, PRESETS)
        if not path.exists():
            raise InputError(f"no such file or preset: {label} (presets: {', '.join(PRESETS)})")
        base, table = Path() if path in PRESETS.values() else path.parent, read_toml(path)
    overridden: dict[str, Any] = {}
    if overrides := list(overrides):
        apply_overrides(table := deepcopy(table), overrides)
        keys = (override.partition("=")[0].strip() for override in overrides)
        overridden = {key: table[key] for key in keys if key in KEYS}
    file = File.parse(table, label)
    shared = file.model_extra or {}
    sweeps = [_lists(shared | own | overridden, label) for own in file.runs or [{}]]
    if (count := sum(math.prod(map(len, sweep.values())) for sweep in sweeps)) > MAX_RUNS:
        raise InputError(f"{label} has {count:,} runs, and the limit is {MAX_RUNS:,}")
    for settings in chain.from_iterable(map(combinations, sweeps)):
        Run.parse(settings | {"problem": "any"}, label)
    return Sweeps(label, base, file, sweeps, overridden)


def _lists(table: dict[str, Any], label: str) -> dict[str, Any]:
    for key in (key for key in table if key not in KEYS):
        hint = "this is a spec, for generate" if "equation" in table else "keys: " + ", ".join(KEYS)
        raise InputError(f"{label}: unknown key {key!r} ({hint})")
    if "problem" not in table:
        raise InputError(f"{label}: missing key 'problem'")
    table = {key: v.tolist() if isinstance(v, np.ndarray) else v for key, v in table.items()}
    table = {"coordinates": PAIR} | {key: v for key, v in table.items() if v is not None}
    lists = {key: v if isinstance(v, list | tuple | range) else [v] for key, v in table.items()}
    for key in (key for key, values in lists.items() if not values):
        raise InputError(f"{label}: {key} is an empty list")
    plain = {
        k: [v.item() if isinstance(v, np.generic) else v for v in lists[k][: MAX_RUNS + 1]]
        for k in lists
    }
    plain["coordinates"] = [*map(lowered, plain["coordinates"])]
    return {key: plain[key] for key in KEYS if key in plain}


def combinations(sweep: dict[str, Any]) -> Iterator[dict[str, Any]]:
    return (dict(zip(sweep, values, strict=True)) for values in product(*sweep.values()))
