"""The manifest, which marks a folder as an experiment's and says what its runs are."""

from pathlib import Path
from typing import Literal

import numpy as np

from learn.experiments.runs import Name, Run
from solvers.errors import InputError
from solvers.files import is_vacant, staged
from solvers.settings import Settings

MANIFEST = "run.json"
REMEDY = "choose another folder or remove it"


class ProblemNote(Settings):
    equation: str
    tolerance: float
    fingerprint: str
    pictures: tuple[float, ...]
    caveat: str | None = None


class ModelNote(Settings):
    knows: str
    signature: tuple[float, ...] = ()  # of a user's module: a few figures that an edit would change


class Manifest(Settings):
    selfsim_format: Literal[2] = 2
    title: str
    judged_at: float | None
    problems: dict[Name, ProblemNote]
    models: dict[Name, ModelNote]
    runs: dict[str, Run]  # by name

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        try:
            return cls.model_validate_json((folder / MANIFEST).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(
                f"{folder} is not a selfsim run: it has no valid {MANIFEST}"
            ) from error

    @classmethod
    def earlier(cls, folder: Path) -> "Manifest | None":
        """With only the runs that have a checkpoint, and so something to lose.

        None for a new or empty folder. One that holds anything else is refused.
        """
        if is_vacant(folder):
            return None
        try:
            whole = cls.read(folder)
        except InputError as error:
            raise InputError(f"will not overwrite what exists: {error}; {REMEDY}") from None
        runs = {
            name: run
            for name, run in whole.runs.items()
            if any((folder / checkpoint_name(name, done)).exists() for done in (True, False))
        }
        started = {run.problem for run in runs.values()}
        problems = {name: note for name, note in whole.problems.items() if name in started}
        models = {run.model: whole.models[run.model] for run in runs.values()}
        return whole.model_copy(update={"runs": runs, "problems": problems, "models": models})

    def write(self, folder: Path) -> None:
        with staged(folder / MANIFEST) as draft:
            draft.write_text(self.model_dump_json(indent=2), encoding="utf-8")

    def differences(self, later: "Manifest") -> list[str]:
        """What keeps `later` from being this experiment with more runs."""
        found = [f"{name} is no longer among the runs" for name in self.runs.keys() - later.runs]
        for name, note in later.problems.items():
            if self.problems.get(name, note).fingerprint != note.fingerprint:
                found.append(f"problem {name} has changed")
        for name, model in later.models.items():
            then, now = self.models.get(name, model).signature, model.signature
            if len(then) != len(now) or not np.allclose(then, now, rtol=1e-4, atol=1e-6):
                found.append(f"module {name} has changed")
        return sorted(found)


def checkpoint_name(run_name: str, finished: bool = True) -> str:
    return f"{'checkpoints' if finished else 'unfinished'}/{run_name}.safetensors"
