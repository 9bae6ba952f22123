"""The results of operators, arranged and drawn."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from learn.experiments.folder import Manifest, checkpoint_name
from learn.experiments.tables import OperatorResult, read_snapshots
from learn.report.grouping import Curves, Setting, grouped, rows_of, settings_of
from learn.report.style import COLORS, band, grid, legend_below, panels, with_log_axes

CURVES = "loss", "gradient norm", "validation loss", "relative residual"
LINE_COLORS = [
    COLORS[kind] for kind in ("ssv", "physical", "space+amplitude", "amplitude", "space", "time")
]
MOST_LINES = len(LINE_COLORS)
PROFILE_FRAMES = 0, 4, 8, 14, 22


class Variant:
    def __init__(
        self, setting: Setting, results: dict[str, list[OperatorResult]], curves: Curves
    ) -> None:
        self.setting = setting
        self.rows = [rows_of(results, checkpoint_name(name))[0] for name in setting.runs]
        self.curves = {curve: curves.of([*setting.runs], curve) for curve in CURVES}
        self.has_smooth_error = any(abs(row.smooth_error - row.error) > 0 for row in self.rows)

    def column(self, name: str) -> np.ndarray:
        """A run that diverged counts as infinite."""
        return np.array([getattr(r, name) if r.status == "finished" else np.inf for r in self.rows])

    @property
    def roughness(self) -> np.ndarray:
        """The path of the log of the validation loss, over its net fall."""
        with np.errstate(all="ignore"):
            changes = np.diff(np.log(self.curves["validation loss"][1]))
            return abs(changes).sum(axis=1) / abs(changes.sum(axis=1))


class Study:
    def __init__(
        self, folder: Path, manifest: Manifest, results: dict[str, list[OperatorResult]]
    ) -> None:
        runs, curves, self.snapshots = manifest.runs, Curves(folder), read_snapshots(folder)
        self.problems = {
            problem: [Variant(s, results, curves) for s in settings_of({n: runs[n] for n in names})]
            for problem, names in grouped(runs, lambda name: runs[name].problem).items()
        }
        drawn = (key.partition("/") for key in self.snapshots)
        self.length_scales = sorted(
            (ell for kind, _, ell in drawn if kind == "functions"), key=float
        )

    def pictured(self, problem: str) -> list[tuple[str, str]]:
        """The names and labels of the runs that have snapshots."""
        runs = ((n, v.setting.label) for v in self.problems[problem] for n in v.setting.runs)
        return [(name, label) for name, label in runs if f"{name}/values" in self.snapshots]


def training_figure(variants: list[Variant]) -> Figure:
    figure, axes = grid(2, 2, 6.5, sharex=True)
    for panel, curve in zip(axes.flat, CURVES, strict=True):
        for variant, color in zip(variants, LINE_COLORS, strict=False):
            band(panel, *variant.curves[curve], color, variant.setting.label)
        panel.set_title(curve, fontsize="medium")
        panel.grid(alpha=0.25)
    for panel in axes[-1]:
        panel.set_xlabel("step")
    return with_log_axes(figure)


def functions_figure(study: Study) -> Figure:
    figure, axes = panels(len(study.length_scales), sharey=True)
    for panel, scale in zip(axes, study.length_scales, strict=True):
        functions = study.snapshots[f"functions/{scale}"]
        panel.plot(np.linspace(0, 1, functions.shape[1]), functions.T)
        panel.set(xlabel="x", title=f"ℓ = {scale}")
    axes[0].set_ylabel("u₀ = (T₀ − Tₛ)/10")
    return figure


def solution_figure(study: Study, name: str, label: str) -> Figure:
    t, truth, values = (study.snapshots[f"{name}/{part}"] for part in ("t", "truth", "values"))
    values = np.nan_to_num(values).clip(-1e30, 1e30)
    figure = (_cooling if truth.shape[2] == 1 else _profiles_and_errors)(t, truth, values)
    figure.suptitle(label)
    legend_below(figure)
    return figure


def _cooling(t: np.ndarray, truth: np.ndarray, values: np.ndarray) -> Figure:
    figure, (curves, errors) = panels(2)
    curves.plot(t, truth[..., 0].T, color="k", linewidth=2.5, label="exact")
    curves.plot(t, values[..., 0].T, "--", color=COLORS["physical"], label="model")
    errors.plot(t, (values - truth)[..., 0].T, color=COLORS["ssv"])
    curves.set(xlabel="τ = kt", ylabel="(T − Tₛ)/10")
    errors.set(xlabel="τ = kt", ylabel="error")
    return figure


def _profiles_and_errors(t: np.ndarray, truth: np.ndarray, values: np.ndarray) -> Figure:
    figure, rows = grid(len(truth), 2, 0.9 + 2.6 * len(truth))
    x, frames = np.linspace(0, 1, truth.shape[2]), [*PROFILE_FRAMES]
    for (profiles, errors), exact, found in zip(rows, truth, values, strict=True):
        profiles.plot(x, exact[frames].T, color="k", linewidth=2.5, label="exact")
        profiles.plot(x, found[frames].T, "--", color=COLORS["physical"], label="model")
        profiles.set(xlabel="x", ylabel="u")
        peak = abs(found - exact).max() or 1
        colors = {"cmap": "RdBu_r", "vmin": -peak, "vmax": peak}
        mesh = errors.pcolormesh(x, t, found - exact, shading="gouraud", **colors)
        errors.set_yscale("function", functions=(lambda t: np.sqrt(abs(t)), np.square))
        errors.set(xlabel="x", ylabel="τ", ylim=(0, t[-1]), yticks=[0, 0.01, 0.05, 0.2, 0.5])
        figure.colorbar(mesh, ax=errors, label="model − exact", format="%.0e")
    rows[0, 0].set_title("τ = " + ", ".join(f"{each:.2g}" for each in t[frames]), fontsize="medium")
    return figure
