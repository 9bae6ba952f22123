"""The training loop. Runs of one shape go through it together, as a stack."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learn.models.base import ModelConfig
from learn.models.model import NETWORKS, Model
from learn.sampler import Sampler, batches_per_draw, mixed_seed
from learn.training import lbfgs
from learn.training.adamw import AdamW
from learn.training.lbfgs import Lbfgs
from learn.training.marquardt import LevenbergMarquardt
from learn.training.trainee import Recipe, Trainee
from solvers.errors import InputError

SECONDS_BETWEEN_PAUSES = 0.5
CURVE_POINTS = 200
# Numbers that a stack may hold in weights, gradients and activations, and runs that it may have.
STACK_ROOM = {"cpu": (2**26, 64), "cuda": (2**29, 256)}


def train(
    models: Sequence[Model],
    sampler: Sampler,
    recipe: Recipe,
    seed: int,
    progress: Callable[[float], None] = lambda share: None,
) -> np.ndarray:
    """Train in place, on the sampler's device, and return the losses (step, model).

    Every model gets the very same batches and settings: this is the paper's fair protocol.
    """
    trainees = [Trainee(model, sampler, recipe, seed) for model in models]

    def pause() -> None:
        progress(sum(len(each.losses) for each in trainees) / (len(models) * recipe.total))

    for places in stacks([(model.config, recipe) for model in models], sampler.device.type):
        train_stack([trainees[place] for place in places], pause)
    return np.stack([trainee.losses for trainee in trainees], axis=1)


def stacks(runs: Iterable[tuple[ModelConfig, Recipe]], device: str) -> list[list[int]]:
    """The places of those that can train together."""
    alike: dict[tuple[ModelConfig, Recipe], list[int]] = {}
    for place, (config, recipe) in enumerate(runs):
        shape = config, recipe.model_copy(update={"learning_rate": 1})
        alike.setdefault(shape, []).append(place)
    found, (room, most) = list[list[int]](), STACK_ROOM[device]
    for (config, recipe), places in alike.items():
        stackable = config.network in NETWORKS and NETWORKS[config.network].stacks
        size = max(min(room // numbers_held(config, recipe), most), 1) if stackable else 1
        found += [part.tolist() for part in np.array_split(places, -(-len(places) // size))]
    return found


def numbers_held(config: ModelConfig, recipe: Recipe) -> int:
    """About how many a perceptron's run needs at once."""
    weights = 2 * config.width * (config.width * config.depth + config.rank)
    return 8 * weights + recipe.batch_size * (config.width * config.depth + 16)


def train_stack(stack: Sequence[Trainee], pause: Callable[[], None] = lambda: None) -> None:
    """From where they are to the end. At each pause, and at the end, they are up to date."""
    first = stack[0]
    recipe, start, device = first.recipe, len(first.losses), first.sampler.device
    for trainee in stack:
        learns, given = trainee.model.config.equation, trainee.sampler.equation
        if learns != given:
            raise InputError(f"a {learns} model cannot learn {given} data")
        if not start:
            trainee.model.network.begin(trainee.sampler)
        trainee.model.to(device)

    log, network = _Log(stack), first.model.network
    kind = LevenbergMarquardt if network.few_weights else AdamW
    phases: list[tuple[Any, int, range]] = [
        (kind, recipe.batch_size, range(start, recipe.steps)),
        (Lbfgs, lbfgs.BATCH_SIZE, range(max(start, recipe.steps), recipe.total)),
    ]
    due, stride = time.monotonic() + SECONDS_BETWEEN_PAUSES, curve_stride(recipe.total)
    for kind, size, steps in (phase for phase in phases if phase[2]):
        on_gpu = [device] * (device.type == "cuda")
        with torch.random.fork_rng(on_gpu), torch.enable_grad(), kind(stack) as optimizer:
            for step, examples in zip(steps, _examples(stack, size, steps.start), strict=False):
                if network.random:
                    _reseed(mixed_seed(first.seed, step, 0), device)
                log.note(step, optimizer.step(examples, recipe.decay_at(step)))
                if first.validate and ((step + 1) % stride == 0 or step + 1 == recipe.total):
                    optimizer.hand_back()
                    log.validate(step)
                if step == steps[-1] or time.monotonic() > due:
                    optimizer.hand_back()
                    hopeless = log.hand_back(step)
                    pause()
                    due = time.monotonic() + SECONDS_BETWEEN_PAUSES
                    if hopeless:
                        return
    for trainee in stack:
        trainee.model.network.end(trainee.sampler)


def curve_stride(steps: int) -> int:
    """The steps from one point of a curve to the next."""
    return -(-steps // CURVE_POINTS)


class _Log:
    """A stack's curves (step, run), on its device so that no step waits for the host."""

    def __init__(self, stack: Sequence[Trainee]) -> None:
        self._stack, first = stack, stack[0]
        shape, device = (first.recipe.total, len(stack)), first.sampler.device
        self._curves: dict[str, Tensor] = defaultdict(
            partial(torch.full, shape, torch.nan, device=device)
        )
        for name, known in first.curves.items():
            earlier = np.stack([trainee.curves[name] for trainee in stack], axis=1)
            self._curves[name][: len(known)] = torch.from_numpy(earlier)

    def note(self, step: int, figures: Mapping[str, Tensor]) -> None:
        for name, values in figures.items():
            self._curves[name][step] = values

    def validate(self, step: int) -> None:
        for run, trainee in enumerate(self._stack):
            for name, value in trainee.validate(trainee.model).items():  # type: ignore[misc]
                self._curves[name][step, run] = value

    def hand_back(self, step: int) -> bool:
        """Returns whether every run has diverged, which ends them all."""
        hopeless = not self._curves["loss"][step].isfinite().any()
        for name, curve in self._curves.items():
            taken = (curve if hopeless else curve[: step + 1]).cpu().numpy()
            for trainee, own in zip(self._stack, taken.T, strict=True):
                trainee.curves[name] = own
        return hopeless


def _reseed(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def _examples(stack: Sequence[Trainee], size: int, start: int) -> Iterator[tuple[Tensor, ...]]:
    """For each step from `start` on, what the networks learn from, with a first axis of runs."""
    steps = batches_per_draw(size)
    first, skipped = divmod(start, steps)
    by_step = partial(torch.unflatten, dim=0, sizes=(steps, -1))
    for number in count(first):
        sources = {(each.sampler, each.seed) for each in stack}
        drawn = {(sampler, seed): sampler.draw(size, seed, number) for sampler, seed in sources}
        examples = [
            each.model.examples(drawn[each.sampler, each.seed], each.sampler) for each in stack
        ]
        parts = [torch.stack([*map(by_step, part)], 1) for part in zip(*examples, strict=True)]
        yield from islice(zip(*parts, strict=True), skipped, None)
        skipped = 0
