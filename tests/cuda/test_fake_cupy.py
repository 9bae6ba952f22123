"""The fake is strict, and what it accepts the installed CuPy accepts too."""

import inspect
import re
from operator import attrgetter

import numpy as np
import pytest

import solvers
from solvers.data.window import WindowInterpolant
from solvers.doctor import check_solutions
from tests.cuda import fake_cupy
from tests.cuda.fake_cupy import CUPY, create_fake_backend

cupy = pytest.importorskip("cupy")


def get_signature(function):
    if inspect.isfunction(function):
        return inspect.signature(function)
    # Cython keeps it in the first line of the docstring, with C types before the names.
    listed = re.search(r"\((.*)\)", function.__doc__.splitlines()[0])[1]
    return inspect.signature(eval(f"lambda {re.sub(r'[a-zA-Z_]+ (?=[a-z])', '', listed)}: None"))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda a: a + np.ones(3),
        lambda a: np.ones(3) * a,
        lambda a: np.sqrt(a),
        lambda a: np.asarray(a),
        lambda a: CUPY.exp(np.ones(3)),
        lambda a: a.__setitem__(slice(None), np.ones(3)),
        lambda a: bool(a.max() > 0),
    ],
)
def test_host_and_device_do_not_mix(mistake):
    with pytest.raises(TypeError):
        mistake(CUPY.ones(3))


def test_plans_are_unnormalised():
    fields = CUPY.ones((1, 8), complex)
    plan = fake_cupy.get_fft_plan(fields, axes=(1,))
    for direction in (-1, 1):
        plan.fft(fields, fields, direction)
    assert (CUPY.asnumpy(fields) == 8).all()


def test_doctor_passes_and_every_call_fits_the_real_cupy(monkeypatch):
    backend = create_fake_backend(monkeypatch)
    assert [check for check in check_solutions(backend) if not check.has_passed] == []
    WindowInterpolant(solvers.solve("bipolar-box", backend), 0, 0.5, 4.0, backend)

    assert len(fake_cupy.CALLS) > 25
    for name, positional, keywords in fake_cupy.CALLS:
        real = attrgetter(name)(cupy)
        if isinstance(real, cupy.ufunc):
            assert (positional, keywords) == (real.nin, ())
        else:
            positional += name.startswith("ndarray.")  # self
            get_signature(real).bind(*[None] * positional, **dict.fromkeys(keywords))


def test_the_hand_written_parts_match_the_real_ones():
    from cupyx import empty_pinned
    from cupyx.scipy.fft import get_fft_plan

    assert inspect.signature(fake_cupy.get_fft_plan) == inspect.signature(get_fft_plan)
    by_name = [
        (fake_cupy.empty_pinned, empty_pinned),
        (fake_cupy.DeviceArray.get, cupy.ndarray.get),
        (fake_cupy.Stream.begin_capture, cupy.cuda.Stream.begin_capture),
        (fake_cupy.Stream.end_capture, cupy.cuda.Stream.end_capture),
        (fake_cupy.Stream.record, cupy.cuda.Stream.record),
        (fake_cupy.Stream.wait_event, cupy.cuda.Stream.wait_event),
    ]
    for fake, real in by_name:
        assert list(inspect.signature(fake).parameters) == list(get_signature(real).parameters)
    for name in ("asnumpy", "get_default_memory_pool", "cuda.get_current_stream"):
        assert callable(attrgetter(name)(cupy))
    for name in vars(CUPY.cuda.runtime):
        assert hasattr(cupy.cuda.runtime, name)
    assert re.search(r"grid, block, args, .*shared_mem", cupy.RawKernel.__call__.__doc__)
    assert list(get_signature(cupy.cuda.Graph.launch).parameters) == ["self", "stream"]
