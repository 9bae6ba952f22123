"""One device for both PyTorch and the solvers."""

import torch

from solvers.backends import Backend, select_backend
from solvers.errors import InputError


def training_backend(device: str | Backend = "auto") -> Backend:
    """The solvers' back end for `device`, provided PyTorch can use it. Its name suits PyTorch."""
    usable = torch.cuda.is_available()
    backend = select_backend("cpu" if device == "auto" and not usable else device)
    if backend.name == "cuda" and not usable:
        raise InputError("device cuda was asked for, but this build of PyTorch cannot use the GPU")
    return backend
