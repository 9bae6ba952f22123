"""From a file to the list of its runs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from learn.experiments.experiment import load_experiment
from learn.experiments.runs import PRESETS, named
from solvers import InputError
from solvers.loading import PRESETS as SPECS


def test_lists_multiply_and_tables_add():
    shared = {"problem": "burgers", "seed": [0, 1], "learning_rate": [1e-3, 1e-2]}
    tables = [{"width": [8, 16]}, {"model": "fcn", "seed": 5, "coordinates": "ssv"}, {"width": 8}]
    runs = load_experiment(shared | {"runs": tables}).runs
    assert len(runs) == 2 * 2 * 2 * 2 + 2
    assert {(run.seed, run.rank) for run in runs} == {(0, None), (1, None), (5, 128)}


def test_a_model_is_not_repeated_for_settings_that_it_has_no_use_for():
    table = {"problem": "burgers", "model": ["mlp", "heat-kernel"], "width": [8, 16]}
    (run,) = (run for run in load_experiment(table).runs if run.model == "heat-kernel")
    assert (run.coordinates, run.width, run.horizon) == ("ssv", None, 0.5)


def test_windows_are_scored_on_one_region_and_numpy_numbers_will_do():
    table = {"problem": "burgers", "window": [3, "50%"], "seed": [*np.arange(2)]}
    assert {(run.score_window, run.seed) for run in load_experiment(table).runs} == {(3, 0), (3, 1)}


def test_the_papers_problems_can_be_changed():
    plan = load_experiment("paper", ["problems.burgers.viscosity=0.1"])
    assert plan.problems["burgers"].spec.viscosity == 0.1


def test_an_override_reaches_into_every_table():
    runs = load_experiment("paper", ["steps=7", "seed=[4]"]).runs
    assert len(runs) == 8
    assert {(run.steps, run.seed) for run in runs} == {(7, 4)}


@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_loads(preset):
    assert load_experiment(preset).runs
    assert preset not in SPECS


def test_a_file_as_people_save_it_with_paths_relative_to_it(tmp_path):
    (tmp_path / "=my spéc.toml").write_text(SPECS["bipolar-box"].read_text("utf-8"), "utf-8")
    text = 'problem = "=my spéc.toml"\r\nhorizon = 1\r\nwindow = [3, "99.0 %"]\r\ndata = "d"\r\n'
    (tmp_path / "e.toml").write_text(text, "utf-8-sig")
    plan = load_experiment(tmp_path / "e.toml")
    assert plan.data == tmp_path / "d"
    assert {(r.problem, r.horizon, r.window) for r in plan.runs} == {
        ("my-spéc", 1.0, 3.0),
        ("my-spéc", 1.0, "99%"),
    }


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"widht": 3}, "unknown key 'widht'"),
        ({"equation": "heat"}, "this is a spec"),
        ({"seed": []}, "seed is an empty list"),
        ({"seed": -1}, "seed should be greater"),
        ({"model": "cnn"}, "no such model: cnn"),
        ({"problem": "absent"}, "no such problem"),
        ({"problem": 3}, "a name or a path"),
        ({"problem": "pdebench-burgers"}, "unbounded domain"),
        ({"horizon": 5}, "no later frame"),
        ({"horizon": [0.5, 2], "judged_at": 1}, "judged_at needs a frame"),
        ({"sample": 1}, "no sample 1"),
        ({"window": "100%"}, "share such as"),
        ({"batch_size": 100}, "multiple of 16"),
        ({"coordinates": "polar"}, "coordinates should be"),
        ({"problems": {"=1+1": {}}}, "is no name"),
        (
            {"problems": {"burgers": {"spec": "bipolar-box", "nu": 1}}},
            "burgers: .*unknown key 'nu'",
        ),
        ({"problems": {"burgers": {"spec": "bipolar-box", "times": [1, 2]}}}, "from t = 0"),
        ({"seed": [*range(999)], "width": [*range(1, 999)], "depth": [1] * 99}, "limit is 10,000"),
    ],
)
def test_bad_settings_are_refused_by_name(change, cause):
    with pytest.raises(InputError, match=cause):
        load_experiment({"problem": "burgers"} | change)


@given(st.lists(st.floats(1e-3, 1.0000001e-3), min_size=1, max_size=5), st.integers(0, 10))
def test_names_are_distinct_and_last(rates, kept):
    runs = load_experiment({"problem": "burgers", "learning_rate": rates}).runs
    earlier = named(runs[:kept], {})
    later = named(runs, earlier)
    assert [*later.values()] == runs
    assert earlier.items() <= later.items()


def test_names_may_be_in_any_letter_case():
    clean = {"problem": "burgers", "model": "heat-kernel", "coordinates": "ssv", "kernels": 8}
    typed = clean | {
        "problem": "Burgers",
        "model": "Heat-Kernel",
        "coordinates": "SSV",
        "kernels": 8.0,
    }
    assert load_experiment(typed).runs == load_experiment(clean).runs
    assert load_experiment("Paper").runs == load_experiment("paper").runs
