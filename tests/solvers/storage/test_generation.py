import errno
import os
import shutil
import tracemalloc
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import zarr

import solvers
from solvers import InputError, load_spec
from solvers.backends import select_backend
from solvers.integration import solver
from solvers.storage import generation
from tests.helpers import contents, files_of

FAMILIES = {
    "random-steps": ["times={stop=2,count=9}", "viscosity=[0.03,0.3]"],
    "random-vortices": ["times=[0,0.3,1]"],
    "pdebench-burgers": ["times={stop=0.5,count=9}", "dtype=float64"],
    "fno-navier-stokes": ["times=[0,1,2]", "initial.modes=12"],
    "heat-interval": [],
}


@pytest.mark.parametrize("preset", FAMILIES)
def test_batches_and_threads_have_no_say_in_the_bytes(preset, device, tmp_path, monkeypatch):
    spec = load_spec(preset, [*FAMILIES[preset], "samples=19", "samples_per_file=8"])
    solvers.generate(spec, tmp_path / "whole", device)
    for samples, frames, threads in [(1, 2, 1), (5, 128, 3)]:
        backend = select_backend(device)
        backend.thread_count, backend.batch_points = threads, 5000 * threads
        monkeypatch.setattr(solver.Solver, "_count_batch_samples", lambda *_, size=samples: size)
        monkeypatch.setattr(solver, "MAX_BATCH_FRAMES", frames)
        monkeypatch.setattr("solvers.backends.cpu.POINTS_PER_THREAD", 64)
        backend.snapshot_bytes = 0
        solvers.generate(spec, tmp_path / str(samples), backend)
        assert files_of(tmp_path / str(samples)) == files_of(tmp_path / "whole")


def test_a_sample_that_misses_the_tolerance_is_refined(steps, tmp_path, monkeypatch):
    monkeypatch.setattr(solver, "MAX_BATCH_FRAMES", 2)
    monkeypatch.setattr("solvers.integration.error_control.get_first_accuracy", lambda spec: 3e-3)
    shares = []
    data = solvers.generate(steps.spec, tmp_path / "d.zarr", "cpu", shares.append)
    assert min(np.diff(shares)) < 0
    assert data.error.max() <= 1e-4
    assert np.array_equal(
        zarr.open_group(data.path)["field"][:], solvers.solve(data.spec, "cpu").field
    )


def test_a_dataset_is_regenerated_from_its_attributes(steps, tmp_path):
    solvers.generate(steps.path, tmp_path / "d.zarr", "cpu")
    assert files_of(tmp_path / "d.zarr") == files_of(steps.path)


@pytest.mark.parametrize("compression", [False, True])
def test_an_extended_dataset_is_the_one_made_at_once(steps, tmp_path, compression):
    spec, said = steps.spec.replace(compression=compression), []
    solvers.generate(spec, tmp_path / "whole", "cpu")
    for samples in (1, 2, 6, 7):
        solvers.generate(spec.replace(samples=samples), tmp_path / "grown", "cpu", say=said.append)
    assert files_of(tmp_path / "grown") == files_of(tmp_path / "whole")
    assert "6 of 7 samples are already there" in said[-1]


@pytest.mark.parametrize(
    "chunk", ["field/c.1.0.0", "drift/c.0.0", "checksum/c.0", "xi/c.0", "sample/c.0"]
)
def test_generating_again_restores_a_lost_chunk(steps, copied, chunk):
    (copied / chunk).unlink()
    solvers.generate(steps.spec, copied, "cpu")
    assert files_of(copied) == files_of(steps.path)


def test_what_exists_is_never_overwritten(steps, copied, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "thesis.tex").write_text("mine")
    (tmp_path / "file").write_text("mine")
    before = contents(tmp_path)
    for name, changes, cause in [
        ("folder", {}, "will not overwrite"),
        ("file", {}, "will not overwrite"),
        (copied.name, {"seed": 1, "samples": 9}, "other seed"),
        (copied.name, {"samples": 6}, "holds 7 samples"),
        (copied.name, {"samples": 10**12}, "this needs .* free"),
        ("new", {"samples": 10**12}, "this needs .* free"),
    ]:
        with pytest.raises(InputError, match=cause):
            solvers.generate(steps.spec.replace(**changes), tmp_path / name)
    assert solvers.generate(steps.spec, copied).spec == steps.spec
    assert contents(tmp_path) == before


def test_the_working_folder_is_not_replaced(steps, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="name a new folder inside it"):
        solvers.generate(steps.spec, ".")


def test_a_second_writer_is_refused_by_any_name(steps, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "d.zarr")

    def intrude(line):
        for name in ("d.zarr", "link"):
            with pytest.raises(InputError, match="another process is writing"):
                solvers.generate(steps.spec, tmp_path / name)

    solvers.generate(steps.spec, tmp_path / "d.zarr", "cpu", say=intrude)
    assert files_of(tmp_path / "d.zarr") == files_of(steps.path)


