"""A seeded search for a valid spec whose data miss their tolerance. `--thorough` tries 1,000."""

import numpy as np

import solvers
from solvers.audit import measured_error
from solvers.backends import select_backend

BUMPS = ["random-gaussians"]
FAMILIES = {
    ("navier-stokes", 2, "unbounded"): [*BUMPS, "random-field"],
    ("navier-stokes", 2, "periodic"): [*BUMPS, "random-field", "random-velocity"],
    ("burgers", 1, "unbounded"): [*BUMPS, "random-steps", "random-field"],
    ("burgers", 1, "periodic"): [*BUMPS, "random-steps", "random-sines", "random-field"],
    ("heat", 1, "unbounded"): [*BUMPS, "random-steps", "dome"],
    ("heat", 2, "unbounded"): [*BUMPS, "random-field"],
    ("heat", 1, "periodic"): ["random-steps", "random-sines"],
    ("heat", 2, "periodic"): [*BUMPS, "random-field"],
    ("heat", 1, "dirichlet"): ["random-steps", "gaussian-process"],
    ("porous-medium", 1, "unbounded"): [*BUMPS, "random-steps", "dome"],
}
CASES = [(*problem, kind) for problem, kinds in FAMILIES.items() for kind in kinds]


def pytest_generate_tests(metafunc):
    few = [*range(len(CASES)), *range(36, 44), 270]  # in the last, a far tighter solve is refused
    metafunc.parametrize("seed", range(1000) if metafunc.config.getoption("thorough") else few)


def random_spec(seed):
    rng, (equation, dimensions, domain, kind) = (
        np.random.default_rng(seed),
        CASES[seed % len(CASES)],
    )

    def between(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    size, viscosity, porous = between(0.03, 30), between(1e-3, 10), equation == "porous-medium"
    reynolds = between(0.01, 30)
    peak = between(0.1, 10) if porous else reynolds * viscosity / size**dimensions
    heights, count = [0.2 * peak if porous else -peak, peak], int(rng.integers(1, 5))
    initial = {
        "random-gaussians": {"amplitude": heights, "center": [-size, size], "count": count},
        "random-steps": {"height": heights, "count": count},
        "random-sines": {"amplitude": [0, peak], "rectified": 0.3, "windowed": 0.3},
        "random-field": {"modes": int(rng.integers(2, 9)), "shift": size**-2},
        "random-velocity": {"peak_wavenumber": between(1, 2), "top_speed": peak * size},
        "gaussian-process": {"length_scale": size * between(0.3, 4), "amplitude": peak},
        "dome": {"amplitude": peak, "width": size, "power": 1.0 if porous else 6.0},
    }[kind] | {"kind": kind}
    if kind in ("random-gaussians", "random-steps"):
        initial["width"] = [0.5 * size, 1.5 * size]
    if kind == "random-field":  # whose variance is 1
        viscosity = size**dimensions / reynolds
        initial |= {"window": size} if domain == "unbounded" else {}

    unit = size**2 / viscosity / (peak if porous else 1)
    last = unit * between(0.01, 100 if domain == "unbounded" else 1)
    spec = {
        "equation": equation, "dimensions": dimensions, "domain": domain, "seed": seed,
        "viscosity": viscosity, "initial": initial, "dtype": f"float{rng.choice([32, 64])}",
        "times": sorted(last * rng.uniform(0.05, 1, rng.integers(1, 4))),
    }  # fmt: skip
    spec["times"] = [0.0] * int(rng.integers(2)) + spec["times"]
    tightest = 1e-3 if porous else {"float32": 1e-6, "float64": 1e-10}[spec["dtype"]]
    spec["tolerance"] = between(tightest, 1e-2)
    if domain != "unbounded":
        spec["length"] = size * between(6, 10)
    if (equation, domain) == ("navier-stokes", "periodic") and rng.random() < 0.5:
        forcing = {"amplitude": peak / unit, "wavenumber": [int(rng.integers(3)), 2]}
        spec |= {"drag": between(0.01, 1) / unit, "forcing": {"terms": [forcing]}}
    return spec


def test_the_true_error_is_within_the_tolerance(seed, record_property):
    data = solvers.solve(random_spec(seed), "cpu")
    error = measured_error(data, 0, select_backend("cpu"), tighter=100)[1].max()
    record_property("share", float(error / data.spec.tolerance))
    assert error <= data.spec.tolerance
