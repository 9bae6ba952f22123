"""An experiment: from its file to the list of its runs, all checked before any starts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from learn.experiments.problems import PAPER_HORIZONS, Problem, find_problem, usual_name
from learn.experiments.runs import (
    MODEL_KEYS,
    RESIDUAL_PROBLEMS,
    WINDOW_KEYS,
    Run,
)
from learn.experiments.sweeps import ExperimentLike, combinations, read_sweeps
from learn.flows.model import FLOWS
from learn.models.base import MakeModule, ModelConfig, Network
from learn.models.model import BUILT_IN, NETWORKS
from learn.operators.model import OPERATORS
from learn.operators.sampler import POINTS_PER_FUNCTION
from learn.operators.scoring import HELD_OUT
from learn.sampler import batches_per_draw
from learn.training.trainee import Recipe
from solvers.errors import InputError
from solvers.settings import relative_to
from solvers.spec import Spec

TITLES = "Physics-informed operator learning", "Learning in self-similar variables"
FLOW_SENSORS = {1: 128, 2: 48}  # by dimensions
MOST_FIXED = 4096  # profiles of an operator on an interval
KERNEL_BATCH = 2048
ADAM_WITH_CLIPPING: dict[str, Any] = {"weight_decay": 0.0, "clip": 10.0}


@dataclass(frozen=True)
class Experiment:
    title: str
    judged_at: float | None
    data: Path | None  # the folder for datasets that it generates
    problems: dict[str, Problem]  # none, if its runs are of operators
    runs: list[Run]


def load_experiment(
    source: ExperimentLike, overrides: Iterable[str] = (), modules: Mapping[str, MakeModule] = {}
) -> Experiment:
    """From a preset's name, a TOML file or a dict. Each override is `key=value`."""
    label, base, file, sweeps, overridden = read_sweeps(source, overrides)
    for name in (name for name in modules if name.lower() in BUILT_IN):
        raise InputError(f"{name} is one of selfsim's models: give your module another name")

    problems: dict[str, Problem] = {}
    runs: list[Run] = []
    for sweep in sweeps:
        if "model" in sweep:
            sweep["model"] = [m.lower() if m.lower() in BUILT_IN else m for m in sweep["model"]]
        for given in sweep["problem"]:
            given = given if str(given) in file.problems else usual_name(given, base)
            if isinstance(given, str) and given in RESIDUAL_PROBLEMS:
                runs += _operator_runs(sweep | {"problem": [given]}, label)
                continue
            problem = find_problem(given, file.problems, base)
            if problems.setdefault(problem.name, problem).fingerprint != problem.fingerprint:
                raise InputError(f"two problems are called {problem.name}: name them in [problems]")
            runs += _window_runs(sweep | {"problem": [problem.name]}, problem, modules, label)
    for run in runs if problems else ():
        if run.problem not in problems:
            raise InputError(f"{label}: {run.problem} cannot share a report with a dataset")
        if run.is_flow_map != runs[0].is_flow_map:
            raise InputError(f"{label}: {run.model} cannot share a report with {runs[0].model}")
        problems[run.problem].check(run, file.judged_at)
    scored = {(run.problem, run.held_out, run.score_window) for run in runs if run.is_flow_map}
    if len(scored) > len(problems):
        raise InputError(f"{label}: a problem's runs need the same held_out and score_window")
    if "functions" in overridden and not any(run.functions for run in runs):
        raise InputError(f"{label}: --stream and functions are for operators, and it has none")
    for name in modules.keys() - {run.model for run in runs}:
        raise InputError(f"{label}: no run has module {name} as its model")
    title, data = file.title or TITLES[bool(problems)], file.data and relative_to(base, file.data)
    return Experiment(title, file.judged_at, data, problems, list(dict.fromkeys(runs)))


def _keeping(run: Run, keys: Sequence[str]) -> Run:
    return run.model_copy(update={key: None for key in MODEL_KEYS if key not in keys})


