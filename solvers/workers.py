"""Dask workers, on this machine or on a cluster, for generation and for training."""

import logging
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from itertools import islice
from typing import Any

from solvers.backends import select_backend
from solvers.errors import InputError

TASKS_IN_FLIGHT = 2048
LOOPBACK = "127.0.0.1"


def wanted(workers: int | None, scheduler: Any) -> bool:
    if workers is not None and (scheduler is not None or workers < 1):
        raise InputError("give 1 or more workers, or a scheduler, and not both")
    return workers is not None or scheduler is not None


def outcomes(
    client: Any, work: Callable[[Any], Any], items: Iterable[Any]
) -> Generator[Any, None, None]:
    """Of `work` on each item, as they come. Closing it cancels the rest."""
    from distributed import as_completed

    tasks = (client.submit(_caught, work, item, pure=False) for item in items)
    running = as_completed(islice(tasks, TASKS_IN_FLIGHT), loop=client.loop)
    try:
        for task in running:
            outcome = _outcome(task)
            task.release()
            yield outcome
            running.update(list(islice(tasks, 1)))
    finally:
        client.cancel(list(running.futures))


def _caught(work: Callable[..., Any], *arguments: Any) -> Any:
    """Returns what the command will print in one line, which Dask would log at length."""
    try:
        return work(*arguments)
    except (InputError, OSError) as error:
        return error


def _outcome(task: Any) -> Any:
    from distributed import KilledWorker

    try:
        result = task.result()
    except KilledWorker:
        raise InputError("workers keep dying on one task: give each more memory") from None
    if isinstance(result, Exception):
        raise result
    return result


@contextmanager
def connect(device: str, workers: int | None, scheduler: Any) -> Iterator[Any]:
    """A client of `workers` new ones on this machine, or of `scheduler`: an address or a client."""
    if find_spec("distributed") is None or find_spec("cryptography") is None:
        raise InputError("workers need Dask: install the dask extra")
    from distributed import Client
    from distributed.comm.addressing import get_address_host_port

    with ExitStack() as stack:
        if workers:
            scheduler = stack.enter_context(_local_cluster(workers, device))
        if not isinstance(scheduler, Client):
            try:
                if isinstance(scheduler, str):  # a client that fails to parse it hangs at exit
                    get_address_host_port(scheduler)
                scheduler = stack.enter_context(Client(scheduler, set_as_default=False))
            except (OSError, ValueError) as error:
                raise InputError(f"cannot join the scheduler at {scheduler}: {error}") from None
        yield scheduler


def _local_cluster(workers: int, device: str) -> Any:
    from distributed import Nanny, Scheduler, Security, SpecCluster

    # Workers run what they are sent, and other users of a machine can reach its loopback.
    security = Security.temporary()
    place = {"host": LOOPBACK, "protocol": "tls", "security": security}
    place |= {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
    nanny = {**place, "nthreads": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL}
    return SpecCluster(
        workers={
            str(number): {"cls": Nanny, "options": {**nanny, "env": environment}}
            for number, environment in enumerate(worker_environments(workers, device))
        },
        scheduler={"cls": Scheduler, "options": {**place, "port": 0}},
        security=security,
        silence_logs=logging.CRITICAL,
    )


def worker_environments(workers: int, device: str) -> list[dict[str, str]]:
    """Each gets a share of the cores and, on CUDA, a GPU of its own."""
    backend = select_backend(device)
    share = str(max(1, select_backend("cpu").thread_count // workers))  # type: ignore[attr-defined]
    threads = dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), share)
    if backend.name == "cpu":
        return [threads] * workers
    count = backend.xp.cuda.runtime.getDeviceCount()
    if workers > count:
        raise InputError(f"{workers} workers need a GPU each, and this machine shows {count}")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
    return [{**threads, "CUDA_VISIBLE_DEVICES": gpu} for gpu in visible.split(",")[:workers]]
