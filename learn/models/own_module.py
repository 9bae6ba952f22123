"""A user's own network, and what it takes for its comparison and its checkpoints to be right."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from learn.models.base import MakeModule, Network
from solvers.errors import InputError

PROBES = 8


class OwnModule(Network):
    """Any module from (points, features) to (points, 1)."""

    random = True

    def __init__(self, make: MakeModule, features: int) -> None:
        super().__init__()
        if isinstance(make, nn.Module):
            raise InputError(
                "give a class or function that makes a module, since each run needs one"
            )
        self.module = make(features)
        for part in self.module.modules():  # so that a tensor such as random features is saved too
            for name, value in [*vars(part).items()]:
                if isinstance(value, Tensor) and not value.requires_grad:
                    delattr(part, name)
                    part.register_buffer(name, value)
        if not (weights := [w for w in self.module.parameters() if w.requires_grad]):
            raise InputError(f"{type(self.module).__name__} has no weights to train")
        self._probes = torch.linspace(0.1, 2, PROBES * features).view(1, PROBES, -1).to(weights[0])
        self.eval().probe()  # which also gives lazy layers their weights

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2)
        values = self.module(rows)
        if values.shape not in ((len(rows),), (len(rows), 1)):
            raise InputError(
                f"a module gives one value for each point, but for inputs {tuple(rows.shape)} "
                f"{type(self.module).__name__} gave {tuple(values.shape)}"
            )
        return values.reshape(inputs.shape[:-1])

    @torch.no_grad()
    def probe(self) -> Tensor:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return self(self._probes).flatten().nan_to_num()


@torch.no_grad()
def signature(name: str, seeded: Callable[[int], OwnModule]) -> tuple[float, ...]:
    """Figures that an edit of the module would change. It is refused if it cannot be compared."""
    first, twin, other = seeded(0), seeded(0), seeded(1)
    if {*map(id, first.parameters())} & {*map(id, twin.parameters())}:
        raise InputError(f"module {name} must be made anew by each call, with weights of its own")
    if not all(map(torch.equal, first.state_dict().values(), twin.state_dict().values())):
        raise InputError(f"module {name} must take its random numbers from PyTorch, for the seed")
    generator = torch.Generator().manual_seed(0)
    for weight in first.parameters():  # or a layer that starts at zero would hide the rest
        weight.add_(torch.randn(weight.shape, generator=generator).to(weight) / 8)
    other.load_state_dict(first.state_dict())
    if not torch.allclose(first.probe(), other.probe()):
        raise InputError(f"module {name} keeps random numbers outside its weights and buffers")
    return sum(map(torch.numel, first.parameters())), *first.train().probe().tolist()
