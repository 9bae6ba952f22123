"""Launching a program stage by stage, with cuFFT in between, as a CUDA graph of one iteration."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from threading import Lock

from solvers.backends.base import Array, Backend
from solvers.backends.complex_grids import plan_library_transform
from solvers.backends.cuda.device import CudaDevice
from solvers.backends.cuda.kernels import define_stage_kernel
from solvers.backends.programs import Launch, Stage, claim_task
from solvers.backends.stepwise import Call, StepwiseRunner, WorkerMemory

BLOCK_SIZE = 256
BLOCKS_PER_PROCESSOR = 16  # with more, a thread would spend much of its time on setting up
POINTS_PER_THREAD = 4  # about one retained mode
BATCH_POINTS = 2**22  # of all workers' grids
MAX_WORKER_COUNT = 1024
MAX_RUNNER_COUNT = 64
CACHE_FRACTION = 1 / 8  # of the device's memory, for idle runners
WORK_LIMIT = 2**33  # grid points times steps, for all workers of a launch: about a second


class GraphLauncher:
    """Keeps its runners, since plans and graphs take longer to make than a small solve does."""

    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self._plans = device.create_plan_cache(plan_library_transform)
        self._idle_runners: dict[Hashable, StepwiseRunner] = {}  # the least recently used first
        self._lock = Lock()

    def run(self, backend: Backend, launch: Launch) -> None:
        point_count = max(launch.sizes) ** launch.program.dimensions
        count = min(launch.task_count, max(BATCH_POINTS // point_count, 1), MAX_WORKER_COUNT)
        granularity = 1 << max(count.bit_length() - 3, 0)  # so that runners are reused
        count = -(-count // granularity) * granularity
        key = (
            launch.program, launch.dtype, tuple(launch.fixed_sizes.items()),
            launch.total_workspace_size, launch.task_points.bit_length(), count,
        )  # fmt: skip
        with self._lock:
            runner = self._idle_runners.pop(key, None)
        if runner is None:
            # The transform buffer, and as much again for each of cuFFT's plans.
            worker_bytes = (launch.total_workspace_size + 8 * point_count) * launch.dtype.itemsize
            self._evict_runners(count * worker_bytes)
            count = backend.limit_worker_count(launch, count, worker_bytes)
            runner = StepwiseRunner(backend, self, launch, count)
        plan_address, _tables = self._plans.get_directory(launch)
        runner.run(launch, plan_address, WORK_LIMIT // max(count, 8))
        with self._lock:
            self._idle_runners[key] = runner
        self._evict_runners(0)

    def _evict_runners(self, needed_bytes: int) -> None:
        max_bytes = max(CACHE_FRACTION * self._device.total_bytes - needed_bytes, 0)
        with self._lock:
            runners = self._idle_runners
            while (
                len(runners) > MAX_RUNNER_COUNT
                or sum(r.nbytes for r in runners.values()) > max_bytes
            ):
                del runners[next(iter(runners))]

    def bind_stage(self, stage: Stage, launch: Launch, memory: WorkerMemory, count: int) -> Call:
        device = self._device
        kernel = device.get_kernel(define_stage_kernel(stage.function, launch.dtype))
        condition = 0 if stage.function is claim_task else stage.condition
        integers = (*memory, condition, *map(int, stage.arguments))
        if stage.is_serial:
            return partial(kernel, (1, count), (1,), integers)
        point_count = max(max(launch.sizes) ** launch.program.dimensions, launch.task_points)
        max_block_count = BLOCKS_PER_PROCESSOR * device.processor_count // count
        block_count = max(
            min(-(-point_count // (BLOCK_SIZE * POINTS_PER_THREAD)), max_block_count), 1
        )
        return partial(kernel, (block_count, count), (BLOCK_SIZE,), integers)

    def bind_complex_fft(self, fields: Array) -> Callable[[int], None]:
        from cupyx.scipy.fft import get_fft_plan  # which takes a second

        plan = get_fft_plan(fields, axes=tuple(range(1, fields.ndim)))
        return partial(plan.fft, fields, fields)

    def combine_calls(self, calls: Sequence[Call]) -> Call:
        cuda = self._device.cupy.cuda
        # The default stream cannot be captured, but a graph can be launched on it.
        with cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture(cuda.runtime.streamCaptureModeRelaxed)
            try:
                for call in calls:
                    call()
            finally:
                graph = stream.end_capture()
        return graph.launch
