"""A sample's physical values at any times and points."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from solvers.backends import select_backend
from solvers.data.dataset import Dataset
from solvers.data.interpolation import FrameTable
from solvers.data.timeline import Timeline
from solvers.errors import InputError
from solvers.integration.layout import Layout
from solvers.points import physical_points

SPACE_WIDTH, TIME_WIDTH = 12, 6
TIMES_PER_SOLVE = 256


def evaluate(
    dataset: Dataset, sample: int, t: ArrayLike, x: ArrayLike, y: ArrayLike | None
) -> np.ndarray:
    spec, space = dataset.spec, dataset.spec.space
    t, *points = physical_points(space.dimensions, t, x, y)
    if space.kind == "dirichlet" and (abs(points[0] / space.length - 0.5) > 0.5 + 1e-13).any():
        raise InputError(f"x is outside the domain, 0 to {space.length:g}")
    if space.kind == "periodic":
        points = [np.mod(axis, space.length) for axis in points]

    distinct, which = np.unique(t, return_inverse=True)
    distinct = _snap(dataset.times, distinct)
    order = np.argsort(which, axis=None, kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(which.ravel()))[:-1])

    result, rest = np.empty(t.shape), []
    for number, time in enumerate(distinct):
        at = [axis.flat[groups[number]] for axis in points]
        if (known := _known_values(dataset, sample, time, at)) is None:
            rest.append(number)
        else:
            result.flat[groups[number]] = known
    for place, layout, frame in _frames_at(dataset, sample, distinct[rest]) if rest else ():
        time, group = distinct[rest[place]], groups[rest[place]]
        at = [axis.flat[group] for axis in points]
        result.flat[group] = _interpolate(layout, frame, time, at, spec.tolerance)
    return result


def _snap(times: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Times within rounding of a stored one become it. Times outside them all are refused."""
    nearest = times[np.searchsorted((times[1:] + times[:-1]) / 2, t)]
    t = np.where(np.isclose(t, nearest, rtol=1e-13, atol=0), nearest, t)
    outside = t[(t < times[0]) | (t > times[-1])]
    if outside.size:
        raise InputError(
            f"t = {float(outside[0])} is outside the stored times, {times[0]:g} to {times[-1]:g}"
        )
    return t


def _known_values(
    dataset: Dataset, sample: int, t: float, x: list[np.ndarray]
) -> np.ndarray | None:
    """Those that take no interpolation: stored values, and the initial data."""
    layout, frame = dataset.layout, int(np.searchsorted(dataset.times, t))
    initial = t == 0 and dataset.spec.stores_initial_data
    if dataset.times[frame] == t and not (initial and dataset.spec.starts_with_jumps):
        first, spacing = layout.physical_grid(np.array(t))
        cells = np.clip((np.array(x) - first[:, None]) / spacing, -1, layout.size)
        nearest = np.clip(cells.round(), 0, layout.size - 1)
        if abs(cells - nearest).max() < 1e-15 * layout.size:
            stored = dataset.host_frames(sample, slice(frame, frame + 1))[0]
            return stored[*nearest.astype(int)] * layout.similarity.amplitude_scale(t)
    return dataset.get_problem(sample).evaluate(*x)[0] if initial else None


def _frames_at(
    dataset: Dataset, sample: int, t: np.ndarray
) -> Iterator[tuple[int, Layout, np.ndarray]]:
    spec, frames = dataset.spec, dataset.host_frames(sample)
    spare = dataset.spare_tolerance(sample)
    if spec.caveat:  # solving again would give another trajectory
        spare[:] = spec.tolerance
    timeline, unreachable = None, []
    for number, (time, stored) in enumerate(zip(t, np.searchsorted(dataset.times, t), strict=True)):
        if dataset.times[stored] == time:
            frame, error, allowance = frames[stored], 0.0, spare[stored]
        else:
            timeline = timeline or Timeline(spec, dataset.get_problem(sample), frames)
            frame, error = timeline.frame_at(time, TIME_WIDTH)
            allowance = spare[max(stored - TIME_WIDTH, 0) : stored + TIME_WIDTH].min() / 2
        if error <= allowance:
            yield number, dataset.layout, frame
        elif spec.caveat:
            raise InputError(
                f"the frames around t = {time:g} are too far apart to interpolate, and a dataset "
                "with a caveat is not solved again: ask for a stored time"
            )
        else:
            unreachable.append(number)

    for first in range(0, len(unreachable), TIMES_PER_SOLVE):
        numbers = unreachable[first : first + TIMES_PER_SOLVE]
        solved = dataset.solve_again(sample, t[numbers])
        for number, frame in zip(numbers, solved.field[0], strict=True):
            yield number, solved.layout, frame


def _interpolate(
    layout: Layout, frame: np.ndarray, t: float, x: list[np.ndarray], tolerance: float
) -> np.ndarray:
    field = layout.to_field_batch(select_backend("cpu"), frame[None], np.array([t]))
    table = FrameTable(field, SPACE_WIDTH, min(tolerance / 8, 1e-5), np.float64)
    return table(np.zeros(1, np.int32), np.ones((1, 1)), *(axis[None] for axis in x))[0]
