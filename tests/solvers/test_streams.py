"""A spec and a seed keep their initial conditions."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import solvers
from solvers.initial_conditions.streams import RandomStreams

# What release 0.1.0 drew, for every random family.
FIXTURE = Path(__file__).parents[1] / "formats" / "initial-conditions.json"
RELEASED = json.loads(FIXTURE.read_text("utf-8"))


@given(
    st.integers(0, 2**70),
    st.lists(st.integers(0, 2**40), min_size=1, max_size=5),
    st.sampled_from([(), (1,)]),
    st.lists(st.none() | st.integers(0, 2**31), min_size=1, max_size=8),
)
def test_streams_draw_what_numpys_generators_do(seed, samples, suffix, maxima):
    streams = RandomStreams(seed, np.array(samples), suffix)
    generators = [np.random.default_rng([seed, sample, *suffix]) for sample in samples]
    for maximum in maxima:
        if maximum is None:
            expected = [generator.uniform(-1, 3) for generator in generators]
            assert streams.draw_uniform(-1, 3).tolist() == expected
        else:
            expected = [generator.integers(maximum, endpoint=True) for generator in generators]
            assert streams.draw_integers(0, maximum).tolist() == expected


@pytest.mark.parametrize("name", RELEASED)
def test_draw_problems_gives_the_released_initial_conditions(name):
    expected = RELEASED[name]
    problems = solvers.load_spec(expected["spec"]).draw_problems(expected["samples"])
    values = problems.evaluate(*map(np.array, expected["points"]))
    assert values == pytest.approx(np.array(expected["values"]), rel=1e-11, abs=1e-12)
    parameters = {name: column[2] for name, column in problems.get_parameters().items()}
    assert list(parameters) == list(expected["parameters"])
    assert parameters == pytest.approx(expected["parameters"], rel=1e-14)
