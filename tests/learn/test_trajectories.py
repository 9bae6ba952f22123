import numpy as np
import pytest
import torch
import zarr
from torch.utils.data import DataLoader

import learn
import solvers
from solvers import InputError


@pytest.mark.parametrize(
    ("method", "compression"), [("fork", False), ("fork", True), ("spawn", False)]
)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_read_every_item_once(steps, tmp_path, method, compression):
    data = solvers.generate(steps.spec.replace(compression=compression), tmp_path / "d.zarr")
    pairs, group = learn.Trajectories(data.path, frames=2), zarr.open_group(data.path)
    pairs[0]  # so that the workers inherit open maps
    loader = DataLoader(pairs, 3, shuffle=True, num_workers=2, multiprocessing_context=method)
    seen = []
    for batch in loader:
        for field, time, parameters, sample in zip(*batch.values(), strict=True):
            seen.append((int(sample), first := int(time[0] * 2)))
            assert np.array_equal(field, group["field"][int(sample), first : first + 2])
            assert np.allclose(parameters, group["parameters"][int(sample)])
    assert sorted(seen) == [(sample, first) for sample in range(7) for first in (0, 1)]


def test_strides_and_whole_trajectories(steps):
    assert learn.Trajectories(steps)[-1]["field"].shape == steps.frames(6).shape
    ends = learn.Trajectories(steps, frames=2, stride=2, samples=[5, 1])
    assert [(item["time"].tolist(), item["sample"]) for item in ends] == [([0, 1], 5), ([0, 1], 1)]
    ends[0]["field"].zero_()
    assert np.array_equal(ends[0]["field"], steps.frames(5)[::2])


def test_a_split_shares_no_sample(steps):
    frames = learn.Trajectories(steps, frames=1)
    train, test = ({int(item["sample"]) for item in part} for part in frames.split(0.7, 0.3))
    assert (len(train), train ^ test) == (5, set(range(7)))
    assert train != set(frames.split(0.7, 0.3, seed=1)[0].samples)
    item = frames.split(0.7, 0.3)[1][-1]
    assert np.allclose(item["parameters"], list(steps.parameters(item["sample"]).values()))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda data: learn.Trajectories(data, frames=4), "do not fit"),
        (lambda data: learn.Trajectories(data, frames=0), "do not fit"),
        (lambda data: learn.Trajectories(data, samples=[7]), "no sample 7"),
        (lambda data: learn.Trajectories(data).split(0.5, 0.6), "add up to 1"),
        (lambda data: learn.Trajectories(data).split(0.99, 0.01), "too few"),
    ],
)
def test_bad_requests_are_refused(steps, call, cause):
    with pytest.raises(InputError, match=cause):
        call(steps)


def test_prefetched_batches_arrive_in_order_on_the_device(steps, device):
    batches = list(learn.prefetch(DataLoader(learn.Trajectories(steps), 2), device))
    fields = torch.cat([batch["field"] for batch in batches])
    assert fields.device.type == device
    assert np.array_equal(fields.cpu(), [steps.frames(sample) for sample in range(7)])


@pytest.mark.parametrize("samples", [[True, False, True], [0.7, 1.9], 3, [[0, 1]]])
def test_samples_are_whole_numbers(steps, samples):
    with pytest.raises(solvers.InputError, match="list of sample numbers"):
        learn.Trajectories(steps, samples=samples)
