"""Output that appears whole or not at all, lasts through a crash, and has one writer."""

import fcntl
import glob
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from solvers.errors import InputError


def is_vacant(path: Path) -> bool:
    """Whether a folder can be put at `path` with nothing lost."""
    return not os.path.lexists(path) or (path.is_dir() and not any(path.iterdir()))


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A name beside `path` to write a file or folder to, which takes its place on success.

    The rename replaces a file or an empty folder, and fails on a folder that holds anything.
    """
    path = Path(os.path.realpath(path))
    if path == Path.cwd() or path.is_mount():
        raise InputError(f"cannot replace {path}, which is in use: name a new folder inside it")
    _make_folder(path.parent)
    draft = draft_name(path)
    try:
        yield draft
        sync(draft)
        publish(draft, path)
    finally:
        remove(draft)


def _make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise InputError(f"{path} cannot be a folder: a file is in its way") from None


def draft_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def remove_drafts(path: Path) -> None:
    """Those beside and inside `path`, which a killed process leaves. Hold `sole_writer` first."""
    ending = f".{'[0-9a-f]' * 8}.partial"
    beside = path.parent.glob(f".{glob.escape(path.name)}{ending}")
    for draft in [*beside, *path.rglob(f".*{ending}")]:
        remove(draft)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Wait until a file's bytes, or a folder's names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def uncache(path: Path) -> None:
    """Free a synced file's pages: they are quicker to write to again than ever fresh ones."""
    if sys.platform == "linux":
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def publish(draft: Path, path: Path) -> None:
    draft.replace(path)
    sync(path.parent)


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """A lock on `path`, held in a file beside it. The system frees it if the process dies."""
    _make_folder(path.parent)
    lock = path.with_name(f".{path.name}.lock")
    with lock.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Its last holder may have removed the file since it was opened.
            held = os.path.samestat(os.fstat(file.fileno()), lock.stat())
        except (BlockingIOError, FileNotFoundError):
            held = False
        if not held:
            raise InputError(f"another process is writing {path}")
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)
