"""A flow map's network, with checks on the initial data that it is given."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from learn.coordinates import Coordinates
from learn.flows import networks
from learn.flows.grids import along_axes, centres, edge_share, regridding
from learn.flows.heat_kernels import HeatKernelFlow
from learn.flows.sampler import Draw
from learn.models.base import ModelConfig, tolerance_of
from solvers.errors import InputError
from solvers.points import physical_points, real_array
from solvers.spec import MAX_TIME

FLOWS: dict[str, type[networks.FlowNetwork]] = {
    "mlp-operator": networks.WithMlp,
    "conv-operator": networks.WithConvolutions,
    "film-operator": networks.WithFilm,
    "fcn-operator": networks.FunctionFcn,
    "heat-kernel-operator": HeatKernelFlow,
}
MOST_POINTS = 2**16  # along an axis of a user's profile
PROBES = {1: 2**14 + 1, 2: 769}  # along an axis, at which a function is read
FARTHEST, FAR_AWAY = 32, 1e15  # boxes out that it is searched; ξ that float32 can square
STRONGER = 1.25  # than any that it has seen, initial data are refused


class FlowMap(nn.Module):
    """From initial data on the line or plane to the solution at any later time."""

    def __init__(self, config: ModelConfig, coordinates: Coordinates) -> None:
        super().__init__()
        self.config, self.coordinates = config, coordinates
        self.network = FLOWS[config.network](config, coordinates)

    def examples(self, draw: Draw, sampler: object) -> tuple[Tensor, ...]:
        return draw

    def predict(
        self,
        t: ArrayLike,
        x: ArrayLike,
        y: ArrayLike | None = None,
        *,
        initial: ArrayLike | Callable[..., ArrayLike],
        extent: tuple[float, float] | None = None,
        tolerance: float | None = None,
    ) -> np.ndarray:
        """Physical values at physical times and points, which broadcast against each other.

        `initial` is a function of x[, y], or equally spaced values from one end of `extent` to the
        other along each axis. The model's sensors may miss a share `tolerance` of it.
        """
        network = self.network
        t, *points = physical_points(self.config.physics.dimensions, t, x, y)
        if ((t < 0) | (t > MAX_TIME)).any():
            raise InputError(f"t must be from 0, the time of the initial data, to {MAX_TIME:g}")
        tolerance = tolerance_of(tolerance, network)
        profile = self._at_sensors(*self._on_grid(initial, extent), tolerance)
        if callable(initial) and extent is None:
            self._refuse_far_data(initial, points, tolerance * float(profile.abs().max()))
        profile = profile.to(network.unit)
        if not (t.size and profile.any()):
            return np.zeros(t.shape)
        over_least, over_most = network.sizes(profile) / network.seen
        if over_most.max() > STRONGER or over_least.min() < network.weakest:
            strong = over_most.max() > STRONGER
            share, kind = (
                (over_most.max(), "strongest") if strong else (over_least.min(), "weakest")
            )
            raise InputError(
                f"these initial data are {share:.3g} times as strong as the {kind} that the model "
                "was shown"
            )
        if not np.isfinite(values := self.solution(profile, t, *points, spill=tolerance)).all():
            raise InputError("the model's values overflow for these initial data, times and points")
        return values

    @torch.no_grad()
    def solution(
        self, profile: Tensor, t: np.ndarray, *x: np.ndarray, spill: float = np.inf
    ) -> np.ndarray:
        """From one profile (1, sensors), unchecked. Times and points have one shape."""
        similarity, order = self.config.physics.similarity, np.argsort(t, axis=None, kind="stable")
        times, starts = np.unique(t.ravel()[order], return_index=True)
        xi = np.reshape(similarity.xi(t, *x), (len(x), -1))[:, order].clip(-FAR_AWAY, FAR_AWAY)
        groups = torch.tensor(xi).to(profile).tensor_split(starts[1:].tolist(), 1)
        found = self.network.course(profile, zip(times.tolist(), groups, strict=True), spill)
        values = np.empty(t.shape)
        values.flat[order] = torch.cat([*found], 1)[0].cpu().numpy()
        return values * similarity.amplitude_scale(t)

    def _refuse_far_data(self, initial: Any, points: list[np.ndarray], faint: float) -> None:
        """Beyond where a function is read, it is tried on a coarse grid and at the points asked."""
        box = self.config.box
        axis = box * np.linspace(-FARTHEST, FARTHEST, PROBES[len(points)])
        for x in (np.meshgrid(*[axis] * len(points), indexing="ij"), [*map(np.ravel, points)]):
            with np.errstate(all="ignore"):
                found = abs(_called(initial, x)) > faint
            if not faint or (found & (abs(np.array(x)) > 2 * box).any(axis=0)).any():
                raise InputError(
                    f"these initial data are too wide for the model, or nowhere near its sensors, "
                    f"which lie within ±{box:g}"
                )

    def _on_grid(self, initial: Any, extent: Any) -> tuple[Tensor, np.ndarray]:
        """The values (1, n[, n]), and the axis that they are on."""
        dimensions, box = self.config.physics.dimensions, self.config.box
        if extent is None and not callable(initial):
            raise InputError("say where the values of initial lie: give extent=(low, high)")
        ends = real_array((-2 * box, 2 * box) if extent is None else extent, "extent")
        if ends.shape != (2,) or ends[0] >= ends[1]:
            raise InputError(f"extent is (low, high), not {extent!r:.60}")
        if callable(initial):
            axis = np.linspace(ends[0], ends[1], PROBES[dimensions])
            initial = _called(initial, np.meshgrid(*[axis] * dimensions, indexing="ij"))
        shape = (values := real_array(initial, "initial")).shape
        if not (values.ndim == dimensions and 4 <= min(shape) == max(shape) <= MOST_POINTS):
            raise InputError(
                f"initial has shape {shape}, and needs {dimensions} axes with equally many "
                f"points, from 4 to {MOST_POINTS:,}"
            )
        return torch.tensor(values[None]), np.linspace(ends[0], ends[1], len(values))

    def _at_sensors(self, values: Tensor, axis: np.ndarray, tolerance: float) -> Tensor:
        box, count = self.config.box, values.ndim - 1
        if (edge := edge_share(values)) > tolerance:
            raise InputError(
                f"initial must vanish at its ends, but is {edge:.1%} of its peak there"
            )
        sensors = centres(self.config.sensors, box)
        profile = along_axes(values, *[regridding(axis, sensors)] * count)
        lost = (along_axes(profile, *[regridding(sensors, axis)] * count) - values).norm()
        if lost > tolerance * values.norm():
            raise InputError(
                f"these initial data are too rough or too wide for the model's {len(sensors)} "
                f"sensors an axis across ±{box:g}, which miss {lost / values.norm():.1%} of them; "
                f"the tolerance is {tolerance:.1%}"
            )
        return profile.flatten(1)


def _called(function: Callable[..., ArrayLike], x: Sequence[np.ndarray]) -> np.ndarray:
    if (values := np.asarray(function(*x))).shape != x[0].shape:
        raise InputError(f"initial gave shape {values.shape} for points {x[0].shape}")
    return values
