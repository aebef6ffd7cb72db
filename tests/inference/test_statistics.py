"""Small inputs that break fitting tools, each with its exact answer."""

import numpy as np
import pytest
from line import (
    BOUNDS,
    DATA,
    DESIGN,
    LOG_EVIDENCE,
    PROBLEM,
    Recorded,
    X,
    assert_line,
    assert_posterior,
    both_ways,
    cautions,
    least_squares,
    line,
    quadrature,
    run,
    total,
)
from scipy import stats

import recon_kit as rk


@both_ways
def test_line(solve):
    post = solve(PROBLEM, line)
    assert_line(post)
    assert post.map == pytest.approx({"a": 1, "b": 2}, abs=1e-3)
    assert not cautions(post)


@both_ways
def test_tiny_and_huge_parameters(solve):
    problem = PROBLEM.replace(parameters={"a": (0, 5e-12), "b": (0, 5e14)})
    post = solve(problem, lambda p: p["a"] / 1e-12 + p["b"] / 1e14 * X)
    assert_posterior(post, {"a": (1e-12, 0.04213e-12), "b": (2e14, 0.07208e14)}, LOG_EVIDENCE)
    shown = {row[0]: row[1:3] for row in map(str.split, repr(post).splitlines()) if row}
    for name in post:
        sd = post[name].std()
        assert np.array(shown[name], float) == pytest.approx([np.median(post[name]), sd], abs=0.02 * sd)


@both_ways
def test_tiny_data(solve):
    problem = PROBLEM.replace(data=1e-9 * DATA, noise=rk.Gaussian(1e-10))
    post = solve(problem, lambda p: 1e-9 * line(p))
    assert_posterior(post, log_evidence=LOG_EVIDENCE + 21 * np.log(1e9))


@both_ways
def test_a_huge_offset(solve):
    assert_line(solve(PROBLEM.replace(data=DATA + 1e9), lambda p: line(p) + 1e9))


@both_ways
def test_a_ridge_is_sampled_from_end_to_end_and_named(solve):
    problem = PROBLEM.replace(parameters={"a": (0, 2), "b": (0, 2)}, data=2 * X)
    post = solve(problem, lambda p: (p["a"] + p["b"]) * X).derive(sum=lambda p: p["a"] + p["b"])
    assert_posterior(post, {"a": (1, 0.569), "sum": (2, 0.0373)})
    assert "a, b" in cautions(post)["ridge"]


@both_ways
@pytest.mark.parametrize(("log", "median"), [(False, 50.5), (True, 10)])
def test_an_unused_parameter_returns_its_prior(solve, log, median):
    post = solve(PROBLEM.replace(parameters=BOUNDS | {"idle": rk.Parameter(1, 100, log=log)}), line)
    assert_line(post)
    assert np.mean(post["idle"] < median) == pytest.approx(0.5, abs=0.025)
    assert "idle" in cautions(post)["set by the prior"]


@both_ways
def test_a_maximum_on_a_bound(solve):
    post = solve(rk.Problem({"c": (0, 1)}, [-0.05] * 4, rk.Gaussian(0.1)), lambda p: p["c"] * np.ones(4))
    assert_posterior(post, {"c": (0.02626, 0.02231)})
    assert post.map["c"] == pytest.approx(0, abs=1e-4)
    assert "c sits on its lower bound" in cautions(post)["mass on a bound"]


@both_ways
def test_two_modes_keep_their_weights(solve):
    problem = rk.Problem({"b": rk.Parameter(-3, 3, prior=stats.norm(0.5, 1))}, [1], rk.Gaussian(0.05))
    post = solve(problem, lambda p: np.atleast_1d(p["b"] ** 2))
    assert post.converged
    assert np.mean(post["b"] > 0) == pytest.approx(0.731, abs=0.02)
    assert [weight for weight, _ in post.modes] == pytest.approx([0.731, 0.269], abs=0.02)
    for mode, centre in enumerate([1, -1]):
        assert list(post.summary(mode).loc["b", ["mean", "sd"]]) == pytest.approx([centre, 0.025], abs=0.003)
    assert "several modes" in cautions(post)
    assert "Mode 1" in repr(post)


@both_ways
def test_integer_bounds_do_not_make_an_integer_parameter(solve):
    post = solve(rk.Problem({"b": (0, 12)}, 12.5, rk.Gaussian(0.1)), lambda p: p["b"] ** 2)
    assert_posterior(post, {"b": (3.5355, 0.0141)})


@both_ways
def test_a_channel_that_is_always_zero(solve):
    problem = PROBLEM.replace(parameters={"b": (0, 5)}, data=2 * X)
    assert_posterior(solve(problem, lambda p: p["b"] * X), {"b": (2, 0.0373)})


@pytest.mark.parametrize("measured", [0, 0.01])
def test_purely_relative_noise_names_the_channel_that_is_zero(measured):
    data, noise = np.append(measured, 2 * X[1:]), rk.Gaussian(lambda f, c: 0.05 * abs(f))
    with pytest.raises(ValueError, match=r"data\[0\]"):
        run(lambda p: p["b"] * X, rk.Problem({"b": (0, 5)}, data, noise)).posterior()


