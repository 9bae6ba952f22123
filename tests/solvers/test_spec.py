import numpy as np
import pytest

from solvers import InputError, load_spec
from solvers.loading import PRESETS


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("viscosty=1", "unknown key 'viscosty'"),
        ("initial.terms.0.centre=[0,0]", "unknown key 'initial.terms.0.centre'"),
        ("viscosity=-1", "viscosity should be greater than 0"),
        ("viscosity=nan", "viscosity should be a finite number"),
        ("viscosity=1e308", "viscosity: the size of 1e.308 is above"),
        ("samples=100000000000000000000", "samples should be less than"),
        ("viscosity=true", "viscosity should be a valid number"),
        ("dtype=float32", "tolerance 1e-08 is out of reach for dtype float32"),
        ("tolerance=1e-15", "out of reach for dtype float64"),
        (
            "equation=euler",
            "equation: should be one of navier-stokes, burgers, heat, porous-medium ",
        ),
        ("equation=burgers", "each center needs 1 coordinate"),
        ("times=[2,1]", "times must increase, but 1 follows 2"),
        ("times=[-1]", r"times.0 should be greater than or equal to 0 \(got -1\)$"),
        ("times=[]", "times .* at least 1 item"),
        ("times=1e300", "times are at most"),
        ("times={stop=1,count=1000000000}", "count should be less than or equal to 100000"),
        ("times={stop=1,count=5,spacing='log'}", "log spacing needs a start above 0"),
        ("samples=1.5", "samples should be a valid integer"),
        ("initial.kind=waves", "initial needs a kind of"),
        ("initial={kind='steps',edges=[0,1],heights=[1]}", "steps is 1D"),
        ("initial.terms.5.width=1", "cannot set 'initial.terms.5.width'"),
        ("viscosity", "key=value"),
    ],
)
def test_a_fault_is_named_in_one_line(override, cause):
    with pytest.raises(InputError, match=cause) as caught:
        load_spec("two-gaussians", [override])
    assert "\n" not in str(caught.value)


def test_ranges_give_the_times_that_people_type_and_join_up():
    spec = load_spec("two-gaussians", ["times=[{stop=0.4,count=5},{start=0.4,stop=1,count=3},7]"])
    assert spec.times == (0, 0.1, 0.2, 0.3, 0.4, 0.7, 1, 7)


@pytest.mark.parametrize("name", PRESETS)
def test_a_file_from_windows_is_the_same_spec(name, tmp_path):
    path = tmp_path / "my spec.toml"
    path.write_text(PRESETS[name].read_text("utf-8"), encoding="utf-8-sig", newline="\r\n")
    spec = load_spec(name)
    assert load_spec(path) == spec == load_spec(spec.model_dump(mode="json"))


def test_unreadable_files_are_named(tmp_path):
    (tmp_path / "broken.toml").write_text("equation = ")
    for name, cause in [("absent.toml", "no such file"), ("broken.toml", "TOML"), (".", "read")]:
        with pytest.raises(InputError, match=cause):
            load_spec(tmp_path / name)


def test_a_spec_as_people_type_it(tmp_path):
    folder = tmp_path / "mes données"
    folder.mkdir()
    np.save(folder / "départ 1.npy", np.sin(2 * np.pi * np.arange(9) / 9)[None])
    text = """equation = "{}"\ndomain = "{}"\ndtype = "{}"\nlength = {}\nsamples = {}\nseed = {}
    times = {{ stop = {}, count = {} }}\ninitial = {{ kind = "{}", path = "départ 1.npy" }}"""
    clean = "burgers", "periodic", "float32", 1.0, 1, 2, 1.0, 10, "file"
    typed = "Burgers", "PERIODIC", "Float32", 1, 1.0, 2.0, 1, "1e1", "File"
    for name, values in {"clean": clean, "tel quel": typed}.items():
        (folder / name).write_text(text.format(*values), encoding="utf-8-sig", newline="\r\n")
    assert load_spec(folder / "tel quel") == load_spec(folder / "clean")
    assert load_spec("Two-Gaussians") == load_spec("two-gaussians")
