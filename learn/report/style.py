"""What the figures share. They use no pyplot, so they need no screen and leave no global state."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette, which survives colour blindness.
COLORS = {
    "physical": "#D55E00", "space": "#E69F00", "amplitude": "#CC79A7", "time": "#999999",
    "space+amplitude": "#009E73", "space+time": "#C7B800", "amplitude+time": "#56B4E9",
    "ssv": "#0072B2",
}  # fmt: skip
WIDTH = 9.0  # inches
LARGEST = 1e30  # a logarithmic axis overflows on the way to infinity


def label_of(coordinates: str) -> str:
    return "SSV" if coordinates == "ssv" else coordinates


def grid(rows: int, columns: int, height: float, **share: bool) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(WIDTH, height), dpi=120, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **share)  # type: ignore[call-overload]


def panels(count: int, **share: bool) -> tuple[Figure, list[Axes]]:
    """In rows of up to four, each with a grid."""
    rows = -(-count // 4)
    figure, found = grid(rows, -(-count // rows), 1.2 + 2.8 * rows, **share)
    for spare in found.flat[count:]:
        spare.remove()
    for panel in figure.axes:
        panel.grid(alpha=0.25)
    return figure, figure.axes


def legend_below(figure: Figure) -> None:
    entries: dict[str, Any] = {}
    for panel in figure.axes:
        entries |= dict(zip(*panel.get_legend_handles_labels()[::-1], strict=True))
    columns = min(len(entries) if len(entries) < 6 else 4, 100 // max(map(len, entries)) or 1)
    figure.legend(
        [*entries.values()], [*entries], loc="outside lower center", ncols=columns, frameon=False
    )


def spread_of(values: np.ndarray) -> np.ndarray:
    """The least, the median and the greatest. What has diverged is not drawn."""
    values = np.where(np.isnan(values), np.inf, values)
    spread = np.array([values.min(axis=0), np.median(values, axis=0), values.max(axis=0)])
    return np.where((spread > 0) & (spread < LARGEST), spread, np.nan)


def band(panel: Axes, x: np.ndarray, values: np.ndarray, color: str, label: str) -> None:
    low, middle, high = spread_of(values)
    panel.plot(x, middle, color=color, label=label, linewidth=2)
    panel.fill_between(x, low, high, color=color, alpha=0.15, linewidth=0)


def with_log_axes(figure: Figure) -> Figure:
    for panel in figure.axes:
        if not np.isfinite(panel.dataLim.intervaly).all():  # nothing was drawn
            panel.update_datalim([(1, 1)], updatex=False)
    for panel in figure.axes:
        panel.set_yscale("log")
    legend_below(figure)
    return figure
