"""An experiment from solving to report. Files appear whole, and a repeat keeps what is finished."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import solvers
from learn.coordinates import Coordinates
from learn.devices import training_backend
from learn.experiments.experiment import (
    Experiment,
    config_of,
    load_experiment,
    recipe_of,
)
from learn.experiments.flow_bench import FlowBench
from learn.experiments.folder import REMEDY, Manifest, ModelNote, ProblemNote
from learn.experiments.operator_bench import OperatorBench
from learn.experiments.runs import named
from learn.experiments.sweeps import ExperimentLike
from learn.experiments.tables import DataError
from learn.experiments.window_bench import WindowBench
from learn.experiments.workbench import Job, Site, Workbench, train_on_worker
from learn.models.base import MakeModule, ModelConfig
from learn.models.model import seeded_model
from learn.models.own_module import signature
from learn.report.page import write_report
from learn.training.loop import numbers_held, stacks
from solvers import workers as dask
from solvers.backends import Backend
from solvers.errors import InputError
from solvers.files import remove_drafts, sole_writer
from solvers.terminal import progress_bar


def run_experiment(
    experiment: ExperimentLike,
    folder: str | os.PathLike[str],
    device: str | Backend = "auto",
    *,
    modules: Mapping[str, MakeModule] = {},
    overrides: Iterable[str] = (),
    workers: int | None = None,
    scheduler: Any = None,
) -> Path:
    """Train every run of a preset, a TOML file or a dict, and return the path of the report.

    `modules` adds models by name. Each makes a `torch.nn.Module` from its number of inputs.
    """
    plan, folder = load_experiment(experiment, overrides, modules), Path(os.path.realpath(folder))
    on_workers, device = dask.wanted(workers, scheduler), getattr(device, "name", str(device))
    # A cluster's workers may have GPUs where this machine has none.
    backend = training_backend(device if scheduler is None else "cpu")
    if scheduler is None:
        _check_memory(plan, backend)
    models = _check_models(plan, modules)
    with sole_writer(folder):
        manifest = _claim(folder, plan, models)
        print(f"device: {backend.description if scheduler is None else f'{device}, on workers'}")
        jobs = [
            Job(name, run, config_of(run, plan.problems.get(run.problem)), recipe_of(run))
            for name, run in manifest.runs.items()
        ]
        device = backend.name if scheduler is None else device
        with dask.connect(device, workers, scheduler) if on_workers else nullcontext() as client:
            datasets = _datasets(plan, folder, device, client)
            site = Site(folder, datasets, modules, device)
            kind: type[Workbench] = WindowBench if datasets else OperatorBench
            kind = FlowBench if plan.runs[0].is_flow_map else kind
            bench = kind(Site(folder, datasets, modules, backend.name))
            waiting = [job for job in jobs if not site.finished(job).exists()]
            resumed = sum(site.unfinished(job).exists() for job in waiting)
            print(
                f"runs: {len(jobs)}, of which {len(jobs) - len(waiting)} are finished and "
                f"{resumed} resume; follow them with: tensorboard --logdir {folder / 'tensorboard'}"
            )
            if client:
                _train_on_workers(client, partial(train_on_worker, kind, site), waiting, device)
            else:
                _train_here(bench, waiting)
        bench.collect(jobs, manifest)
        return write_report(folder, say=print)


def _check_memory(plan: Experiment, backend: Backend) -> None:
    sizes = (
        numbers_held(config_of(run, plan.problems.get(run.problem)), recipe_of(run))
        for run in plan.runs
    )
    if (size := 4 * max(sizes)) > (free := backend.get_free_bytes()):
        raise InputError(
            f"a run would need {size / 1e9:.3g} GB and {free / 1e9:.3g} GB is free: "
            "lower width, depth or batch_size"
        )


def _check_models(plan: Experiment, modules: Mapping[str, MakeModule]) -> dict[str, ModelNote]:
    """Make a small one of each kind, so that what cannot be trained is refused at once."""
    notes: dict[str, ModelNote] = {}
    for run in {(run.problem, run.model, run.coordinates): run for run in plan.runs}.values():
        config = config_of(run, plan.problems.get(run.problem))
        small = config.model_copy(update={"width": 2, "rank": 2})
        seeded = partial(_network, small, run.coordinates, modules.get(run.model))
        figures = signature(run.model, seeded) if run.model in modules else ()
        notes.setdefault(run.model, ModelNote(knows=seeded(0).knows, signature=figures))
    return notes


def _network(
    config: ModelConfig, coordinates: Coordinates, module: MakeModule | None, seed: int
) -> Any:
    return seeded_model(config, coordinates, seed, module).network


def _claim(folder: Path, plan: Experiment, models: dict[str, ModelNote]) -> Manifest:
    """Start in a new or empty folder, or take up this same experiment's, perhaps with more runs."""
    for draft in folder.glob(".run.json.*.partial"):  # from a kill before there was anything else
        draft.unlink()
    earlier = Manifest.earlier(folder)
    problems = {
        name: ProblemNote(
            equation=problem.spec.physics_name,
            tolerance=problem.spec.tolerance,
            fingerprint=problem.fingerprint,
            pictures=problem.pictures,
            caveat=problem.spec.caveat,
        )
        for name, problem in plan.problems.items()
    }
    manifest = Manifest(
        title=plan.title, judged_at=plan.judged_at, problems=problems, models=models,
        runs=named(plan.runs, earlier.runs if earlier else {}),
    )  # fmt: skip
    for difference in earlier.differences(manifest) if earlier else ():
        raise InputError(f"{folder} holds runs with other settings ({difference}): {REMEDY}")
    remove_drafts(folder)
    if not (earlier and earlier.problems.keys() >= problems.keys()):  # its rows may be another's
        (folder / DataError.file).unlink(missing_ok=True)
    manifest.write(folder)
    return manifest


