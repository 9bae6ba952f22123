"""The settings of one run. In an experiment's file, any of them may be a list."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from learn.coordinates import Coordinates
from solvers.settings import Count, Number, Positive, Settings, Whole

PRESETS = {p.stem: p for p in sorted((Path(__file__).parents[1] / "presets").glob("*.toml"))}
MAX_NUMBERS = 2**33  # weights or activations, which no one device could train
# Such a name is plain text in a file's name, a figure and a spreadsheet.
NAME = re.compile(r"[^\W_][\w.-]{0,47}")


def _name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise ValueError(f"{name!r} is no name: use up to 48 letters, digits, '-', '_' and '.'")
    return name


def _percentage(text: str) -> str:
    if not (re.fullmatch(r"\d{1,2}(\.\d+)? ?%", text) and float(text[:-1])):
        raise ValueError(f"a window is a radius such as 4, or a share such as '99%', not {text!r}")
    return f"{float(text[:-1]):.12g}%"


Name = Annotated[str, AfterValidator(_name)]
Index = Annotated[Whole, Field(ge=0, lt=2**63)]
Reach = Annotated[
    Annotated[Positive, Tag("<radius>")]
    | Annotated[str, AfterValidator(_percentage), Tag("<share>")],
    Discriminator(lambda given: "<share>" if isinstance(given, str) else "<radius>"),
]
Functions = Annotated[
    Annotated[Count, Tag("<fixed>")] | Annotated[Literal["fresh"], Tag("<fresh>")],
    Discriminator(lambda given: "<fresh>" if isinstance(given, str) else "<fixed>"),
]


class Run(Settings):
    """docs/experiments.md explains each key. Those that its model has no use for are None."""

    problem: Name
    model: Name = "mlp"
    sample: Index | None = 0
    horizon: Positive | None = None
    window: Reach | None = 4.0
    score_window: Reach | None = None
    length_scale: Annotated[Positive, Field(ge=0.05, le=2)] | None = 0.5
    sensors: Annotated[Count, Field(ge=11, le=401)] | None = 51
    functions: Functions | None = "fresh"
    held_out: Annotated[Count, Field(le=4096)] | None = None
    residual: Annotated[Number, Field(ge=0)] | None = None
    residual_until: Positive | None = None
    width: Annotated[Count, Field(le=2**16)] | None = 64
    depth: Annotated[Count, Field(le=256)] | None = 4
    activation: Literal["silu", "gelu"] | None = "silu"
    rank: Annotated[Count, Field(le=2**16)] | None = 128
    steps: Annotated[Count, Field(le=10**7)] | None = 1600
    batch_size: Annotated[Count, Field(le=2**24, multiple_of=16)] | None = 1024
    learning_rate: Annotated[Positive, Field(le=1e30)] | None = 1e-3
    schedule: Literal["constant", "cosine", "warm-cosine"] | None = "cosine"
    lbfgs_rounds: Annotated[Index, Field(le=10**4)] | None = 0
    kernels: Annotated[Count, Field(ge=2, le=128)] | None = 24
    iterations: Annotated[Count, Field(le=10**4)] | None = 60
    seed: Index = 0
    coordinates: Coordinates

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        width, depth, points = self.width or 0, self.depth or 0, self.batch_size or 0
        if (size := width * depth * max(width, points)) > MAX_NUMBERS:
            raise ValueError(
                f"its layers would hold {size:.2g} numbers, and the limit is {MAX_NUMBERS:.2g}: "
                "lower width, depth or batch_size"
            )
        return self

    @property
    def is_flow_map(self) -> bool:
        return self.held_out is not None

    @property
    def samples_needed(self) -> int:
        """Of a dataset, by a flow map."""
        return (self.held_out or 0) + (self.functions if isinstance(self.functions, int) else 0)


KEYS = list(Run.model_fields)
MODEL_KEYS = KEYS[KEYS.index("sample") : KEYS.index("seed")]
WINDOW_KEYS = "sample", "horizon", "window", "score_window"
# Problems that have no dataset: an operator learns them from their residual.
RESIDUAL_PROBLEMS = "newton-cooling", "heat-profile", "heat-operator"


def varying(runs: Iterable[Run], keys: Sequence[str]) -> list[str]:
    """Those keys in which the runs differ."""
    distinct = {tuple(getattr(run, key) for key in keys) for run in runs}
    return [key for at, key in enumerate(keys) if len({values[at] for values in distinct}) > 1]


def shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def named(runs: Sequence[Run], earlier: Mapping[str, Run]) -> dict[str, Run]:
    """Names for files, with the settings that tell alike runs apart. Earlier runs keep theirs."""
    alike: dict[tuple[str, str], list[Run]] = {}
    for run in runs:
        alike.setdefault((run.problem, run.model), []).append(run)
    telling = {kind: varying(members, MODEL_KEYS) for kind, members in alike.items()}
    names, taken = {run: name for name, run in earlier.items()}, set(map(str.lower, earlier))
    for run in (run for run in runs if run not in names):
        parts = [f"{key}{shown(getattr(run, key))}" for key in telling[run.problem, run.model]]
        stem = "-".join([run.problem, run.model, run.coordinates, *parts]).replace("%", "pc")
        name = f"{stem.encode()[:180].decode(errors='ignore')}-seed{run.seed}"
        name += f"-{len(taken)}" * (name.lower() in taken)
        names[run] = name
        taken.add(name.lower())
    return {names[run]: run for run in runs}
