"""Problems stated as users hold their numbers, and priors against SciPy's own."""

import copy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from line import (
    BOUNDS,
    DATA,
    PROBLEM,
    X,
    assert_line,
    assert_posterior,
    both_ways,
    by_sample,
    by_study,
    line,
    quadrature,
    run,
    total,
)
from scipy import stats

import recon_kit as rk

quick = settings(derandomize=True, deadline=None, max_examples=40, database=None)
POINT = {"a": 1.0, "b": 2.0}


def log_posterior(data, sigma, output):
    return rk.Problem(BOUNDS, data, rk.Gaussian(sigma)).log_posterior(POINT, output)


def column(values):
    return np.array(values)[:, None]


# Containers


@pytest.mark.parametrize(
    "hold",
    [
        list,
        tuple,
        np.array,
        np.uint8,
        np.float32,
        np.ma.array,
        column,
        pd.DataFrame,
        pd.Index,
        lambda v: pd.Series(v, index=[7, 3, 5]),
        lambda v: pd.Series(v, index=["x", "x", "y"]),
        lambda v: pd.Series(v, index=pd.date_range("2020", periods=3)),
        lambda v: pd.Series(v, dtype="Int64"),
        lambda v: pd.Series(v, dtype="Float32"),
        lambda v: pd.Series(v, dtype=object),
    ],
)
def test_containers_of_data_sigma_and_output(hold):
    data, sigma, output = [1, 3, 5], [1, 2, 4], [2, 9, 4]
    expected = pytest.approx(stats.norm.logpdf(data, output, sigma).sum())
    assert log_posterior(hold(data), hold(sigma), hold(output)) == expected
    assert log_posterior(hold(data), sigma, output) == expected
    assert log_posterior(data, hold(sigma), hold(output)) == expected


@pytest.mark.parametrize(
    "data",
    [
        [1, np.nan, 5],
        [1, None, 5],
        np.ma.masked_equal([1, -999, 5], -999),
        np.ma.masked_invalid([1, np.inf, 5]),
        pd.Series([1, pd.NA, 5], dtype="Int64"),
        pd.DataFrame({"y": [1, pd.NA, 5]}, dtype="Float64"),
        [np.ma.masked_equal([1, -999, 5], -999)],
    ],
)
def test_ways_to_mark_a_missing_value(data):
    assert log_posterior(data, 2, [2, 9, 4]) == pytest.approx(stats.norm.logpdf([1, 5], [2, 4], 2).sum())


@pytest.mark.parametrize("datum", [3, 3.0, np.float32(3), np.array(3), [3]])
def test_a_single_datum(datum):
    problem = rk.Problem({"b": (0, 5)}, datum, rk.Gaussian(0.1))
    assert_posterior(by_study(problem, lambda p: p["b"]), {"b": (3, 0.1)}, -np.log(5))


def test_pandas_labels_are_matched_not_their_order():
    data = pd.Series(DATA, index=np.random.default_rng(0).permutation(21), name="signal")
    x = pd.Series(X, data.index, name="time").sort_index()
    problem = rk.Problem(BOUNDS, data, rk.Gaussian(0.1), x=x)
    assert (problem.x_label, problem.y_label) == ("time", "signal")
    np.testing.assert_array_equal(problem.x, X)
    assert_line(by_study(problem, lambda p: p["a"] + p["b"] * x))


def test_other_pandas_data_bring_their_own_label():
    table = pd.DataFrame({"hare": DATA, "lynx": 2 * DATA}, pd.Index(X, name="year"))
    lynx = rk.Problem(BOUNDS, table.hare, x=table.index).replace(data=table.lynx)
    assert (lynx.x_label, lynx.y_label) == ("year", "lynx")
    assert lynx.replace(y_label="pelts").replace(data=table.hare).y_label == "pelts"


def test_sigma_groups_and_cov_follow_pandas_labels():
    data, sigma = pd.Series([1.0, 3, 5], list("pqr")), pd.Series([1.0, 2, 4], list("pqr"))
    expected = pytest.approx(stats.norm.logpdf(data, 0, sigma).sum())
    cov = pd.DataFrame(np.diag(sigma**2), data.index, data.index)
    groups = rk.Gaussian(rk.Parameter(0.1, 9), groups=pd.Series(list("wvu"), list("rqp")))
    point = POINT | {"sigma_u": 1, "sigma_v": 2, "sigma_w": 4}
    for noise in (rk.Gaussian(sigma[::-1]), rk.Gaussian(cov=cov.iloc[::-1, ::-1]), groups):
        assert rk.Problem(BOUNDS, data, noise).log_posterior(point, np.zeros(3)) == expected


