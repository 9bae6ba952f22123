"""The zarr group. No other module imports zarr; docs/format.md states the format."""

import asyncio
import math
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec, ZstdCodec
from zarr.storage import LocalStore

from solvers.errors import InputError
from solvers.files import staged, sync
from solvers.integration.layout import Layout
from solvers.integration.renderer import QUALITY_METRICS
from solvers.similarity import Similarity
from solvers.spec import Spec
from solvers.storage.shards import BLOSC, Shards

FORMAT_VERSION = 1
TABLES = (
    *QUALITY_METRICS,
    "parameters",
    "checksum",
)  # a row for each sample, written in this order
TABLE_CHUNK_VALUES = 2**18
TABLE_CHUNK_FILES = 64  # a chunk of a table covers at most this many files of frames


class DurableStore(LocalStore):
    """Zarr's own renames files into place, but never waits for the disk."""

    async def set(self, key: str, value: Any) -> None:
        await asyncio.to_thread(self._write, self.root / key, value.to_bytes())

    async def set_if_not_exists(self, key: str, value: Any) -> None:
        if not (self.root / key).exists():
            await self.set(key, value)

    @staticmethod
    def _write(path: Path, content: bytes) -> None:
        with staged(path) as draft:
            draft.write_bytes(content)


def create_group(path: Path, spec: Spec, layout: Layout, parameter_names: list[str]) -> None:
    """A dataset with its coordinates, and no sample yet."""
    shards, space = Shards.plan(path / "field", spec, layout), space_dimensions(spec)
    attributes = {
        "selfsim_format": FORMAT_VERSION,
        "equation": spec.equation_in_words,
        "variables": _variables_in_words(spec),
        "similarity": asdict(layout.similarity),
        "grid": {"origin": layout.origin, "spacing": layout.spacing, "size": layout.size},
        "spec": spec.model_dump(mode="json"),
        **({"caveat": spec.caveat} if spec.caveat else {}),
        "device": "",
        "complete": False,
    }
    group = zarr.create_group(DurableStore(path), zarr_format=3, attributes=attributes)

    def create(name: str, dimensions: tuple[str, ...], **options: Any) -> None:
        # NaN and -1, so that other readers cannot take a lost chunk for zeros.
        defaults: Any = {"fill_value": np.nan, "compressors": [ZstdCodec(level=1), Crc32cCodec()]}
        keys: Any = {"name": "default", "separator": "."}
        group.create_array(
            name, dimension_names=dimensions, chunk_key_encoding=keys, **defaults | options
        )

    def table(name: str, columns: dict[str, int], about: str, **options: Any) -> None:
        files = TABLE_CHUNK_VALUES // (shards.samples * math.prod(columns.values()))
        rows = shards.samples * min(max(files, 1), TABLE_CHUNK_FILES)
        shape, chunks = (spec.samples, *columns.values()), (rows, *columns.values())
        options = {"dtype": "float64", "attributes": {"long_name": about}, **options}
        create(name, ("sample", *columns), shape=shape, chunks=chunks, **options)

    for name, (dimension, values) in _coordinates(spec, layout).items():
        create(name, (dimension,), data=values, chunks=values.shape)
    names = np.array(parameter_names, np.dtypes.StringDType())
    create("parameter", ("parameter",), data=names, chunks=names.shape, fill_value="")
    table("sample", {}, "sample number", dtype="int64", fill_value=-1)
    table("checksum", {}, "CRC-32 of the sample's values", dtype="int64", fill_value=-1)
    table("parameters", {"parameter": len(names)}, "viscosity, and what was drawn for the start")
    for name, about in QUALITY_METRICS.items():
        table(name, {"time": len(spec.times)}, about)

    quantity = spec.physics.quantity
    similar = {
        "long_name": f"{quantity} in self-similar variables",
        "coordinates": "length_scale amplitude_scale",
    }
    create(
        "field",
        ("sample", "time", *space),
        shape=(spec.samples, len(spec.times), *layout.shape),
        shards=(shards.samples, *shards.sample_shape),
        chunks=(1, shards.chunk_frames, *layout.shape),
        dtype=spec.dtype,
        compressors=BloscCodec(**BLOSC, shuffle="shuffle") if spec.compression else None,
        attributes=similar if spec.domain == "unbounded" else {"long_name": quantity},
    )
    sync(path)


