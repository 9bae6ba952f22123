"""An operator's training step against nested autograd on the same model."""

import copy
from itertools import islice

import pytest
import torch

import learn
from bench.timing import time_call
from learn.operators.sampler import POINTS_PER_FUNCTION, Points, ResidualSampler
from learn.training.loop import train_stack
from learn.training.trainee import Trainee

SIZE, STEPS, SPEED_UP = 512, 128, 3


def nested(model, sampler, steps, shared):
    """Points are drawn beforehand. Unless `shared`, the branch runs for each, as in the post."""
    draw, optimizer = sampler.draw(SIZE, 0, 0), torch.optim.Adam(model.parameters())
    tensors = draw.profiles.float(), *sampler.curves(draw.profiles, draw.place), *draw.points
    size = SIZE // POINTS_PER_FUNCTION
    if not shared:
        profiles = tensors[0].repeat_interleave(POINTS_PER_FUNCTION, 0)
        tensors, size = (profiles, *(part.reshape(-1, 1) for part in tensors[1:])), SIZE

    def loop():
        losses = []
        batches = zip(*(part.split(size) for part in tensors), strict=True)
        for profiles, start, bend, *points in islice(batches, steps):
            optimizer.zero_grad()
            _, change, diffusion = model.sides(profiles, Points(*points), start, bend)
            losses.append(
                ((change - diffusion) * model.network.emphasis(points[1])).square().mean()
            )
            losses[-1].backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 10)
            optimizer.step()
        return torch.stack(losses).detach().cpu().numpy()

    return loop


@pytest.mark.benchmark(group=f"operators, {STEPS} steps")
@pytest.mark.parametrize("network", ["mlp-branch", "conv-branch", "film"])
def test_operator_step(benchmark, backend, finished, network):
    steps, sampler = (
        STEPS if benchmark.enabled else 3,
        ResidualSampler(0.5, 51, torch.device(backend.name)),
    )
    first = learn.seeded_model(learn.ModelConfig(equation="heat", network=network), "physical", 0)
    first.network.begin(sampler)
    first.to(backend.name)

    def ours():
        recipe = learn.Recipe(steps=steps, batch_size=SIZE, weight_decay=0.0, clip=10.0)
        train_stack([run := Trainee(copy.deepcopy(first), sampler, recipe, 0)])
        return run.losses

    def theirs(steps, shared):
        return time_call(finished(nested(copy.deepcopy(first), sampler, steps, shared)))

    theirs(2, shared=True)
    seconds, expected = theirs(steps, shared=True)
    found = benchmark.pedantic(finished(ours), rounds=3, warmup_rounds=1)
    assert found[:10] == pytest.approx(expected[:10], rel=0.02)
    if benchmark.enabled:
        speed_up, posts = seconds / benchmark.stats["median"], theirs(8, shared=False)[0] / 8
        benchmark.extra_info |= {
            "nested time (s)": seconds,
            "speed-up": speed_up,
            "goal": SPEED_UP,
            "with a branch for each point": posts * steps / benchmark.stats["median"],
        }
        assert speed_up >= SPEED_UP
