"""The files that hold a dataset's frames. Each is a zarr shard of some whole samples.

Zarr lets a shard's chunks lie in any order. Here they lie in C order with no gaps, so that an
uncompressed shard is also a plain array, to be written piece by piece and to be mapped.
"""

import math
import mmap
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import google_crc32c
import numpy as np
from numcodecs import Blosc

from solvers.errors import InputError
from solvers.integration.layout import Layout
from solvers.spec import Spec

FILE_BYTES = 64 * 2**20
FILE_SAMPLES = 512  # at most, which bounds the work that a crash can lose
CHUNK_BYTES = 256 * 2**10  # the least that another zarr reader has to fetch
ABSENT = 2**64 - 1  # in an index

BLOSC: dict[str, Any] = {"cname": "zstd", "clevel": 1}


@dataclass(frozen=True)
class Shards:
    folder: Path
    samples: int  # in a full file
    frames: int  # of a sample
    chunk_frames: int
    space: tuple[int, ...]
    dtype: np.dtype
    compressed: bool

    @classmethod
    def plan(cls, folder: Path, spec: Spec, layout: Layout) -> Self:
        """It does not depend on the number of samples, so that more can be added."""
        frames, dtype = len(spec.times), np.dtype(spec.dtype).newbyteorder("<")
        frame_bytes = math.prod(layout.shape) * dtype.itemsize
        longest = min(max(CHUNK_BYTES // frame_bytes, 1), frames)
        chunk_frames = min(range(longest, longest // 4, -1), key=lambda count: -frames % count)
        fitting = min(max(FILE_BYTES // (frames * frame_bytes), 1), FILE_SAMPLES)
        samples = spec.samples_per_file or fitting
        return cls(folder, samples, frames, chunk_frames, layout.shape, dtype, spec.compression)

    @cached_property
    def chunks_a_sample(self) -> int:
        return math.ceil(self.frames / self.chunk_frames)

    @cached_property
    def sample_shape(self) -> tuple[int, ...]:
        """With the padding of its last chunk."""
        return (self.chunks_a_sample * self.chunk_frames, *self.space)

    @cached_property
    def frame_bytes(self) -> int:
        return math.prod(self.space) * self.dtype.itemsize

    @cached_property
    def sample_bytes(self) -> int:
        return self.sample_shape[0] * self.frame_bytes

    @cached_property
    def index_bytes(self) -> int:
        return 16 * self.samples * self.chunks_a_sample + 4

    def path(self, number: int) -> Path:
        return self.folder / f"c.{number}{'.0' * len(self.sample_shape)}"

    def members(self, number: int, total: int) -> range:
        """The samples of a file, in a dataset of `total`."""
        return range(total)[number * self.samples : (number + 1) * self.samples]

    def numbers(self, total: int) -> range:
        return range(math.ceil(total / self.samples))

    def index(self, chunk_sizes: np.ndarray) -> bytes:
        """What ends a shard: the offset and size of each chunk, and a checksum of those."""
        table = np.full((self.samples * self.chunks_a_sample, 2), ABSENT, "<u8")
        offsets = np.cumsum(chunk_sizes) - chunk_sizes
        table[: len(chunk_sizes)] = np.stack([offsets, chunk_sizes], axis=1)
        return table.tobytes() + google_crc32c.value(table.tobytes()).to_bytes(4, "little")

    def seal(self, raw: Path, count: int) -> None:
        """Turn a file with the values of `count` samples into a shard, in place."""
        chunk_bytes = self.chunk_frames * self.frame_bytes
        sizes = np.full(count * self.chunks_a_sample, chunk_bytes)
        with raw.open("r+b") as file:
            file.truncate(count * self.sample_bytes)
            if self.compressed:
                packed = raw.with_name(f".packed{raw.name}")
                codec = Blosc(**BLOSC, shuffle=Blosc.SHUFFLE)
                with packed.open("wb") as target:
                    for chunk in range(len(sizes)):
                        values = np.frombuffer(file.read(chunk_bytes), self.dtype)
                        sizes[chunk] = target.write(codec.encode(values))
                packed.replace(raw)
        with raw.open("ab") as file:
            file.write(self.index(sizes))

    def stored(self, number: int) -> int:
        """How many samples a file holds by its index, or 0 if it is missing or cut short."""
        try:
            with self.path(number).open("rb") as file:
                body = file.seek(0, 2) - self.index_bytes
                file.seek(max(body, 0))
                index = file.read()
        except FileNotFoundError:
            return 0
        if body < 0:
            return 0
        sizes = np.frombuffer(index[:-4], "<u8")[1::2]
        sizes = sizes[sizes != ABSENT]
        sound = index == self.index(sizes) and sizes.sum() == body
        return len(sizes) // self.chunks_a_sample if sound else 0

    def map(self, number: int, writable: bool = False) -> np.ndarray:
        """An uncompressed file as an array (sample, time, space…). No write reaches the file."""
        access = mmap.ACCESS_COPY if writable else mmap.ACCESS_READ
        try:
            with self.path(number).open("rb") as file:
                memory = mmap.mmap(file.fileno(), 0, access=access)
        except (FileNotFoundError, ValueError):
            raise self.lost(number) from None
        count, excess = divmod(len(memory) - self.index_bytes, self.sample_bytes)
        if excess or count < 1:
            raise self.lost(number)
        return np.ndarray((count, *self.sample_shape), self.dtype, memory)[:, : self.frames]

    def lost(self, number: int) -> InputError:
        return InputError(
            f"{self.path(number)} is missing or cut short: repeat the generate command"
        )
