"""The commands that train and report. PyTorch is imported late, to keep `--help` quick."""

from pathlib import Path
from typing import Annotated

import typer

import learn
from solvers.errors import InputError
from solvers.terminal import Device, Overrides, Scheduler, Workers

app = typer.Typer()


@app.command()
def reproduce(
    full: Annotated[bool, typer.Option("--full", help="Use the published network sizes.")] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="[default: runs/paper or runs/paper-full]"
        ),
    ] = None,
    device: Device = "auto",
) -> None:
    """Reproduce the paper: solve, store, train and report."""
    preset = "paper-full" if full else "paper"
    train(preset, output or Path("runs", preset), device=device)


@app.command()
def train(
    experiment: Annotated[
        str, typer.Argument(metavar="EXPERIMENT", help="A preset's name or a TOML file.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR")],
    overrides: Overrides = None,
    device: Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
    stream: Annotated[
        bool, typer.Option("--stream", help="Train operators on fresh functions, none stored.")
    ] = False,
) -> None:
    """Train one run or a sweep, and report. Repeat it to resume, or add runs to extend."""
    from learn.experiments.sweeps import read_sweeps

    overrides = [*(overrides or ()), *["functions=fresh"] * stream]
    read_sweeps(experiment, overrides)  # a bad setting is then named before PyTorch has loaded
    page = learn.run_experiment(
        experiment, output, device, overrides=overrides, workers=workers, scheduler=scheduler
    )
    print(f"report: {page}")


@app.command()
def report(folder: Annotated[Path, typer.Argument(metavar="DIR")], device: Device = "auto") -> None:
    """Write the report of a folder of runs again, from its tables."""
    from learn.report.page import write_report
    from solvers.backends import select_backend

    if device == "cuda":  # no use to a report, but an error without a GPU, as in every command
        select_backend(device)
    print(f"device: cpu\nreport: {write_report(folder)}")


@app.command()
def presets(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the presets, or print one as TOML to start from."""
    from learn.experiments.runs import PRESETS as EXPERIMENTS
    from solvers.loading import PRESETS as SPECS

    texts = {key: path.read_text(encoding="utf-8") for key, path in (SPECS | EXPERIMENTS).items()}
    if name is None:
        for heading, names in {"for generate": SPECS, "for train": EXPERIMENTS}.items():
            print(heading)
            for key in names:
                print(f"  {key:<19}{texts[key].splitlines()[0].removeprefix('# ')}")
    elif name.lower() in texts:
        print(texts[name.lower()], end="")
    else:
        raise InputError(f"no such preset: {name} (presets: {', '.join(texts)})")