def space_dimensions(spec: Spec) -> tuple[str, ...]:
    return (("xi", "eta") if spec.domain == "unbounded" else ("x", "y"))[: spec.physics.dimensions]


def _coordinates(spec: Spec, layout: Layout) -> dict[str, tuple[str, np.ndarray]]:
    times = np.array(spec.times)
    axes = zip(space_dimensions(spec), layout.axes, strict=True)
    coordinates = {"time": ("time", times), **{name: (name, axis) for name, axis in axes}}
    if spec.domain == "unbounded":
        coordinates["length_scale"] = "time", layout.similarity.length_scale(times)
        coordinates["amplitude_scale"] = "time", layout.similarity.amplitude_scale(times)
    return coordinates


def _variables_in_words(spec: Spec) -> str:
    quantity, space = spec.physics.quantity, space_dimensions(spec)
    axes = ", ".join(
        f"{'xy'[i]} = center[{i}] + length_scale * {name}" for i, name in enumerate(space)
    )
    words = (
        f"self-similar: {quantity} = amplitude_scale * field at {axes}, where "
        "length_scale = g^beta, amplitude_scale = g^-alpha and g = 1 + time/time_origin "
        "(see the similarity attribute)"
    )
    if spec.domain != "unbounded":
        words = f"physical: {quantity} = field at {', '.join(space)}"
    if spec.warmup:
        words += f". Time 0 comes {spec.warmup:g} after the initial data"
    jumps = spec.starts_with_jumps and spec.stores_initial_data
    return words + ". Values are point values" + ", and cell averages at time 0" * jumps


def _open(store: DurableStore) -> Any:
    mode: Any = "r" if store.read_only else "r+"
    return zarr.open_group(store, mode=mode, zarr_format=3, use_consolidated=False)


