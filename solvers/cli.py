"""The commands that make and inspect data. Numerics are imported late, to keep `--help` quick."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import solvers
from solvers.errors import InputError
from solvers.terminal import Device, Overrides, Scheduler, Workers, progress_bar

app = typer.Typer()


DataPath = Annotated[Path, typer.Argument(metavar="DATA.zarr")]


@app.command()
def generate(
    spec: Annotated[
        str, typer.Argument(metavar="SPEC", help="A preset's name, a TOML file or a dataset.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DATA.zarr")],
    overrides: Overrides = None,
    device: Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Solve a spec and store it as zarr. Repeat it to resume, or raise samples to extend."""
    resolved = solvers.load_spec(spec, overrides or ())
    from solvers.storage.summary import describe

    with progress_bar("generating") as progress:
        dataset = solvers.generate(
            resolved, output, device, progress,
            workers=workers, scheduler=scheduler, say=partial(print, flush=True),
        )  # fmt: skip
    print(describe(dataset))


@app.command()
def info(path: DataPath) -> None:
    """Describe a dataset: equation, frames, variables and quality."""
    from solvers.storage.summary import describe

    dataset = solvers.open_dataset(path)
    print(describe(dataset))
    if not dataset.complete:
        done = f"{dataset.finished_count():,} of {len(dataset):,} samples"
        raise InputError(f"{path} is unfinished, with {done}: repeat the generate command")
    dataset.check_chunks()


@app.command()
def verify(
    path: DataPath,
    samples: Annotated[int, typer.Option(min=0, help="How many to solve again.")] = 4,
    seed: Annotated[
        int | None, typer.Option(min=0, help="Picks them. Without it, they differ each time.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Check every chunk, and solve random samples again more finely. Exits 1 on a fault."""
    from solvers.backends import select_backend
    from solvers.storage.verification import check_files, check_values

    dataset, backend = solvers.open_dataset(path), select_backend(device)
    print(f"device: {backend.description}")
    with progress_bar("reading") as progress:
        findings = check_files(dataset, progress)
    print(*findings, sep="\n", flush=True)
    if all(finding.verdict == "ok" for finding in findings):
        for finding in check_values(dataset, backend, samples, seed):
            print(finding, flush=True)
            findings.append(finding)
    raise typer.Exit(int(any(finding.verdict == "FAULT" for finding in findings)))


@app.command()
def plot(
    path: DataPath,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="DATA-plots by default.")
    ] = None,
    sample: Annotated[int, typer.Option(help="The first to draw, and the one to animate.")] = 0,
) -> None:
    """Draw some frames, an animation and the quality figures."""
    from solvers.storage.plots import plot_dataset

    dataset = solvers.open_dataset(path)
    folder = output or Path(f"{dataset.path.resolve().stem}-plots")
    print(*plot_dataset(dataset, folder, sample), sep="\n")


@app.command()
def doctor(device: Device = "auto") -> None:
    """Check the solvers, and on a GPU every kernel."""
    from solvers.backends import select_backend
    from solvers.doctor import get_environment_info, run_checks

    backend = select_backend(device)
    for name, value in get_environment_info(backend).items():
        print(f"{name:<12}{value}")
    print()
    failed = 0
    for check in run_checks(backend):
        print(check, flush=True)
        failed += not check.has_passed
    print(f"\n{failed} check(s) failed" if failed else "\nall checks passed")
    raise typer.Exit(int(failed > 0))
