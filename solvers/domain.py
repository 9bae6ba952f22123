"""Where an equation is posed. A bounded domain runs from 0 to `length` along each axis."""

from dataclasses import dataclass
from typing import Literal

DomainKind = Literal["unbounded", "periodic", "dirichlet"]


@dataclass(frozen=True)
class Domain:
    kind: DomainKind
    dimensions: int
    length: float  # 0 if unbounded

    @property
    def period(self) -> float:
        """0 if unbounded. Zero at both ends is solved as an odd field of twice the length."""
        return 2 * self.length if self.kind == "dirichlet" else self.length

    def cells(self, points: int) -> int:
        """The cells in a period, for a grid of `points`. A Dirichlet grid has both ends."""
        return 2 * (points - 1) if self.kind == "dirichlet" else points

    @property
    def words(self) -> str:
        return {
            "unbounded": "on the whole " + ("line", "plane")[self.dimensions - 1],
            "periodic": f"periodic on [0, {self.length:g})" + "^2" * (self.dimensions - 1),
            "dirichlet": f"on [0, {self.length:g}], zero at both ends",
        }[self.kind]
