import json

import numpy as np
import pytest
import xarray
import zarr

import solvers
from solvers import InputError, exact, load_spec
from solvers.storage import shards
from tests.helpers import flip_a_bit, relative_error


@pytest.mark.parametrize("compression", [False, True])
def test_a_store_holds_what_was_solved_and_zarr_reads_the_same(
    backend, compression, steps, tmp_path, monkeypatch
):
    spec = steps.spec.replace(times={"stop": 1, "count": 11}, compression=compression)
    solved = solvers.solve(spec, backend)
    monkeypatch.setattr(shards, "CHUNK_BYTES", 4 * solved.frames(0)[0].nbytes)  # the last is padded
    solvers.generate(spec, tmp_path / "d.zarr", backend)
    stored, group = solvers.open_dataset(tmp_path / "d.zarr"), zarr.open_group(tmp_path / "d.zarr")
    assert (stored.spec, stored.layout, stored.device) == (spec, solved.layout, backend.model)
    assert len(list((stored.path / "field").glob("c.*"))) == 3
    assert np.array_equal(group["field"][:], backend.to_host(solved.field))
    assert np.array_equal(group["error"][:], solved.error)
    for sample in range(7):
        assert np.array_equal(stored.frames(sample), solved.host_frames(sample))
        assert stored.parameters(sample) == solved.parameters(sample)
    assert (stored.chunk_path(0).stat().st_size < 3 * stored.frames().nbytes) == compression


@pytest.mark.filterwarnings("error")
def test_xarray_alone_recovers_the_problem_and_its_physical_values(steps):
    group = xarray.open_zarr(steps.path).sel(sample=5)
    assert group.field.dims == ("time", "xi")
    assert load_spec(group.attrs["spec"]) == steps.spec
    frame = group.field.sel(time=0.5)
    x = group.attrs["similarity"]["center"][0] + frame.length_scale * frame.xi
    edges = group.parameters.sel(parameter=[f"edge_{i}" for i in range(4)])
    heights = group.parameters.sel(parameter=[f"height_{i}" for i in range(3)])
    truth = exact.cole_hopf(
        0.5, x, edges, heights, float(group.parameters.sel(parameter="viscosity"))
    )
    assert relative_error((frame * frame.amplitude_scale).values, truth) <= group.error[1] <= 1e-4


def test_the_variance_keeps_its_digits_beside_a_large_mean(tmp_path):
    spec = {"equation": "heat", "domain": "periodic", "length": 2 * np.pi, "times": [0, 0.1]}
    spec |= {"samples": 9, "initial": lambda x, sample: 1e8 + sample + np.sin(x)}
    data = solvers.generate({**spec, "store_resolution": 16}, tmp_path / "d.zarr")
    values = np.array([data.frames(sample) for sample in range(9)]) - 1e8
    attributes = zarr.open_group(data.path).attrs
    assert attributes["mean"] == pytest.approx(1e8 + 4, rel=1e-15)
    assert attributes["variance"] == pytest.approx(values.var(), rel=1e-7)


def test_figures_show_what_a_poor_stored_grid_loses(steps):
    data = solvers.solve(steps.spec.replace(store_resolution=16, times=[0.1], samples=1))
    figures = data.figures()
    assert figures["error"] <= 1e-4
    assert min(figures["spectral_tail"], figures["drift"]) > 1e-4


@pytest.mark.parametrize(
    "damage",
    [
        lambda c: c.unlink(),
        lambda c: c.write_bytes(b""),
        lambda c: c.write_bytes(c.read_bytes()[:-9]),
    ],
)
@pytest.mark.parametrize("compression", [False, True])
def test_a_lost_chunk_is_an_error_not_zeros(steps, tmp_path, damage, compression):
    data = solvers.generate(steps.spec.replace(compression=compression), tmp_path / "d.zarr")
    damage(data.chunk_path(4))
    for read in (lambda: data.frames(4), lambda: data.evaluate(1, 0, sample=3), data.check_chunks):
        with pytest.raises(InputError, match=r"c.1.0.0 is missing or cut short"):
            read()
    assert data.frames(2).any()


@pytest.mark.parametrize("name", ["error", "checksum", "parameters", "parameter", "time", "sample"])
@pytest.mark.parametrize("damage", [lambda chunk: chunk.unlink(), flip_a_bit])
def test_a_lost_chunk_of_a_small_array_is_an_error_too(copied, name, damage):
    damage(next((copied / name).glob("c.*")))
    with pytest.raises(InputError, match=f"zarr/{name}.* is (missing|damaged)"):
        solvers.open_dataset(copied).check_chunks()


def test_a_copy_in_another_layout_is_refused(steps, tmp_path):
    group = xarray.open_zarr(steps.path, chunks=None).drop_encoding()
    group.to_zarr(tmp_path / "d.zarr", consolidated=False)
    with pytest.raises(InputError, match="cut, compressed or rechunked"):
        solvers.open_dataset(tmp_path / "d.zarr")


def test_a_later_format_is_refused(copied):
    document = json.loads((copied / "zarr.json").read_text())
    document["attributes"]["selfsim_format"] += 1
    (copied / "zarr.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="newer selfsim"):
        solvers.open_dataset(copied)