def _window_runs(
    sweep: dict[str, Any], problem: Problem, modules: Mapping[str, MakeModule], label: str
) -> Iterator[Run]:
    horizon, window = PAPER_HORIZONS[problem.spec.physics.dimensions], sweep.get("window", [4.0])[0]
    for keys in combinations(sweep):
        keys = {"horizon": horizon, "score_window": window} | keys
        if (run := Run.parse(keys, label)).model in FLOWS:
            yield _flow_run(keys, run, problem.spec, label)
            continue
        if run.model not in NETWORKS | dict(modules):
            names = ", ".join([*NETWORKS, *FLOWS, *modules])
            raise InputError(f"{label}: no such model: {run.model} (models: {names})")
        kind = NETWORKS.get(run.model, Network)
        if not (kind.self_similar and run.coordinates != "ssv" and "ssv" in sweep["coordinates"]):
            yield _keeping(run, (*WINDOW_KEYS, *kind.settings))


def _flow_run(keys: dict[str, Any], given: Run, spec: Spec, label: str) -> Run:
    """What is left open is settled here, so that a dataset that grows changes no run unseen."""
    kind, held_out = FLOWS[given.model], given.held_out or min(max(spec.samples // 8, 1), 256)
    own = {"held_out": held_out, "functions": max(spec.samples - held_out, 1), "residual": 0.0}
    own |= {"sensors": FLOW_SENSORS[spec.physics.dimensions], "residual_until": spec.times[-1] or 1}
    run = Run.parse(kind.defaults | own | keys, label)
    batches_per_draw(run.batch_size or 0, POINTS_PER_FUNCTION)
    used = [key for key in kind.settings if run.residual or key != "residual_until"]
    return _keeping(run, ("horizon", "window", "score_window", *used))


def _operator_runs(sweep: dict[str, Any], label: str) -> Iterator[Run]:
    (problem,) = sweep["problem"]
    names = [name for name, kind in OPERATORS.items() if problem in kind.problems]
    if "physical" not in sweep["coordinates"]:
        raise InputError(f"{label}: the coordinates of {problem} are physical")
    for keys in combinations({"model": names[-1:]} | sweep | {"coordinates": ["physical"]}):
        if keys["model"] not in names:
            raise InputError(f"{label}: the models for {problem} are {', '.join(names)}")
        kind = OPERATORS[keys["model"]]
        defaults = kind.defaults_at(Run.parse(kind.defaults | keys, label).length_scale or 0)
        run = _keeping(Run.parse(defaults | keys, label), kind.settings)
        batches_per_draw(run.batch_size or 0, POINTS_PER_FUNCTION)
        if run.samples_needed > MOST_FIXED:
            raise InputError(f"{label}: functions is at most {MOST_FIXED:,}")
        if (run.sample or 0) >= HELD_OUT:
            raise InputError(f"{label}: there is no sample {run.sample}: there are {HELD_OUT}")
        yield run


def config_of(run: Run, problem: Problem | None = None) -> ModelConfig:
    keys = {"width", "depth", "activation", "rank", "sensors"}
    sizes = run.model_dump(include=keys, exclude_none=True)
    sizes |= {"width": run.kernels} if run.kernels else {}
    if problem and run.is_flow_map:
        sizes |= run.model_dump(
            include={"horizon", "residual", "residual_until"}, exclude_none=True
        )
        sizes |= {"box": 2 * float(run.window or 0), "viscosity": problem.spec.viscosity}
    equation = problem.spec.physics_name if problem else "heat"
    return ModelConfig(equation=equation, network=run.model, **sizes)


def recipe_of(run: Run) -> Recipe:
    if run.iterations:
        return Recipe(steps=run.iterations, batch_size=run.batch_size or KERNEL_BATCH)
    own = run.model_dump(include=set(Recipe.model_fields), exclude_none=True)
    return Recipe(**own | (ADAM_WITH_CLIPPING if run.model in OPERATORS | FLOWS else {}))
