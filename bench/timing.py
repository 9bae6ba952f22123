"""Wall-clock timing."""

import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


def time_call(function: Callable[[], Result]) -> tuple[float, Result]:
    """Return the seconds that `function` takes, and its result."""
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result
