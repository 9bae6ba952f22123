"""Arrays as tensors and back, with no copy."""

import torch

from solvers.backends import Array, Backend
from solvers.data.dataset import Dataset


def frames_tensor(dataset: Dataset, sample: int = 0) -> torch.Tensor:
    """One sample's stored values (time, space…), sharing the mapped file or the GPU's memory.

    Writing to the tensor of a dataset on disk changes a private copy of the page, never the file.
    """
    return as_tensor(dataset.frames(sample))


def as_tensor(array: Array) -> torch.Tensor:
    return torch.from_dlpack(array)


def as_array(tensor: torch.Tensor, backend: Backend) -> Array:
    return backend.xp.from_dlpack(tensor)
