"""Figures of errors and losses."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from learn.experiments.runs import shown
from learn.report.outcome import Outcome
from learn.report.style import COLORS, WIDTH, band, label_of, panels, spread_of, with_log_axes
from learn.report.subject import Subject

MOST_PANELS, MOST_VARIANTS = 12, 48
RULE_STYLES = {"attractor": "--", "frozen": ":", "heat": "-."}


def plot_band(panel: Axes, x: np.ndarray, values: np.ndarray, coordinates: str) -> None:
    band(panel, x, values, COLORS[coordinates], label_of(coordinates))


def plot_rule(panel: Axes, t: np.ndarray, errors: np.ndarray, name: str, subject: Subject) -> None:
    panel.plot(t, errors, RULE_STYLES[name], color="0.25", lw=1.2, label=subject.rule_titles[name])


def panel_each(title: str, labels: list[str], quantity: str) -> tuple[Figure, list[Axes]]:
    figure, axes = panels(len(labels[:MOST_PANELS]), sharey=True)
    figure.suptitle(title)
    figure.supylabel(quantity, fontsize="medium")
    for panel, label in zip(axes, labels, strict=False):
        panel.set_title(textwrap.fill(label, 24), fontsize="medium")
    return figure, axes


def rel_mse_figure(outcome: Outcome) -> Figure:
    figure, axes = panel_each(outcome.title, [s.label for s in outcome.settings], "RelMSE")
    for panel, variant in zip(axes, outcome.variants, strict=False):
        t = variant.times
        for coordinates, head in variant.heads.items():
            plot_band(panel, t, head.rel_mse, coordinates)
        later = t > variant.horizon  # at the horizon, some rules are the truth itself
        for name, errors in variant.baselines.items():
            plot_rule(panel, t[later], spread_of(errors)[1, later], name, outcome)
        panel.set(xlabel="t", xscale="log" if t[-1] > 100 * t[0] else "linear")
    return with_log_axes(figure)


def loss_figure(outcome: Outcome) -> Figure:
    figure, axes = panel_each(outcome.title, [s.label for s in outcome.settings], "training loss")
    for panel, variant in zip(axes, outcome.variants, strict=False):
        for coordinates, head in variant.heads.items():
            plot_band(panel, head.steps, head.losses, coordinates)
        panel.set_xlabel("step")
    return with_log_axes(figure)


def sweep_figure(outcome: Outcome) -> Figure:
    figure, (panel,) = panels(1)
    variants = outcome.variants[:MOST_VARIANTS]
    kinds = [kind for kind in COLORS if any(kind in variant.heads for variant in variants)]
    for number, kind in enumerate(kinds):
        found = [(at, v) for at, v in enumerate(variants) if kind in v.heads]
        x = np.array([at for at, _ in found]) + 0.7 * ((number + 0.5) / len(kinds) - 0.5)
        errors = [spread_of(v.heads[kind].rel_mse[:, v.judged]) for _, v in found]
        low, middle, high = np.transpose(errors)
        panel.vlines(x, low, high, color=COLORS[kind], alpha=0.6)
        panel.plot(x, middle, "o", color=COLORS[kind], label=label_of(kind))
    few = len(variants) <= 6
    labels = [variant.label.replace(", ", "\n" if few else ", ") for variant in variants]
    panel.set_xticks(range(len(variants)), labels, rotation=0 if few else 90)
    panel.set(title=outcome.title, ylabel=f"RelMSE at t = {outcome.judged_time:g}")
    panel.set_xlim(-0.5, len(variants) - 0.5)
    panel.grid(False, axis="x")
    figure.set_size_inches(WIDTH, 4.2 if few else 4 + 0.08 * max(map(len, labels)))
    return with_log_axes(figure)


def convergence_figure(outcomes: list[Outcome]) -> Figure:
    figure, axes = panels(len(outcomes), sharey=True)
    for panel, outcome in zip(axes, outcomes, strict=True):
        t, distance, rate = outcome.convergence()  # type: ignore[misc]
        tau = outcome.physics.similarity.tau(t)
        panel.plot(tau, distance, "o", color=COLORS["ssv"], markersize=3, label="the solution")
        fitted = distance[-1] * np.exp(rate * (tau[-1] - tau))
        panel.plot(tau, fitted, "k--", linewidth=1, label="exp(−μτ), fitted to the last third")
        title = f"{outcome.title}\nto the {outcome.physics.attractor_name}\nμ = {rate:.3f}"
        panel.set_title(title, fontsize="medium")
        panel.set_xlabel("τ = log(1+t)")
    figure.supylabel("relative L² distance", fontsize="medium")
    return with_log_axes(figure)


def windows_figure(outcome: Outcome) -> Figure:
    figure, (panel,) = panels(1)
    curves, farthest = outcome.snapshots[f"{outcome.problem}/shares"], 0.0
    for (t, radii, held), color in zip(curves, ("0.7", "k", COLORS["ssv"]), strict=True):
        panel.plot(radii, np.maximum(1 - held, 1e-7), color=color, label=f"t = {t[0]:g}")
    sample = outcome.snapshots[f"{outcome.problem}/shares-sample"]
    windows = {
        run.window: radius
        for variant in reversed(outcome.variants)
        for head in variant.heads.values()
        for run, radius in zip(head.runs.values(), head.radii, strict=True)
        if run.sample == sample
    }
    for reach, radius in windows.items():
        text = f"{reach}: C = {radius:g}" if isinstance(reach, str) else f"C = {shown(reach)}"
        panel.axvline(radius, color=COLORS["physical"], linestyle="--", linewidth=1)
        at_foot = panel.get_xaxis_transform()
        panel.text(radius, 0.03, text, transform=at_foot, rotation=90, ha="right", va="bottom")
        farthest = max(farthest, radius)
    panel.set(title=outcome.title, xlabel="radius in ξ", ylabel="share of the solution outside")
    with_log_axes(figure)
    panel.set(xlim=(0, 1.3 * farthest), ylim=(1e-6, 2))
    return figure


def data_error_figure(outcomes: list[Outcome]) -> Figure:
    figure, axes = panels(min(len(outcomes), MOST_PANELS))
    for panel, outcome in zip(axes, outcomes, strict=False):
        rows = outcome.data_errors
        t, estimated, measured = np.transpose([(r.t, r.estimated, r.measured) for r in rows])
        panel.axhline(outcome.note.tolerance, color="k", linestyle="--", label="tolerance")
        panel.plot(t, estimated, color="0.55", label="the solver's estimate")
        panel.plot(t, measured, color="#009E73", label="measured", linewidth=2)
        panel.set(xscale="log", xlabel="t")
        panel.set_title(outcome.title, fontsize="medium")
    figure.supylabel("relative L² error", fontsize="medium")
    return with_log_axes(figure)
