"""An operator that is linear in the profile, as the heat equation's is."""

import torch
from torch import Tensor

from learn.models.base import ModelConfig
from learn.operators.networks import OperatorNetwork, log_time
from learn.operators.profiles import inverse_laplacian, principal_modes
from learn.operators.sampler import EARLY, Draw, Points, ResidualSampler

MODES = 16
GRID = 256  # places and times, for the last layer
FAINTEST = 3e-4  # of the first mode: a user's profile may hold far more of a mode than a drawn one


class LinearOperator(OperatorNetwork):
    """The trunk has an output for each principal mode of the training profiles.

    So each point gives the mean squared residual over all profiles, with none drawn.
    """

    knows = f"{OperatorNetwork.knows}; that the equation is linear"
    settings = tuple(key for key in OperatorNetwork.settings if key != "functions")
    defaults = OperatorNetwork.defaults | {"length_scale": 0.2, "width": 384, "depth": 3}
    defaults |= {"steps": 4000, "learning_rate": 7e-4}
    fading, tolerance = 100.0, 0.01
    modes: Tensor
    deviations: Tensor

    def __init__(self, config: ModelConfig) -> None:
        count = min(MODES, config.sensors - 2)
        super().__init__(config, features=4, outputs=count)
        self.register_buffer("modes", torch.zeros(count, config.sensors, dtype=torch.float64))
        self.register_buffer("deviations", torch.ones(count))

    def begin(self, sampler: ResidualSampler) -> None:  # type: ignore[override]
        found = principal_modes(sampler.length_scale, sampler.sensors)
        deviations, modes = (part[: len(self.modes)] for part in found)
        self.modes.copy_(torch.tensor(modes * (deviations > 0)[:, None]))
        self.deviations.copy_(torch.tensor(deviations.clip(FAINTEST * deviations[0])))

    def end(self, sampler: ResidualSampler) -> None:  # type: ignore[override]
        """The last layer that minimises the residual in the norm that bounds the error."""
        draw = sampler.grid(GRID)
        profiles, jets, mix, targets = self.examples(draw, sampler)
        tau = draw.points.tau
        weight = (tau + EARLY).clamp(max=0.5).sqrt() / self.emphasis(tau)  # √Δτ
        norm = torch.tensor(inverse_laplacian(draw.points.x[0].cpu().numpy()), device=tau.device)
        arrays = mix * weight[:, None], targets * weight[..., None], norm.double()
        self.trunk.solve_last_layer(jets, self.film(profiles), *arrays)

    def features(self, profiles: Tensor, points: Points) -> list[Tensor]:
        """The layers at the ends are self-similar, in distance over √τ."""
        layers = [torch.tanh(d / (4 * points.tau + 1e-4).sqrt()) for d in (points.x, 1 - points.x)]
        return [4 * points.x - 2, 2 * log_time(points.tau), *(2 * layer - 1 for layer in layers)]

    def correction(self, profiles: Tensor, points: Points) -> Tensor:
        outputs = self.trunk(torch.stack(self.features(profiles, points), -1), self.film(profiles))
        amounts = profiles @ self.modes.T.to(profiles) / self.deviations
        return self.envelope(profiles, points) * (outputs * amounts[:, None]).sum(-1)

    def _starts(self, draw: Draw, sampler: ResidualSampler) -> Tensor:
        return sampler.shared_curves(self.modes * self.deviations[:, None], draw.place)