def test_a_problem_does_not_follow_later_changes_to_its_inputs():
    data, sigma, bounds = DATA.copy(), np.full(21, 0.1), {"a": [0, 5], "b": [0, 5]}
    problem = rk.Problem(bounds, data, rk.Gaussian(sigma))
    data[:], sigma[:], bounds["a"][1] = 0, 7, 0.5
    for same in (problem, problem.replace(x=X), copy.copy(problem)):
        assert same.log_posterior(POINT, DATA) == pytest.approx(21 * stats.norm.logpdf(0, 0, 0.1))
    with pytest.raises(AttributeError, match="replace"):
        problem.data = data
    with pytest.raises(ValueError, match="read-only"):
        problem.data[0] = 0


def test_any_text_is_a_name():
    names = ["status", "λ (nm)"]
    problem = PROBLEM.replace(parameters=dict.fromkeys(names, np.array([0, 5])))
    study = run(lambda p: p["status"] + p["λ (nm)"] * X, problem)
    assert study.runs[names].stack().between(0, 5).all()
    assert study.posterior().map == pytest.approx(dict(zip(names, [1, 2])), abs=1e-3)


# Priors


@both_ways
@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(
    "prior",
    [
        stats.norm(1.8, 0.05),
        stats.Normal(mu=1.8, sigma=0.05),
        stats.lognorm(0.03, scale=2.2),
        stats.norm(-3, 0.5),
    ],
    ids=["frozen", "new style", "lognormal", "far tail"],
)
def test_a_prior_is_truncated_normalised_and_independent_of_log(solve, prior, log):
    def log_joint(a, b):
        return total(stats.norm.logpdf(DATA, a + b * X, 0.1)) + prior.logpdf(b) - np.log(5 * mass)

    mass = np.trapezoid(prior.pdf(np.linspace(0.1, 5, 9999)), dx=4.9 / 9998)
    problem = PROBLEM.replace(parameters={"a": (0, 5), "b": rk.Parameter(0.1, 5, prior=prior, log=log)})
    assert_posterior(solve(problem, line), *quadrature(log_joint, a=(0.6, 1.4), b=(1.4, 2.6)))


@both_ways
@pytest.mark.parametrize("prior", [stats.uniform(1.95, 2), stats.Uniform(a=1.95, b=3.95)])
def test_a_prior_narrower_than_the_bounds(solve, prior):
    def log_joint(a, b):
        return total(stats.norm.logpdf(DATA, a + b * X, 0.1)) - np.log(10)

    problem = PROBLEM.replace(parameters={"a": (0, 5), "b": rk.Parameter(0, 5, prior=prior)})
    assert_posterior(solve(problem, line), *quadrature(log_joint, a=(0.6, 1.4), b=(1.95, 2.6)))


@both_ways
def test_a_joint_prior_in_any_order_of_names(solve):
    prior = stats.multivariate_normal([2.2, 0.1], [[0.01, 0.012], [0.012, 0.09]])

    def log_joint(a, b):
        density = prior.logpdf(np.concatenate(np.broadcast_arrays(b, a), -1))[..., None]
        return total(stats.norm.logpdf(DATA, a + b * X, 0.1)) + density - stats.norm.logsf(0, 0.1, 0.3)

    post = solve(PROBLEM.replace(joint_priors={("b", "a"): prior}), line)
    assert_posterior(post, *quadrature(log_joint, a=(0.6, 1.4), b=(1.4, 2.6)))


@pytest.mark.parametrize(
    ("constraints", "share"),
    [
        (lambda p: p["a"] < p["b"], 1 / 2),
        ([lambda p: p["a"] < p["b"] < p["top"]], 4.5 / 25),
        ([lambda p: max(p["a"], p["b"]) < 3, lambda p: p["a"] > 0.5 and p["b"] > 1], 5 / 25),
    ],
)
def test_constraints_renormalise_the_prior(constraints, share):
    problem = PROBLEM.replace(parameters=BOUNDS | {"top": 3}, constraints=constraints)
    assert_posterior(by_study(problem, line), log_evidence=21.22 - np.log(share))


