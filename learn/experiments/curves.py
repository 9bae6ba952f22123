"""Loss curves, thinned for a table and written live for TensorBoard."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from learn.training.loop import CURVE_POINTS, curve_stride


def thinned(curve: np.ndarray, steps: int, after: int = 0) -> Iterator[tuple[int, float]]:
    """(step, mean of what was measured since the last) past step `after`, of `steps` in all."""
    stride = curve_stride(steps)
    for first in range(after - after % stride, len(curve), stride):
        last = min(first + stride, steps)
        if after < last <= len(curve):
            measured = curve[first:last][~np.isnan(curve[first:last])]
            yield last, float(measured.mean(dtype=float)) if measured.size else np.nan


class LiveCurves:
    """Takes over from step `taken`, and hides what an interrupted run wrote past that."""

    def __init__(self, folder: Path, steps: int, taken: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(folder), purge_step=taken + 1, max_queue=CURVE_POINTS)
        self._steps, self._written = steps, taken
        self.close = self._writer.close

    def extend(self, curves: Mapping[str, np.ndarray]) -> None:
        for name, curve in curves.items():
            for step, value in thinned(curve, self._steps, self._written):
                self._writer.add_scalar(name, value, step)
        self._written = len(curves["loss"])
        self._writer.flush()
