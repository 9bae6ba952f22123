from solvers.backends import select_backend
from solvers.doctor import SCHEME_PRESETS, run_checks
from solvers.loading import load_spec
from solvers.schemes import SCHEMES


def test_a_healthy_device_passes(device):
    results = list(run_checks(select_backend(device)))
    assert len(results) >= 2
    assert [str(result) for result in results if not result.has_passed] == []


def test_every_scheme_has_an_example():
    assert {load_spec(*preset).scheme for preset in SCHEME_PRESETS.values()} >= set(SCHEMES)
