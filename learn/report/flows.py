"""The results of flow maps, arranged and drawn."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from learn.experiments.folder import Manifest, checkpoint_name
from learn.experiments.tables import FlowBaseline, FlowResult, Speed, read_snapshots
from learn.report.curves import panel_each, plot_band, plot_rule
from learn.report.grouping import Curves, Setting, grouped, rows_of
from learn.report.style import with_log_axes
from learn.report.subject import Subject
from solvers.errors import InputError


class Head:
    """Runs that differ only in their seed."""

    def __init__(
        self, setting: Setting, names: list[str], results: dict[str, list[FlowResult]]
    ) -> None:
        self.label, self.names, self.run = setting.label, names, setting.runs[names[0]]
        self.rows = [rows_of(results, checkpoint_name(name)) for name in names]
        self.parameters = self.rows[0][0].parameters

    def column(self, name: str) -> np.ndarray:
        """(run, time). A run that diverged counts as infinite."""
        values = np.array([[getattr(row, name) for row in rows] for rows in self.rows])
        finished = np.array([[rows[0].status == "finished"] for rows in self.rows])
        return np.where(finished & ~np.isnan(values), values, np.inf)

    @property
    def gap(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return (self.column("test_rel_mse") / self.column("train_rel_mse"))[:, 0]


class Outcome(Subject):
    def __init__(
        self, folder: Path, problem: str, manifest: Manifest, results: dict[str, list[FlowResult]]
    ) -> None:
        super().__init__(problem, manifest, read_snapshots(folder))
        self.curves = Curves(folder)
        rules = rows_of(grouped(FlowBaseline.read(folder), lambda row: row.problem), problem)
        self.rules = grouped(rules, lambda row: row.baseline)
        self.times = np.array([row.t for row in rows_of(self.rules, "attractor")])
        self.judged = int(np.searchsorted(self.times, manifest.judged_at or np.inf, "right")) - 1
        speeds = rows_of(grouped(Speed.read(folder), lambda row: row.problem), problem)
        self._speeds = grouped(speeds, lambda row: row.subject)
        self._solves = [row for row in speeds if row.subject.startswith("solver at ")]
        self.variants = [
            [Head(setting, names, results) for names in by_coordinates.values()]
            for setting in self.settings
            for by_coordinates in [grouped(setting.runs, lambda n: self.runs[n].coordinates)]
        ]
        self.heads = [head for heads in self.variants for head in heads]
        tables = [*self.rules.values(), *(rows for head in self.heads for rows in head.rows)]
        if any(len(rows) != len(self.times) for rows in tables):  # type: ignore[arg-type]
            raise InputError(f"the tables have lost a row of {problem}: repeat the train command")

    def score(self, head: Head) -> float:
        return float(np.median(head.column("rel_mse")[:, self.judged]))

    def best(self, coordinates: str) -> Head | None:
        alike = (head for head in self.heads if head.run.coordinates == coordinates)
        return min(alike, key=self.score, default=None)

    def race(self, head: Head) -> tuple[Speed, Speed | None]:
        """Its first run, and the solver's quickest setting that is at least as accurate."""
        own = rows_of(self._speeds, head.names[0])[0]
        rivals = (row for row in self._solves if row.rel_mse <= own.rel_mse)
        return own, min(rivals, key=lambda row: row.seconds, default=None)


def rel_mse_figure(outcome: Outcome) -> Figure:
    figure, axes = panel_each(outcome.title, [s.label for s in outcome.settings], "median RelMSE")
    for panel, heads in zip(axes, outcome.variants, strict=False):
        for head in heads:
            plot_band(panel, outcome.times, head.column("rel_mse"), head.run.coordinates)
        for name, rows in outcome.rules.items():
            plot_rule(panel, outcome.times, np.array([row.rel_mse for row in rows]), name, outcome)
        panel.axvspan(0, heads[0].run.horizon or 0, color="0.9", zorder=0, label="training window")
        panel.set(xlabel="t", xscale="log", xlim=outcome.times[[0, -1]])
    return with_log_axes(figure)


def loss_figure(outcome: Outcome) -> Figure:
    figure, axes = panel_each(outcome.title, [s.label for s in outcome.settings], "training loss")
    for panel, heads in zip(axes, outcome.variants, strict=False):
        for head in heads:
            plot_band(panel, *outcome.curves.of(head.names, "loss"), head.run.coordinates)
        panel.set_xlabel("step")
    return with_log_axes(figure)
