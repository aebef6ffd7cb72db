"""Each error model against a closed form or quadrature, evidence included."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from line import (
    BOUNDS,
    DATA,
    DESIGN,
    PROBLEM,
    X,
    assert_posterior,
    both_ways,
    by_study,
    cautions,
    least_squares,
    line,
    quadrature,
    run,
    total,
)
from scipy import stats

import recon_kit as rk

WHITE = np.random.default_rng(3).standard_normal(21)
NOISY = DATA + 0.1 * WHITE
LEVEL, LEVEL_PRIOR = rk.Parameter(0.02, 0.5, log=True), stats.loguniform(0.02, 0.5)
NEAR = {"a": (0.5, 1.5), "b": (1.2, 2.8)}
FLAT = -np.log(25)


def exponential(x, length):
    return np.exp(-abs(x[:, None] - x) / length)


def hierarchical(data, cov, design=DESIGN, points=50, **levels):
    """Exact in a and b, and by quadrature over the log-flat parameters of the covariance `cov(**levels)`."""
    middles = (np.arange(points) + 0.5) / points
    axes = np.meshgrid(*(p.low * (p.high / p.low) ** middles for p in levels.values()))
    grid = [dict(zip(levels, values)) for values in zip(*map(np.ravel, axes))]
    fits, log_z = zip(*(least_squares(data, cov(**c), design) for c in grid))
    rows = [fit | {name: (value, 0) for name, value in c.items()} for fit, c in zip(fits, grid)]
    weights, moments = np.exp(log_z), {}
    for name in rows[0]:
        means, sds = np.transpose([row[name] for row in rows])
        mean = np.average(means, weights=weights)
        moments[name] = mean, np.sqrt(np.average(sds**2 + (means - mean) ** 2, weights=weights))
    return moments, np.log(weights.mean())


@both_ways
def test_an_unknown_level(solve):
    post = solve(PROBLEM.replace(data=NOISY, noise=rk.Gaussian(LEVEL)), line)
    assert_posterior(post, *hierarchical(NOISY, lambda sigma: sigma**2 * np.eye(21), sigma=LEVEL))


@both_ways
def test_the_default_gives_students_intervals(solve):
    fit, widen = stats.linregress(X, NOISY), np.sqrt(19 / 17)
    moments = {"a": (fit.intercept, widen * fit.intercept_stderr), "b": (fit.slope, widen * fit.stderr)}
    assert_posterior(solve(rk.Problem(BOUNDS, NOISY), line), moments)


@both_ways
def test_known_sigma_with_an_unknown_scale(solve):
    shape = 0.5 + X
    noise = rk.Gaussian(lambda f, c: c["scale"] * shape, {"scale": LEVEL})
    post = solve(PROBLEM.replace(data=NOISY, noise=noise), line)
    assert_posterior(post, *hierarchical(NOISY, lambda scale: np.diag((scale * shape) ** 2), scale=LEVEL))


@both_ways
def test_one_level_per_group(solve):
    def cov(sigma_fine, sigma_rough):
        return np.diag(np.where(fine, sigma_fine, sigma_rough) ** 2)

    fine = np.arange(21) % 2 == 0
    data = DATA + np.where(fine, 0.03, 0.15) * WHITE
    noise = rk.Gaussian(LEVEL, groups=np.where(fine, "fine", "rough"))
    post = solve(PROBLEM.replace(data=data, noise=noise), line)
    assert_posterior(post, *hierarchical(data, cov, points=25, sigma_fine=LEVEL, sigma_rough=LEVEL))


@both_ways
def test_noise_that_grows_with_the_output(solve):
    def log_joint(a, b, rel):
        f = a + b * X
        return total(stats.norm.logpdf(NOISY, f, np.hypot(0.03, rel * f))) + LEVEL_PRIOR.logpdf(rel) + FLAT

    noise = rk.Gaussian(lambda f, c: np.hypot(c["floor"], c["rel"] * f), {"floor": 0.03, "rel": LEVEL})
    post = solve(PROBLEM.replace(data=NOISY, noise=noise), line)
    assert_posterior(post, *quadrature(log_joint, 40, **NEAR, rel=(0.02, 0.25)))


@both_ways
def test_noise_relative_to_a_peak_that_lies_in_a_gap(solve):
    def log_joint(a, b):
        return total(stats.norm.logpdf(DATA[:11], a + b * X[:11], 0.03 * (a + b))) + FLAT

    noise = rk.Gaussian(lambda f, c: 0.03 * f.max(axis=1, keepdims=True))
    post = solve(PROBLEM.replace(data=np.where(X > 0.5, np.nan, DATA), noise=noise), line)
    assert_posterior(post, *quadrature(log_joint, **NEAR))


@both_ways
def test_lognormal(solve):
    def log_joint(a, b, sigma):
        return total(stats.lognorm.logpdf(NOISY, sigma, scale=a + b * X)) + LEVEL_PRIOR.logpdf(sigma) + FLAT

    post = solve(PROBLEM.replace(data=NOISY, noise=rk.LogNormal(LEVEL)), line)
    assert_posterior(post, *quadrature(log_joint, 40, **NEAR, sigma=(0.02, 0.25)))


def test_lognormal_survives_outputs_that_are_not_positive():
    def log_joint(a, b):
        return total(stats.lognorm.logpdf(DATA, 0.05, scale=a + b * X)) - np.log(100)

    post = by_study(rk.Problem({"a": (-5, 5), "b": (-5, 5)}, DATA, rk.LogNormal(0.05)), line)
    assert_posterior(post, *quadrature(log_joint, **NEAR))


@both_ways
@pytest.mark.parametrize("missing", [[], [0, 7, 8]])
def test_a_covariance_matrix(solve, missing):
    cov, keep = 0.01 * exponential(X, 0.2) + np.diag(0.01 * X), ~np.isin(np.arange(21), missing)
    post = solve(PROBLEM.replace(data=np.where(keep, NOISY, np.nan), noise=rk.Gaussian(cov=cov)), line)
    assert_posterior(post, *least_squares(NOISY[keep], cov[np.ix_(keep, keep)], DESIGN[keep]))


@both_ways
def test_a_covariance_matrix_with_an_unknown_scale(solve):
    cov = 0.5 * np.eye(21) + 0.5
    post = solve(PROBLEM.replace(data=NOISY, noise=rk.Gaussian(LEVEL, cov=cov)), line)
    assert_posterior(post, *hierarchical(NOISY, lambda sigma: sigma**2 * cov, sigma=LEVEL))


@both_ways
def test_an_unknown_correlation_length_with_gaps_and_unsorted_x(solve):
    def cov(sigma, correlation):
        return sigma**2 * exponential(x[keep], correlation)

    x, keep = np.random.default_rng(0).random(21), np.arange(21) % 6 != 2
    data = 1 + 2 * x + 0.08 * np.linalg.cholesky(exponential(x, 0.1)) @ WHITE
    length, design = rk.Parameter(0.01, 0.3, log=True), np.column_stack([np.ones(21), x])[keep]
    problem = rk.Problem(BOUNDS, np.where(keep, data, np.nan), rk.Gaussian(LEVEL, correlation=length), x=x)
    post = solve(problem, lambda p: p["a"] + p["b"] * x)
    assert_posterior(post, *hierarchical(data[keep], cov, design, 25, sigma=LEVEL, correlation=length))


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.integers(0, 999), st.floats(0.01, 10), st.integers(1, 3), st.booleans())
def test_correlation_is_the_dense_normal_along_either_axis(seed, length, rows, transposed):
    rng = np.random.default_rng(seed)
    x, data, sigma = rng.random(7), rng.normal(size=(rows, 7)), rng.uniform(0.5, 2, (rows, 7))
    data[:, 1:][rng.random((rows, 6)) < 0.3] = np.nan
    cov = np.kron(np.eye(rows), exponential(x, length)) * np.outer(sigma, sigma)
    seen = ~np.isnan(data.ravel())
    expected = stats.multivariate_normal(cov=cov[np.ix_(seen, seen)]).logpdf(data.ravel()[seen])
    data, sigma = (data.T, sigma.T) if transposed else (data, sigma)
    problem = rk.Problem(BOUNDS, data, rk.Gaussian(sigma, correlation=length), x=x)
    assert problem.log_posterior({"a": 1, "b": 1}, np.zeros(data.shape)) == pytest.approx(expected)


@both_ways
@pytest.mark.parametrize("free", [False, True])
def test_student_t(solve, free):
    def log_joint(a, b, dof=3):
        return total(stats.t.logpdf(data, dof, a + b * X, 0.1)) + FLAT - free * np.log(9)

    data = NOISY + np.where(np.arange(21) % 9 == 1, 3, 0)
    post = solve(PROBLEM.replace(data=data, noise=rk.StudentT(0.1, dof=(1, 10) if free else 3)), line)
    ranges = NEAR | {"dof": (1, 3.5)} if free else NEAR
    assert_posterior(post, *quadrature(log_joint, 40, **ranges))


class Poisson(rk.ErrorModel):
    def __init__(self):
        super().__init__(lambda f, c: np.sqrt(f + 1))

    def log_density(self, data, f, sigma, c):
        return stats.poisson.logpmf(data, f)


class Laplace(rk.ErrorModel):
    def log_density(self, data, f, sigma, c):
        return -abs(data - f) / sigma - np.log(2 * sigma)


@both_ways
def test_an_own_error_model_for_counts(solve):
    def log_joint(a, b):
        return total(stats.poisson.logpmf(counts, 2 * (a + b * X))) + FLAT

    counts = np.random.default_rng(0).poisson(2 * DATA)
    assert 0 in counts
    post = solve(PROBLEM.replace(data=counts, noise=Poisson()), lambda p: 2 * line(p))
    assert_posterior(post, *quadrature(log_joint, 100, **BOUNDS))


@both_ways
def test_an_own_error_model_with_a_level(solve):
    def log_joint(a, b, sigma):
        return total(stats.laplace.logpdf(NOISY, a + b * X, sigma)) + LEVEL_PRIOR.logpdf(sigma) + FLAT

    post = solve(PROBLEM.replace(data=NOISY, noise=Laplace(LEVEL)), line)
    assert_posterior(post, *quadrature(log_joint, 50, **NEAR, sigma=(0.02, 0.3)))


def test_student_t_covers_the_truth_despite_three_gross_outliers():
    example = rk.examples.tutorial()
    data, gaussian = example.problem.data.copy(), example.problem.noise
    data[[4, 15, 27]] += [0.3, -0.25, 0.4]
    problem = example.problem.replace(data=data, noise=rk.StudentT(gaussian.sigma, gaussian.parameters))
    post = run(example.model, problem).posterior()
    exact = rk.sample(problem, example.model, ess=8000, vectorized=True)
    assert post.converged, post
    for name in problem.names:
        low, high = np.quantile(post[name], [0.005, 0.995])
        assert low < example.truth[name] < high
        assert np.median(post[name]) == pytest.approx(np.median(exact[name]), abs=0.15 * exact[name].std())


def test_correlated_noise_draws_a_caution_that_the_correlated_model_lifts():
    x = np.linspace(0, 1, 101)
    cov = 0.01 * 0.9 ** abs(np.arange(101)[:, None] - np.arange(101))
    data = 1 + 2 * x + np.linalg.cholesky(cov) @ np.random.default_rng(0).standard_normal(101)
    problem = rk.Problem(BOUNDS, data, rk.Gaussian(0.1), x=x)
    study = run(lambda p: p["a"] + p["b"] * x, problem)
    assert "correlation=" in cautions(study.posterior())["correlated residuals"]
    post = study.reuse(problem.replace(noise=rk.Gaussian(0.1, correlation=-0.01 / np.log(0.9)))).posterior()
    assert_posterior(post, *least_squares(data, cov, np.column_stack([np.ones(101), x])))
    assert not cautions(post)


def test_too_small_a_sigma_draws_a_caution():
    assert "misfit" in cautions(by_study(PROBLEM.replace(data=NOISY, noise=rk.Gaussian(0.03)), line))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (lambda: {"noise": rk.Gaussian()}, "sigma or cov"),
        (lambda: {"noise": rk.Gaussian((0.1, 1))}, "Parameter"),
        (lambda: {"noise": rk.Gaussian(rk.Parameter(-1, 1))}, "positive"),
        (lambda: {"noise": rk.Gaussian(cov=np.eye(5))}, r"\(21, 21\)"),
        (lambda: {"noise": rk.Gaussian(cov=np.ones((21, 21)))}, "positive definite"),
        (lambda: {"noise": rk.Gaussian(cov=np.tri(21))}, "symmetric"),
        (lambda: {"noise": rk.Gaussian(0.1, correlation=0)}, "correlation must be positive"),
        (lambda: {"noise": rk.Gaussian(0.1, correlation=1), "x": X.round(1)}, "distinct"),
        (lambda: {"noise": rk.Gaussian(LEVEL, groups=["u", "v"])}, "shape"),
        (lambda: {"noise": rk.StudentT(0.1, dof=0)}, "dof must be positive"),
        (lambda: {"noise": rk.LogNormal(0.1), "data": X}, "positive data"),
    ],
)
def test_a_bad_error_model_names_its_cause(changes, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        PROBLEM.replace(**changes())
