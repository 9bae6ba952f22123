"""Running a program stage by stage over a batch of workers, with a library's FFTs between stages.

This serves grids that a worker cannot transform itself. Step control stays in the stages, so the
host only repeats the same sequence of launches, and now and then reads whether any task is left.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from solvers.backends.base import Array, Backend
from solvers.backends.complex_grids import expand_transforms
from solvers.backends.programs import (
    CONFIG_OFFSET,
    CONTROL,
    Launch,
    Program,
    Stage,
    Transform,
    claim_task,
    round_up,
)
from solvers.backends.spectra import define_product

POLL_GROWTH = 8  # between polls, the number of iterations grows by one part in this many
Call = Callable[[], None]


class WorkerMemory(NamedTuple):
    """The addresses of the launch record and of the first worker's memory, and strides in bytes."""

    launch: int
    header: int
    header_stride: int
    workspace: int
    workspace_stride: int
    buffer: int
    buffer_stride: int


class StepwiseDevice(Protocol):
    def bind_stage(self, stage: Stage, launch: Launch, memory: WorkerMemory, count: int) -> Call:
        """Return a call that runs `stage` for each of `count` workers whose flags select it."""

    def bind_complex_fft(self, fields: Array) -> Callable[[int], None]:
        """Return a call that transforms `fields` (batch, size[, size]) in place, with a sign."""

    def combine_calls(self, calls: Sequence[Call]) -> Call: ...


def list_stepwise_steps(program: Program, create_fft: Callable[[Transform, int], Any]) -> list:
    """Return the stages of one iteration, with `create_fft(transform, sign)` between them."""

    def create_product(transform: Transform) -> Stage:
        product = define_product(transform.product)
        return Stage(product, (transform.grid_index, 0), transform.condition)

    return [
        Stage(claim_task, is_serial=True),
        *expand_transforms(program, create_fft, create_product),
    ]


class StepwiseRunner:
    """Workers and bound stages for a launch, and for later ones that differ only in tasks."""

    def __init__(
        self, backend: Backend, device: StepwiseDevice, launch: Launch, count: int
    ) -> None:
        xp, program = backend.xp, launch.program
        self._backend = backend
        self._count = count
        self._launch_record = xp.zeros(CONFIG_OFFSET + launch.config.nbytes, np.uint8)
        headers = np.zeros((count, program.header_bytes), np.uint8)
        headers[:, : CONTROL.itemsize].view(CONTROL)["slot"][:, 0] = np.arange(count)
        self._idle_headers = xp.asarray(headers)
        self._headers = xp.zeros_like(self._idle_headers)
        workspace_size = round_up(launch.total_workspace_size, 64)
        self._workspace = xp.zeros((count, workspace_size), launch.dtype)

        def get_fft_shape(size: int) -> tuple[int, ...]:
            return (count, size, size) if program.dimensions == 2 else (count, size // 2)

        point_count = int(np.prod(get_fft_shape(max(launch.sizes))))
        self._buffer = xp.zeros(point_count, np.result_type(launch.dtype, np.complex64))
        self.nbytes = self._workspace.nbytes + self._buffer.nbytes
        memory = WorkerMemory(
            backend.get_address(self._launch_record),
            backend.get_address(self._headers),
            program.header_bytes,
            backend.get_address(self._workspace),
            workspace_size * launch.dtype.itemsize,
            backend.get_address(self._buffer),
            0,  # each grid has its own offset
        )
        ffts: dict[int, Callable[[int], None]] = {}

        def create_fft(transform: Transform, sign: int) -> Call:
            size = launch.fixed_sizes[transform.grid_index]
            if size not in ffts:
                shape = get_fft_shape(size)
                fields = self._buffer[: int(np.prod(shape))].reshape(shape)
                ffts[size] = device.bind_complex_fft(fields)
                self.nbytes += fields.nbytes  # for the plan's work area
            return partial(ffts[size], sign)

        steps = list_stepwise_steps(program, create_fft)
        self._calls = [
            device.bind_stage(step, launch, memory, count) if isinstance(step, Stage) else step
            for step in steps
        ]
        self._iterate = device.combine_calls(self._calls)

    def run(self, launch: Launch, plan_address: int, work_limit: int) -> None:
        """Run the tasks until none is left, or until every worker has done `work_limit`."""
        backend = self._backend
        self._launch_record[...] = backend.xp.asarray(launch.pack_header(plan_address, work_limit))
        self._headers[...] = self._idle_headers
        done_count = 0
        repeat_count = -(-launch.task_count // self._count)
        while True:
            for _ in range(repeat_count):
                self._iterate()
            done_count += repeat_count
            repeat_count = 1 + done_count // POLL_GROWTH
            headers = backend.to_host(self._headers)
            controls = np.ascontiguousarray(headers[:, : CONTROL.itemsize]).view(CONTROL)
            is_exhausted = controls["task"].max() >= launch.task_count - 1
            is_stopped = launch.should_stop_early and controls["work_done"].min() >= work_limit
            if not controls["flags"].any() and (is_exhausted or is_stopped):
                return
