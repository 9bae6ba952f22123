"""The search for each baseline's best settings: `python -m bench.tuning [PATTERN]`.

It takes long, so its results are kept in settings.json. Every run checks them against the target.
"""

import json
import re
import sys
from collections.abc import Callable
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from bench.baselines.base import BaselineSettings
from bench.baselines.spectral import convert_to_layout
from bench.cases import CASES, BenchmarkCase
from bench.comparison import SolverComparison
from bench.timing import time_call
from solvers.backends import select_backend
from solvers.integration.grid_sizes import STORED_SIZES as FAST_SIZES

SETTINGS_PATH = Path(__file__).with_name("settings.json")
SEARCH_PRECISION = 1.05  # a count of steps or cells is found to within this factor
TRIAL_BOX = 32.0
BOX_STEP_COUNT = 64
TRIAL_FRAME_COUNT = 9
MAX_SEARCHED_SIZE = 256  # a full search on larger grids would take hours
CHUNK_SIZES = (1, 4, 16, 64, 0)
CFL_NUMBERS = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.25)
CELL_MULTIPLE = 16
MAX_CELL_COUNT = 2048


def load_settings(case: BenchmarkCase) -> BaselineSettings:
    return BaselineSettings(**json.loads(SETTINGS_PATH.read_text(encoding="utf-8"))[case.name])


def save_settings(case: BenchmarkCase, settings: BaselineSettings) -> None:
    table = json.loads(SETTINGS_PATH.read_text(encoding="utf-8")) | {case.name: settings._asdict()}
    lines = [
        f"  {json.dumps(name, ensure_ascii=False)}: {json.dumps(table[name])}"
        for name in sorted(table)
    ]
    SETTINGS_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def find_minimum(is_enough: Callable[[int], bool], low: int, high: int) -> int:
    """Return the smallest count above `low` that is enough, given that `high` is."""
    while high > max(low + 1, SEARCH_PRECISION * low):
        middle = (low + high) // 2 if low else high * 3 // 4
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high


def count_work(settings: BaselineSettings, dimensions: int) -> float:
    """Return the evaluations of the advection term, weighted by their points."""
    return settings.order * settings.steps * settings.size**dimensions