def _datasets(plan: Experiment, folder: Path, device: str, client: Any) -> dict[str, Path]:
    paths = {}
    for name, problem in plan.problems.items():
        paths[name] = problem.stored or ((plan.data or folder / "data") / f"{name}.zarr").absolute()
        if not problem.stored:
            stored = (paths[name] / "zarr.json").exists() and len(solvers.open_dataset(paths[name]))
            needed = max(run.samples_needed for run in plan.runs if run.problem == name)
            spec = problem.spec.variant(samples=max(needed or problem.spec.samples, stored))
            with progress_bar(f"{name} data") as progress:
                solvers.generate(spec, paths[name], device, progress, scheduler=client)
    return paths


def _stacks(jobs: list[Job], device: str) -> list[list[Job]]:
    places = stacks([(job.config, job.recipe) for job in jobs], device)
    return [[jobs[place] for place in stack] for stack in places]


def _train_here(bench: Workbench, jobs: list[Job]) -> None:
    kinds: dict[str, list[Job]] = {}
    for job in jobs:
        kinds.setdefault(f"{job.config.equation} {job.run.model}", []).append(job)
    for label, alike in kinds.items():
        with progress_bar(f"{label} ×{len(alike)}") as progress:
            done = 0.0
            for stack in _stacks(alike, bench.backend.name):
                size = len(stack) / len(alike)
                bench.train(stack, lambda share: progress(done + share * size))  # noqa: B023
                done += size


def _train_on_workers(client: Any, train: Callable[..., int], jobs: list[Job], device: str) -> None:
    most = -(-len(jobs) // max(len(client.nthreads()), 1))  # so that every worker has some
    tasks = [
        [stack[place] for place in part]
        for stack in _stacks(jobs, "cuda" if device == "cuda" else "cpu")
        for part in np.array_split(range(len(stack)), -(-len(stack) // most))
    ]
    counts, done = dask.outcomes(client, train, tasks), 0
    with progress_bar("training") as progress, closing(counts):
        for count in counts:
            progress((done := done + count) / len(jobs))
