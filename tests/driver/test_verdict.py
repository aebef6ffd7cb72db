"""Small problems that tempt a false "converged", each with its answer by quadrature or in closed form."""

import re

import decay
import numpy as np
import pytest
from line import PROBLEM, X, assert_posterior, cautions, line, quadrature, run, total
from scipy import stats

import recon_kit as rk

seeds = pytest.mark.parametrize("seed", range(3))


def noise(sd, n):
    return np.random.default_rng(0).normal(0, sd, n)


class Counts(rk.ErrorModel):
    def log_density(self, data, f, sigma, c):
        return stats.poisson.logpmf(data, f)


@seeds
@pytest.mark.parametrize("errors", [Counts(lambda f, c: np.sqrt(abs(f) + 0.1)), rk.Poisson()], ids=["own", "Poisson"])
def test_a_surrogate_that_dips_below_zero_is_no_evidence_against_a_peak(errors, seed):
    x = np.linspace(-5, 5, 30)

    def peak(p):
        return p["A"] * np.exp(-(((x - p["mu"]) / 0.8) ** 2) / 2)

    counts = np.random.default_rng(0).poisson(peak({"A": 6, "mu": 1}))
    moments, _ = quadrature(
        lambda A, mu: total(stats.poisson.logpmf(counts, peak({"A": A, "mu": mu}))), A=(1, 14), mu=(0, 2)
    )
    problem = rk.Problem({"A": (0, 30), "mu": (-4, 4)}, counts, errors)
    assert_posterior(run(peak, problem, seed=seed).posterior(8000), moments)


@pytest.mark.parametrize("errors", [Counts(lambda f, c: np.sqrt(f)), rk.Poisson()], ids=["own", "Poisson"])
def test_counts_of_zero(errors):
    post = run(lambda p: np.full(4, p["rate"]), rk.Problem({"rate": (0, 20)}, [2, 0, 3, 1], errors)).posterior(8000)
    assert_posterior(post, {"rate": (7 / 4, np.sqrt(7) / 4)})


@seeds
@pytest.mark.parametrize("rate", [1.5, 1.8])
def test_the_mass_in_the_lowest_decades_of_a_wide_linear_range(rate, seed):
    t = np.arange(1, 11)

    def rise(p):
        return p["A"] * -np.expm1(-p["k"] * t)

    data = rise({"A": 2, "k": rate}) + noise(0.08, 10)

    def log_mass(*bounds):
        misfit = lambda A, k: -total((rise({"A": A, "k": k}) - data) ** 2) / (2 * 0.08**2)  # noqa: E731
        return quadrature(misfit, points=400, A=(1.7, 2.3), k=bounds)[1]

    low = 1 / (1 + np.exp(log_mass(5, 1000) - log_mass(0, 5)))
    post = run(rise, rk.Problem({"A": (0, 5), "k": (0, 1000)}, data, rk.Gaussian(0.08)), seed=seed).posterior(8000)
    assert post.converged, post
    assert np.mean(post["k"] < 5) == pytest.approx(low, abs=0.04)


@seeds
def test_an_angle_that_is_not_declared_has_mass_on_both_sides_of_its_seam(seed):
    x = np.linspace(0, 1, 20)

    def wave(p):
        return p["A"] * np.sin(p["w"] * x + p["phi"])

    data = wave({"A": 1, "w": 6, "phi": 0}) + noise(0.1, 20)

    def integral(phi):
        misfit = lambda **p: -total((wave(p) - data) ** 2) / (2 * 0.1**2)  # noqa: E731
        return quadrature(misfit, A=(0.8, 1.2), w=(5.5, 6.7), phi=phi)

    moments, whole = integral((-0.5, 0.5))
    problem = rk.Problem({"A": (0, 3), "w": (4, 9), "phi": (0, 2 * np.pi)}, data, rk.Gaussian(0.1))
    post = run(wave, problem, seed=seed).posterior(8000)
    assert_posterior(post, {"w": moments["w"]})
    assert np.mean(post["phi"] > np.pi) == pytest.approx(np.exp(integral((-0.5, 0))[1] - whole), abs=0.04)


@seeds
def test_a_half_that_fails_is_named_and_is_searched_once_it_is_mended(seed):
    def mended(p):
        return decay.decay({"a": p["a"] ** 2, "tau": p["tau"]})

    def broken(p):
        if p["a"] < 0:
            raise ArithmeticError("negative")
        return mended(p)

    study = run(broken, rk.Problem({**decay.BOUNDS, "a": (-3, 3)}, decay.DATA, rk.Gaussian(0.03)), seed=seed)
    assert "a ≤" in cautions(study.posterior())["failed runs"]
    post = study.run(mended, 150, progress=False).posterior(8000)
    assert post.converged, post
    assert np.mean(post["a"] < 0) == pytest.approx(0.5, abs=0.03)


@seeds
def test_a_forecast_in_a_gap_has_the_band_of_the_exact_model(seed):
    t = np.r_[np.linspace(0, 3, 12), 6, 10, 20]

    def growth(p):
        return p["K"] / (1 + (p["K"] / 0.1 - 1) * np.exp(-p["r"] * t))

    data = np.where(t > 3, np.nan, growth({"r": 0.6, "K": 20}) + noise(0.02, 15))
    problem = rk.Problem({"r": (0.1, 2), "K": (5, 100)}, data, rk.Gaussian(0.02))
    draws = rk.sample(problem, growth, ess=8000, vectorized=True)
    outputs = growth({name: draws[name][:, None] for name in ("r", "K")})
    band = run(growth, problem, seed=seed).posterior(8000).predict().band
    assert (abs(band - np.quantile(outputs, [0.025, 0.975], axis=0)) < 0.3 * outputs.std(axis=0) + 1e-9).all()


