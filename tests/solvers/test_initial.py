import numpy as np
import pytest

import solvers
from solvers import InputError, exact, load_spec
from tests.helpers import relative_error, sample_initial_data

RING = {"equation": "burgers", "domain": "periodic", "length": 2.0, "viscosity": 0.05}
TORUS = {**RING, "equation": "navier-stokes"}


def draws(spec, count, *x):
    return spec.draw_problems(range(count)).evaluate(*x)


def from_file(path, array, problem=RING, **keys):
    np.save(path, array)
    return {**problem, "times": [0, 0.5], "initial": {"kind": "file", "path": path, **keys}}


def test_the_fno_field_has_its_covariance():
    spec = load_spec("fno-navier-stokes", ["initial.modes=7"])
    fields = sample_initial_data(spec, range(2000), 1, 16)
    power = np.mean(abs(np.fft.fft2(fields, norm="forward")) ** 2, axis=0)
    assert power[0, 0] < 1e-30
    for kx, ky in [(1, 0), (0, 1), (-2, 3), (7, 7)]:
        truth = 2 * 7**3 * (4 * np.pi**2 * (kx**2 + ky**2) + 49) ** -2.5
        assert power[kx, ky] == pytest.approx(truth, rel=0.1)


def test_the_fno_burgers_field_has_its_covariance():
    spec = load_spec("fno-burgers")
    fields = sample_initial_data(spec, range(2000), 1, spec.store_resolution)[:, 0]
    power = np.mean(abs(np.fft.rfft(fields, norm="forward")) ** 2, axis=0)
    k = np.array([1, 2, 30, 4000])
    assert power[k] == pytest.approx(625 / (4 * np.pi**2 * k**2 + 25) ** 2, rel=0.1)


def test_the_gaussian_process_has_its_conditioned_covariance():
    x, ends = np.array([0, 0.1, 0.35, 0.5, 1]), np.array([0.0, 1.0])

    def kernel(a, b):
        return np.exp(-(np.subtract.outer(a, b) ** 2) / (2 * 0.2**2))

    truth = kernel(x, x) - kernel(x, ends) @ np.linalg.solve(kernel(ends, ends), kernel(ends, x))
    values = draws(load_spec("heat-interval"), 4000, x)
    assert values.T @ values / len(values) == pytest.approx(truth / 4, abs=0.015)
    assert not values[:, [0, -1]].any()


def test_a_windowed_field_has_unit_variance_under_its_window():
    initial = {"kind": "random-field", "window": 2.0}
    spec = load_spec({"equation": "burgers", "times": 1, "initial": initial})
    x = np.array([0.0, 1.0, -3.0])
    assert draws(spec, 2000, x).std(axis=0) == pytest.approx(np.exp(-(x**2) / 4), rel=0.06)


def test_kolmogorovs_start_has_its_top_speed():
    (omega,) = sample_initial_data(load_spec("kolmogorov"), [0], 2 * np.pi, 256)
    kx, ky = np.meshgrid(*[np.fft.fftfreq(256, 1 / 256)] * 2, indexing="ij")
    stream = np.fft.fft2(omega) / np.maximum(kx**2 + ky**2, 1)
    assert abs(np.fft.ifft2((1j * ky + kx) * stream)).max() == pytest.approx(7)


def test_the_pdebench_family_has_a_mean_flow_and_repeats_wavenumbers():
    spec = load_spec("pdebench-burgers", ["initial.rectified=0", "initial.windowed=0"])
    spectra = abs(np.fft.rfft(sample_initial_data(spec, range(4000), 1, 32)[:, 0]))
    assert (spectra[:, 0] > 1e-9).all()
    # Two draws from 1 … 4 give two wavenumbers or, if they are equal, one of twice that number.
    fractions = (spectra[:, 1:10] > 1e-9).mean(axis=0)
    assert fractions == pytest.approx(np.array([6, 7, 6, 7, 0, 1, 0, 1, 0]) / 16, abs=0.025)


@pytest.mark.parametrize(
    ("initial", "wavenumbers"),
    [({"kind": "random-sines"}, {1, 2, 3, 4}), ({"kind": "pdebench-sines"}, {0, 1, 2})],
)
def test_stored_parameters_rebuild_sums_of_sines(initial, wavenumbers):
    initial = initial | {"rectified": 0.1, "windowed": 0.1}
    spec = load_spec("pdebench-burgers").replace(samples=300, times=[0.0], initial=initial)
    data = solvers.solve(spec)
    rows, (x,) = [data.parameters(sample) for sample in range(300)], data.layout.axes
    assert np.mean([row["rectified"] != 0 for row in rows]) == pytest.approx(0.1, abs=0.05)
    assert np.mean([row["window_start"] > 0 for row in rows]) == pytest.approx(0.1, abs=0.05)
    assert {row["wavenumber_0"] for row in rows} == wavenumbers
    for row, (start,) in zip(rows, data.field, strict=True):
        waves = sum(
            row[f"amplitude_{i}"]
            * np.sin(2 * np.pi * row[f"wavenumber_{i}"] * x + row[f"phase_{i}"])
            for i in range(spec.initial.count)
        )
        if not row["window_start"]:
            truth = row["rectified"] * abs(waves) if row["rectified"] else waves
            assert start == pytest.approx(truth, abs=2e-7)


