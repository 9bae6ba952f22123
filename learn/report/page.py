"""report.html, with its figures inside it and beside it."""

import base64
import io
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from learn.experiments.folder import Manifest, checkpoint_name
from learn.experiments.tables import FlowResult, OperatorResult
from learn.report import curves, flows, operators
from learn.report.grouping import grouped, rows_of
from learn.report.outcome import Outcome, Tables
from learn.report.pictures import picture
from learn.report.style import label_of
from solvers.files import staged


def write_report(folder: Path, say: Callable[[str], None] = lambda line: None) -> Path:
    """`say` is told of runs that diverged."""
    manifest = Manifest.read(folder)
    of_flows = any(run.is_flow_map for run in manifest.runs.values())
    arrange = _flows if of_flows else _windows if manifest.problems else _operators
    template, content, results = arrange(folder, manifest)
    firsts = {name: rows_of(results, checkpoint_name(name))[0] for name in manifest.runs}
    diverged = [name for name, row in firsts.items() if row.status == "diverged"]
    files: dict[str, bytes] = {}
    numbers = count(1)  # as the page asks for them, which for the paper is in its order

    def add(name: str, figure: Figure) -> dict[str, object]:
        number, png = next(numbers), io.BytesIO()
        figure.savefig(png, format="png")
        files[f"figures/{number}-{name}.png"] = png.getvalue()
        return {"number": number, "data": base64.b64encode(png.getvalue()).decode()}

    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    pages.filters.update(median=np.median, short=_short, ratio=_ratio, coordinates=label_of)
    devices = sorted({row.device for row in firsts.values()})
    page = pages.get_template(template).render(
        manifest=manifest, devices=devices, diverged=diverged, add=add, picture=picture, **content
    )
    for name, data in (files | {"report.html": page.encode()}).items():
        with staged(folder / name) as draft:
            draft.write_bytes(data)
    subjects = {name.partition("-")[2] for name in files}
    for path in folder.glob("figures/[0-9]*-*.png"):  # the same figure under an earlier number
        if path.name.partition("-")[2] in subjects and f"figures/{path.name}" not in files:
            path.unlink()
    if diverged:
        say(f"diverged: {len(diverged)} of {len(manifest.runs)} runs, such as {diverged[0]}")
    return (folder / "report.html").absolute()


def _windows(folder: Path, manifest: Manifest) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The template, what it shows, and the results by checkpoint."""
    tables = Tables.read(folder)
    outcomes = [Outcome(problem, manifest, tables) for problem in manifest.problems]
    converging = [outcome for outcome in outcomes if outcome.convergence()]
    content = {"outcomes": outcomes, "converging": converging, "curves": curves}
    return "windows.html", content, tables.results


def _operators(folder: Path, manifest: Manifest) -> tuple[str, dict[str, Any], dict[str, Any]]:
    results = grouped(OperatorResult.read(folder), lambda row: row.checkpoint)
    content = {"study": operators.Study(folder, manifest, results), "draw": operators}
    return "operators.html", content, results


def _flows(folder: Path, manifest: Manifest) -> tuple[str, dict[str, Any], dict[str, Any]]:
    results = grouped(FlowResult.read(folder), lambda row: row.checkpoint)
    outcomes = [flows.Outcome(folder, name, manifest, results) for name in manifest.problems]
    return "flows.html", {"outcomes": outcomes, "draw": flows}, results


def _short(number: float) -> str:
    if not np.isfinite(number):
        return "diverged"
    return f"{number:.1e}".replace("e-0", "e-").replace("e+0", "e+")


def _ratio(number: float) -> str:
    return f"{float(f'{number:.2g}'):,g}" if 0.01 <= number < 1e5 else f"{number:.1e}"
