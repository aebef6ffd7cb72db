"""The proposal and the chain, on posteriors whose answers are known."""

import numpy as np
import pytest
from benchmarks.suite import is_right, posterior_case, score
from hypothesis import given, settings, strategies as st
from scipy import signal, stats

import recon_kit as rk
from recon_kit.inference.chain import effective_samples
from recon_kit.inference.mixture import Mixture


@settings(derandomize=True, deadline=None, max_examples=8)
@given(st.integers(1, 6), st.integers(0, 1000))
def test_a_mixture_draws_from_its_own_density(size, seed):
    """Importance sampling of a curved density then finds its integral, 1."""
    rng, scales = np.random.default_rng(seed), 0.05 ** np.linspace(0, 1, size)

    def bend(x):
        return x[:, :1] ** 2 * (np.arange(size) == 1)

    points = rng.normal(0, scales, (3000, size))
    mixture = Mixture(points + bend(points), np.ones(3000), rng, 6)
    draws = mixture.draw(20_000, rng)
    weights = np.exp(stats.norm.logpdf(draws - bend(draws), 0, scales).sum(axis=1) - mixture.log_density(draws))
    assert weights.mean() == pytest.approx(1, abs=0.03)


def test_effective_samples_of_an_autoregression_and_of_a_stuck_walker():
    chain = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(1100, 512, 1)), axis=0)[100:]
    assert effective_samples(chain)[0] == pytest.approx(512_000 / 9, rel=0.2)
    chain[:, 0] = 10
    assert effective_samples(chain)[0] < 512_000 / 30


def test_a_seven_dimensional_normal_keeps_its_variance():
    """emcee's snooker move fails this."""
    names = "abcdefg"
    problem = rk.Problem(dict.fromkeys(names, (-8, 8)), np.zeros(7), rk.Gaussian(1))
    post = rk.sample(problem, lambda p: np.hstack([p[name] for name in names]), ess=20_000, vectorized=True)
    np.testing.assert_allclose(post.samples.cov(), np.eye(7), atol=0.04)
    assert post.log_evidence == pytest.approx(-7 * np.log(16), abs=0.05)


def test_a_slow_chain_is_thinned_and_stays_right(monkeypatch):
    monkeypatch.setattr("recon_kit.inference.chain.INDEPENDENT_SHARE", 1e-9)
    names = "abcdefghij"
    problem = rk.Problem(dict.fromkeys(names, (-8, 8)), np.zeros(10), rk.Gaussian(1))
    post = rk.sample(problem, lambda p: np.hstack([p[name] for name in names]), ess=4000, vectorized=True)
    assert post.converged
    assert len(post.samples) < 17 * 4000
    np.testing.assert_allclose(post.samples.cov(), np.eye(10), atol=0.08)


@pytest.mark.parametrize("name", ["mgh17_noisy_0", "MGH17"])
def test_the_exact_model_is_right_out_to_the_tails_of_a_ridge(name):
    case = posterior_case(name)
    post = rk.sample(case.problem, case.model, ess=20_000, vectorized=True)
    assert post.converged
    assert is_right(*score(case, post.samples))
    assert post.log_evidence == pytest.approx(case.reference["log_evidence"], abs=0.1)