@pytest.mark.parametrize("size", [31, 32])
def test_a_file_a_function_and_terms_give_one_solution(backend, size, tmp_path):
    def waves(x, y):
        return np.sin(np.pi * (x + 2 * y)) + 3 * np.sin(np.pi * x + 1)

    terms = [
        {"amplitude": 1, "wavenumber": [1, 2]},
        {"amplitude": 3, "wavenumber": [1, 0], "phase": 1},
    ]
    x = np.arange(size) * 2 / size
    spec = {
        **from_file(tmp_path / "w.npy", waves(x[:, None], x)[None], TORUS),
        "store_resolution": 32,
    }
    truth = solvers.solve({**spec, "initial": {"kind": "sines", "terms": terms}}, "cpu").frames()
    for initial in (spec["initial"], waves):
        found = solvers.solve({**spec, "initial": initial}, backend).host_frames()
        assert relative_error(found, truth) <= 2e-8


def test_a_file_on_the_whole_line(tmp_path):
    x = np.linspace(-9, 7, 128)
    rows = [exact.diffusion_wave(0.5, x, mass, 0.3) for mass in (1.0, -2.0)]
    line = {"equation": "burgers", "viscosity": 0.3}
    data = solvers.solve(from_file(tmp_path / "u.npy", rows, line, extent=[-9, 7]))
    for sample, mass in enumerate((1.0, -2.0)):
        truth = exact.diffusion_wave(1.0, x, mass, 0.3)
        assert relative_error(data.evaluate(0.5, x, sample=sample), truth) <= 1e-8


@pytest.mark.parametrize(
    "saved",
    [
        np.asfortranarray,
        lambda a: a.astype(">f8"),
        lambda a: a.astype("f2"),
        lambda a: a.astype("i2"),
    ],
)
def test_any_saved_form_of_an_array_gives_the_same_data(saved, tmp_path):
    array = np.array([[0, 1, 2, 1, 0, -1, -1, 0], [1, 0, 0, 1, 1, 2, 1, 1]], float)
    clean = solvers.solve(from_file(tmp_path / "a.npy", array))
    assert np.array_equal(
        solvers.solve(from_file(tmp_path / "b.npy", saved(array))).field, clean.field
    )


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros(16), r"needs axes \(sample, x\)"),
        (np.zeros((0, 16)), "holds 0"),
        (np.full((1, 16), np.nan), "holds NaN"),
        (np.ones((1, 16), complex), "not real numbers"),
        (np.array([[print] * 16]), "not a .npy array of numbers"),
    ],
)
def test_a_bad_file_is_named(array, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        solvers.solve(from_file(tmp_path / "u.npy", array))


def test_a_path_is_relative_to_its_spec_and_a_changed_file_is_another_spec(tmp_path):
    np.save(tmp_path / "u.npy", np.ones((3, 8)))
    lines = [f"{key} = {value!r}" for key, value in RING.items()]
    lines += ["times = [1.0]", "[initial]", "kind = 'file'", "path = 'u.npy'"]
    (tmp_path / "spec.toml").write_text("\n".join(lines))
    assert len(solvers.generate(tmp_path / "spec.toml", tmp_path / "d.zarr")) == 3
    np.save(tmp_path / "u.npy", np.ones((3, 10)))
    with pytest.raises(InputError, match="other initial"):
        solvers.generate(tmp_path / "spec.toml", tmp_path / "d.zarr")


def test_a_function_draws_from_each_samples_generator_and_is_never_stored(tmp_path):
    def wave(x, rng):
        return rng.uniform(0.5, 1) * np.sin(np.pi * x)

    spec = {**RING, "times": [0, 1], "samples": 3, "initial": wave}
    made = solvers.generate(spec, tmp_path / "d.zarr")
    assert len({made.frames(sample).max() for sample in range(3)}) == 3

    opened, x = solvers.open_dataset(made.path), np.linspace(0, 2, 50)
    truth = solvers.solve({**spec, "times": [0.4]}).evaluate(0.4, x, sample=2)
    assert relative_error(opened.evaluate(0.4, x, sample=2), truth) <= 2e-8
    with pytest.raises(InputError, match="need the Python function 'wave'"):
        solvers.solve(made.path)
    with pytest.raises(InputError, match="other initial"):
        solvers.generate({**spec, "initial": lambda x: np.cos(np.pi * x)}, made.path)


def test_the_stored_box_holds_a_files_one_stray_sample(tmp_path):
    x, centers = np.linspace(-20, 20, 256), np.where(np.arange(100) == 41, 15, 0)
    rows = np.exp(-((x - centers[:, None]) ** 2))
    data = solvers.solve(
        from_file(tmp_path / "u.npy", rows, {"equation": "heat"}, extent=[-20, 20])
    )
    assert data.integral(41) == pytest.approx(np.sqrt(np.pi))


def test_the_stored_box_holds_the_strongest_of_many_random_fields():
    initial = {"kind": "random-field", "window": 2.0, "modes": 4}
    spec = load_spec("random-steps").replace(
        initial=initial, times=[10], samples=300, tolerance=1e-3
    )
    assert solvers.solve(spec).table("edge_mass", range(300)).max() < 1e-5


def test_a_sample_that_leaves_the_stored_box_is_refused_with_the_remedy(monkeypatch):
    monkeypatch.setattr("solvers.integration.calibration.CANDIDATE_COUNT", 2)
    centers = [0, 0, 5, 0]
    initial = {"kind": "function", "extent": [-20, 20]}
    initial["function"] = lambda x, sample: np.exp(-((x - centers[sample]) ** 2))
    spec = {"equation": "heat", "times": [0.1], "samples": 4, "initial": initial}
    with pytest.raises(InputError, match=r"sample 2 leaves the stored box .* raise headroom"):
        solvers.solve(spec)
    assert solvers.solve({**spec, "headroom": 2.5}).integral(2) == pytest.approx(np.sqrt(np.pi))


def test_a_function_that_jumps_is_refused():
    with pytest.raises(InputError, match="too rough for tolerance"):
        solvers.solve({**RING, "times": [1], "initial": lambda x: x > 0.7, "tolerance": 1e-9})
