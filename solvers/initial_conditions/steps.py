"""Piecewise constant profiles, given or random."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from solvers.domain import Domain
from solvers.fourier import Array
from solvers.initial_conditions.profiles import (
    MAX_PIECES,
    Bounds,
    InitialConditionConfig,
    Profiles,
    repeat_rows,
    upload_columns,
)
from solvers.initial_conditions.streams import RandomStreams
from solvers.settings import Count, Number, Positive, Range


@dataclass(frozen=True, eq=False)
class StepFunctions(Profiles):
    """With a `cell_width` for each sample, its values are averages over cells of that width."""

    edges: np.ndarray  # (sample, step + 1)
    heights: np.ndarray  # (sample, step)
    cell_width: np.ndarray | None = None

    def evaluate(self, xp: Any, *x: Array) -> Array:
        """On an edge, the value is the mean of both sides: the solution's limit as t falls to 0."""
        cell_width = None if self.cell_width is None else upload_columns(xp, self.cell_width)

        def compute_fraction_past(edge: Array) -> Array:
            if cell_width is None:
                return (xp.sign(x[0] - edge) + 1) / 2
            return xp.clip((x[0] - edge) / cell_width + 0.5, 0, 1)

        edges = upload_columns(xp, self.edges)
        total = 0.0
        past_start = compute_fraction_past(edges[0])
        for end, height in zip(edges[1:], upload_columns(xp, self.heights), strict=True):
            past_end = compute_fraction_past(end)
            total = total + height * (past_start - past_end)
            past_start = past_end
        return total

    @property
    def finest_width(self) -> np.ndarray:
        return np.zeros(len(self))

    @property
    def bounds(self) -> Bounds:
        margin = 0 if self.cell_width is None else self.cell_width[:, None]
        return self.edges[:, :1] - margin, self.edges[:, -1:] + margin

    def get_parameters(self) -> dict[str, np.ndarray]:
        tables = {"edge": self.edges, "height": self.heights}
        return {f"{key}_{i}": row for key, table in tables.items() for i, row in enumerate(table.T)}


class Steps(InitialConditionConfig):
    """heights[i] between edges[i] and edges[i+1], and zero outside."""

    dimensions = (1,)
    varies = False

    kind: Literal["steps"] = "steps"
    edges: tuple[Number, ...]
    heights: Annotated[tuple[Number, ...], Field(min_length=1, max_length=MAX_PIECES)]

    @model_validator(mode="after")
    def _check_edges(self) -> Self:
        if len(self.edges) != len(self.heights) + 1 or np.any(np.diff(self.edges) <= 0):
            raise ValueError("edges must increase and number one more than heights")
        return self

    def draw_profiles(self, streams: RandomStreams, domain: Domain) -> StepFunctions:
        count = len(streams)
        return StepFunctions(repeat_rows(self.edges, count), repeat_rows(self.heights, count))


class RandomSteps(InitialConditionConfig):
    """`count` adjoining steps in the middle of the domain. Each number is uniform on its range."""

    dimensions = (1,)

    kind: Literal["random-steps"] = "random-steps"
    count: Annotated[Count, Field(le=MAX_PIECES)] = 3
    height: Range[Number] = (-1.0, 1.0)
    width: Range[Positive] = (0.3, 1.2)

    def draw_profiles(self, streams: RandomStreams, domain: Domain) -> StepFunctions:
        widths = [streams.draw_uniform(*self.width) for _ in range(self.count)]
        heights = [streams.draw_uniform(*self.height) for _ in range(self.count)]
        edges = np.cumsum([np.zeros(len(streams)), *widths], axis=0)
        return StepFunctions((edges + (domain.length - edges[-1]) / 2).T, np.transpose(heights))