# Refusals


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data": []}, "no values"),
        ({"data": [np.nan] * 21}, "no values"),
        ({"data": [np.inf] * 21}, "infinite"),
        ({"data": [[1, 2], [3]]}, "rectangular"),
        ({"data": pd.DataFrame({"y": DATA, "note": "ok"})}, "numbers.*ok"),
        ({"data": pd.date_range("2020", periods=21)}, "numbers"),
        ({"data": np.zeros(100_001)}, "100,000"),
        ({"x": X[:5]}, r"x must.*\(5,\)"),
        ({"noise": 0.1}, "Gaussian"),
        ({"noise": rk.Gaussian(np.ones(5))}, r"sigma has shape \(5,\)"),
        ({"noise": rk.Gaussian(np.ones((5, 21)))}, "sigma has shape"),
        ({"noise": rk.Gaussian(lambda f, c: c["level"])}, "level.*declare"),
        ({"noise": rk.Gaussian(1, {f"c{i}": (1, 2) for i in range(51)})}, "50 error parameters"),
        ({"parameters": {f"b{i}": (0, 1) for i in range(51)}}, "1 to 50"),
        ({"parameters": {"a": 1.0}}, "1 to 50"),
        ({"parameters": [(0, 5)]}, "dict"),
        ({"parameters": {"a": (0, np.inf)}}, "'a'.*finite"),
        ({"parameters": {"a": ("0", "5")}}, "'a'.*numbers"),
        ({"parameters": {"a": (0, 1, 2)}}, "'a' must be"),
        ({"parameters": {"a": stats.norm(0, 1)}}, "'a' must be"),
        ({"joint_priors": {("a", "c"): stats.multivariate_normal([0, 0])}}, "'c'"),
        ({"joint_priors": {("a", "b"): stats.multivariate_normal([0, 0, 0])}}, "3 dimensions"),
        ({"joint_priors": {("a", "b"): stats.multivariate_normal([50, 50])}}, "no mass"),
        ({"constraints": [lambda p: p["b"] - p["a"]]}, "True or False"),
        ({"constraints": [lambda p: p["c"] > 0]}, "'c'"),
        ({"constraints": ["a < b"]}, "constraint"),
    ],
)
def test_a_bad_problem_names_its_cause(changes, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        PROBLEM.replace(**changes)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"log": True}, "positive"),
        ({"prior": stats.poisson(3)}, "continuous"),
        ({"prior": stats.Binomial(n=9, p=0.5) if hasattr(stats, "Binomial") else stats.binom(9, 0.5)}, "continuous"),
        ({"prior": stats.gamma}, r"norm\(0, 1\)"),
        ({"prior": stats.norm([0, 1], 1)}, r"norm\(0, 1\)"),
        ({"prior": stats.norm(0, -1)}, "prior"),
    ],
)
def test_a_bad_parameter_names_its_cause(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        rk.Parameter(0, 5, **options)


def test_too_many_runs_are_refused_at_once():
    with pytest.raises(ValueError, match="10,000"):
        rk.Study(PROBLEM, None).ask(10_001)


# Properties


@quick
@given(st.floats(-30, 30), st.floats(1e-6, 20), st.booleans(), st.integers(0, 99))
def test_asked_points_lie_within_any_bounds(start, decades, log, seed):
    low, high = 10**start, 10 ** (start + decades)
    study = rk.Study(PROBLEM.replace(parameters={"b": rk.Parameter(low, high, log=log)}), None, seed=seed)
    values = [job.params["b"] for job in study.ask(3)]
    assert all(type(value) is float and low <= value <= high for value in values)
    assert len(set(values)) == 3


@quick
@given(st.floats(-5, 5), st.floats(0.5, 5), st.floats(0.1, 5), st.booleans())
def test_a_normal_prior_counts_as_scipys_truncated_normal(mean, sd, b, log):
    parameter = rk.Parameter(0.05, 6, prior=stats.norm(mean, sd), log=log)
    problem = rk.Problem({"b": parameter}, 0, rk.Gaussian(1))
    expected = stats.truncnorm.logpdf(b, (0.05 - mean) / sd, (6 - mean) / sd, mean, sd) + stats.norm.logpdf(0)
    assert problem.log_posterior({"b": b}, 0) == pytest.approx(expected, abs=1e-8)
    assert problem.log_posterior({"b": 6.1}, 0) == -np.inf


@quick
@given(st.lists(st.integers(1, 4), max_size=3), st.booleans(), st.integers(0, 999))
def test_the_likelihood_of_any_shape_with_any_gaps(shape, complex_, seed):
    rng = np.random.default_rng(seed)
    parts, sigma, seen = rng.normal(size=(2, *shape)), rng.uniform(0.5, 2, shape), rng.random(shape) < 0.7
    seen |= ~seen.any()
    data = np.where(seen, parts[0] + 1j * parts[1] if complex_ else parts[0], np.nan)
    expected = (seen * stats.norm.logpdf(parts[: 1 + complex_], 0, sigma)).sum()
    assert log_posterior(data, sigma, np.zeros(shape)) == pytest.approx(expected)


@settings(quick, max_examples=8)
@given(st.integers(-15, 15), st.integers(-15, 15), st.sampled_from([by_study, by_sample]))
def test_units_do_not_matter(parameter_power, data_power, solve):
    k, m = 10.0**parameter_power, 10.0**data_power
    problem = rk.Problem({"a": (0, 5), "b": (-5 * k, 0)}, m * DATA, rk.Gaussian(0.1 * m))
    post = solve(problem, lambda p: m * (p["a"] - p["b"] / k * X))
    assert_posterior(post, {"a": (1, 0.04213), "b": (-2 * k, 0.07208 * k)}, 21.22 - 21 * np.log(m))
