"""Checkpoints: safetensors files, which hold data alone and so run no code when they load."""

import json
import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from zlib_ng import zlib_ng

from learn.devices import training_backend
from learn.flows.model import FlowMap
from learn.models.base import MakeModule, ModelConfig
from learn.models.model import BUILT_IN, Model, new_model
from learn.operators.model import Operator
from solvers.backends import Backend
from solvers.errors import InputError
from solvers.files import staged

FORMAT_VERSION = 2
RECORD = "record."  # starts the names of tensors that are no part of the model


class Checkpoint(NamedTuple):
    path: Path
    header: dict[str, Any]
    weights: dict[str, Tensor]
    record: dict[str, Tensor]

    def model(self, module: MakeModule | None = None) -> Any:
        try:
            config = ModelConfig.parse(self.header["config"], str(self.path))
            ours = config.network in BUILT_IN
            # On "meta" it allocates nothing until the weights prove the sizes.
            with torch.random.fork_rng(devices=[]), torch.device("meta") if ours else nullcontext():
                model = new_model(config, self.header["coordinates"], module)
            model.load_state_dict(self.weights, assign=ours)
        except (KeyError, TypeError, RuntimeError) as error:
            fault = "does not fit this module" if module else "is damaged"
            raise InputError(f"{self.path} {fault}") from error
        return model


def save_model(
    model: Model | Operator | FlowMap,
    path: str | os.PathLike[str],
    run: Mapping[str, Any] | None = None,
    record: Mapping[str, Tensor] | None = None,
) -> None:
    """`run` and `record` are the settings and the course of the training that made it."""
    header = {
        "format": FORMAT_VERSION,
        "config": model.config.model_dump(),
        "coordinates": model.coordinates,
        "run": run,
    }
    given = model.state_dict() | {RECORD + name: value for name, value in (record or {}).items()}
    tensors = {name: torch.empty(v.shape, dtype=v.dtype).copy_(v) for name, v in given.items()}
    header["checksum"] = _checksum(header, tensors)
    with staged(Path(path)) as draft:
        draft.write_bytes(save(tensors, {"selfsim": json.dumps(header)}))


def read_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    if not Path(path).is_file():
        raise InputError(f"no such checkpoint file: {path}")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["selfsim"])
            if header["format"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer selfsim: upgrade to read it")
            # Cloned, or the model would lean on a map of a file that may change under it.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, json.JSONDecodeError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is not a selfsim checkpoint, or is damaged") from error
    checksum = header.pop("checksum", None)
    if (header["format"], checksum) != (1, None) and checksum != _checksum(header, tensors):
        raise InputError(f"{path} is damaged: it does not match its checksum")
    record = {n.removeprefix(RECORD): tensors.pop(n) for n in [*tensors] if n.startswith(RECORD)}
    return Checkpoint(Path(path), header, tensors, record)


def load_model(
    checkpoint: str | os.PathLike[str],
    device: str | Backend = "auto",
    module: MakeModule | None = None,
) -> Any:
    """A `Model`, `Operator` or `FlowMap`. A user's own network needs the `module` that made it."""
    model = read_checkpoint(checkpoint).model(module)
    if not all(weight.isfinite().all() for weight in model.parameters()):
        raise InputError(f"{checkpoint} is from a run that diverged: its weights are not finite")
    return model.to(training_backend(device).name)


def _checksum(header: dict[str, Any], tensors: dict[str, Tensor]) -> int:
    checksum = zlib_ng.crc32(json.dumps(header, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib_ng.crc32(f"{name}{tensor.dtype}{[*tensor.shape]}".encode(), checksum)
        checksum = zlib_ng.crc32(tensor.flatten().view(torch.uint8).numpy().data, checksum)
    return checksum
