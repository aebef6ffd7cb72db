"""Stored and imported runs, however they lie, must neither mislead a study nor hold it up."""

import numpy as np
import pandas as pd
import pytest
from line import BOUNDS, DATA, PROBLEM, Recorded, X, assert_line, line, run
from scipy import optimize, stats

import recon_kit as rk

TRUTH = {"a": 2, "tau": 1.3}


def decay(p):
    return p["a"] * np.exp(-5 * X / p["tau"])


DECAY = rk.Problem({"a": (0, 5), "tau": (0.2, 5)}, decay(TRUTH), rk.Gaussian(0.02))


def imported(problem, model, points):
    study = rk.Study(problem, None)
    for params in points:
        study.add(params, model(params))
    return study


def test_a_crowd_of_runs_in_one_mode_does_not_excuse_the_search_for_another():
    def model(p):
        return [np.sin(p["b"])]

    crowd = [{"b": b} for b in np.random.default_rng(0).normal(0.52, 0.02, 100)]
    study = imported(rk.Problem({"b": (0, 3)}, [0.5], rk.Gaussian(0.01)), model, crowd)
    post = study.run(model, 200, progress=False).posterior()
    assert post.converged
    assert np.mean(post["b"] > 1.5) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(
    "points", [[{"a": 2.05, "tau": 1.25}] * 5, [{"a": a, "tau": 1.5} for a in np.linspace(1.5, 2.5, 80)]]
)
def test_the_map_is_reached_from_runs_that_say_nothing_of_a_slope(points):
    study = imported(DECAY, decay, points).run(decay, 150, goal="map", progress=False)
    assert study.best == pytest.approx(TRUTH, abs=0.003)


def test_the_map_on_a_constraint():
    problem = DECAY.replace(constraints=[lambda p: p["a"] + p["tau"] < 3.1])
    along = optimize.minimize_scalar(lambda a: ((decay({"a": a, "tau": 3.1 - a}) - problem.data) ** 2).sum(), (1.5, 2))
    assert run(decay, problem, goal="map").best["a"] == pytest.approx(along.x, abs=0.003)


def test_the_map_under_a_tight_joint_prior():
    mean, cov = np.array([2, 3]), np.array([[1, 0.9999], [0.9999, 1]])
    problem = rk.Problem(BOUNDS, DATA, rk.Gaussian(2), joint_priors={("a", "b"): stats.multivariate_normal(mean, cov)})
    design, precision = np.column_stack([X**0, X]) / 2, np.linalg.inv(cov)
    exact = np.linalg.solve(design.T @ design + precision, design.T @ DATA / 2 + precision @ mean)
    assert list(run(line, problem, goal="map").best.values()) == pytest.approx(exact, abs=0.02)


def test_an_edit_that_vanishes_at_the_best_fit_is_refused():
    study = run(line, rk.Problem({"a": (0, 5), "b": (-1, 1)}, np.ones(21), rk.Gaussian(0.1)))
    with pytest.raises(ValueError, match="model has changed"):
        study.run(lambda p: p["a"] + 10 * p["b"] * X, 150, progress=False)


def test_imported_failures_count_in_any_order():
    points = np.random.default_rng(0).normal([1, 2], 0.1, (80, 2))
    ordered = [{"a": a, "b": b} for a, b in points[points[:, 0].argsort()]]
    study = imported(PROBLEM, lambda p: line(p) * (np.nan if p["a"] < 0.97 else 1), ordered)
    assert study.posterior().checks.verdict["failed runs"] == "fail"


def test_a_model_that_was_mended_inside_the_posterior_goes_on():
    study = run(lambda p: line(p) * (np.nan if p["a"] > 1 else 1))
    assert "NOT CONVERGED" in study.status.stage
    assert_line(study.run(line, 200, progress=False).posterior(8000))


def test_pending_runs_that_a_new_problem_forbids_are_not_simulated():
    study, model = rk.Study(PROBLEM, None), Recorded()
    study.ask(3)
    study.reuse(PROBLEM.replace(parameters={"a": (0, 1.5), "b": (0, 5)})).run(model, 100, progress=False)
    assert max(params["a"] for params in model.calls) <= 1.5


@pytest.mark.parametrize("junk", [np.nan, 1e30])
def test_the_output_in_a_gap_has_no_say(junk):
    def model(p):
        return np.where(np.arange(21) == 5, junk * p["a"] ** 3, decay(p))

    problem = DECAY.replace(data=np.where(np.arange(21) == 5, np.nan, DECAY.data))
    for post in (run(model, problem, budget=25).posterior(), rk.sample(problem, model, vectorized=True)):
        assert post.converged
        assert post.map == pytest.approx(TRUTH, abs=0.002)


def test_a_series_of_sigmas_follows_the_columns_of_the_data():
    data = pd.DataFrame({"A": [1.0] * 3, "B": [1.0] * 3})
    by_name, by_place = (
        rk.Problem({"a": (0, 2)}, data, rk.Gaussian(sigma)).log_posterior({"a": 1}, np.tile([1.01, 2], (3, 1)))
        for sigma in (pd.Series({"B": 1, "A": 0.01}), [0.01, 1])
    )
    assert by_name == by_place


def test_refusals_name_their_cause():
    with pytest.raises(ValueError, match=r"LogNormal needs positive outputs.*data\[0\]"):
        run(lambda p: p["a"] * X, rk.Problem({"a": (0, 5)}, DATA, rk.LogNormal(0.1)))
    surrogate = run(line, PROBLEM.replace(parameters={"a": 1, "b": (0, 5)})).surrogate
    with pytest.raises(ValueError, match="a is fixed at 1"):
        surrogate.predict({"a": 2, "b": 2})
