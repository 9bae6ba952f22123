import numpy as np
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import simpson
from scipy.special import softmax

import solvers
from solvers import InputError, load_spec
from solvers.audit import measured_error
from solvers.backends import select_backend
from tests.helpers import relative_error, stored_points

SMOOTH_NOISE = {"kind": "random-field", "modes": 5, "shift": 4.0}


def sines(*terms):
    """Each term is (amplitude, wavenumber, phase)."""
    keys = ("amplitude", "wavenumber", "phase")
    return {"kind": "sines", "terms": [dict(zip(keys, term, strict=True)) for term in terms]}


def torus(**keys):
    return {"equation": "navier-stokes", "domain": "periodic", "length": 2 * np.pi, **keys}


def ring(**keys):
    return {"equation": "burgers", "domain": "periodic", "length": 1.0, **keys}


def hopf(potential, t, x, viscosity):
    """Burgers by Hopf's integral, from the integral of the initial data."""
    y = x[:, None] + np.linspace(-1, 1, 20001) * (2 * t + 14 * np.sqrt(viscosity * t))
    weights = softmax(-(potential(y) + (x[:, None] - y) ** 2 / (2 * t)) / (2 * viscosity), axis=1)
    return (weights * (x[:, None] - y)).sum(axis=1) / t


def test_basdevants_slope(backend):
    t, h = 1.6037 / np.pi, 1e-6
    spec = ring(length=2.0, viscosity=0.01 / np.pi, initial=sines((-1.0, 1, 0.0)), times=[t])
    left, right = solvers.solve(spec, backend).evaluate(t, [-h, h])
    assert (right - left) / (2 * h) == pytest.approx(-152.00516, rel=1e-5)


@given(st.floats(0.1, 1), st.floats(-0.5, 0.5), st.floats(0.003, 0.1), st.integers(3, 9))
def test_periodic_burgers_meets_any_tolerance(amplitude, mean, viscosity, digits):
    initial = sines((amplitude, 1, 0.3), (mean, 0, np.pi / 2))
    spec = ring(viscosity=viscosity, initial=initial, times=[0.3, 1.0], tolerance=10.0**-digits)
    data, x = solvers.solve(spec), np.linspace(-0.7, 0.3, 97)

    def potential(y):
        return mean * y - amplitude / (2 * np.pi) * np.cos(2 * np.pi * y + 0.3)

    for t in data.times:
        assert (
            relative_error(data.evaluate(t, x), hopf(potential, t, x, viscosity)) <= 10.0**-digits
        )


@pytest.mark.parametrize("length", [1.0, 7.0])
def test_a_shock_moves_at_its_speed_in_the_stored_coordinates(length, tmp_path):
    initial = {"kind": "steps", "edges": [0, length / 2, length], "heights": [1.0, 0.2]}
    times = [0.2 * length, 0.4 * length]
    spec = ring(length=length, viscosity=2e-3 * length, initial=initial, times=times)
    solvers.generate({**spec, "tolerance": 1e-5, "store_resolution": 2048}, tmp_path / "d.zarr")
    field = xarray.open_zarr(tmp_path / "d.zarr", chunks=None).field[0]
    for t in times:
        ahead = field.sel(time=t, x=slice(0.55 * length, None))
        crossing = np.interp(-0.6, -ahead.values, ahead.x.values)
        assert crossing == pytest.approx(length / 2 + 0.6 * t, rel=1e-4)


@pytest.mark.parametrize("length", [1.0, 2 * np.pi, 10.0])
@pytest.mark.parametrize("resolution", [None, 32, 50])
def test_laminar_kolmogorov_flow_has_its_amplitude(backend, length, resolution):
    force = 0.02 * length  # weak enough for the flow to be stable
    viscosity, drag, k = 0.002 * length**2, 0.1, 4 * 2 * np.pi / length
    forcing = sines((force * k, [0, 4], -np.pi / 2))  # the curl of force·sin(ky) along x
    spec = torus(length=length, viscosity=viscosity, drag=drag, forcing=forcing, times=[0.5, 40])
    rest = sines((0.0, [1, 0], 0.0))
    data = solvers.solve({**spec, "resolution": resolution, "initial": rest}, backend)
    rate = viscosity * k**2 + drag
    for frame, t in enumerate(data.times):
        _, y = stored_points(data, t)
        truth = force * k * np.cos(k * y) / rate * np.expm1(-rate * t)
        assert relative_error(data.host_frames()[frame], truth) <= 1e-8


def test_energy_and_enstrophy_budgets_close():
    viscosity, drag, times = 0.02, 0.05, {"stop": 2.0, "count": 81}
    spec = torus(viscosity=viscosity, drag=drag, forcing=sines((0.5, [1, 2], 0.4)), times=times)
    data = solvers.solve({**spec, "initial": SMOOTH_NOISE, "store_resolution": 128})
    x, y = stored_points(data, 0)
    omega = np.fft.fft2(data.frames(), norm="forward")
    force = np.fft.fft2(0.5 * np.sin(x + 2 * y + 0.4), norm="forward")
    k = np.fft.fftfreq(len(x), 1 / len(x))
    squared = k[:, None] ** 2 + k**2
    for weight in (1, 1 / np.maximum(squared, 1)):  # enstrophy, then energy
        held = (weight * abs(omega) ** 2).sum(axis=(1, 2)) / 2
        gain = weight * (
            (force * omega.conj()).real - (viscosity * squared + drag) * abs(omega) ** 2
        )
        change = simpson(gain.sum(axis=(1, 2)), x=data.times)
        assert held[-1] - held[0] == pytest.approx(change, abs=1e-7 * held[0])
        assert abs(change) > 0.01 * held[0]


