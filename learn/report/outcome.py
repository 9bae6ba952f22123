"""One problem's results, arranged for figures and tables."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from learn.coordinates import COORDINATES, PAIR
from learn.experiments.folder import Manifest, checkpoint_name
from learn.experiments.runs import Run, shown
from learn.experiments.tables import Baseline, DataError, Result, WindowResult, read_snapshots
from learn.report.grouping import Curves, Setting, grouped, rows_of
from learn.report.statistics import Comparison, decay_rate
from learn.report.subject import Subject

LONG_TIME = 1000  # data that reach it show the rate at which they converge
MOST_VARIANTS_IN_FULL = 4  # with more, they are compared at one time alone


class Tables(NamedTuple):
    results: dict[str, list[WindowResult]]  # by checkpoint
    curves: Curves
    baselines: dict[tuple, list[Baseline]]
    data_errors: dict[str, list[DataError]]
    snapshots: dict[str, np.ndarray]

    @classmethod
    def read(cls, folder: Path) -> "Tables":
        return cls(
            grouped(WindowResult.read(folder), lambda row: row.checkpoint),
            Curves(folder),
            grouped(Baseline.read(folder), _scoring),
            grouped(DataError.read(folder), lambda row: row.problem),
            read_snapshots(folder),
        )


def _scoring(item: Run | Baseline) -> tuple:
    reach = str(item.score_window)
    return item.problem, item.sample, item.horizon, reach if "%" in reach else str(float(reach))


def _curve(rows: Iterable[Result | Baseline], times: np.ndarray) -> np.ndarray:
    """A run that diverged has an infinite error, so that it counts against its kind."""
    by_time = grouped(rows, lambda row: row.t)
    errors = np.array([rows_of(by_time, t)[0].rel_mse for t in times.tolist()])
    return np.where(np.isnan(errors), np.inf, errors)


@dataclass(frozen=True)
class Head:
    """A variant's runs in one kind of coordinates."""

    runs: dict[str, Run]
    rel_mse: np.ndarray  # (run, time)
    steps: np.ndarray
    losses: np.ndarray  # (run, step)
    diverged: list[str]
    radii: list[float]


class Variant:
    """Runs that differ only in their coordinates, sample and seed."""

    def __init__(self, setting: Setting, tables: Tables, until: float) -> None:
        runs, self.model, self.label = setting.runs, setting.model, setting.label
        self.first, self.setting = next(iter(runs.values())), setting.own
        self.horizon = self.first.horizon or 0.0
        results = {name: rows_of(tables.results, checkpoint_name(name)) for name in runs}
        # From both tables, so that a row that either has lost is missed.
        scored = [*results.values(), rows_of(tables.baselines, _scoring(self.first))]
        self.times = np.unique([row.t for rows in scored for row in rows])  # type: ignore[attr-defined]
        self.judged = max(int(np.searchsorted(self.times, until, "right")) - 1, 0)

        self.heads: dict[str, Head] = {}
        by_coordinates = grouped(runs, lambda name: runs[name].coordinates)
        for coordinates in (each for each in COORDINATES if each in by_coordinates):
            names = by_coordinates[coordinates]
            self.heads[coordinates] = Head(
                {name: runs[name] for name in names},
                np.array([_curve(results[name], self.times) for name in names]),
                *tables.curves.of(names, "loss"),
                [name for name in names if results[name][0].status == "diverged"],
                [results[name][0].radius for name in names],
            )
        scorings = dict.fromkeys(map(_scoring, runs.values()))
        rules = [grouped(rows_of(tables.baselines, key), lambda r: r.baseline) for key in scorings]
        self.baselines = {  # each (sample, time)
            name: np.array([_curve(rows_of(rows, name), self.times) for rows in rules])
            for name in dict.fromkeys(["attractor", *rules[0]])
        }

    def scores(self, errors: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each curve, the worst up to when it is judged, the one then, and the last."""
        return errors[:, : self.judged + 1].max(axis=1), errors[:, self.judged], errors[:, -1]

    def comparisons(self, times: Iterable[float]) -> list[Comparison]:
        """Of the runs that have a partner in the other coordinates."""
        if not self.heads.keys() >= set(PAIR):
            return []
        physical, ssv = (
            {(run.sample, run.seed): e for run, e in zip(h.runs.values(), h.rel_mse, strict=True)}
            for h in (self.heads[coordinates] for coordinates in PAIR)
        )
        pairs = [pair for pair in physical if pair in ssv]
        shown_at = np.flatnonzero(np.isin(self.times, [*times, self.times[self.judged]]))
        return [
            Comparison(
                self.label,
                self.times[at],
                np.array([physical[pair][at] for pair in pairs]),
                np.array([ssv[pair][at] for pair in pairs]),
                samples=np.array([sample for sample, _ in pairs]),
                baselines={
                    name: float(np.median(errors[:, at]))
                    for name, errors in self.baselines.items()
                    if self.times[at] > self.horizon
                },
            )
            for at in (shown_at if pairs else ())
        ]


class Outcome(Subject):
    def __init__(self, problem: str, manifest: Manifest, tables: Tables) -> None:
        super().__init__(problem, manifest, tables.snapshots)
        self.data_errors, until = rows_of(tables.data_errors, problem), manifest.judged_at or np.inf
        self.variants = [Variant(each, tables, until) for each in self.settings]
        first = self.variants[0]
        self.judged_time, self.last_time = first.times[first.judged], first.times[-1]
        self.has_no_mass = np.allclose(first.baselines["attractor"], 1, atol=1e-6)
        self.is_sweep = any(v.setting or len(v.heads) > len(PAIR) for v in self.variants)

    def comparisons(self) -> list[Comparison]:
        """At the end of the window, at the times of the pictures, and when it is judged."""
        paired = [variant for variant in self.variants if variant.comparisons([])]
        in_full = len(paired) <= MOST_VARIANTS_IN_FULL
        return [
            row
            for variant in paired
            for row in variant.comparisons([variant.horizon, *self.note.pictures] * in_full)
        ]

    def best(self) -> tuple[Variant, str, float]:
        """The variant and coordinates with the lowest median error on the first scoring window."""
        alike = (
            v for v in self.variants if v.first.score_window == self.variants[0].first.score_window
        )
        heads = ((v, kind, head) for v in alike for kind, head in v.heads.items())
        medians = ((v, kind, float(np.median(h.rel_mse[:, v.judged]))) for v, kind, h in heads)
        return min(medians, key=lambda entry: entry[2])

    def rules(self) -> list[tuple[str, Variant, np.ndarray]]:
        """Each rule that learns nothing, once for each way of scoring."""
        scorings = {(v.horizon, v.first.score_window): v for v in self.variants}
        return [
            (self.rule_titles[name] + f", horizon {horizon:g}, window {shown(reach)}" * many, v, e)
            for many in [len(scorings) > 1]
            for (horizon, reach), v in scorings.items()
            for name, e in v.baselines.items()
        ]

    def convergence(self) -> tuple[np.ndarray, np.ndarray, float] | None:
        """Times, the relative L² distance to the long-time limit, and its rate of decay in τ."""
        first = self.variants[0]
        distance = np.sqrt(first.baselines["attractor"][0])
        clear = distance > 10 * self.note.tolerance  # of the data's own error
        if self.last_time < LONG_TIME or clear.sum() < 9 or self.has_no_mass:
            return None
        tau = self.physics.similarity.tau(first.times[clear])
        return first.times[clear], distance[clear], decay_rate(tau, distance[clear])
