"""An operator network together with its units, and with checks on what it is asked."""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from learn.models.base import POINTS_PER_PASS, ModelConfig, tolerance_of
from learn.operators import networks
from learn.operators.linear import LinearOperator
from learn.operators.networks import Cooling, OneProfile, OperatorNetwork, derivatives, watched
from learn.operators.profiles import inverse_laplacian, through
from learn.operators.sampler import DIFFUSIVITY, LATEST, TEMPERATURE, Draw, Points, ResidualSampler
from solvers.errors import InputError
from solvers.points import physical_points, real_array, real_number

OPERATORS: dict[str, type[OperatorNetwork]] = {
    "cooling": Cooling,
    "one-profile": OneProfile,
    "mlp-branch": networks.WithMlp,
    "conv-branch": networks.WithConvolutions,
    "film": networks.WithFilm,
    "linear-operator": LinearOperator,
}
JUDGED_UNTIL = 0.5  # in τ
TRAINED_PEAKS = 0.1, 1.0  # of u. The equation is linear, so others are scaled into these.
ROUNDING = 1e-6  # of values that may have been float32


class Operator(nn.Module):
    """T_t = κ T_xx on [0, 1] with T = T_s at both ends, or Newton's cooling."""

    coordinates = "physical"

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, self.network = config, OPERATORS[config.network](config)

    def examples(self, draw: Draw, sampler: ResidualSampler) -> tuple[Tensor, ...]:
        return self.network.examples(draw, sampler)

    def points(self, x: ArrayLike, tau: ArrayLike, rate: float = 1, ambient: float = 0) -> Points:
        """In one row. u does not depend on κ or T_s, so those are kept to their trained range."""
        inputs = np.clip([math.log(rate, DIFFUSIVITY), ambient / TEMPERATURE], -1, 1)
        arrays = np.array(np.broadcast_arrays(x, np.minimum(tau, LATEST), *inputs))
        return Points(*torch.tensor(arrays).to(next(self.parameters())).reshape(4, 1, -1))

    @torch.no_grad()
    def solution(self, profile: np.ndarray, x: np.ndarray, points: Points) -> np.ndarray:
        """u from one profile's values at the sensors, flat. `x` is the points', unrounded."""
        given, size = (
            torch.tensor(profile[None]).to(points.x),
            POINTS_PER_PASS[points.x.device.type],
        )
        parts = zip(*(each.split(size, 1) for each in points), strict=True)
        found = torch.cat([self.network.correction(given, Points(*part))[0] for part in parts])
        start = through(profile)(np.ravel(x))
        return self.network.fade(points.tau)[0].cpu().numpy() * start + found.cpu().numpy()

    def sides(self, profiles: Tensor, points: Points, start: Tensor, bend: Tensor) -> Tensor:
        """u, u_τ and what the equation says that is, by autograd. `bend` is u₀″ at the points."""
        network, points = self.network, watched(points)
        fade, _, fading, _ = derivatives(network.fade(points.tau), points)
        value, _, rate, curve = derivatives(network.correction(profiles, points), points)
        value = value + fade * start
        return torch.stack(
            [value, rate + fading * start, curve + fade * bend - network.decay * value]
        )

    def error_bound(self, profile: np.ndarray, rate: float = 1, ambient: float = 0) -> float:
        """On the relative L² error up to τ = 0.5, or 8 in cooling, from the residual alone."""
        count, cooling = 4 * len(profile), len(profile) == 1
        edges = (LATEST if cooling else JUDGED_UNTIL) * np.linspace(0, 1, 25) ** 4
        x, spline = (np.arange(count) + 0.5) / count, through(profile)
        points = self.points(x, (edges[1:, None] + edges[:-1, None]) / 2, rate, ambient)
        curves = (np.tile(spline(x, order), len(edges) - 1)[None] for order in (0, 2))
        with torch.enable_grad():
            arrays = (torch.tensor(each).to(points.x) for each in (profile[None], *curves))
            given, start, bend = arrays
            sides = self.sides(given, points, start, bend).detach()
        value, change, diffusion = sides.cpu().double().view(3, -1, count).numpy()
        errors = (change - diffusion) @ (np.eye(count) if cooling else inverse_laplacian(x))
        error, size = np.square([errors, value]).sum(axis=2) @ np.diff(edges)
        return float(np.sqrt(error / size))

    def predict(
        self,
        t: ArrayLike,
        x: ArrayLike | None = None,
        *,
        initial: ArrayLike | None = None,
        diffusivity: float = 1.0,
        ambient: float = 0.0,
        tolerance: float | None = None,
    ) -> np.ndarray:
        """Temperatures at times and points, which broadcast against each other.

        `initial` is equally spaced values from x = 0 to 1. For cooling it is one temperature,
        `diffusivity` is the rate k, and there is no x.
        """
        cooling = isinstance(self.network, Cooling)
        if (x is None) != cooling:
            raise InputError("a body that cools has no x" if cooling else "give the points x")
        t, x = physical_points(1, t, 0.5 if x is None else x, None)
        if (t < 0).any() or (abs(x - 0.5) > 0.5 + ROUNDING).any():
            raise InputError("t must be 0 or more, and x within 0 to 1")
        diffusivity, x = real_number(diffusivity, "diffusivity", above=0), x.clip(0, 1)
        ambient, tolerance = real_number(ambient, "ambient"), tolerance_of(tolerance, self.network)
        profile = self._profile(initial, ambient, tolerance)
        peak = abs(profile).max()
        if not (peak and t.size):
            return np.full(t.shape, float(ambient))

        scale = peak / np.clip(peak, *TRAINED_PEAKS)
        if isinstance(self.network, OneProfile):
            scale = self._multiple_of_own(profile)
        profile, seen = profile / scale, ambient
        if cooling and max(abs(ambient), abs(ambient + TEMPERATURE * profile[0])) > TEMPERATURE:
            seen = -TEMPERATURE * profile[0] / 2  # so that T₀ and T_s are in their trained range
        if not (bound := self.error_bound(profile, diffusivity, seen)) <= tolerance:
            raise InputError(
                f"this profile is too rough for the model, or unlike those it learned: its "
                f"error could reach {bound:.1%}, and the tolerance is {tolerance:.1%}"
            )
        points = self.points(x, diffusivity * t, diffusivity, seen)
        values = self.solution(profile, x, points).reshape(t.shape)
        return ambient + TEMPERATURE * scale * values

    def _profile(self, initial: ArrayLike | None, ambient: float, tolerance: float) -> np.ndarray:
        """u at the sensors."""
        if initial is None and isinstance(self.network, OneProfile):
            return self.network.profile.cpu().numpy()
        cooling = isinstance(self.network, Cooling)
        values = np.zeros(0) if initial is None else real_array(initial, "initial")
        if not (values.size == 1 if cooling else values.ndim == 1 and values.size > 2):
            wanted = "one temperature" if cooling else "3 or more equally spaced temperatures"
            raise InputError(
                f"initial is {wanted}, not {'None' if initial is None else values.shape}"
            )
        u = (values.ravel() - ambient) / TEMPERATURE
        if cooling:
            return u
        if abs(u[[0, -1]]).max() * TEMPERATURE > ROUNDING * abs(values).max():
            raise InputError(
                f"initial breaks the boundary conditions: its ends are {values[0]:g} and "
                f"{values[-1]:g}, and both must be the ambient {ambient:g}"
            )
        profile = through(u)(np.linspace(0, 1, self.config.sensors))
        u[[0, -1]] = profile[[0, -1]] = 0
        lost = np.linalg.norm(through(profile)(np.linspace(0, 1, len(u))) - u)
        if lost > tolerance * np.linalg.norm(u):
            raise InputError(
                f"this profile is too rough for the model's {len(profile)} sensors, which miss "
                f"{lost / np.linalg.norm(u):.1%} of it"
            )
        return profile

    def _multiple_of_own(self, profile: np.ndarray) -> float:
        own = self.network.get_buffer("profile").cpu().numpy()
        scale = profile @ own / (own @ own)
        if np.linalg.norm(profile - scale * own) > 1e-3 * np.linalg.norm(profile):
            raise InputError("this model learned one profile, and initial is another: leave it out")
        return scale
