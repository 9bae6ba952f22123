"""What any report on a dataset knows of one of its problems."""

import numpy as np

from learn.experiments.folder import Manifest
from learn.experiments.runs import Run
from learn.report.grouping import grouped, settings_of
from solvers.equations import EQUATIONS


class Subject:
    def __init__(self, problem: str, manifest: Manifest, snapshots: dict[str, np.ndarray]) -> None:
        self.problem, self.note = problem, manifest.problems[problem]
        self.physics, self.snapshots = EQUATIONS[self.note.equation], snapshots
        self.runs = {name: run for name, run in manifest.runs.items() if run.problem == problem}
        self.title = self.physics.title if problem == self.note.equation else problem
        self.settings = settings_of(self.runs)
        self.shared = {each.model: each.shared for each in self.settings}
        self.rule_titles = {
            "attractor": self.physics.attractor_name,
            "frozen": "SSV profile frozen",
            "heat": "heat flow alone",
        }

    def pictured(self) -> list[dict[str, Run]]:
        """For each model, the runs that have snapshots."""
        names = (name for name in self.runs if f"{name}/values" in self.snapshots)
        by_model = grouped(names, lambda name: self.runs[name].model)
        return [{name: self.runs[name] for name in names} for names in by_model.values()]