class SettingsSearch:
    def __init__(self, case: BenchmarkCase) -> None:
        self._case = case
        self._target = case.target_error
        self._comparison = SolverComparison(case, select_backend("cpu"))
        self._get_error = cache(self._measure_error)

    def find_discretization(self) -> BaselineSettings:
        """Return the grid, order and steps that reach the target with the least work."""
        spec = self._comparison.spec
        if self._case.baseline == "MUSCL":
            return self._find_cells_and_cfl()
        if self._case.eddy_size > MAX_SEARCHED_SIZE:
            return self._scale_up(self._case.eddy_size)
        first = self._find_box() if spec.domain == "unbounded" else self._find_grid()
        best = self._minimize_steps(first)
        dimensions = spec.physics.dimensions
        # A finer grid or a larger box leaves more of the error to the steps.
        finer_size = int(FAST_SIZES[first.size < FAST_SIZES][0])
        for size, order in product((first.size, finer_size), (4, 3, 2, 1)):
            other = BaselineSettings(size, order, 1, first.box * size / first.size)
            steps = int((count_work(best, dimensions) - 1) / count_work(other, dimensions))
            other = other._replace(steps=steps)
            if steps and (size, order) != first[:2] and self._is_accurate(other):
                best = self._minimize_steps(other)
        return best

    def _measure_error(self, settings: BaselineSettings) -> float:
        comparison = self._comparison
        batched = settings._replace(chunk=1, threads=True)
        chunks = comparison.prepare_baseline(batched, comparison.checked_count)()
        error = comparison.measure_baseline_error(chunks, settings)
        print(f"  {settings}: {error:.1e}", flush=True)
        return error

    def _is_accurate(self, settings: BaselineSettings) -> bool:
        return self._get_error(settings) <= self._target

    def _minimize_steps(self, enough: BaselineSettings, low: int = 0) -> BaselineSettings:
        def is_enough(steps: int) -> bool:
            return self._is_accurate(enough._replace(steps=steps))

        return enough._replace(steps=find_minimum(is_enough, low, enough.steps))

    def _find_cells_and_cfl(self) -> BaselineSettings:
        """Return the fewest cells at a safe CFL number, with the largest number that they allow.

        Diffusion limits the step, so the work grows as cells³ / CFL.
        """

        def create_settings(multiple: int, cfl: float = 0.5) -> BaselineSettings:
            return BaselineSettings(CELL_MULTIPLE * multiple, cfl=cfl)

        high = 16
        while not self._is_accurate(create_settings(high)):
            high = high * 3 // 2
            if CELL_MULTIPLE * high > MAX_CELL_COUNT:
                raise ValueError(f"rounding keeps MUSCL from an error of {self._target:g}")
        fewest = find_minimum(lambda n: self._is_accurate(create_settings(n)), high * 2 // 3, high)
        candidates = [
            create_settings(round(fewest * factor), cfl)
            for factor, cfl in product((0.95, 1, 1.05, 1.1, 1.2), CFL_NUMBERS)
        ]
        candidates.sort(key=lambda settings: settings.size**3 / settings.cfl)
        return next(filter(self._is_accurate, candidates))

    def _scale_up(self, size: int) -> BaselineSettings:
        """The same flow over a larger area keeps its spacing and order, and has faster spots."""
        name = self._case.name.replace(f"{size}²", f"{size // 2}²")
        smaller = load_settings(next(case for case in CASES if case.name == name))
        settings = BaselineSettings(2 * smaller.size, smaller.order, smaller.steps)
        too_few = settings.steps * 3 // 4
        while not self._is_accurate(settings):
            if (too_few := settings.steps) > 2 * smaller.steps:
                return self._minimize_steps(self._find_grid())
            settings = settings._replace(steps=too_few * 5 // 4)
        return self._minimize_steps(settings, too_few)

    def _find_grid(self) -> BaselineSettings:
        """Start from the first that could hold the frames, and double the steps while it helps."""
        reference = self._comparison.reference
        frames = np.stack([reference.host_frames(n)[1:] for n in range(len(reference))])
        power = abs(np.fft.rfft(frames)) ** 2
        by_mode = power.reshape(*frames.shape[:2], -1, power.shape[-1]).sum(axis=2)
        tails = by_mode[..., ::-1].cumsum(axis=2) / by_mode.sum(axis=2, keepdims=True)[:, :1]
        mode_count = int((tails.max(axis=(0, 1)) > self._target**2).sum())
        sizes = iter(FAST_SIZES[2.5 * mode_count <= FAST_SIZES].tolist())
        settings = BaselineSettings(next(sizes), steps=4)
        previous_error = np.inf
        while (error := self._get_error(settings)) > self._target:
            if previous_error < 0.1 and error > 0.7 * previous_error:
                settings = BaselineSettings(next(sizes), steps=settings.steps // 2)
                previous_error = np.inf
            else:
                settings = settings._replace(steps=2 * settings.steps)
                previous_error = error
        return settings

    def _find_box(self) -> BaselineSettings:
        """Take the widest spacing that leaves most of the error to the box, and then that box."""
        comparison = self._comparison

        def create_settings(size: int, spacing: float) -> BaselineSettings:
            return BaselineSettings(int(size), steps=BOX_STEP_COUNT, box=float(size * spacing))

        def solve_in_trial_box(size: int) -> np.ndarray:
            settings = create_settings(size, TRIAL_BOX / size)
            (chunk,) = comparison.prepare_baseline(settings, comparison.checked_count)()
            return convert_to_layout(np.array(chunk), settings, comparison.reference)

        finest = solve_in_trial_box(256)

        def is_resolved(size: int) -> bool:
            difference = np.linalg.norm(solve_in_trial_box(size) - finest)
            return bool(difference < self._target / 2 * np.linalg.norm(finest))

        spacing = TRIAL_BOX / next(filter(is_resolved, range(40, 256, 4)))
        candidates = (create_settings(size, spacing) for size in FAST_SIZES[FAST_SIZES >= 64])
        return next(filter(self._is_accurate, candidates))

    def find_batching(self, settings: BaselineSettings) -> BaselineSettings:
        """Return `settings` with the fastest chunk size and threading on a CPU."""
        sample_count = self._comparison.baseline_count

        def measure_seconds(candidate: BaselineSettings) -> float:
            short = candidate._replace(steps=min(settings.steps, 2))
            run = self._comparison.prepare_baseline(short, frame_count=TRIAL_FRAME_COUNT)
            return min(time_call(run)[0] for _ in range(3))

        candidates = [
            settings._replace(chunk=chunk, threads=threads)
            for chunk, threads in product(CHUNK_SIZES, (False, True))
            if chunk < sample_count and (chunk or not threads)
        ]
        return settings if sample_count == 1 else min(candidates, key=measure_seconds)


def main(pattern: str = "") -> None:
    discretizations: dict[object, BaselineSettings] = {}  # shared if the checked samples are
    for case in (case for case in CASES if re.search(pattern, case.name)):
        search = SettingsSearch(case)
        key = case.name.removesuffix("batch 1").removesuffix("large batch"), case.checked_count
        discretizations[key] = discretizations.get(key) or search.find_discretization()
        settings = search.find_batching(discretizations[key])
        print(f"{case.name}: {settings}", flush=True)
        save_settings(case, settings)


if __name__ == "__main__":
    main(*sys.argv[1:])
