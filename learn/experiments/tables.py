"""The tables that an experiment writes and its report reads."""

import csv
import io
import zipfile
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import ConfigDict

from solvers.errors import InputError
from solvers.files import staged
from solvers.settings import Settings

SNAPSHOTS = "snapshots.npz"
UNFINISHED = "finish the run by repeating its command"


class Row(Settings):
    """A file may have more columns than a report reads."""

    model_config = ConfigDict(extra="ignore")
    file: ClassVar[str]

    @classmethod
    def write(cls, folder: Path, rows: Iterable[Mapping[str, Any]]) -> None:
        rest = iter(rows)
        first = next(rest)
        with (
            staged(folder / cls.file) as draft,
            draft.open("w", newline="", encoding="utf-8") as out,
        ):
            writer = csv.DictWriter(out, [*{**cls.model_fields, **first}], lineterminator="\n")
            writer.writeheader()
            writer.writerows(chain([first], rest))

    @classmethod
    def read(cls, folder: Path) -> list[Self]:
        path = folder / cls.file
        try:
            with path.open(newline="", encoding="utf-8-sig") as file:
                rows = enumerate(csv.DictReader(file), 1)
                return [cls.parse(row, f"{path}, row {n}") for n, row in rows if any(row.values())]
        except FileNotFoundError:
            raise InputError(f"{path} is missing: {UNFINISHED}") from None
        except (UnicodeDecodeError, csv.Error) as error:
            raise InputError(f"{path} is not valid UTF-8 CSV: {error}") from None


class Result(Row):
    file = "results.csv"

    problem: str
    model: str
    coordinates: str
    seed: int
    t: float
    rel_mse: float
    checkpoint: str  # relative to the folder
    status: Literal["finished", "diverged"]
    device: str


class WindowResult(Result):
    radius: float  # of the training window


class OperatorResult(Result):
    """These are the same in all rows of a run. docs/operators.md defines them."""

    parameters: int
    error: float
    worst_error: float
    smooth_error: float
    residual: float
    residual_from_0: float
    overfit: float


class FlowResult(Result):
    """`rel_mse` is the median over the held-out functions. docs/flow-maps.md defines the rest."""

    worst_tenth: float
    parameters: int
    train_rel_mse: float
    test_rel_mse: float


class FlowBaseline(Row):
    file = "baselines.csv"

    problem: str
    baseline: str
    t: float
    rel_mse: float
    worst_tenth: float


class Speed(Row):
    """From initial data to time t, for each of a batch of functions."""

    file = "speed.csv"

    problem: str
    subject: str  # a run's name, or the solver
    t: float
    rel_mse: float
    seconds: float
    device: str


class Loss(Row):
    """The mean over the steps since the row before."""

    file = "losses.csv"

    run: str
    curve: str
    step: int
    value: float


class Baseline(Row):
    file = "baselines.csv"

    problem: str
    baseline: str
    t: float
    rel_mse: float
    sample: int
    horizon: float
    score_window: float | str


class DataError(Row):
    """The relative L² error of one frame of the reference data."""

    file = "reference.csv"

    problem: str
    t: float
    estimated: float
    measured: float
    measured_against: str


def write_snapshots(folder: Path, arrays: dict[str, Any]) -> None:
    np.savez_compressed(content := io.BytesIO(), **arrays)
    with staged(folder / SNAPSHOTS) as draft:
        draft.write_bytes(content.getvalue())


def read_snapshots(folder: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(folder / SNAPSHOTS, allow_pickle=False) as file:
            return dict(file)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{folder / SNAPSHOTS} is missing or damaged: {UNFINISHED}") from None
