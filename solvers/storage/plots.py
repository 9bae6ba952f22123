"""Pictures of a dataset. They use no pyplot, so they need no screen."""

import textwrap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from solvers.data.dataset import Dataset
from solvers.files import staged

SAMPLES_SHOWN, FRAMES_SHOWN, FRAMES_ANIMATED = 3, 5, 60
POINTS_SHOWN = {1: 4096, 2: 512}  # along an axis
VISIBLE = 2e-3  # of a frame's peak: the view of an unbounded domain ends where all is fainter
QUALITY = {
    "error": "estimated error",
    "drift": "drift of the integral",
    "spectral_tail": "spectral tail",
    "edge_mass": "mass near the edge",
}


def plot_dataset(dataset: Dataset, folder: Path, sample: int = 0) -> list[Path]:
    figures = {"frames.png": frames_figure(dataset, sample), "quality.png": quality_figure(dataset)}
    for name, figure in figures.items():
        with staged(folder / name) as draft:
            figure.savefig(draft, format="png")
    first, *rest = animation_images(dataset, sample)
    with staged(folder / "animation.gif") as draft:
        first.save(draft, "gif", save_all=True, append_images=rest, duration=100, loop=0)
    return [folder / name for name in (*figures, "animation.gif")]


class Picture(NamedTuple):
    """A frame in physical variables."""

    t: float
    axes: list[np.ndarray]
    values: np.ndarray


