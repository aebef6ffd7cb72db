"""The yardstick itself: formulas, reference posteriors and scores."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats

from .case import LEVELS, columns
from .held_out import HELD_OUT, RECIPES
from .suite import (
    NIST_NAMES,
    POSTERIOR_NAMES,
    is_right,
    lotka_volterra,
    nist,
    posterior_case,
    read_nist,
    score,
)


def medians(case):
    return {name: case.reference["marginals"][name]["quantiles"][2] for name in case.problem.parameters}


@pytest.mark.parametrize("name", NIST_NAMES)
def test_nist_formulas_give_the_certified_residuals(name):
    case, certified = nist(name), read_nist(name)[2]
    assert case.chi2(certified) == pytest.approx(case.chi2_min, rel=1e-7)
    assert all(p.low < certified[b] < p.high for b, p in case.problem.parameters.items())


@pytest.mark.parametrize("name", POSTERIOR_NAMES + HELD_OUT)
def test_misfit_is_the_likelihood_that_the_problem_states(name):
    case = posterior_case(name)
    problem, rng = case.problem, np.random.default_rng(0)
    samples = pd.DataFrame({b: rng.normal(value, 1e-3 * abs(value), 4) for b, value in medians(case).items()})
    points = problem.to_unit(samples, list(problem.parameters))
    log_prior = problem.prior.log_density(points) - points @ problem.prior.tilt
    log_posterior = [problem.log_posterior(p, case.model(p)) for p in samples.to_dict("records")]
    assert np.ptp(log_posterior - log_prior + case.misfit(samples) / 2) < 1e-6


def test_neutron_has_the_known_minimum():
    case = posterior_case("neutron")
    start = medians(case)
    fit = optimize.minimize(lambda z: case.chi2({b: start[b] * (1 + u / 100) for b, u in zip(start, z)}), [0] * 8)
    assert fit.fun == pytest.approx(919.59, abs=0.01)


def test_gauss3_jacobian_matches_complex_steps():
    case = nist("Gauss3")
    p = medians(case)
    for b in p:
        assert case.jacobian(p)[b] == pytest.approx(case.model(p | {b: p[b] + 1e-20j}).imag / 1e-20)


def test_lotka_volterra_matches_an_adaptive_solver():
    p = dict(alpha=0.55, beta=0.028, gamma=0.8, delta=0.024, u0=34, v0=5.9)

    def rate(y, t):
        return (p["alpha"] - p["beta"] * y[1]) * y[0], (p["delta"] * y[0] - p["gamma"]) * y[1]

    exact = integrate.odeint(rate, [34, 5.9], range(21), rtol=1e-11, atol=1e-11)
    np.testing.assert_allclose(lotka_volterra(p), exact, rtol=1e-6)
    np.testing.assert_allclose(lotka_volterra(columns(pd.DataFrame([p] * 3))), [exact] * 3, rtol=1e-6)


def test_robertson_matches_an_adaptive_solver():
    def rate(y, t):
        net = 1e4 * y[1] * y[2] - 0.04 * y[0]
        return net, -net - 3e7 * y[1] ** 2, 3e7 * y[1] ** 2

    a, b, _ = integrate.odeint(rate, [1, 0, 0], [0, *np.logspace(-3, 4, 15)], rtol=1e-9, atol=1e-14)[1:].T
    recipe = RECIPES["robertson"]
    np.testing.assert_allclose(recipe.model(recipe.truth), np.append(a, 2e4 * b), atol=1e-3)


def test_score_measures_each_quantile_in_reference_sd():
    normal = {"sd": 2, "quantiles": stats.norm.ppf(LEVELS, scale=2)}
    case = replace(nist("BoxBOD"), reference={"marginals": {"a": normal, "misfit": normal}}, misfit=lambda s: s.m)
    draws = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000, scale=2)

    def scored(a, m):
        return score(case, pd.DataFrame({"a": a, "m": m}))

    assert is_right(*scored(draws, draws))
    assert scored(draws + 0.4, draws) == pytest.approx((0.2, 0.2), abs=0.002)
    assert scored(draws.clip(-3, 3), draws) == pytest.approx((0, 0.46), abs=0.002)
    assert scored(draws, draws + 1) == pytest.approx((0, 0.5), abs=0.002)
    assert not is_right(*scored(draws, draws * np.nan))
