"""A dataset as a `torch.utils.data.Dataset`, and its batches on the training device."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import index
from typing import Self

import numpy as np
import torch

from learn.devices import training_backend
from solvers.api import open_dataset
from solvers.backends import Backend
from solvers.data.dataset import Dataset
from solvers.errors import InputError

Item = dict[str, torch.Tensor]


class Trajectories(torch.utils.data.Dataset[Item]):
    """Each item is `frames` frames of one sample, `stride` apart; by default, all that fit.

    Its keys are "field" (time, space…) in the stored variables, "time", "parameters" and "sample".
    """

    def __init__(
        self,
        data: Dataset | str | os.PathLike[str],
        frames: int | None = None,
        stride: int = 1,
        samples: Sequence[int] | None = None,
    ) -> None:
        self.data = data if isinstance(data, Dataset) else open_dataset(data)
        stored = len(self.data.times)
        if index(stride) < 1 or not (frames is None or 0 <= (index(frames) - 1) * stride < stored):
            raise InputError(f"{frames} frames with stride {stride} do not fit in {stored}")
        self._stride, self._frames = stride, frames or (stored - 1) // stride + 1
        self._starts = stored - (self._frames - 1) * stride if frames else 1

        self.samples = np.arange(len(self.data)) if samples is None else np.array(samples)
        if self.samples.ndim != 1 or (self.samples.size and self.samples.dtype.kind not in "iu"):
            raise InputError("samples is a list of sample numbers; for a mask, use np.flatnonzero")
        for sample in self.samples[(self.samples < 0) | (self.samples >= len(self.data))][:1]:
            raise InputError(f"there is no sample {sample}: the dataset has {len(self.data)}")
        # Read now, so that an unfinished dataset fails before the training starts.
        self._parameters = self.data.table("parameters", self.samples).astype(self.data.spec.dtype)
        self._times = self.data.times.astype(self.data.spec.dtype)

    def __len__(self) -> int:
        return len(self.samples) * self._starts

    def __getitem__(self, number: int) -> Item:
        place, first = divmod(range(len(self))[number], self._starts)
        sample = int(self.samples[place])
        frames = slice(first, first + (self._frames - 1) * self._stride + 1, self._stride)
        # Copies, so that a transform in place cannot change what the next epoch reads.
        return {
            "field": torch.from_numpy(self.data.host_frames(sample, frames).copy()),
            "time": torch.from_numpy(self._times[frames].copy()),
            "parameters": torch.from_numpy(self._parameters[place].copy()),
            "sample": torch.from_numpy(np.array(sample)),
        }

    def split(self, *shares: float, seed: int = 0) -> list[Self]:
        """Parts with these shares of the samples, at random. No sample is in two of them."""
        if min(shares, default=0) <= 0 or abs(sum(shares) - 1) > 1e-9:
            raise InputError(f"shares must be above 0 and add up to 1, not {shares}")
        shuffled = np.random.default_rng(seed).permutation(np.unique(self.samples))
        ends = np.round(np.cumsum(shares) * len(shuffled)).astype(int)
        parts = []
        for chosen in np.split(shuffled, ends[:-1]):
            if not chosen.size:
                raise InputError(f"{len(shuffled)} sample(s) are too few for the shares {shares}")
            part, kept = copy.copy(self), np.isin(self.samples, chosen)
            part.samples, part._parameters = self.samples[kept], self._parameters[kept]
            parts.append(part)
        return parts


def prefetch(
    batches: Iterable[Mapping[str, torch.Tensor]], device: str | Backend = "auto"
) -> Iterator[Item]:
    """The batches on the device. On a GPU, each is copied while the one before is in use."""
    if training_backend(device).name == "cpu":
        yield from map(dict, batches)
        return
    stream, waiting = torch.cuda.Stream(), list[tuple[Item, torch.cuda.Event]]()

    def hand_over() -> Item:
        batch, copied = waiting.pop(0)
        torch.cuda.current_stream().wait_event(copied)
        for tensor in batch.values():  # or the copy stream could reuse its memory too soon
            tensor.record_stream(torch.cuda.current_stream())
        return batch

    for batch in batches:
        with torch.cuda.stream(stream):
            moved = {k: v.pin_memory().to("cuda", non_blocking=True) for k, v in batch.items()}
        waiting.append((moved, stream.record_event()))
        if len(waiting) > 1:
            yield hand_over()
    while waiting:
        yield hand_over()