def test_a_disk_that_fills_at_any_write_loses_nothing(steps, tmp_path, monkeypatch):
    """It starts from four samples, so that extending is at stake as well."""
    seed = solvers.generate(steps.spec.replace(samples=4), tmp_path / "seed", "cpu").path
    sync, whole = os.fsync, files_of(steps.path)
    for room in count(0, 3):
        path, calls = shutil.copytree(seed, tmp_path / str(room)), count()

        def full(descriptor, calls=calls, room=room):
            if next(calls) >= room:
                raise OSError(errno.ENOSPC, "No space left on device")
            sync(descriptor)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", full)
            try:
                solvers.generate(steps.spec, path, "cpu")
                break
            except InputError as error:
                assert "is full" in str(error)  # noqa: PT017
        assert np.array_equal(solvers.open_dataset(path).frames(3), steps.frames(3))
        solvers.generate(steps.spec, path, "cpu")
        assert files_of(path) == whole
    assert room > 40


def test_a_sample_is_finished_only_once_all_of_it_is_on_the_disk(steps, tmp_path, monkeypatch):
    synced, unsynced_folders, ledger_writes = set(), set(), []
    sync, replace = os.fsync, Path.replace

    def noted_sync(descriptor):
        sync(descriptor)
        synced.add(os.fstat(descriptor).st_ino)
        unsynced_folders.discard(os.fstat(descriptor).st_ino)

    def checked_replace(draft, path):
        synced.remove(draft.stat().st_ino)
        if path.match("checksum/c.*"):
            ledger_writes.append(set(unsynced_folders))
        unsynced_folders.add(path.parent.stat().st_ino)
        return replace(draft, path)

    monkeypatch.setattr(os, "fsync", noted_sync)
    monkeypatch.setattr(Path, "replace", checked_replace)
    monkeypatch.setattr("solvers.storage.drafts.FILES_TOGETHER", 2)  # of three
    solvers.generate(steps.spec, tmp_path / "d.zarr", "cpu")
    assert ledger_writes == [set()] * 2


def test_an_unfinished_sample_is_an_error_and_the_run_can_be_cut_back(steps, tmp_path, monkeypatch):
    commit, path = generation._commit, tmp_path / "d.zarr"

    def interrupted(group, draft):
        if draft.samples.start == 9:
            raise KeyboardInterrupt
        commit(group, draft)

    with monkeypatch.context() as patch:
        patch.setattr(generation, "_commit", interrupted)
        patch.setattr("solvers.storage.drafts.FILES_TOGETHER", 1)
        with pytest.raises(KeyboardInterrupt):
            solvers.generate(steps.spec.replace(samples=20), path, "cpu")
    data = solvers.open_dataset(path)
    assert np.array_equal(data.frames(6), steps.frames(6))
    for read in (lambda: data.frames(9), lambda: data.error, data.moments, data.check_chunks):
        with pytest.raises(InputError, match=r"sample 9 of .* is not finished"):
            read()
    assert np.isnan(zarr.open_group(path)["field"][9]).all()
    with pytest.raises(InputError, match="holds 9 samples"):
        solvers.generate(steps.spec, path, "cpu")
    solvers.generate(steps.spec.replace(samples=9), path, "cpu").check_chunks()


def test_a_refused_spec_leaves_nothing_in_the_way_of_a_corrected_one(tmp_path):
    spec = load_spec("pdebench-burgers").replace(samples=2, resolution=16)
    with pytest.raises(InputError, match="set a finer value"):
        solvers.generate(spec, tmp_path / "d.zarr")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("key", ["samples", "frames"])
def test_memory_is_flat(key, tmp_path):
    def peak(size):
        samples, frames = (size // 4, 4) if key == "samples" else (1, size)
        changes = {"samples": samples, "times": {"stop": 0.1, "count": frames}}
        spec = load_spec("heat-interval").replace(
            **changes, store_resolution=8193, samples_per_file=16
        )
        backend = select_backend("cpu")
        backend.batch_points = 1024
        tracemalloc.start()
        solvers.generate(spec, tmp_path / str(size), backend)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    small, large = peak(200), peak(1600)
    assert large - small < 0.1 * 1400 * 8193 * 4


@pytest.mark.parametrize("times", [[0, 0.1], [0.1]])
def test_a_function_that_differs_only_in_later_samples_is_refused(times, tmp_path):
    def spec(growth, samples):
        def wave(x, sample):
            return (1 + growth * sample) * np.sin(2 * np.pi * x)

        heat = {"equation": "heat", "domain": "periodic", "length": 1.0, "viscosity": 0.01}
        return {**heat, "times": times, "samples": samples, "initial": wave}

    solvers.generate(spec(1, 4), tmp_path / "d.zarr", "cpu")
    with pytest.raises(solvers.InputError, match="another initial function"):
        solvers.generate(spec(100, 8), tmp_path / "d.zarr", "cpu")
    assert len(solvers.generate(spec(1, 8), tmp_path / "d.zarr", "cpu")) == 8
