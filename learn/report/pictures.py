"""A model's predictions beside the truth."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from learn.experiments.runs import Run
from learn.report.style import COLORS, grid, label_of, legend_below, panels
from learn.report.subject import Subject


class Snapshots(NamedTuple):
    t: np.ndarray
    x: np.ndarray  # (time, point), along either axis
    truth: np.ndarray
    predictions: dict[str, np.ndarray]  # by coordinates


def picture(outcome: Subject, runs: dict[str, Run]) -> Figure:
    name = next(iter(runs))
    arrays = outcome.snapshots
    t, x, truth = (arrays[f"{name}/{part}"] for part in ("t", "x", "truth"))
    predictions = {run.coordinates: arrays[f"{name}/values"] for name, run in runs.items()}
    draw = _fields if outcome.physics.dimensions == 2 else _profiles
    figure = draw(Snapshots(t, x, truth, {**predictions}), outcome.physics.quantity)  # type: ignore[dict-item]
    model = next(setting.model for setting in outcome.settings if name in setting.runs)
    figure.suptitle(f"{outcome.title}, {model}")
    return figure


def _fields(shots: Snapshots, quantity: str) -> Figure:
    columns = {"truth": shots.truth} | {label_of(c): v for c, v in shots.predictions.items()}
    if len(columns) == 2:  # a lone model is often too close to tell apart
        columns["error"] = next(iter(shots.predictions.values())) - shots.truth
    figure, rows = grid(len(shots.t), len(columns), 0.3 + 2.6 * len(shots.t))
    for at, (row, t, x) in enumerate(zip(rows, shots.t, shots.x, strict=True)):
        outside, meshes = np.hypot(x[:, None], x) > x.max(), {}
        for panel, (title, fields) in zip(row, columns.items(), strict=True):
            field = np.nan_to_num(fields[at]).clip(-1e30, 1e30)
            peak = abs(field[~outside] if title == "error" else shots.truth[at]).max() or 1
            colors = {"cmap": "RdBu_r", "vmin": -peak, "vmax": peak}
            meshes[title] = panel.pcolormesh(x, x, field.T, shading="gouraud", **colors)
            if title != "error":
                levels = peak * np.arange(0.15, 1, 0.2)
                panel.contour(x, x, field.T, levels, colors="k", linewidths=0.4)
            window = Circle((0, 0), x.max(), transform=panel.transData, fill=False, color="0.6")
            for artist in panel.collections:
                artist.set_clip_path(window)
            panel.add_patch(window)
            panel.set(aspect="equal", title=title if at == 0 else "")
        row[0].set_ylabel(f"t = {t:g}\n\ny")
        alike = row[:-1] if "error" in columns else row
        figure.colorbar(meshes["truth"], ax=alike, extend="both", label=quantity, aspect=14)
        if "error" in columns:
            figure.colorbar(meshes["error"], ax=row[-1], aspect=14, format="%.0e")
    for panel in rows[-1]:
        panel.set_xlabel("x")
    return figure


def _profiles(shots: Snapshots, quantity: str) -> Figure:
    figure, axes = panels(len(shots.t))
    for at, (panel, t, x) in enumerate(zip(axes, shots.t, shots.x, strict=True)):
        panel.plot(x, shots.truth[at], color="k", label="truth", linewidth=2.5)
        for coordinates, values in shots.predictions.items():
            panel.plot(x, values[at], color=COLORS[coordinates], label=label_of(coordinates))
        panel.set(xlabel="x", title=f"t = {t:g}")
    axes[0].set_ylabel(quantity)
    legend_below(figure)
    return figure
