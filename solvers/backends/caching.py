"""Keys for the caches of compiled code, which change with anything that the code depends on."""

import hashlib
import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType

import numpy as np

# These define Numba types and operators, which code uses without naming them.
EXTENSION_FILES = ("simd.py", "pointers.py", "vectors.py")
LIBRARIES = ("numba", "numpy", "llvmlite")  # whose versions are in the caches' own keys
CONSTANT_TYPES = (int, float, str, range, type, np.dtype, np.generic)


def compute_cache_key(functions: Iterable[Callable[..., object]], variant: object) -> str:
    """Return a digest of `variant`, of `functions`, and of what they refer to in turn."""
    digest = hashlib.sha256(_hash_extension_files() + repr(variant).encode())
    pending = list(functions)
    visited = set()
    while pending:
        if (function := pending.pop()) not in visited:
            visited.add(function)
            description, callees = _describe_function(function)
            digest.update(description)
            pending += callees
    return digest.hexdigest()[:16]


@cache
def _describe_function(function: FunctionType) -> tuple[bytes, list[FunctionType]]:
    """Return its bytecode with the constants in its globals and closure, and its callees."""
    parts: list[object] = []
    values = [cell.cell_contents for cell in function.__closure__ or ()]
    for code in _iterate_code(function.__code__):
        parts += [code.co_code, code.co_names]
        values += [*code.co_consts, *map(function.__globals__.get, code.co_names)]
    callees = []
    while values:
        value = values.pop()
        value = inspect.unwrap(value) if callable(value) else value  # as for an intrinsic
        if isinstance(value, FunctionType) and not value.__module__.startswith(LIBRARIES):
            parts.append(value.__qualname__)
            callees.append(value)
        elif isinstance(value, tuple):
            values += value
        elif isinstance(value, CONSTANT_TYPES):
            parts.append((value, getattr(value, "_fields", None)))
        else:
            parts.append(None)
    return repr(parts).encode(), callees


def _iterate_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code(constant)


@cache
def _hash_extension_files() -> bytes:
    sources = (Path(__file__).with_name(name).read_bytes() for name in EXTENSION_FILES)
    return hashlib.sha256(b"".join(sources)).digest()


def specialize(template: Callable[..., None], name: str, **constants: object) -> FunctionType:
    """Return a copy of `template`, called `name`, in whose globals `constants` are replaced.

    Numba would put a closure's contents in its cache key, where they change with each process.
    """
    function = FunctionType(template.__code__, template.__globals__ | constants, name)
    function.__qualname__ = name
    return function