def test_forced_flow_agrees_with_exponax(backend):
    import exponax
    import jax

    viscosity, drag, size = 0.05, 0.1, 96
    forcing = sines((4.0, [0, 4], -np.pi / 2))
    spec = torus(
        viscosity=viscosity, drag=drag, forcing=forcing, initial=SMOOTH_NOISE, times=[0, 1]
    )
    start, end = solvers.solve({**spec, "store_resolution": size}, backend).host_frames()
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        # Its vorticity has the other sign, and so then has its forcing.
        step = exponax.stepper.KolmogorovFlowVorticity(
            2, 2 * np.pi, size, 1 / 400, diffusivity=viscosity, drag=-drag,
            injection_mode=4, injection_scale=-1.0, order=4,
        )  # fmt: skip
        theirs = -np.array(exponax.repeat(step, 400)(-start[None])[0])
    assert relative_error(end, theirs) <= 1e-8


@pytest.mark.parametrize("kind", ["random-steps", "random-gaussians"])
def test_initial_data_wrap_around_the_period(backend, kind):
    spec = ring(length=2.0, viscosity=0.1, times=[0, 0.2], samples=2, initial={"kind": kind})
    data = solvers.solve(spec | {"tolerance": 1e-5, "store_resolution": 256}, backend)
    profiles = data.spec.draw_problems([1]).profiles
    if kind == "random-steps":
        mass = np.diff(profiles.edges[0]) @ profiles.heights[0]
    else:
        mass = np.sqrt(np.pi) * profiles.amplitude[0] @ profiles.width[0]
    assert 2 * data.host_frames(1).mean(axis=1) == pytest.approx([mass] * 2, abs=1e-6)


def test_a_warm_up_shifts_the_clock_and_a_coarser_grid_holds_point_values():
    spec = torus(viscosity=0.01, initial=SMOOTH_NOISE)
    fine = solvers.solve({**spec, "times": [2.0, 3.0], "store_resolution": 128})
    coarse = solvers.solve({**spec, "warmup": 2.0, "times": [0.0, 1.0], "store_resolution": 16})
    assert relative_error(coarse.field, fine.field[..., ::8, ::8]) <= 2e-8
    assert coarse.figures()["spectral_tail"].min() > 1e-3
    x, y = np.random.default_rng(0).uniform(-9, 9, (2, 50))
    assert relative_error(coarse.evaluate(0, x, y), fine.evaluate(2, x, y)) <= 2e-8


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("fno-navier-stokes", {"samples": 1}),
        ("fno-navier-stokes", {"samples": 1, "viscosity": 1e-4, "times": [10.0]}),
        ("pdebench-burgers", {"samples": 6}),
        ("vortex-merger", {"times": [30.0, 60.0]}),
    ],
)
def test_presets_meet_their_tolerance(preset, changes):
    data = solvers.solve(load_spec(preset).replace(**changes))
    for sample in range(len(data)):
        _, errors = measured_error(data, sample, select_backend(), tighter=30)
        assert (errors <= data.error[sample]).all()
    assert data.error.max() <= data.spec.tolerance


def test_an_under_resolved_recipe_needs_its_caveat():
    spec = load_spec("kolmogorov").replace(resolution=48, warmup=0.5, times=[0, 0.5], samples=1)
    data = solvers.solve(spec)
    assert data.error[0, 1] > 0.01 < data.figures()["spectral_tail"].min()
    with pytest.raises(InputError, match="not solved again"):
        data.evaluate(0.25, 0, 0)
    with pytest.raises(InputError, match=r"with resolution = 48 the error is .* set a finer value"):
        solvers.solve(spec.replace(caveat=None))


def test_an_unstable_pinned_step_is_refused_even_with_a_caveat():
    spec = load_spec("kolmogorov").replace(resolution=48, time_step=0.5, samples=1)
    with pytest.raises(InputError, match=r"time_step 0.5 is unstable"):
        solvers.solve(spec)


@pytest.mark.parametrize(("resolution", "enough"), [(64, True), (16, False)])
def test_a_pinned_grid_passes_its_cheap_check_only_if_it_is_fine_enough(resolution, enough):
    spec = solvers.load_spec("fno-navier-stokes").replace(samples=2, times=[2.0])
    truth = solvers.solve(spec.replace(tolerance=1e-6, store_resolution=resolution), "cpu").field
    pinned = spec.replace(resolution=resolution, store_resolution=resolution)
    if enough:
        data = solvers.solve(pinned, "cpu")
        errors = np.linalg.norm(data.field - truth, axis=(2, 3)) / np.linalg.norm(
            truth, axis=(2, 3)
        )
        assert (errors <= data.error).all()
        assert data.error.max() <= spec.tolerance
    else:
        with pytest.raises(solvers.InputError, match=f"resolution = {resolution}"):
            solvers.solve(pinned, "cpu")
