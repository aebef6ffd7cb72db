"""Labels, masks, units and integers, on their way through a journal."""

import numpy as np
import pandas as pd
import pytest
from line import BOUNDS, DATA, PROBLEM, Recorded, X, assert_line, assert_posterior, line, run

import recon_kit as rk

NOISE = rk.Gaussian(0.1)
TABLE = pd.DataFrame({"left": 1 * X, "right": 3 * X}, X)
SLOPES = {"a": (1, 0.0373), "b": (3, 0.0373)}


def problem_of(data, noise=NOISE, **options):
    return rk.Problem(BOUNDS, data, noise, **options)


def assert_line_twice(model, problem, path):
    """Right when it is run, and when it is reopened and checked."""
    assert_posterior(run(model, problem, path).posterior())
    assert_posterior(run(model, problem, path).posterior())


def test_columns_in_another_order_give_the_same_result(path):
    def model(p):
        return pd.DataFrame({"left": p["a"] * X, "right": p["b"] * X}, X)

    run(model, problem_of(TABLE, x=X), path)
    turned = TABLE[["right", "left"]].iloc[::-1]
    study = rk.Study(problem_of(turned, x=X[::-1]), path)
    assert_posterior(study.posterior(), SLOPES)
    assert study.best_fit()[0] == pytest.approx(turned.to_numpy(), abs=0.1)


def test_unlabelled_outputs_are_not_trusted_with_columns_in_another_order(path):
    run(lambda p: np.outer(X, [p["a"], p["b"]]), problem_of(TABLE), path)
    study = rk.Study(problem_of(TABLE[["right", "left"]]), path)
    assert not study.done
    assert not study.posterior(500).converged
    with pytest.raises(ValueError, match="model has changed"):
        study.run(lambda p: np.outer(X, [p["b"], p["a"]]), 100, progress=False)


def test_other_row_numbers_cost_no_call(path):
    run(problem=problem_of(pd.Series(DATA)), journal=path)
    assert_line(rk.Study(problem_of(pd.Series(DATA, range(100, 121))), path).posterior())


def test_xarray_data_after_sortby(path):
    xarray = pytest.importorskip("xarray")
    data = xarray.DataArray(DATA, {"x": X})
    run(lambda p: xarray.DataArray(line(p), {"x": X}), problem_of(data), path)
    assert_line(rk.Study(problem_of(data.sortby("x", ascending=False)), path).posterior())


def test_astropy_masks_in_the_data_and_in_the_output(path):
    masked = pytest.importorskip("astropy.utils.masked")
    gap = X == 0.5
    data = masked.Masked(DATA + 50 * gap, gap)
    assert_line_twice(lambda p: masked.Masked(line(p) - 50 * gap, gap), problem_of(data), path)
    assert set(rk.Study(PROBLEM, path).runs.reason) == {"the output holds NaN"}


@pytest.mark.parametrize("library", ["astropy.units", "pint"])
def test_units_are_converted_or_named(library, path):
    quantity = pytest.importorskip(library).Quantity
    problem = problem_of(quantity(DATA, "nm"), rk.Gaussian(quantity(100, "pm")))
    assert_line_twice(lambda p: quantity(10 * line(p), "angstrom"), problem, path)
    in_um = problem_of(quantity(DATA / 1000, "um"), rk.Gaussian(quantity(0.1, "nm")))
    assert_posterior(rk.Study(in_um, path).posterior())
    with pytest.raises(ValueError, match=r"(?i)angstrom.*(V|volt)"):
        rk.Study(problem_of(quantity(DATA, "V")), path)


def test_a_fresh_series_against_sorted_data_is_named_at_the_first_call(path):
    table = pd.DataFrame({"t": X[::-1], "y": DATA[::-1]}).sort_values("t")
    model = Recorded(lambda p: pd.Series(line(p)))
    with pytest.raises(ValueError, match="by label or by position"):
        run(model, problem_of(table.y), path)
    assert len(model.calls) == 1
    assert_line(run(line, problem_of(table.y), path).posterior())


@pytest.mark.parametrize("junk", [np.nan, -9999])
def test_runs_with_one_bad_channel_come_back_when_that_datum_is_masked(junk, path):
    study = rk.Study(PROBLEM, path)
    for a, b in np.random.default_rng(0).normal([1, 2], 0.1, (12, 2)):
        study.add({"a": a, "b": b}, np.where((X == 0.5) & (a > 1), junk, a + b * X))
    assert study.status.failures == len(study.runs.query("a > 1 and status == 'failed'")) > 2
    masked = rk.Study(PROBLEM.replace(data=np.where(X == 0.5, np.nan, DATA)), path)
    assert masked.status.failures == 0
    assert np.isfinite(masked.runs.cost).all()


def test_a_mended_output_joins_an_unusable_one():
    study = rk.Study(PROBLEM, None)
    (job,) = study.ask()
    study.tell(job.id, np.where(X > 0.5, np.nan, 1))
    for _ in range(2):
        study.tell(job.id, line(job.params))
    assert list(study.runs.status) == ["failed", "ok"]


def test_named_outputs_serve_other_data_sets_later(path):
    study = run(lambda p: {"line": line(p), "sum": p["a"] + p["b"]}, problem_of({"line": DATA}), path)
    output, params = study.best_fit()
    assert output["line"] == pytest.approx(line(params))
    later = rk.Study(problem_of({"sum": [3.0]}), path)
    assert set(later.runs.status) == {"ok"}
    with pytest.raises(ValueError, match="no output of its name"):
        rk.Study(problem_of({"other": DATA}), path)


def test_a_sentinel_is_seen_behind_observe():
    study = rk.Study(problem_of(rk.Dataset([0.5], observe=lambda f, p: np.sin(f[:1]))), None)
    for output in ([-9999, 1], [1e30, 1e30], [1, -9999]):
        study.add({"a": 1, "b": 1}, output)
    assert list(study.runs.status) == ["failed", "failed", "ok"]


def test_a_typo_in_observe_loses_no_call(path):
    model = Recorded(lambda p: {"line": line(p)})
    with pytest.raises(ValueError, match="lien"):
        run(model, problem_of(rk.Dataset(DATA, observe=lambda f, p: f["lien"])), path)
    mended = rk.Study(problem_of(rk.Dataset(DATA, observe=lambda f, p: f["line"])), path)
    assert list(mended.runs.status) == ["ok"] * len(model.calls) == ["ok"]


@pytest.mark.parametrize("seed", [2**63 + 1, 2**127 + 1])
def test_ints_stay_exact_ints(seed, path):
    model = Recorded()
    for mesh in (50, 100, 100):
        study = run(model, PROBLEM.replace(parameters=BOUNDS | {"mesh": mesh, "seed": seed}), path)
    assert_line(study.posterior())
    assert {(repr(p["mesh"]), repr(p["seed"])) for p in model.calls} == {("50", str(seed)), ("100", str(seed))}
    assert all(type(p["a"]) is float for p in model.calls)
