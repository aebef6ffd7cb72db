"""Models that mislead a surrogate: false minima, further modes, dead zones, kinks and steps."""

import numpy as np
import pytest
from benchmarks import simulators
from benchmarks.suite import NIST, TARGETS, is_right, nist, posterior_case, score

import recon_kit as rk

X = np.linspace(0, 1, 25)
WAVELENGTHS = np.linspace(400, 800, 120)


def reconstruct(bounds, model, truth, sigma, seed, *, known=True, budget=200):
    data = np.random.default_rng(seed).normal(model(truth), sigma)
    problem = rk.Problem(bounds, data, rk.Gaussian(sigma) if known else None)
    return rk.Study(problem, None, seed=seed).run(model, budget, progress=False).posterior(8000)


def error(post, model):
    """Against the exact model's posterior, on the central quantiles."""
    exact, levels = rk.sample(post.problem, model, ess=8000, vectorized=True).samples, [0.16, 0.5, 0.84]
    return ((post.samples.quantile(levels) - exact.quantile(levels)).abs() / exact.std()).max(axis=None)


@pytest.mark.parametrize("thickness", [430, 1780])
def test_the_right_fringe_is_found_with_an_unknown_noise_level(thickness):
    def film(p):
        return p["contrast"] * np.cos(4 * np.pi * 1.5 * p["thickness"] / WAVELENGTHS) + p["level"]

    bounds = {"thickness": (200, 2000), "contrast": (0.05, 0.3), "level": (0.2, 0.6)}
    post = reconstruct(bounds, film, {"thickness": thickness, "contrast": 0.1, "level": 0.3}, 0.01, 0, known=False)
    assert post.converged
    assert post["thickness"].mean() == pytest.approx(thickness, abs=3)


def test_every_period_of_a_phase_gets_its_weight():
    post = reconstruct({"phase": (0, 20)}, lambda p: np.sin(6 * X + p["phase"]), {"phase": 2}, 0.1, 0)
    assert post.converged
    assert [weight for weight, _ in post.modes] == pytest.approx([1 / 3] * 3, abs=0.03)


def test_swapped_labels_are_two_equal_modes():
    def two_rates(p):
        return np.exp(-p["k1"] * X) + np.exp(-p["k2"] * X)

    post = reconstruct({"k1": (0.1, 10), "k2": (0.1, 10)}, two_rates, {"k1": 1, "k2": 6}, 0.01, 0)
    assert post.converged
    assert np.mean(post["k1"] > post["k2"]) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_a_parameter_that_acts_only_near_its_bound_is_found(seed):
    def model(p):
        return np.maximum(p["a"] - 8, 0) * X + p["b"]

    post = reconstruct({"a": (0, 10), "b": (0, 2)}, model, {"a": 9, "b": 1}, 0.05, seed)
    assert post.converged
    assert error(post, model) < 0.1


@pytest.mark.parametrize("seed", range(4))
def test_a_kink_inside_the_posterior(seed):
    def model(p):
        return p["a"] + p["b"] * np.maximum(X - p["k"], 0)

    post = reconstruct({"a": (0, 2), "b": (0.5, 4), "k": (0.1, 0.9)}, model, {"a": 1, "b": 2, "k": 0.41}, 0.08, seed)
    assert post.converged
    assert error(post, model) < 0.2


def test_runs_that_refute_a_fit_are_never_explained_away():
    """A step is beyond the surrogate, which must then not pass it off as a constant."""
    post = reconstruct(
        {"a": (0, 1), "h": (0, 2)}, lambda p: p["h"] * (p["a"] < X), {"a": 0.4, "h": 1}, 0.1, 0, budget=60
    )
    assert not post.converged or post["a"].std() < 0.03


@pytest.mark.parametrize("name", ["neutron", "Rat43", "MGH09"])
def test_suite_posteriors_are_right_within_their_targets(name):
    budget = int(1.25 * TARGETS[name])  # the targets leave out the descents that vouch for the verdict
    case = posterior_case(name)
    post = rk.Study(case.problem, None, seed=11).run(case.model, budget, progress=False).posterior(20_000)
    assert post.converged
    assert is_right(*score(case, post.samples))


def test_simulator_noise_in_more_channels_than_runs_is_averaged_out():
    result = simulators.reconstruct("Gauss3", "noise", seed=11)
    assert result["converged"]
    assert is_right(result["error"], result["tail_error"])


@pytest.mark.parametrize("name", ["Eckerle4", "Kirby2", "MGH10", "Misra1a", "Thurber"])
def test_the_search_reaches_nists_minimum_sooner_than_scipy(name):
    case = nist(name)
    study = rk.Study(case.problem, None, seed=11).run(case.model, 200, goal="map", progress=False)
    reached = [case.chi2(params) < case.chi2_min + 0.1 for params in study.runs.to_dict("records")]
    assert study.done
    assert reached.index(True) < NIST[name]["scipy_calls"]
