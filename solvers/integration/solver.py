"""From a spec to batches of frames that meet its tolerance, in memory that does not grow."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np

from solvers.backends import Array, Backend, select_backend
from solvers.initial_conditions.problems import InitialValueProblems
from solvers.integration.calibration import select_calibration_problems
from solvers.integration.device_check import ExampleResult, check_launch
from solvers.integration.error_control import ErrorController, create_integrator, get_first_accuracy
from solvers.integration.integrator import Integration, Integrator
from solvers.integration.layout import Layout, choose_layout, create_periodic_layout
from solvers.integration.renderer import FrameBatch, Renderer
from solvers.integration.snapshots import Snapshots
from solvers.spec import Spec

Progress = Callable[[float], None]  # receives the fraction of the work that is done

CALIBRATION_FRAME_COUNT = 12
MAX_BATCH_FRAMES = 256
MAX_BATCH_SAMPLES = 2**14
BATCH_SECONDS = 30  # no sample is finished before its batch is, so a crash loses about this much
WORKING_BYTES = 64  # for each grid point of a sample in flight: its values, spectra and states


class Solver:
    """`problem`, a batch of one, replaces every sample of the spec."""

    def __init__(
        self, spec: Spec, backend: Backend, layout: Layout | None = None,
        problem: InitialValueProblems | None = None,
    ) -> None:  # fmt: skip
        self.spec = spec
        self.backend = backend
        self._given_layout = layout
        self._problem = problem
        self._varies = spec.varies and problem is None
        self._check_launch = partial(check_launch, spec, backend, solve_example)
        self._get_integrator = cache(self._create_integrator)
        self._get_integrator(False)
        # A single sample's first attempt, if the layout came from it and its frames fitted.
        self._first_attempt: tuple[Integration, Snapshots] | None = None

    def draw_problems(self, samples: Sequence[int]) -> InitialValueProblems:
        if self._problem is None:
            return self.spec.draw_problems(samples)
        return replace(self._problem.take(np.zeros(len(samples), int)), samples=np.asarray(samples))

    def _create_integrator(self, is_verifying: bool, spec: Spec | None = None) -> Integrator:
        integrator = create_integrator(spec or self.spec, self.backend, is_verifying)
        integrator.on_launch = self._check_launch
        return integrator

    @cached_property
    def layout(self) -> Layout:
        """The stored grid. It depends on the spec, but not on the number of its samples."""
        spec = self.spec
        size = spec.store_resolution or spec.resolution
        if self._given_layout:
            return self._given_layout
        if size and spec.space.period:
            return create_periodic_layout(spec.space, size)
        if self._varies:
            return choose_layout(spec, self._measure_calibration_frames(), spec.headroom)
        integration, records, snapshots = self._measure_frames(spec, self.draw_problems([0]))
        if snapshots and snapshots.count == len(spec.times):
            self._first_attempt = integration, snapshots
        return choose_layout(spec, records, 1)

    def _measure_calibration_frames(self) -> np.ndarray:
        spec = self.spec
        problems = select_calibration_problems(spec)
        # Both even and geometric in number, since solutions change fastest at first.
        last = len(spec.times) - 1
        positions = np.append(
            np.linspace(0, last, CALIBRATION_FRAME_COUNT), np.geomspace(1, last or 1, 6)
        )
        frames = np.unique(positions.clip(0, last).round().astype(int))
        sparser = spec.variant(times=tuple(spec.times[frame] for frame in frames))
        count = self._count_batch_samples(problems.take(np.zeros(1, int)), 0)
        parts = np.split(np.arange(len(problems)), range(count, len(problems), count))
        records = np.concatenate(
            [self._measure_frames(sparser, problems.take(p))[1] for p in parts]
        )
        records["frame"] = frames[records["frame"]]
        return records

    def _measure_frames(
        self, spec: Spec, problems: InitialValueProblems
    ) -> tuple[Integration, np.ndarray, Snapshots | None]:
        """Return a finished attempt, the records of all its frames, and its last snapshots."""
        problems = problems.to_device(self.backend)
        controller = ErrorController(
            spec, problems, lambda mode: self._create_integrator(mode, spec)
        )
        records = []
        while True:
            integration = controller.start_attempt()
            snapshots = None
            for snapshots in integration.advance(
                len(spec.times), lambda count: None, self._batch_bytes
            ):
                records.append(snapshots.download_records().copy())
            if not integration.records["status"].any():  # or some frames are missing
                return integration, np.concatenate(records), snapshots
            controller.review_attempt(integration.records)

    def split_samples(self, samples: range, is_timed: bool = True) -> Iterator[range]:
        """Yield `samples` in batches that suit the free memory."""
        max_count = 1
        if len(samples) > 1:
            max_count = self._count_batch_samples(self.draw_problems(samples[:1]), self.layout.size)
        count = -(-max_count // 8) if is_timed else max_count
        while samples:
            started = time.monotonic()
            yield samples[:count]
            samples = samples[count:]
            if is_timed:
                factor = BATCH_SECONDS / (time.monotonic() - started + 1e-3)
                count = int(np.clip(count * factor, 1, max_count))

    def solve_batch(
        self,
        problems: InitialValueProblems,
        on_frames: Callable[[int], None] = lambda count: None,
        output: tuple[Array, Array] | None = None,
    ) -> Iterator[FrameBatch]:
        """Yield every frame of `problems`. Each sample's come in order, and anew if it is refined.

        `output`, from `renderer.allocate`, receives all frames in the row of each sample's number.
        """
        spec, renderer = self.spec, self.renderer
        first_attempt, self._first_attempt = (
            self._first_attempt if len(problems) == 1 else None,
            None,
        )
        controller = ErrorController(spec, problems.to_device(self.backend), self._get_integrator)
        while True:
            problems = controller.problems
            frame_count = len(spec.times) if output else self._count_batch_frames(len(problems))
            if first_attempt and frame_count >= len(spec.times):
                integration, pending = first_attempt[0], [first_attempt[1]]
                on_frames(len(spec.times))
            else:
                integration, pending = controller.start_attempt(), []
            first_attempt = None
            for first in range(0, len(spec.times), frame_count):
                frames = slice(first, min(first + frame_count, len(spec.times)))
                arrays = output or renderer.allocate(len(problems), frames.stop - first)
                rows = problems.samples if output else np.arange(len(problems))
                batch = FrameBatch(problems, frames, *arrays, rows)
                if first == 0 and spec.stores_initial_data:
                    renderer.store_initial_data(batch)
                for snapshots in pending or integration.advance(frames.stop, on_frames):
                    renderer.render(snapshots, batch)
                renderer.finish(batch)
                # A sample that has stopped lacks frames, and will be solved again.
                if len(running := np.flatnonzero(integration.records["status"] == 0)):
                    yield batch._replace(problems=problems.take(running), rows=rows[running])
            records = integration.records
            if controller.review_attempt(records):
                return
            is_repeated = np.isin(problems.samples, controller.problems.samples)
            on_frames(-int(records["frame"][is_repeated].sum()))

    @cached_property
    def renderer(self) -> Renderer:
        renderer = Renderer(self.spec, self.backend, self.layout, checks_box=self._varies)
        renderer.on_launch = self._check_launch
        return renderer

    @cached_property
    def _batch_bytes(self) -> int:
        return min(self.backend.get_free_bytes() // 32, 512 * self.backend.batch_points)

    def _count_batch_frames(self, sample_count: int) -> int:
        """Return an even number, since a step may reach an even frame and the next."""
        frame_bytes = np.dtype(self.spec.dtype).itemsize * math.prod(self.layout.shape)
        fitting = self._batch_bytes // (frame_bytes * sample_count)
        return max(min(fitting, MAX_BATCH_FRAMES) // 2 * 2, 2)

    def _count_batch_samples(self, example: InitialValueProblems, stored_size: int) -> int:
        spec, dimensions = self.spec, self.spec.space.dimensions
        host = select_backend("cpu")
        accuracy = np.array([get_first_accuracy(spec)])
        _, states = create_integrator(spec, host).create_records(example, accuracy)
        start_points = max(array.nbytes for array in states) // 8
        given_points = example.profiles.count_stored_values()
        points = max(
            start_points, given_points, max(stored_size, spec.resolution or 0) ** dimensions
        )
        fitting = 8 * self._batch_bytes // (WORKING_BYTES * points)
        # On any device, the host draws the initial data.
        on_host = host.get_free_bytes() // (WORKING_BYTES * given_points)
        return max(min(fitting, on_host, self.backend.batch_points // 512, MAX_BATCH_SAMPLES), 1)


def solve_example(spec: Spec, backend: Backend, layout: Layout | None) -> ExampleResult:
    """Solve all samples of a small `spec` as one batch, on `layout` or on one of its own."""
    solver = Solver(spec, backend, layout)
    output = solver.renderer.allocate(spec.samples, len(spec.times))
    for _ in solver.solve_batch(solver.draw_problems(range(spec.samples)), output=output):
        pass
    return ExampleResult(solver.layout, *map(backend.to_host, output))


def create_frame_counter(
    total: int, progress: Progress | None, done: int = 0
) -> Callable[[int], None]:
    """Return a call that turns counts of frames, negative where work is redone, into progress."""

    def count_frames(frame_count: int) -> None:
        nonlocal done
        done += frame_count
        if progress:
            progress(done / total)

    return count_frames
