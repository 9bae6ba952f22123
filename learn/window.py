"""The part of space and time that a model is trained or scored on."""

from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from solvers.errors import InputError
from solvers.settings import Positive, Settings

if TYPE_CHECKING:
    from solvers.data.dataset import Dataset

BOX_POINTS = {1: 2048, 2: 256}
FRAMES_WEIGHED = 8


class Window(Settings):
    """t ≤ t_max and |ξ| ≤ radius, in the equation's self-similar variables. The paper's C is 4."""

    t_max: Positive
    radius: Positive = 4.0

    @classmethod
    def holding(cls, dataset: "Dataset", t_max: float, share: float, sample: int = 0) -> Self:
        """The smallest that holds this share of ∫|u| at t_max, and at some frames before it."""
        if not 0 < share < 1:
            raise InputError(f"a window's share lies between 0 and 1, and {share:g} does not")
        earlier = dataset.times[dataset.times < t_max]
        radius = 0.0
        for t in [*earlier[:: -(-len(earlier) // FRAMES_WEIGHED) or 1], t_max]:
            radii, held = shares_held(dataset, t, sample)
            radius = max(radius, radii[min(int(np.searchsorted(held, share)), len(radii) - 1)])
        return cls(t_max=t_max, radius=float(f"{radius * 1.005:.3g}"))  # rounded up


def shares_held(dataset: "Dataset", t: float, sample: int) -> tuple[np.ndarray, np.ndarray]:
    """Growing radii in ξ, and the share of ∫|u| within each at time t."""
    x = np.meshgrid(*stored_box(dataset, t), indexing="ij")
    radii = np.linalg.norm(dataset.spec.physics.similarity.xi(t, *x), axis=0).ravel()
    order = np.argsort(radii)
    values = partial(dataset.evaluate, sample=sample)(t, *x)
    held = np.cumsum(abs(values).ravel()[order])
    if not held[-1]:
        raise InputError("the solution is zero, so no window holds a share of it")
    return radii[order], held / held[-1]


def stored_box(dataset: "Dataset", t: float) -> list[np.ndarray]:
    """Fine physical axes across all that is stored at time t."""
    layout = dataset.layout
    count = max(BOX_POINTS[len(layout.shape)], layout.size)
    return [np.linspace(x[0], x[-1], count) for x in layout.similarity.x(t, *layout.axes)]
