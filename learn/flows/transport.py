"""Heat flow while the field carries itself along: U_t + ∇·(U V) = νΔU, with V = K ∗ U.

K is a sum of heat kernels of several ages, and of their slopes. The scaling that leaves such an
equation as it is can undo each step's spreading, so that one grid serves for all time.
"""

from collections.abc import Callable
from functools import lru_cache, reduce

import numpy as np
import torch
from torch import Tensor, fft

from learn.flows.grids import along_axes, heat_weights, sinc_weights
from learn.models.base import ModelConfig

Step = Callable[[Tensor], Tensor]

AGES = 9  # of the kernels that a model may use, from none to one that spans the box
NUDGE = 1e-4  # cells, for a slope


class Transport:
    """On a model's sensors. Kernels are spectra (dimensions, …) on a grid of twice the size."""

    def __init__(self, config: ModelConfig, device: torch.device) -> None:
        self._config, self._device = config, device
        self._size, dimensions = config.sensors, config.physics.dimensions
        self._axes, self._spacing = tuple(range(-dimensions, 0)), 2 * config.box / config.sensors
        waves = [np.fft.fftfreq(self._size)] * (dimensions - 1) + [np.fft.rfftfreq(self._size)]
        k = np.array(np.meshgrid(*waves, indexing="ij"))
        self._slope = self._tensor(2j * np.pi / self._spacing * k * (abs(k) < 0.5))
        rate = config.viscosity * np.square(2 * np.pi / self._spacing * k).sum(0)
        self._rate = torch.tensor(rate, dtype=torch.float32, device=device)
        ages = np.append(1e-9, np.geomspace(0.4, (self._size / 2) ** 2, AGES - 1))
        # Sized as by a power law. Otherwise a fit leans on fine kernels, which can undo diffusion.
        sizes = np.maximum(ages, 0.1) ** np.array([0.5, *[1] * dimensions])[:, None]
        self.basis = self._tensor((self._spectra(ages).T * sizes.T).T).flatten(0, 1)
        self.true_kernel = self._tensor(self._true_kernel())

    def convolved(self, fields: Tensor, kernel: Tensor) -> Tensor:
        """(functions, kernels, space…). The padding keeps a field from meeting its images."""
        padded = [2 * self._size] * len(self._axes)
        spectrum = fft.rfftn(fields, padded, self._axes)[:, None] * kernel
        return fft.irfftn(spectrum, padded, self._axes)[..., *[slice(self._size)] * len(padded)]

    def rates(self, fields: Tensor) -> Tensor:
        """−∇·(U V) (functions, dimensions × basis, space…), with V each kernel along each axis."""
        flux = fft.rfftn(fields[:, None] * self.convolved(fields, self.basis), dim=self._axes)
        spectra = (flux[:, None] * -self._slope[:, None]).flatten(1, 2)
        return fft.irfftn(spectra, fields.shape[1:], self._axes)

    def steps_needed(self, fields: Tensor, kernel: Tensor, duration: float) -> Tensor:
        """For each function: few enough cells a step, or diffusion enough to damp what grows."""
        speed = self.convolved(fields, kernel).square().sum(1).flatten(1).amax(1).sqrt()
        rate = torch.minimum(2 * speed / self._spacing, speed**2 / (6 * self._config.viscosity))
        return (rate * duration).nan_to_num(0, 0).ceil().long()

    def stepper(self, kernel: Tensor | None, duration: Tensor, rescale: bool) -> Step:
        """A step of fourth order, with exact heat flow, that lasts `duration` (functions or 1).

        With `rescale`, it is from self-similar variables at τ to those at τ + log(1 + duration).
        """
        step = duration.view(-1, *[1] * len(self._axes))
        half, shape = torch.exp(-self._rate * step / 2), [self._size] * len(self._axes)
        whole, growth, middle = half * half, (1 + duration[:, None]).sqrt(), (self._size - 1) / 2
        nodes = torch.arange(self._size, device=self._device) - middle
        shrink = sinc_weights(middle + growth * nodes, self._size) * growth[..., None]

        def values(spectrum: Tensor) -> Tensor:
            return fft.irfftn(spectrum, shape, self._axes)

        def change(fields: Tensor, kernel: Tensor) -> Tensor:
            flux = fft.rfftn(fields[:, None] * self.convolved(fields, kernel), dim=self._axes)
            return (flux * self._slope).sum(1) * -step

        def advance(fields: Tensor) -> Tensor:
            start = fft.rfftn(fields, dim=self._axes)
            end = whole * start
            if kernel is not None:
                first = change(fields, kernel)
                second = change(values(half * (start + first / 2)), kernel)
                third = change(values(half * start + second / 2), kernel)
                fourth = change(values(end + half * third), kernel)
                end = end + (whole * first + fourth) / 6 + half * (second + third) / 3
            return along_axes(values(end), *[shrink] * len(shape)) if rescale else values(end)

        return advance

    def _spectra(self, ages: np.ndarray) -> np.ndarray:
        """(1 + dimensions, age, …): the kernels, then their slopes along each axis in cells."""
        offsets, count = np.fft.fftfreq(2 * self._size, 0.5 / self._size), len(self._axes)
        left, value, right = (heat_weights(offsets + d, ages[:, None]) for d in (-NUDGE, 0, NUDGE))
        slope = (right - left) / (2 * NUDGE)

        def spectrum(sloped: int) -> np.ndarray:
            *first, last = (slope if axis == sloped else value for axis in range(count))
            factors = [*(np.fft.fft(each)[..., None] for each in first), np.fft.rfft(last)]
            return reduce(lambda one, other: one * other[:, None], factors)

        return np.array([spectrum(axis) for axis in range(-1, count)])

    def _true_kernel(self) -> np.ndarray:
        """V is U/2 for Burgers. A stream function is the integral of heat flow over all ages."""
        if self._config.equation != "navier-stokes":
            share = 0.5 * (self._config.equation == "burgers")
            return share * self._spectra(np.full(len(self._axes), 1e-9))[0]
        ages, stride = np.linspace(-14, 24, 49, retstep=True)
        _, along_x, along_y = np.tensordot(np.exp(ages), self._spectra(np.exp(ages)), (0, 1))
        return np.array([along_y, -along_x]) * stride * self._spacing

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.complex64, device=self._device)


@lru_cache(maxsize=8)
def transport_of(config: ModelConfig, device: torch.device) -> Transport:
    with torch.inference_mode(False):  # or a later training could not use it
        return Transport(config, device)
