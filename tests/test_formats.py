"""Files of every format version stay readable. Add files to formats/; never change one."""

from pathlib import Path

import numpy as np
import pytest

import learn
import solvers
from tests.helpers import relative_error
from tests.reference import VORTICITY, VORTICITY_POINTS

FORMATS = Path(__file__).with_name("formats")


def test_dataset_format_1():
    dataset = solvers.open_dataset(FORMATS / "dataset-1")
    assert dataset.times.tolist() == [0.3, 1]
    for t in dataset.times:
        assert relative_error(dataset.evaluate(t, *VORTICITY_POINTS), VORTICITY[t]) <= 1e-4


def test_checkpoint_format_1():
    model = learn.load_model(FORMATS / "checkpoint-1.safetensors")
    when_it_was_saved = [-0.0278925, -0.0179082]
    assert model.predict([0, 3], [1, -2], 0.5) == pytest.approx(when_it_was_saved, abs=1e-6)


def test_checkpoint_format_2():
    """Heat kernels of the bipolar box, with the record of their run."""
    model, x = learn.load_model(FORMATS / "checkpoint-2.safetensors"), [-3.0, 1.0, 6.0]
    truth = solvers.exact.cole_hopf(5, x, [-1, 0, 1], [1, -1])
    assert relative_error(model.predict(5, x), truth) < 1e-3


def test_an_operator_in_checkpoint_format_2():
    model, x = learn.load_model(FORMATS / "operator-2.safetensors"), np.linspace(0, 1, 21)
    found = model.predict(0.05, x, initial=np.sin(np.pi * x), tolerance=0.05)
    assert relative_error(found, np.exp(-0.05 * np.pi**2) * np.sin(np.pi * x)) < 0.02


def test_a_flow_map_in_checkpoint_format_2():
    model, x = learn.load_model(FORMATS / "flow-map-2.safetensors"), [-3.0, 1.0, 6.0]
    found = model.predict(5, x, initial=lambda x: solvers.exact.diffusion_wave(0.3, x, 3))
    assert relative_error(found, solvers.exact.diffusion_wave(5.3, x, 3)) < 1e-3
