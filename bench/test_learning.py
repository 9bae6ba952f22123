"""Training against a plain loop: the paper's runs, their sampler, and a sweep of small ones."""

import timeit
from collections import deque
from itertools import islice
from statistics import median

import pytest

import learn
import solvers
from bench.baselines.eager import train_eagerly
from bench.timing import time_call
from learn.experiments.experiment import config_of, load_experiment, recipe_of
from learn.training.adamw import AdamW
from learn.training.loop import train_stack
from learn.training.trainee import Trainee

SAMPLER_SHARE = 0.1  # the target, of one head's step; a batch in fact serves two
SPEED_UP = {"cpu": 2, "cuda": 5}
POINTS_TRAINED = 2**19  # in a race: long enough to learn, and a small part of a run
EQUAL = 1.05  # errors within this factor count as equal
BATCHES = 128  # enough to span whole draws

SWEEP_SPEED_UP = {"cpu": 3, "cuda": 10}
SWEEP_STEPS = 512

EXPERIMENTS = {
    f"{problem}-{size}": (preset, problem)
    for size, preset in {"default": "paper", "full": "paper-full"}.items()
    for problem in ("navier-stokes", "burgers")
}


def paper_run(name, network, backend):
    """Its config, recipe and sampler."""
    preset, problem = EXPERIMENTS[name]
    plan = load_experiment(preset)
    run = next(run for run in plan.runs if (run.problem, run.model) == (problem, network))
    data, window = solvers.solve(plan.problems[problem].spec), learn.Window(t_max=run.horizon)
    sampler = learn.Sampler(data, window, device=backend)
    return config_of(run, plan.problems[problem]), recipe_of(run), sampler


@pytest.mark.benchmark(group="training to equal in-window error")
@pytest.mark.parametrize("network", ["mlp", "fcn"])
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=[pytest.mark.quick] * (n == "navier-stokes-default"))
        for n in EXPERIMENTS
    ],
)
def test_training(benchmark, backend, finished, name, network):
    """Both start alike and see the same points. Only ours has to draw them."""
    config, whole, sampler = paper_run(name, network, backend)
    size, unseen = whole.batch_size, next(sampler.batches(2**15, seed=1))

    def recipe(steps):
        return whole.model_copy(update={"steps": steps})

    def fresh():
        return learn.paired_models(config, seed=0)[1].to(backend.name)

    def error(model):
        return float(
            (model(unseen.t, unseen.x).detach() - unseen.u).square().sum() / unseen.u.square().sum()
        )

    def ours(steps):
        learn.train([model := fresh()], sampler, recipe(steps), seed=0)
        return model

    steps = POINTS_TRAINED // size * (1 if backend.name == "cpu" else 4) if benchmark.enabled else 3
    batches = list(islice(sampler.batches(size, seed=0), steps))
    train_eagerly(fresh(), batches[:3], recipe(3))()
    their_seconds, theirs = time_call(finished(train_eagerly(fresh(), batches, recipe(steps))))
    target, needed = error(theirs), steps
    while error(ours(needed)) > EQUAL * target:
        needed += -(-steps // 10)
        assert needed <= 2 * steps, "it does not reach the plain loop's error"
    model = benchmark.pedantic(finished(ours, needed), rounds=2)
    assert error(model) <= EQUAL * target < 1 or not benchmark.enabled
    if benchmark.enabled:
        speed_up = their_seconds / benchmark.stats["median"]
        benchmark.extra_info |= {
            "case": f"{config.equation} {network}, {config.width} wide",
            "steps": needed,
            "RelMSE": error(model),
            "plain steps": steps,
            "plain RelMSE": target,
            "plain time (s)": their_seconds,
            "speed-up": speed_up,
            "goal": SPEED_UP[backend.name],
        }
        assert speed_up >= SPEED_UP[backend.name]


@pytest.mark.benchmark(group=f"sampler, {BATCHES} batches")
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_sampler(benchmark, backend, finished, name):
    config, recipe, sampler = paper_run(name, "mlp", backend)
    batches, model = sampler.batches(recipe.batch_size, seed=0), learn.Model(config, "ssv")
    with AdamW([Trainee(model.to(backend.name), sampler, recipe, 0)]) as optimizer:
        draw = finished(lambda: deque(islice(batches, BATCHES), maxlen=1))
        (last,) = benchmark.pedantic(draw, rounds=10, warmup_rounds=1)
        assert last.u.isfinite().all()
        if benchmark.enabled:
            update = finished(optimizer.step, [part[None] for part in model.examples(last)], 0.1)
            step = min(timeit.repeat(update, number=1, repeat=20))
            benchmark.extra_info["share of a step"] = share = (
                benchmark.stats["median"] / BATCHES / step
            )
            assert share <= SAMPLER_SHARE


@pytest.mark.benchmark(group="16 small runs")
@pytest.mark.parametrize("network", ["mlp", "fcn"])
@pytest.mark.parametrize(("width", "depth", "size"), [(32, 3, 256), (32, 4, 512), (64, 4, 512)])
def test_sweep(benchmark, backend, finished, network, width, depth, size):
    """Two learning rates, four seeds and both coordinates. Only ours has to draw its points."""
    data, steps = solvers.solve("bipolar-box"), SWEEP_STEPS if benchmark.enabled else 3
    sampler = learn.Sampler(data, learn.Window(t_max=0.5), device=backend)
    config = learn.ModelConfig(equation="burgers", network=network, width=width, depth=depth)
    unseen = next(sampler.batches(2**14, seed=99))

    def fresh(steps):
        return [
            Trainee(model.to(backend.name), sampler, recipe, seed)
            for rate in (1e-3, 2e-3)
            for recipe in [learn.Recipe(steps=steps, batch_size=size, learning_rate=rate)]
            for seed in range(4)
            for model in learn.paired_models(config, seed)
        ]

    def plain(runs):
        drawn = ([*islice(sampler.batches(size, run.seed), run.recipe.steps)] for run in runs)
        loops = [train_eagerly(r.model, b, r.recipe) for r, b in zip(runs, drawn, strict=True)]
        return finished(lambda: [loop() for loop in loops])

    def ours(steps):
        train_stack(runs := fresh(steps))
        return [run.model for run in runs]

    plain(fresh(3))(), ours(12)
    their_seconds, theirs = time_call(plain(fresh(steps)))
    models = benchmark.pedantic(finished(ours, steps), rounds=2)
    found, expected = (median(m.loss(unseen).item() for m in side) for side in (models, theirs))
    assert found <= EQUAL * expected
    if benchmark.enabled:
        speed_up = their_seconds / benchmark.stats["median"]
        benchmark.extra_info |= {
            "case": f"{network} {width}×{depth}, {size} points",
            "median loss": found,
            "plain median loss": expected,
            "plain time (s)": their_seconds,
            "speed-up": speed_up,
            "goal": SWEEP_SPEED_UP[backend.name],
        }
        assert speed_up >= SWEEP_SPEED_UP[backend.name]
