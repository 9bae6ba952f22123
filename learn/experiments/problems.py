"""What an experiment's `problem` may name: a table of its own, a preset, a spec or a dataset."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field

import solvers
from learn.experiments.runs import NAME, RESIDUAL_PROBLEMS, Run
from learn.flows.heat_kernels import MOST_STEPS
from solvers.errors import InputError
from solvers.initial_conditions.external import External
from solvers.loading import PRESETS
from solvers.settings import Positive, Settings, relative_to
from solvers.spec import Spec
from solvers.storage.store import StoredDataset

PAPER: dict[str, dict[str, Any]] = {
    "navier-stokes": {"spec": "two-gaussians", "pictures": [0.5, 1.0, 1.5]},
    "burgers": {"spec": "bipolar-box", "pictures": [1.0, 1.5, 2.0, 2.5]},
}
PAPER_HORIZONS = {1: 0.5, 2: 0.3}  # by dimensions
MOST_SENSORS = 128


class _Table(Settings):
    """Its other keys are a spec's, and replace those of `spec`."""

    model_config = ConfigDict(extra="allow")

    spec: Any = None
    pictures: Annotated[tuple[Positive, ...], Field(max_length=8)] = ()


@dataclass(frozen=True)
class Problem:
    name: str
    spec: Spec
    pictures: tuple[float, ...]
    stored: Path | None  # the user's own dataset, which is only ever read

    @property
    def fingerprint(self) -> str:
        """Of all that decides a sample's values."""
        keys = self.spec.model_dump(mode="json", exclude={"samples": True, "initial": {"path"}})
        given = {key: value for key, value in keys.items() if value is not None}
        return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()[:16]

    def check(self, run: Run, judged_at: float | None) -> None:
        spec, first, last = self.spec, self.spec.times[0], self.spec.times[-1]
        horizon, sample = run.horizon or 0, run.sample or 0
        faults = {
            f"a self-similar window needs an unbounded domain, not a {spec.domain} one": (
                spec.domain != "unbounded"
            ),
            f"training needs frames from t = 0, and these start at {first:g}": first > 0,
            f"horizon {horizon:g} leaves no later frame to score: the last is at {last:g}": (
                horizon >= last
            ),
            f"there is no sample {sample}: it has {spec.samples}": sample >= spec.samples,
            f"pictures must be at t ≤ {last:g}": max(self.pictures, default=0) > last,
            f"judged_at needs a frame between the horizon {horizon:g} and itself": not any(
                horizon <= t <= (judged_at or last) for t in spec.times
            ),
        }
        faults |= self._flow_faults(run) if run.is_flow_map else {}
        for fault in (fault for fault, found in faults.items() if found):
            raise InputError(f"problem {self.name}: {fault}")

    def _flow_faults(self, run: Run) -> dict[str, bool]:
        spec, radii = self.spec, (run.window, run.score_window)
        steps = spec.times[-1] / (run.horizon or 1) * (run.depth or 1)
        return {
            f"{run.model} needs initial data that differ between samples": not spec.initial.varies,
            f"{run.model} needs one viscosity": isinstance(spec.viscosity, tuple),
            f"the window of {run.model} is a radius": any(isinstance(r, str) for r in radii),
            f"{run.model} needs a stored frame after t = 0 and within the horizon": not any(
                0 < t <= (run.horizon or 0) for t in spec.times
            ),
            f"held_out and functions take {run.samples_needed:,} samples, and it has "
            f"{spec.samples:,}": run.samples_needed > spec.samples,
            "only a random family has fresh trajectories to stream, not a file or function": (
                run.functions == "fresh" and isinstance(spec.initial, External)
            ),
            f"there is no residual term for {spec.equation}": bool(run.residual and spec.exponent),
            f"{run.model} would take over {MOST_STEPS:,} steps in physical coordinates": bool(
                run.iterations and run.coordinates == "physical" and steps > MOST_STEPS
            ),
            f"sensors is at most {MOST_SENSORS} in 2D": (
                spec.physics.dimensions == 2 and (run.sensors or 0) > MOST_SENSORS
            ),
        }


def find_problem(given: Any, tables: Mapping[str, Any], base: Path) -> Problem:
    """Paths are relative to `base`."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"a problem is a name or a path, not {given!r:.60}")
    label = os.fspath(given)
    name = label if label in tables else _name_for(label)
    keys = tables.get(label, {"spec": label})
    keys = keys | ({"spec": usual_name(keys["spec"], base)} if "spec" in keys else {})
    source = keys.get("spec", None if "equation" in keys else label)
    if isinstance(source, str) and source in PAPER:
        paper = {"spec": PAPER[source]["spec"]} if "times" in keys else PAPER[source]
        keys = paper | {key: value for key, value in keys.items() if key != "spec"}
    table = _Table.parse(keys, f"problem {name}")
    source, changes = table.spec, dict(table.model_extra or {})
    initial = changes.get("initial")
    if isinstance(initial, dict) and isinstance(initial.get("path"), str):
        changes["initial"] = initial | {"path": str(relative_to(base, initial["path"]))}
    if isinstance(source, str | os.PathLike) and source not in PRESETS:
        source = relative_to(base, source).absolute()
        if not source.exists():
            names = ", ".join([*tables, *PAPER, *RESIDUAL_PROBLEMS, *PRESETS])
            raise InputError(f"no such problem: {source} is no file, and the names are {names}")
        if source.is_dir() and not changes:
            source = solvers.open_dataset(source)
    if isinstance(source, StoredDataset) and not changes:
        return Problem(name, source.spec, table.pictures, source.path.absolute())
    if not isinstance(source, str | os.PathLike | Mapping | Spec | None):
        raise InputError(f"problem {name}: spec is a preset's name or a path, not {source!r:.60}")
    try:
        spec = solvers.load_spec(changes if source is None else source)
        return Problem(name, spec.replace(**changes), table.pictures, None)
    except InputError as error:
        raise InputError(f"problem {name}: {error}") from None


def usual_name(given: Any, base: Path) -> Any:
    """One of selfsim's problems may be in any letter case, unless a file has that very name."""
    ours = isinstance(given, str) and given.lower() in (*PAPER, *RESIDUAL_PROBLEMS, *PRESETS)
    return given.lower() if ours and not (base / given).exists() else given


def _name_for(path: str) -> str:
    found = NAME.search(re.sub(r"[^\w.-]+", "-", Path(path).stem))
    return found[0] if found else "data"