@both_ways
def test_exact_data_put_an_unknown_sigma_on_its_lower_bound(solve):
    post = solve(PROBLEM.replace(noise=None), line)
    assert post.converged, post
    assert "sigma sits on its lower bound" in cautions(post)["mass on a bound"]
    assert [post["a"].mean(), post["b"].mean()] == pytest.approx([1, 2], abs=1e-6)


@both_ways
def test_complex_data(solve):
    post = solve(PROBLEM.replace(data=1 + 2j * X), lambda p: p["a"] + 1j * p["b"] * X)
    design = np.block([[np.ones(21), np.zeros(21)], [np.zeros(21), X]]).T
    _, log_evidence = least_squares(design @ [1, 2], 0.01 * np.eye(42), design)
    assert_posterior(post, {"a": (1, 0.0218), "b": (2, 0.0373)}, log_evidence)
    assert post.predict().best == pytest.approx(1 + 2j * X, abs=1e-3)


@both_ways
@pytest.mark.parametrize("sigma_there", [0.1, np.nan])
def test_a_missing_value_is_a_missing_row(solve, sigma_there):
    keep, sigma = np.arange(21) != 5, np.linspace(0.05, 0.2, 21)
    noise = rk.Gaussian(np.where(keep, sigma, sigma_there))
    post = solve(PROBLEM.replace(data=np.where(keep, DATA, np.nan), noise=noise), line)
    assert_posterior(post, *least_squares(DATA[keep], np.diag(sigma[keep] ** 2), DESIGN[keep]))


@both_ways
def test_data_with_two_axes(solve):
    def model(p):
        return line(p).reshape(*np.shape(p["a"])[:1], 3, 7)

    assert_line(solve(PROBLEM.replace(data=DATA.reshape(3, 7), x=None), model))


@pytest.mark.parametrize("start", [run, lambda model, problem: rk.sample(problem, model)])
def test_a_transposed_output_is_refused_at_the_first_call(start):
    model = Recorded(lambda p: line(p).reshape(7, 3))
    with pytest.raises(ValueError, match=r"\(7, 3\).*\(3, 7\)"):
        start(model, PROBLEM.replace(data=DATA.reshape(3, 7), x=None))
    assert len(model.calls) == 1


@both_ways
def test_no_forbidden_point_is_simulated(solve):
    model = Recorded()
    post = solve(PROBLEM.replace(constraints=[lambda p: p["a"] < p["b"]]), model)
    assert_posterior(post, log_evidence=LOG_EVIDENCE + np.log(2))
    assert all(np.all(p["a"] < p["b"]) for p in model.calls)


@both_ways
def test_a_constraint_that_cuts_through_the_posterior(solve):
    def log_joint(a, b):
        allowed = np.where(a < b, 0, -np.inf)
        return total(stats.norm.logpdf(1 + X, a + b * X, 0.1)) + allowed - np.log(12.5)

    model = Recorded()
    post = solve(PROBLEM.replace(data=1 + X, constraints=[lambda p: p["a"] < p["b"]]), model)
    assert_posterior(post, *quadrature(log_joint, 300, a=(0.7, 1.2), b=(0.8, 1.4137)))
    assert all(np.all(p["a"] < p["b"]) for p in model.calls)


@both_ways
def test_one_seed_gives_one_result_and_spares_the_global_generator(solve):
    first = solve(PROBLEM, line)
    np.random.rand()
    before = np.random.get_state()
    second = solve(PROBLEM, line)
    np.testing.assert_equal(np.random.get_state(), before)
    assert first.samples.equals(second.samples)
    assert first.log_evidence == second.log_evidence


def test_another_seed_gives_other_calls():
    assert run(seed=1).runs.a[0] != run(seed=2).runs.a[0]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (lambda: {"data": ["1,5"] * 21}, "1,5.*decimal"),
        (lambda: {"parameters": {"a": (5, 0)}}, "'a'.*below"),
        (lambda: {"parameters": {"a": (1, 1)}}, "'a'.*below"),
        (lambda: {"parameters": {"a": rk.Parameter(0, 5, prior=stats.uniform(6, 1))}}, "no mass"),
        (lambda: {"parameters": {"a": rk.Parameter(0, 5, prior=stats.norm(100, 1))}}, "no mass"),
        (lambda: {"noise": rk.Gaussian(0)}, "sigma must be positive"),
        (lambda: {"noise": rk.Gaussian(np.where(X == 1, -1, 1))}, r"positive.*data\[20\]"),
        (lambda: {"noise": rk.Gaussian(lambda f, c: c["a"], {"a": (1, 2)})}, "'a' is used twice"),
        (lambda: {"parameters": {"sigma": (0, 1)}, "noise": None}, "'sigma' is used twice"),
        (lambda: {"constraints": [lambda p: p["a"] > p["b"] + 6]}, "constraints"),
    ],
)
def test_bad_input_is_refused_before_there_is_a_model_to_call(changes, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        PROBLEM.replace(**changes())