def _pictures(dataset: Dataset, sample: int, count: int) -> list[Picture]:
    layout, pictures = dataset.layout, []
    thinned = slice(None, None, -(-layout.size // POINTS_SHOWN[len(layout.shape)]))
    for frame in np.unique(np.linspace(0, len(dataset.times) - 1, count).round().astype(int)):
        t, (stored,) = dataset.times[frame], dataset.host_frames(sample, slice(frame, frame + 1))
        values = stored[(thinned,) * stored.ndim] * layout.similarity.amplitude_scale(t)
        pictures.append(
            Picture(t, [x[thinned] for x in layout.similarity.x(t, *layout.axes)], values)
        )
    return pictures


def _view(dataset: Dataset, pictures: list[Picture]) -> dict[str, tuple[float, float]]:
    """Limits that show all of these pictures, and are square in 2D."""
    low, high = 0.0 * np.array(dataset.layout.origin), dataset.spec.space.length
    if dataset.spec.domain == "unbounded":
        seen = [
            [x[at] for x, at in zip(p.axes, np.nonzero(shown), strict=True)]
            for p in pictures
            for shown in [abs(p.values) >= VISIBLE * abs(p.values).max()]
        ]
        points = np.concatenate(seen, axis=1)
        half = 0.55 * np.ptp(points, axis=1).max() or dataset.layout.spacing
        low = (points.min(axis=1) + points.max(axis=1)) / 2 - half
        high = 2 * half
    return {name: (at, at + high) for name, at in zip(("xlim", "ylim"), low, strict=False)}


def _image(panel: Axes, picture: Picture) -> Any:
    (x, y), peak = picture.axes, abs(picture.values).max() or 1
    half = (x[1] - x[0]) / 2
    panel.set_facecolor(colormaps["RdBu_r"](0.5))
    return panel.imshow(
        picture.values.T, "RdBu_r", origin="lower", vmin=-peak, vmax=peak, interpolation="bicubic",
        extent=(x[0] - half, x[-1] + half, y[0] - half, y[-1] + half),
    )  # fmt: skip


def _figure(width: float, height: float, dpi: int = 110) -> Figure:
    return Figure(figsize=(width, height), dpi=dpi, layout="constrained")


def frames_figure(dataset: Dataset, first: int) -> Figure:
    physics, samples = (
        dataset.spec.physics,
        [first, *range(first + 1, len(dataset))[: SAMPLES_SHOWN - 1]],
    )
    rows = [_pictures(dataset, sample, FRAMES_SHOWN) for sample in samples]
    columns = len(rows[0]) if physics.dimensions == 2 else 1
    figure = _figure(max(3 * columns, 5) if physics.dimensions == 2 else 9, 0.5 + 2.5 * len(rows))
    figure.suptitle(f"{physics.title}: {physics.quantity}")
    grid = figure.subplots(len(rows), columns, squeeze=False)
    for sample, pictures, panels in zip(samples, rows, grid, strict=True):
        label = f"sample {sample}, ν = {dataset.parameters(sample)['viscosity']:.3g}"
        if physics.dimensions == 2:
            for panel, picture in zip(panels, pictures, strict=True):
                figure.colorbar(_image(panel, picture), ax=panel, shrink=0.9)
                panel.set(title=f"t = {picture.t:.4g}", **_view(dataset, [picture]))
            panels[0].set_ylabel(f"{label}\ny")
        else:
            colors = colormaps["viridis"](np.linspace(0, 0.85, len(pictures)))
            for (t, (x,), values), color in zip(pictures, colors, strict=True):
                panels[0].plot(x, values, color=color, label=f"t = {t:.4g}")
            panels[0].set(ylabel=label, **_view(dataset, pictures))
    for panel in grid[-1]:
        panel.set_xlabel("x")
    if physics.dimensions == 1:
        figure.legend(
            *grid[0, 0].get_legend_handles_labels(), loc="outside right center", frameon=False
        )
    return figure


def animation_images(dataset: Dataset, sample: int) -> list[Image.Image]:
    physics, pictures = dataset.spec.physics, _pictures(dataset, sample, FRAMES_ANIMATED)
    figure, images = Figure(figsize=(5.6, 4.4), dpi=90), []
    canvas, panel = FigureCanvasAgg(figure), figure.add_axes((0.14, 0.12, 0.68, 0.79))
    view = _view(dataset, pictures)
    if physics.dimensions == 2:
        bar = figure.colorbar(_image(panel, pictures[0]), figure.add_axes((0.83, 0.12, 0.03, 0.79)))
    else:
        panel.set_position((0.14, 0.12, 0.82, 0.79))
        peak = 1.05 * max(abs(picture.values).max() for picture in pictures) or 1
        view["ylim"] = -peak, peak
    for picture in pictures:
        for artist in (*panel.images, *panel.lines):
            artist.remove()
        if physics.dimensions == 2:
            bar.update_normal(_image(panel, picture))
        else:
            panel.plot(*picture.axes, picture.values, color="C0")
        title = f"{physics.quantity} of sample {sample} at t = {picture.t:.4g}"
        panel.set(title=title, xlabel="x", ylabel="y" * (physics.dimensions - 1), **view)
        canvas.draw()
        images.append(Image.fromarray(np.array(canvas.buffer_rgba())).convert("RGB"))
    return images


def quality_figure(dataset: Dataset) -> Figure:
    spec, figure = dataset.spec, _figure(9, 6.5)
    panels = figure.subplots(2, 2, sharex=True).ravel()
    for panel, (name, title) in zip(panels, QUALITY.items(), strict=True):
        best, total, worst = np.full((3, len(dataset.times)), [[np.inf], [0], [0]])
        for part in dataset.table_parts(name):
            best, worst = np.minimum(best, part.min(axis=0)), np.maximum(worst, part.max(axis=0))
            total += part.sum(axis=0)
        panel.set_title(title)
        if not worst.any():
            panel.text(0.5, 0.5, "0 in every frame", ha="center", transform=panel.transAxes)
            panel.set_yticks([])
            continue
        curves = {"worst sample": worst, "mean": total / len(dataset), "best sample": best}
        for label, curve in list(curves.items())[: 3 if len(dataset) > 1 else 1]:
            panel.semilogy(
                dataset.times, np.where(curve > 0, curve, np.nan), ".-", ms=3, label=label
            )
        if not spec.caveat:
            panel.axhline(spec.tolerance, color="k", linestyle="--", label="tolerance")
    for panel in panels[2:]:
        panel.set_xlabel("t")
    entries = panels[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=4, frameon=False)
    caveat = textwrap.wrap(spec.caveat or "", 100, max_lines=3)
    heading = [f"{spec.physics.title}: quality of {len(dataset):,} sample(s)", *caveat]
    figure.suptitle("\n".join(heading), fontsize=11, parse_math=False)
    return figure
