"""Specs from presets, files, datasets and dicts."""

import os
from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from solvers.errors import InputError
from solvers.initial_conditions import File, Function, Gaussians, Initial, Sines
from solvers.settings import (
    Settings,
    apply_overrides,
    lowered,
    preset_or_path,
    read_toml,
    relative_to,
)
from solvers.spec import Spec

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.toml"))}

SpecLike = Spec | Mapping[str, Any] | str | os.PathLike[str]


def load_spec(source: SpecLike, overrides: Iterable[str] = ()) -> Spec:
    """A spec from a preset's name, a TOML file, a dataset, a dict or a spec.

    Each override is `key=value`.
    """
    label, overrides = "spec", list(overrides)
    if isinstance(source, Spec):
        table = source.model_dump(mode="json")
        if isinstance(source.initial, Function):
            table["initial"]["function"] = source.initial.function
    elif isinstance(source, Mapping):
        table = deepcopy(dict(source)) if overrides else dict(source)
    else:
        label = os.fspath(source)
        path = preset_or_path(label, PRESETS)
        table = _read_table(path, label)
        initial = table.get("initial")
        if isinstance(initial, dict) and isinstance(initial.get("path"), str):
            initial["path"] = str(relative_to(path.parent, initial["path"]))
    apply_overrides(table, overrides)
    return _resolve(table, label)


def _read_table(path: Path, label: str) -> dict[str, Any]:
    if not path.exists():
        raise InputError(f"no such file or preset: {label} (presets: {', '.join(PRESETS)})")
    if (path / "zarr.json").exists():
        from solvers.storage.store import StoredDataset

        return StoredDataset(path).spec.model_dump(mode="json")
    return read_toml(path)


def _resolve(table: dict[str, Any], label: str) -> Spec:
    """Fill in what follows from the initial data: their checksum, dimensions and number."""
    initial = table.get("initial")
    if isinstance(initial, dict):
        initial = _JustInitial.parse({"initial": initial}, label).initial
    implied: dict[str, Any] = {}
    if isinstance(initial, File):
        initial = initial.resolved()
        shape = initial.array().shape
        implied = {"samples": max((*shape[:1], 1))} | _if_planar(table, len(shape) == 3)
        table = {**table, "initial": initial}
    elif isinstance(initial, Gaussians):
        implied = _if_planar(table, len(initial.terms[0].center) == 2)
    elif isinstance(initial, Sines):
        implied = _if_planar(table, len(initial.terms[0].wavenumber) == 2)

    spec = Spec.parse(implied | table, label)
    if isinstance(spec.initial, File):
        spec.draw_problems(
            [spec.samples - 1]
        )  # a wrong shape, or too few samples, fails before any work
    if isinstance(spec.initial, Function):
        return spec.variant(initial=spec.initial.resolved(spec.space))
    return spec


class _JustInitial(Settings):
    initial: Initial


def _if_planar(table: dict[str, Any], planar: bool) -> dict[str, int]:
    return {"dimensions": 2} if planar and lowered(table.get("equation")) == "heat" else {}
