"""Whether a stored dataset is whole, unchanged, and as accurate as it claims."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from zlib_ng import zlib_ng

from solvers.audit import measured_error
from solvers.backends import Backend
from solvers.data.dataset import Dataset
from solvers.errors import InputError, NothingTighterError, SourceUnavailableError
from solvers.initial_conditions.external import External
from solvers.integration.solver import Progress
from solvers.storage.group import TABLES
from solvers.storage.store import StoredDataset

TIGHTER = 30
BYTES_AT_ONCE = 2**26
MAX_FAULTS = 20


class Finding(NamedTuple):
    verdict: str  # "ok", "FAULT" or "skipped"
    text: str

    def __str__(self) -> str:
        return f"{self.verdict:<9}{self.text}"


def check_files(dataset: StoredDataset, progress: Progress) -> list[Finding]:
    """The presence and checksum of every chunk, and the stored error estimates."""
    spec, faults, worst = dataset.spec, dict[str, None](), 0.0
    if not dataset.complete:
        done = f"{dataset.finished_count():,} of {len(dataset):,} samples"
        return [Finding("FAULT", f"unfinished, with {done}: repeat the generate command")]

    numbers = dataset.shards.numbers(len(dataset))
    for number in numbers:
        try:
            worst = max(worst, _check_file(dataset, number))
        except InputError as error:
            faults[str(error)] = None
        progress((number + 1) / len(numbers))
    try:
        wrong = dataset.group.wrong_coordinates()
        faults |= {f"a chunk of {dataset.path / name} is missing or wrong": None for name in wrong}
        if not (faults or np.allclose(dataset.moments(), Dataset.moments(dataset), 1e-12, 0)):
            faults["the attributes mean and variance do not match the frames' own"] = None
    except InputError as error:
        faults[str(error)] = None

    findings = [Finding("FAULT", text) for text in list(faults)[:MAX_FAULTS]]
    if len(faults) > MAX_FAULTS:
        findings.append(Finding("FAULT", f"and {len(faults) - MAX_FAULTS:,} more"))
    if not faults:
        whole = f"{len(dataset):,} sample(s) in {len(numbers):,} file(s) match their checksums"
        findings.append(Finding("ok", whole))
    if not (faults or spec.caveat):
        findings.append(_against_tolerance(dataset, "the worst estimated error", worst))
    return findings


def _check_file(dataset: StoredDataset, number: int) -> float:
    """Returns the worst estimated error in it."""
    shards = dataset.shards
    members, step = shards.members(number, len(dataset)), BYTES_AT_ONCE // shards.frame_bytes or 1
    tables = {name: dataset.table(name, members) for name in TABLES}
    if shards.stored(number) < len(members):
        raise shards.lost(number)
    for sample, expected in zip(members, tables["checksum"], strict=True):
        checksum = 0
        for first in range(0, shards.frames, step):
            values = dataset.host_frames(sample, slice(first, first + step))
            checksum = zlib_ng.crc32(np.ascontiguousarray(values).data, checksum)
        if checksum != expected:
            raise InputError(
                f"sample {sample} does not match its checksum: remove {shards.path(number)} "
                "and repeat the generate command"
            )
    _check_rows(dataset, members[-1])
    dataset.release_maps()
    return tables["error"].max()


def _check_rows(dataset: StoredDataset, sample: int) -> None:
    """A table's chunk has a checksum of its own, and could still be another dataset's."""
    frame, figures = (
        dataset.host_frames(sample, slice(-1, None)).astype(float),
        dataset.figures(sample),
    )
    size = abs(frame).max()
    gaps = {
        "mean": abs(figures["mean"][-1] - frame.mean()) > 1e-10 * size,
        "variance": abs(figures["variance"][-1] - frame.var()) > 1e-10 * size**2,
    }
    known = {"viscosity": dataset.spec.draw_viscosities(np.array([sample]))}
    if not isinstance(dataset.spec.initial, External):
        known = dataset.get_problem(sample).get_parameters()
    stored = dataset.parameters(sample)
    gaps["parameters"] = not np.allclose(
        [stored[name] for name in known], np.ravel([*known.values()]), 1e-9, 0
    )
    for name in (name for name, wrong in gaps.items() if wrong):
        raise InputError(f"{dataset.path / name} does not describe sample {sample}")


def check_values(
    dataset: StoredDataset, backend: Backend, count: int, seed: int | None
) -> Iterator[Finding]:
    """Some random samples, against an exact solution or a finer one."""
    if dataset.spec.caveat and count:
        yield Finding("skipped", f"solving again, because of its caveat: {dataset.spec.caveat}")
        return
    chosen = np.random.default_rng(seed).choice(len(dataset), min(count, len(dataset)), False)
    for sample in sorted(chosen.tolist()):
        try:
            source, errors = measured_error(dataset, sample, backend, TIGHTER)
        except (SourceUnavailableError, NothingTighterError) as error:
            yield Finding("skipped", f"solving sample {sample} again: {error}")
        except InputError as error:
            yield Finding("FAULT", f"sample {sample} could not be checked: {error}")
        else:
            yield _against_tolerance(dataset, f"sample {sample} against {source}", errors.max())


def _against_tolerance(dataset: StoredDataset, subject: str, error: float) -> Finding:
    tolerance = dataset.spec.tolerance
    verdict = "ok" if error <= tolerance else "FAULT"
    return Finding(verdict, f"{subject}: {error:.1e} (tolerance {tolerance:g})")