class Group:
    def __init__(self, path: Path, writable: bool = False) -> None:
        self.path = path
        if not path.exists():
            raise InputError(f"no such dataset: {path}")
        try:
            self._group: Any = _open(DurableStore(path, read_only=not writable))
            self.attributes: dict[str, Any] = self._group.attrs.asdict()
            if self.attributes["selfsim_format"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer selfsim: upgrade to read it")
            self.spec = Spec.parse(self.attributes["spec"], str(path))
            self.layout, self.device = self._layout(), self.attributes["device"]
            for key in ("mean", "variance") if self.attributes["complete"] else ():
                float(self.attributes[key])
            names = ("field", "sample", "parameter", *TABLES, *_coordinates(self.spec, self.layout))
            for name in (name for name in names if not (path / name / "zarr.json").exists()):
                raise InputError(f"{path / name / 'zarr.json'} is missing")
            self._arrays = {name: self._group[name] for name in names}
        except InputError:
            raise
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not a selfsim dataset, or is damaged") from error
        self.shards = self._shards()

    def _layout(self) -> Layout:
        variables, grid = self.attributes["similarity"], self.attributes["grid"]
        similarity = Similarity(**{**variables, "center": tuple(variables["center"])})
        origin = tuple(grid["origin"])
        return Layout(similarity, origin, grid["spacing"], grid["size"], self.spec.space)

    def _shards(self) -> Shards:
        field, spec, space = self._arrays["field"], self.spec, self.layout.shape
        if field.shards and field.ndim == 2 + len(space):
            shards = Shards(
                self.path / "field", field.shards[0], len(spec.times), field.chunks[1], space,
                np.dtype(spec.dtype).newbyteorder("<"), spec.compression,
            )  # fmt: skip
            if (
                field.shape[0] >= spec.samples  # it is longer while samples are being added
                and field.shape[1:] == (len(spec.times), *space)
                and field.shards[1:] == shards.sample_shape
                and (field.dtype, bool(field.compressors)) == (shards.dtype, spec.compression)
                and field.metadata.encode_chunk_key((0,) * field.ndim) == shards.path(0).name
            ):
                return shards
        raise InputError(f"{self.path} was cut, compressed or rechunked: open it with xarray")

    def read(self, name: str, *where: slice | int) -> np.ndarray:
        """Part of an array. What is missing reads as NaN, as -1 or as no text."""
        try:
            return self._arrays[name][where or ...]
        except (RuntimeError, ValueError) as error:
            first: Any = where[0] if where else 0
            chunk = getattr(first, "start", first) // self.rows_a_chunk(name)
            remedy = "remove it and repeat the generate command"
            raise InputError(f"{self.chunk_path(name, chunk)} is damaged: {remedy}") from error

    def blank(self, name: str, rows: int) -> np.ndarray:
        return np.empty((rows, *self._arrays[name].shape[1:]), self._arrays[name].dtype)

    def rows_a_chunk(self, name: str) -> int:
        return (self._arrays[name].shards or self._arrays[name].chunks)[0]

    def chunk_path(self, name: str, number: int) -> Path:
        return self.path / name / f"c.{number}{'.0' * (self._arrays[name].ndim - 1)}"

    def write(self, name: str, first: int, rows: np.ndarray) -> None:
        self._arrays[name][first : first + len(rows)] = rows

    def wrong_coordinates(self) -> list[str]:
        """Those that are lost, or differ from what the attributes say."""
        right = {name: values for name, (_, values) in _coordinates(self.spec, self.layout).items()}
        wrong = [n for n in right if not np.allclose(self.read(n), right[n], rtol=1e-12, atol=0)]
        rows = self.rows_a_chunk("sample")
        for first in range(0, self.spec.samples, rows):
            numbers = np.arange(first, min(first + rows, self.spec.samples))
            if not np.array_equal(self.read("sample", slice(first, numbers[-1] + 1)), numbers):
                return [*wrong, "sample"]
        return wrong + ["parameter"] * (not all(self.read("parameter")))

    def reopen(self, spec: Spec, parameter_names: list[str]) -> None:
        """Make it an unfinished dataset of `spec`, which may differ in its number of samples."""
        # At no instant does the spec claim more samples than the arrays have.
        self._resize(max(spec.samples, self.spec.samples))
        self.attributes = {
            k: v for k, v in self.attributes.items() if k not in ("mean", "variance")
        }
        self.update(spec=spec.model_dump(mode="json"), complete=False)
        self._resize(spec.samples)
        self.spec = spec

        wrong = self.wrong_coordinates()
        for name, (_, values) in _coordinates(spec, self.layout).items():
            if name in wrong:
                self.write(name, 0, values)
        if "parameter" in wrong:
            self.write("parameter", 0, np.array(parameter_names, np.dtypes.StringDType()))
        rows = self.rows_a_chunk("sample")
        for first in range(0, spec.samples, rows) if "sample" in wrong else ():
            self.write("sample", first, np.arange(first, min(first + rows, spec.samples)))

    def _resize(self, samples: int) -> None:
        for name in ("field", "sample", *TABLES):
            if self._arrays[name].shape[0] != samples:
                self._arrays[name].resize((samples, *self._arrays[name].shape[1:]))

    def update(self, **attributes: Any) -> None:
        self.attributes |= attributes
        self._group.attrs.put(self.attributes)

    def finish(self, mean: float, variance: float) -> None:
        """One write marks it complete and consolidates it, as xarray likes."""
        done = {"complete": True, "mean": mean, "variance": variance}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="Consolidated metadata")
            consolidated = zarr.consolidate_metadata(self._group.store)
            consolidated.update_attributes(done)
        self.attributes |= done
