"""Each way of transforming against NumPy's FFT."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from solvers.backends import select_backend
from solvers.backends.factors import is_factorable
from solvers.integration.grid_sizes import list_sizes
from tests.cuda import fake_cupy
from tests.programs import square_low_modes

DTYPES = ["float32", "float64"]
SHAPES = [(1, 1), (2, 1), (2, 2)]  # dimensions, and the number of fields


def assert_matches_numpy(backend, shape, size, cutoff, dtype, **options):
    dimensions, field_count = shape
    fields = np.random.default_rng(size).normal(size=(field_count, *[size] * dimensions))
    fields = (fields / size**dimensions).astype(dtype)
    is_kept = abs(np.fft.fftfreq(size, 1 / size)) < cutoff + 0.5
    is_kept = is_kept if dimensions == 1 else np.outer(is_kept, is_kept)
    axes = range(1, dimensions + 1)

    def filter_modes(values):
        spectra = np.fft.fftn(values, axes=axes) * is_kept
        return np.fft.ifftn(spectra, axes=axes, norm="forward").real

    expected = filter_modes(filter_modes(fields.astype(float)) ** 2)
    actual = square_low_modes(backend, fields, cutoff, **options)
    assert abs(actual - expected).max() <= 20 * np.finfo(dtype).eps * abs(expected).max()


@settings(max_examples=150)
@given(
    st.sampled_from(SHAPES),
    st.integers(8, 70).map(lambda half: 2 * half),
    st.floats(0, 1),
    st.sampled_from(DTYPES),
)
def test_cpu_transforms_any_even_size(shape, size, fraction, dtype):
    options = {} if is_factorable(size) else {"fixed_sizes": {0: size}}
    cutoff = max(round(fraction * size / 2), 1)
    assert_matches_numpy(select_backend("cpu"), shape, size, cutoff, dtype, **options)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "size"), [((2, 2), 320), ((2, 1), 630), ((1, 1), 16384), ((1, 1), 18432)]
)
def test_cpu_threads_share_a_large_transform(shape, size, dtype):
    backend = select_backend("cpu")
    backend.thread_count = 3
    assert_matches_numpy(backend, shape, size, size // 3, dtype, task_points=10**6)


@pytest.fixture(params=["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request, monkeypatch):
    if request.param == "cuda":
        return select_backend("cuda")
    monkeypatch.setattr(fake_cupy, "THREAD_ORDER", [2, 0, 1])
    return fake_cupy.create_fake_backend(monkeypatch, is_emulated=True)


@pytest.mark.parametrize("shape", [(1, 1), (2, 2)])
def test_a_gpu_block_transforms_every_size_that_fits(gpu, shape):
    max_size = gpu.get_max_resident_size(shape[0], np.dtype("float32"))
    assert max_size >= {1: 8192, 2: 64}[shape[0]]
    for size in list_sizes(1, max_size, shape[0]):
        for cutoff in (3, (size - 1) // 3, size // 2):
            assert_matches_numpy(gpu, shape, size, cutoff, "float32")


@pytest.mark.parametrize("shape", SHAPES)
def test_a_gpu_graph_transforms_any_even_size(gpu, shape):
    for size in (22, 48):
        for cutoff in (3, size // 2):
            assert_matches_numpy(gpu, shape, size, cutoff, "float32", fixed_sizes={0: size})


def test_every_size_with_small_factors_has_a_plan():
    assert [size for size in range(16, 40, 2) if not is_factorable(size)] == [22, 26, 34, 38]
