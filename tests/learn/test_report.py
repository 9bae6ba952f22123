import base64
import csv
import re
import shutil

import numpy as np
import pytest
from scipy import stats

import learn
from learn.experiments.folder import Manifest
from learn.report.outcome import Outcome, Tables
from learn.report.page import write_report
from learn.report.statistics import Comparison
from solvers import InputError

TINY = ["width=8", "steps=3", "batch_size=64", "seed=[0,1]"]


def outcomes(folder):
    manifest, tables = Manifest.read(folder), Tables.read(folder)
    return {problem: Outcome(problem, manifest, tables) for problem in manifest.problems}


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    overrides = [*TINY, "title=<b>tiny</b>"]
    return learn.run_experiment("paper", tmp_path_factory.mktemp("run"), overrides=overrides).parent


def test_the_page_holds_the_papers_figures_in_order_and_keeps_text_as_text(paper):
    page = (paper / "report.html").read_text("utf-8")
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    embedded = [base64.b64decode(s.removeprefix("data:image/png;base64,")) for s in sources]
    files = sorted(paper.glob("figures/*.png"))
    assert embedded == [path.read_bytes() for path in files]
    assert [path.stem for path in files] == [
        "1-navier-stokes-rel-mse", "2-navier-stokes-fcn", "3-navier-stokes-mlp",
        "4-burgers-rel-mse", "5-burgers-fcn", "6-burgers-mlp",
        "7-navier-stokes-loss", "8-burgers-loss", "9-reference-error",
    ]  # fmt: skip
    assert "&lt;b&gt;tiny" in page
    assert "<b>tiny" not in page


def test_the_report_follows_the_tables_wherever_they_lead(paper, tmp_path):
    copy = shutil.copytree(
        paper, tmp_path / "moved", ignore=shutil.ignore_patterns("data", "check*")
    )
    with (copy / "results.csv").open() as file:
        rows = [
            r | {"rel_mse": {"ssv": 8, "physical": 2}[r["coordinates"]]}
            for r in csv.DictReader(file)
        ]
    with (copy / "results.csv").open("w", newline="", encoding="utf-8-sig") as file:  # as Excel
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows[::-1])
    (copy / "figures" / "12-burgers-loss.png").touch()
    page = write_report(copy).read_text("utf-8")
    assert '<td class="physical">' in page
    assert "0.25 to 0.25" in page
    assert not (copy / "figures" / "12-burgers-loss.png").exists()
    assert '<td class="SSV">' not in page
    assert '<td class="yes">' not in page
    last = rows[-1]["t"]
    lines = (copy / "results.csv").read_text("utf-8").splitlines(keepends=True)
    (copy / "results.csv").write_text("".join(x for x in lines if f",{last}," not in x), "utf-8")
    with pytest.raises(InputError, match="no row for"):
        write_report(copy)
    (copy / "results.csv").unlink()
    with pytest.raises(InputError, match=r"results\.csv is missing"):
        write_report(copy)


def test_runs_that_all_diverge_are_reported(tmp_path, capsys):
    sweep = {"problem": "burgers", "learning_rate": 1e30}
    page = learn.run_experiment(sweep, tmp_path, overrides=TINY).read_text("utf-8")
    assert "4 run(s) diverged" in page
    assert '<td class="mixed">' not in page
    assert "diverged: 4 of 4" in capsys.readouterr().out


def test_the_rates_of_convergence_are_those_of_the_theory(tmp_path):
    overrides = [*TINY, "model=mlp", "coordinates=ssv", "seed=0"]
    learn.run_experiment("convergence", tmp_path, overrides=overrides)
    rates = [outcome.convergence()[2] for outcome in outcomes(tmp_path).values()]
    assert rates == pytest.approx([0.5, 1, 0.5], abs=0.01)
    assert (tmp_path / "figures" / "1-convergence.png").exists()


def test_chosen_windows_and_sweeps_get_their_figures(tmp_path):
    overrides = [*TINY, "problem=narrow-steps", 'coordinates=["space","time","ssv"]']
    learn.run_experiment("adaptive-window", tmp_path, overrides=overrides)
    fixed, most, nearly_all = (
        v.heads["ssv"].radii[0] for v in outcomes(tmp_path)["narrow-steps"].variants
    )
    assert most < nearly_all < fixed == 4
    names = sorted(path.stem for path in tmp_path.glob("figures/*"))
    assert names[:2] == ["1-narrow-steps-windows", "2-narrow-steps-sweep"]


def compared(physical, ssv, samples):
    return Comparison("mlp", 1.0, *map(np.array, (physical, ssv, samples)), {"a": 3, "b": 99})


def test_verdicts_pair_the_seeds_and_count_divergence_as_a_loss():
    row = compared([1, 5, 9, 3], [2, 4, 8, np.inf], [0] * 4)
    assert (row.wins, row.winner, row.beats_baselines) == (2, "mixed", False)


def test_the_ratio_has_students_interval():
    physical, ssv = [3.0, 8.0, 40.0, 1.0], [1.0, 0.5, 9.0, np.inf]
    expected = stats.ttest_rel(np.log(physical[:3]), np.log(ssv[:3])).confidence_interval()
    value, interval = compared(physical, ssv, [0] * 4).ratio
    assert value == pytest.approx(stats.gmean([3, 16, 40 / 9]))
    assert interval == pytest.approx(np.exp(expected))
    assert compared([3.0], [1.0], [0]).ratio == (pytest.approx(3), None)


def test_more_seeds_of_the_same_samples_do_not_narrow_the_interval():
    once, often = (compared([2.0, 8.0] * n, [1.0, 1.0] * n, [0, 1] * n).ratio for n in (1, 9))
    assert often.interval == pytest.approx(once.interval)
