"""A dataset on disk."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import groupby
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np

from solvers.data.dataset import Dataset
from solvers.errors import InputError
from solvers.spec import Spec
from solvers.storage.group import TABLES, Group

OPEN_MAPS = 128  # each holds a file descriptor


class StoredDataset(Dataset):
    """Its frames are memory maps of its files. What is unfinished or lost is an error to read.

    `spec` is the stored one with its initial data's source at hand.
    """

    def __init__(self, path: str | os.PathLike[str], spec: Spec | None = None) -> None:
        self.path = Path(path).absolute()
        self.group = Group(self.path)
        self.shards = self.group.shards
        super().__init__(spec or self.group.spec, self.group.layout, self.group.device)
        self._table_chunk = lru_cache(2 * len(TABLES))(self._read_table_chunk)
        self._map = lru_cache(OPEN_MAPS)(self.shards.map)
        self._finished: dict[int, int] = {}  # by file, how many of its samples are
        # All tensors in use from one file share a map.
        self._writable_maps: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return StoredDataset, (self.path,)  # a worker process opens the files for itself

    @property
    def complete(self) -> bool:
        return self.group.attributes["complete"]

    @cached_property
    def parameter_names(self) -> list[str]:
        names = self.group.read("parameter").tolist()
        if not all(names):
            raise InputError(f"{self.group.chunk_path('parameter', 0)} is missing")
        return names

    def moments(self) -> tuple[float, float]:
        if self.complete:
            return self.group.attributes["mean"], self.group.attributes["variance"]
        return super().moments()

    def table(self, name: str, samples: range | np.ndarray) -> np.ndarray:
        rows = self._rows(name, samples)
        for row in np.flatnonzero(_absent(rows))[:1]:
            self._require_finished(samples[row])
            raise self._missing(name, samples[row])
        return rows

    def chunk_path(self, sample: int) -> Path:
        """The file that holds a sample's frames."""
        return self.shards.path(sample // self.shards.samples)

    def host_frames(self, sample: int = 0, frames: slice = slice(None)) -> np.ndarray:
        """Read-only, from a map that nothing written to a tensor can reach."""
        number, slot = self._require_finished(self._checked(sample))
        if self.shards.compressed:
            if slot >= self.shards.stored(number):
                raise self.shards.lost(number)
            return self.group.read("field", sample, frames)
        return self._slot(self._map(number), number, slot)[frames]

    def expect(self, samples: Iterable[int], frames: int) -> None:
        if self.shards.compressed or not hasattr(os, "posix_fadvise"):
            return
        for number, members in groupby(samples, lambda sample: sample // self.shards.samples):
            with suppress(FileNotFoundError), self.shards.path(number).open("rb", 0) as file:
                for sample in members:
                    start = sample % self.shards.samples * self.shards.sample_bytes
                    size = frames * self.shards.frame_bytes
                    os.posix_fadvise(file.fileno(), start, size, os.POSIX_FADV_WILLNEED)

    def _frames(self, sample: int) -> np.ndarray:
        if self.shards.compressed:
            return self.host_frames(sample)
        number, slot = self._require_finished(sample)
        file = self._writable_maps.get(number)
        if file is None:  # copy-on-write, since PyTorch wants writable memory
            file = self.shards.map(number, writable=True)
            self._writable_maps[number] = file.base  # type: ignore[assignment]
        return self._slot(file[:, : len(self.times)], number, slot)

    def release_maps(self) -> None:
        """Mapped pages count as this process's memory for as long as their map is kept."""
        self._map.cache_clear()

    def _slot(self, file: np.ndarray, number: int, slot: int) -> np.ndarray:
        if slot >= len(file):
            raise self.shards.lost(number)
        return file[slot]

    def intact_counts(self) -> Iterator[tuple[range, int]]:
        """Each file's samples, and how many are finished and still have their frames and rows."""
        for number in self.shards.numbers(len(self)):
            members = self.shards.members(number, len(self))
            count = min(self._finished_in(number), self.shards.stored(number))
            for name in TABLES if count else ():
                count = min(count, _leading(~_absent(self._rows(name, members))))
            yield members, count

    def finished_count(self) -> int:
        """By the ledger alone."""
        return sum(map(self._finished_in, self.shards.numbers(len(self))))

    def check_chunks(self) -> None:
        """Raise unless every sample is finished and every file is there at its full size."""
        for members, count in self.intact_counts():
            if count < len(members):
                self.host_frames(members[count])
                for name in TABLES:
                    self.table(name, members)
                raise self.shards.lost(members.start // self.shards.samples)
        for name in self.group.wrong_coordinates():
            raise InputError(f"a chunk of {self.path / name} is missing or wrong")

    def _require_finished(self, sample: int) -> tuple[int, int]:
        number, slot = divmod(sample, self.shards.samples)
        if slot < self._finished_in(number):
            return number, slot
        if self.complete:
            raise self._missing("checksum", sample)
        raise InputError(
            f"sample {sample} of {self.path} is not finished: repeat the generate command"
        )

    def _finished_in(self, number: int) -> int:
        if number not in self._finished:
            ledger = self._rows("checksum", self.shards.members(number, len(self)))
            self._finished[number] = _leading(~_absent(ledger))
        return self._finished[number]

    def _missing(self, name: str, sample: int) -> InputError:
        path = self.group.chunk_path(name, sample // self.group.rows_a_chunk(name))
        return InputError(f"{path} is missing: repeat the generate command")

    def _rows(self, name: str, samples: range | np.ndarray) -> np.ndarray:
        size = self.group.rows_a_chunk(name)
        chunks, places = np.divmod(np.asarray(samples, int), size)
        rows = self.group.blank(name, len(places))
        for chunk in np.unique(chunks).tolist():
            rows[chunks == chunk] = self._table_chunk(name, chunk * size)[places[chunks == chunk]]
        return rows

    def _read_table_chunk(self, name: str, start: int) -> np.ndarray:
        return self.group.read(name, slice(start, start + self.group.rows_a_chunk(name)))


def _absent(rows: np.ndarray) -> np.ndarray:
    return rows < 0 if rows.ndim == 1 else np.isnan(rows).any(axis=1)


def _leading(flags: np.ndarray) -> int:
    return int(np.cumprod(flags).sum())
