"""Tables and pictures of a saved run. It measures nothing."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

REGRESSION = 1.25  # times the earlier run's time; less is within a shared machine's noise
Record = dict[str, Any]


def tables(results: Record) -> str:
    """One for each group, with a column for each figure that its benchmarks noted."""
    machine = results["machine_info"]
    libraries = ", ".join(f"{name} {version}" for name, version in machine["libraries"].items())
    text = f"{machine['cpu'].get('brand_raw', machine['machine'])}; {machine['device']}; "
    text += f"Python {machine['python_version']}; {libraries}\n"
    for group, members in _grouped(results).items():
        notes = [_shown(member) for member in members]
        columns = list(dict.fromkeys(name for note in notes for name in note))
        text += _table(group, columns, ([note.get(name, "") for name in columns] for note in notes))
    return text


def comparison(earlier: Record, results: Record) -> tuple[str, bool]:
    """A table of the benchmarks in both, and whether any has become clearly slower."""
    before = {member["name"]: member["stats"]["min"] for member in earlier["benchmarks"]}
    rows = []
    for member in results["benchmarks"]:
        if then := before.get(member["name"]):
            now = member["stats"]["min"]
            verdict = "SLOWER" if now > REGRESSION * then else ""
            rows.append([f"{member['group']}: {_case(member)}", then, now, now / then, verdict])
    columns = ["case", "best before (s)", "best now (s)", "ratio", "verdict"]
    return _table("Against the earlier run", columns, rows), any(row[-1] for row in rows)


def draw(results: Record, folder: Path) -> list[Path]:
    notes = [member["extra_info"] for member in results["benchmarks"]]
    pictures = {
        "throughput.png": _throughput([note for note in notes if "_series" in note]),
        "error-against-time.png": _curves([note for note in notes if "_curves" in note]),
    }
    drawn = {folder / name: figure for name, figure in pictures.items() if figure.axes}
    for path, figure in drawn.items():
        figure.savefig(path, dpi=110)
    return list(drawn)


def _throughput(notes: list[Record]) -> Figure:
    figure, panels = Figure((9, 3.8), layout="constrained"), defaultdict(list)
    for note in notes:
        panels[note["_series"]["dtype"]].append(note)
    for number, (dtype, members) in enumerate(panels.items()):
        axes = figure.add_subplot(1, len(panels), number + 1, xscale="log", yscale="log")
        for batch, style in (("large batch", "o-"), ("batch 1", "s--")):
            series = [note["_series"] for note in members if note["_series"]["batch"] == batch]
            sizes = [point["size"] for point in series]
            for color, side in enumerate(("selfsim", "exponax") if series else ()):
                rates = [point["size"] ** 2 / point[side] / 1e6 for point in series]
                axes.plot(sizes, rates, style, color=f"C{color}", label=f"{side}, {batch}")
        ticks = sorted({note["_series"]["size"] for note in members})
        axes.set_xticks(ticks, [f"{size}²" for size in ticks])
        axes.set_xticks([], minor=True)
        axes.set(title=f"Periodic Navier–Stokes, {dtype}", xlabel="grid")
        axes.set_ylabel("million points of trajectories a second")
        _plain_ticks(axes.yaxis)
    if panels:
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def _curves(notes: list[Record]) -> Figure:
    figure = Figure((4.5 * max(len(notes), 1), 3.8), layout="constrained")
    for number, note in enumerate(notes):
        axes = figure.add_subplot(1, len(notes), number + 1, xscale="log", yscale="log")
        for side, points in note["_curves"].items():
            axes.plot(*zip(*points, strict=True), "o-", label=side)
        _plain_ticks(axes.xaxis)
        axes.set(xlabel="seconds a sample", ylabel="worst relative error")
        axes.set_title(note["case"], fontsize="medium")
        axes.legend()
    return figure


def _plain_ticks(axis: Axis) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_ticks([], minor=True)


def _grouped(results: Record) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for member in results["benchmarks"]:
        groups[member["group"]].append(member)
    return groups


def _case(member: Record) -> str:
    return member["extra_info"].get("case") or member["param"] or member["name"]


def _shown(member: Record) -> Record:
    """Notes that start with an underscore are for the pictures."""
    notes = {name: value for name, value in member["extra_info"].items() if name[0] != "_"}
    return {"case": _case(member), "time (s)": member["stats"]["median"], **notes}


def _table(title: str, columns: list[str], rows: Iterable[list[Any]]) -> str:
    def line(cells: Iterable[Any]) -> str:
        return (
            "| "
            + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells)
            + " |\n"
        )

    return f"\n### {title}\n\n{line(columns)}|{'---|' * len(columns)}\n" + "".join(map(line, rows))
