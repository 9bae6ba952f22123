"""What a report concludes from its runs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95


class Ratio(NamedTuple):
    value: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Comparison:
    """Pairs of runs that started from the same weights and saw the same points, at one time."""

    label: str
    t: float
    physical: np.ndarray
    ssv: np.ndarray
    samples: np.ndarray
    baselines: dict[str, float]  # none at the end of the window, where some are the truth itself

    @property
    def wins(self) -> int:
        return int((self.ssv < self.physical).sum())

    @property
    def winner(self) -> str:
        if np.isinf([self.physical, self.ssv]).all():
            return "neither"
        if (self.physical < self.ssv).all():
            return "physical"
        return "SSV" if self.wins == len(self.ssv) else "mixed"

    @property
    def beats_baselines(self) -> bool:
        return bool(np.median(self.ssv) < min(self.baselines.values()))

    @property
    def ratio(self) -> Ratio | None:
        """The geometric mean of physical/SSV, with Student's interval on the logarithms.

        Pairs with a run that diverged are left out. Seeds of one sample are not independent
        evidence about other samples, so with several samples each counts once.
        """
        with np.errstate(all="ignore"):
            logs = np.log(self.physical / self.ssv)
        logs, samples = logs[np.isfinite(logs)], self.samples[np.isfinite(logs)]
        if len(set(samples)) > 1:
            logs = np.array([logs[samples == sample].mean() for sample in set(samples)])
        if len(logs) < 2:
            return Ratio(np.exp(logs[0]), None) if len(logs) else None
        reach = stdtrit(len(logs) - 1, (1 + CONFIDENCE) / 2) * logs.std(ddof=1) / len(logs) ** 0.5
        with np.errstate(over="ignore"):
            value, low, high = np.exp(logs.mean() + np.array([0, -reach, reach]))
        return Ratio(value, (low, high))


def decay_rate(tau: np.ndarray, distance: np.ndarray) -> float:
    """μ in distance ∝ e^(−μτ), fitted to the last third of the points."""
    late = slice(-(len(tau) // 3), None)
    return -float(np.polyfit(tau[late], np.log(distance[late]), 1)[0])
