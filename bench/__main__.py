"""Run the benchmarks, save them with the hardware and versions, and draw them."""

import json
import os
import sys
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from bench.report import comparison, draw, tables
from solvers.backends import select_backend
from solvers.errors import InputError
from solvers.terminal import Device, run

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command(help=__doc__)
def main(
    quick: Annotated[bool, typer.Option("--quick", help="A set that takes two minutes.")] = False,
    only: Annotated[str, typer.Option(help="Picks benchmarks by name, as pytest's -k.")] = "",
    compare: Annotated[
        Path | None, typer.Option(metavar="DIR", help="An earlier run to compare with.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="DIR")] = None,
    device: Device = "auto",
) -> None:
    if not all(map(find_spec, ("pytest_benchmark", "exponax"))):
        raise InputError("the benchmarks need the bench extra: pip install '.[bench]'")
    import pytest

    folder = output or Path(".benchmarks", f"{datetime.now():%Y-%m-%d-%H%M%S}")
    saved = folder / "results.json"
    if saved.exists():
        raise InputError(f"{folder} holds a run already: choose another folder")
    earlier = compare and _read(compare / saved.name)
    print(f"device: {select_backend(device).description}", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the GPU is shared

    options = [f"--device={device}", f"--benchmark-json={saved}", "--benchmark-quiet", "-k", only]
    options += ["--tb=line", "-p", "no:cacheprovider", *["--quick"] * quick]
    status = pytest.main([str(Path(__file__).parent), *options])
    if not (saved.exists() and saved.stat().st_size):
        saved.unlink(missing_ok=True)
        raise typer.Exit(status or 1)

    results, slower = _read(saved), False
    text = tables(results)
    if earlier:
        changes, slower = comparison(earlier, results)
        text += changes
    (folder / "results.md").write_text(text, encoding="utf-8")
    print(text, saved, folder / "results.md", *draw(results, folder), sep="\n")
    sys.exit(status or slower)


def _read(path: Path) -> dict:
    try:
        results = json.loads(path.read_text(encoding="utf-8-sig"))
        return {key: results[key] for key in ("machine_info", "benchmarks")}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a saved run: {error}") from None


if __name__ == "__main__":
    run(app)
