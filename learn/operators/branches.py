"""The three branches of *Operator Learning: The Right Way*, for any domain.

Each takes profiles (functions, sensors), flat, to a trunk's γ and β (functions, depth, 2, width).
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from learn.models.base import ModelConfig
from learn.operators.convolutions import CHANNELS, Convolutions

EMBEDDING = 32
FILM_SCALE = 0.05  # larger steps in γ and β saturate the trunk
PROFILES_SEEN = 512
COMPONENTS = 128  # that are kept of a profile on an unbounded domain


class Whitened(nn.Module):
    """A body's response less that to a profile of zero, in fixed units that even out its spread.

    Without it, all that tells profiles apart is so faint that training stalls for long.
    """

    units: Tensor

    def __init__(self, body: nn.Module, responses: int, outputs: int, floor: float) -> None:
        super().__init__()
        self.body, self.outputs = body, outputs
        self._floor = floor  # as a share of the largest spread
        self.register_buffer("units", torch.zeros(responses, outputs))

    def forward(self, profiles: Tensor) -> Tensor:
        return self._response(profiles) @ self.units

    @torch.no_grad()
    def fit(self, profiles: Tensor) -> None:
        response = self._response(profiles.to(self.units)) / len(profiles) ** 0.5
        _, spreads, axes = torch.linalg.svd(response, full_matrices=False)
        self.units.copy_((1.5 * axes.T / (spreads + self._floor * spreads[0]))[:, : self.outputs])

    def _response(self, profiles: Tensor) -> Tensor:
        responses = self.body(nn.functional.pad(profiles, (0, 0, 0, 1)))
        return responses[:-1] - responses[-1]


def principal_components(config: ModelConfig) -> Whitened:
    count = config.sensors**config.physics.dimensions
    return Whitened(nn.Identity(), count, min(count, COMPONENTS if config.box else count), 0.1)


def _convolutions(config: ModelConfig) -> Whitened:
    return Whitened(Convolutions(config), CHANNELS[-1], CHANNELS[-1], floor=0.05)


class Branch(nn.Module):
    def __init__(self, config: ModelConfig, encoder: Whitened, *head: nn.Module) -> None:
        super().__init__()
        self.shape = config.depth, 2, config.width
        self.encoder, self.head = encoder, nn.Sequential(*head)

    def fit(self, profiles: Tensor) -> None:
        self.encoder.fit(profiles[:PROFILES_SEEN])


class Embedding(Branch):
    """Its 32 outputs join the trunk's inputs, which shifts the trunk's first layer."""

    def __init__(self, config: ModelConfig, encoder: Whitened, *head: nn.Module) -> None:
        joining = nn.Linear(EMBEDDING, config.width, bias=False)
        super().__init__(config, encoder, *head, nn.LayerNorm(EMBEDDING), joining)

    def forward(self, profiles: Tensor) -> Tensor:
        depth, _, width = self.shape
        shift = self.head(self.encoder(profiles))
        return nn.functional.pad(shift, (width, 2 * (depth - 1) * width)).view(-1, *self.shape)


class MlpBranch(Embedding):
    def __init__(self, config: ModelConfig) -> None:
        encoder = principal_components(config)
        sizes = pairwise([encoder.outputs, *[64] * 4])
        hidden = (part for pair in sizes for part in (nn.Linear(*pair), nn.GELU()))
        super().__init__(config, encoder, *hidden, nn.Linear(64, EMBEDDING))


class ConvBranch(Embedding):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, _convolutions(config), nn.Linear(CHANNELS[-1], EMBEDDING))


class FilmBranch(Branch):
    """It scales and shifts every layer of the trunk."""

    def __init__(self, config: ModelConfig) -> None:
        last, encoder = nn.Linear(128, 2 * config.depth * config.width), _convolutions(config)
        super().__init__(config, encoder, nn.Linear(CHANNELS[-1], 128), nn.GELU(), last)

    def forward(self, profiles: Tensor) -> Tensor:
        return FILM_SCALE * self.head(self.encoder(profiles)).view(-1, *self.shape)
