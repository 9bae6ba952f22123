"""Which of space, amplitude and time a network sees in their self-similar form."""

from collections.abc import Sequence
from typing import Literal, get_args

from solvers.similarity import Array, Similarity

Coordinates = Literal[
    "physical", "space", "amplitude", "time",
    "space+amplitude", "space+time", "amplitude+time", "ssv",
]  # fmt: skip
COORDINATES: tuple[Coordinates, ...] = get_args(Coordinates)
PAIR: tuple[Coordinates, ...] = ("physical", "ssv")


def scales(coordinates: Coordinates, part: Literal["space", "amplitude", "time"]) -> bool:
    return coordinates == "ssv" or part in coordinates.split("+")


def in_own_variables(
    similarity: Similarity, coordinates: Coordinates, t: Array, x: Sequence[Array]
) -> tuple[Array, Array]:
    """A network's inputs (…, features), and the factor that makes its output physical."""
    import torch  # late, since listing the presets needs only the names above

    points = similarity.xi(t, *x) if scales(coordinates, "space") else list(x)
    time = similarity.tau(t, torch) if scales(coordinates, "time") else t
    amplitude = similarity.amplitude_scale(t) if scales(coordinates, "amplitude") else 1.0
    return torch.stack([*points, time.expand_as(x[0])], dim=-1), amplitude