@seeds
def test_a_derived_quantity_has_a_share_of_its_own(seed):
    rng = np.random.default_rng(seed)

    def noisy(p):
        return (p["a"] + p["b"] + rng.normal(0, 0.02)) * X + rng.normal(0, 0.02)

    problem = rk.Problem(PROBLEM.parameters, 2 * X, rk.Gaussian(0.1))
    post = run(noisy, problem, budget=60, seed=seed).posterior(8000).derive(both=lambda p: p["a"] + p["b"])
    share = post.summary()["surrogate_share"]["both"]
    error = abs(post["both"].mean() - 2) / (0.1 / np.linalg.norm(X))
    assert error < 4 * share + 0.04
    assert share < 0.06 or not post.converged


def test_neither_sample_nor_a_study_converges_where_the_model_fails_in_the_posterior():
    def half(p):
        return line(p) * np.where(p["a"] > 1, np.nan, 1)

    study = run(half)
    assert not study.done
    for post in (study.posterior(), rk.sample(PROBLEM, half, vectorized=True)):
        assert post.checks.verdict["failed runs"] == "fail"


@pytest.mark.parametrize("errors", [rk.Gaussian(0.1), None], ids=["known", "unknown"])
def test_a_flag_among_the_data_is_named(errors):
    t = np.linspace(0, 1, 10)
    data = 2 * np.exp(t) + noise(0.1, 10)
    data[6] = -9999
    post = run(lambda p: p["a"] * np.exp(t), rk.Problem({"a": (0, 5)}, data, errors)).posterior()
    assert "[6]" in cautions(post)["outlier"]


def test_a_perfect_model_with_few_degrees_of_freedom_has_no_misfit():
    design = np.random.default_rng(1).normal(size=(30, 20))
    problem = rk.Problem({f"b{i}": (-5, 5) for i in range(20)}, design.sum(axis=1) + noise(0.1, 30))
    post = run(lambda p: design @ list(p.values()), problem).posterior(1000)
    assert post.converged, post
    assert not {"misfit", "correlated residuals", "outlier"} & set(cautions(post))


@seeds
def test_scales_and_levels_over_twelve_decades(seed):
    t = np.linspace(0, 5, 12)

    def pair(p):
        return np.stack([p["s1"] * np.exp(-p["k"] * t), p["s2"] * -np.expm1(-p["k"] * t)])

    truth = {"s1": 1e-3, "s2": 3e4, "k": 0.8}
    data = pair(truth) + [[1e-3], [3e4]] * noise(0.02, (2, 12))
    scale = rk.Parameter(1e-6, 1e6, log=True)
    levels = rk.Gaussian(rk.Parameter(1e-8, 1e6, log=True), groups=[["decay"], ["rise"]])
    post = run(pair, rk.Problem({"s1": scale, "s2": scale, "k": (0.1, 5)}, data, levels), seed=seed).posterior()
    assert post.converged, post
    for name, value in truth.items():
        assert abs(post[name].mean() - value) < 4 * post[name].std() < 0.15 * value


@seeds
def test_not_converged_says_what_is_missing_and_about_how_many_calls(seed):
    whole = run(decay.decay, decay.PROBLEM, seed=seed).status.calls
    for budget in (whole // 2, whole - 2):
        study = run(decay.decay, decay.PROBLEM, budget=budget, seed=seed)
        assert not study.done
        assert re.search(r"(descent|surrogate|run).* about \d+ more call", study.status.advice, re.IGNORECASE)
        assert whole / 2 < budget + study.status.remaining < 2 * whole


def fringes(p):
    return p["contrast"] * np.cos(4 * np.pi * 1.5 * p["thickness"] / np.linspace(400, 800, 120))


FILM = rk.Problem(
    {"thickness": (200, 6000), "contrast": (0.05, 0.3)},
    fringes({"thickness": 4780, "contrast": 0.1}) + noise(0.01, 120),
    rk.Gaussian(0.01),
)


def test_a_local_search_stays_in_the_basin_of_its_start_and_says_so():
    study = rk.Study(FILM, None, start={"thickness": 4770}, search="local").run(fringes, 30, progress=False)
    post = study.posterior()
    assert study.runs.thickness[0] == pytest.approx(4770)
    assert post.converged, post
    assert post["thickness"].mean() == pytest.approx(4780, abs=2)
    assert "local" in " ".join(str(post).splitlines()[:2])


def test_a_start_in_a_false_minimum_does_not_mislead_a_global_search():
    post = rk.Study(FILM, None, start={"thickness": 1500}).run(fringes, 200, progress=False).posterior()
    assert post.converged, post
    assert post["thickness"].mean() == pytest.approx(4780, abs=2)


@seeds
def test_a_flawed_model_in_a_smooth_landscape_ends_with_its_evidence_and_a_caution(seed):
    problem = rk.Problem(decay.BOUNDS, decay.DATA + 0.1 * np.sin(decay.T), rk.Gaussian(0.03))
    post = run(decay.decay, problem, budget=60, seed=seed).posterior()
    assert post.converged, post
    assert "misfit" in cautions(post)
    assert re.search(r"\d+ of \d+ independent descents|vouches", post.checks.evidence["search for other modes"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"start": {"c": 1}}, "'c'"),
        ({"start": {"a": 7}}, "a = 7"),
        ({"start": [1, 2]}, "dict"),
        ({"search": "local"}, "start"),
        ({"search": "wide"}, "wide"),
    ],
)
def test_a_bad_start_is_named(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        rk.Study(PROBLEM, None, **options)
