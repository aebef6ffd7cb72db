"""The errors of `for_search` cannot absorb misfit, and give all data a say."""

import numpy as np
import pytest
from scipy import stats

import recon_kit as rk

SLOW = {"a": (0, 5)}
LEVEL = rk.Parameter(1e-8, 1e6, log=True)
T = np.linspace(0.5, 5, 12)
SMALL = 1e-3 * np.exp(-T)
LARGE = 3e4 * (1 - np.exp(-T))
FIRST = np.arange(24) < 12


class Laplace(rk.ErrorModel):
    def log_density(self, data, f, sigma, c):
        return stats.laplace.logpdf(data, f, sigma)


class Shifted(rk.ErrorModel):
    def log_density(self, data, f, sigma, c):
        return stats.norm.logpdf(data, f + c["shift"], sigma)


def pattern(problem):
    """Sigma at a factor of 1."""
    (name,) = problem.noise_names
    likelihood = problem.likelihood
    sigma = likelihood.sigma(likelihood.target[None], problem.to_unit({name: 1}, [name]))
    return np.broadcast_to(sigma, (1, len(likelihood.target)))[0]


@pytest.mark.parametrize(
    "noise",
    [
        None,
        rk.Gaussian(T),
        rk.Gaussian(T, scale=LEVEL),
        rk.Gaussian(LEVEL, cov=np.eye(12) + 1),
        rk.Gaussian(lambda f, c: c["rel"] * f, {"rel": LEVEL}),
        rk.LogNormal(LEVEL),
        rk.StudentT(LEVEL),
        Laplace(LEVEL),
    ],
)
def test_rigid_errors_stay(noise):
    problem = rk.Problem(SLOW, T, noise)
    assert problem.for_search() is problem


@pytest.mark.parametrize(
    ("noise", "kind"),
    [
        (rk.Gaussian(LEVEL, correlation=LEVEL), rk.Gaussian),
        (rk.Gaussian(lambda f, c: np.hypot(T, c["extra"]), {"extra": LEVEL}), rk.Gaussian),
        (rk.LogNormal(LEVEL, correlation=1), rk.LogNormal),
        (rk.StudentT(1, dof=(1, 30)), rk.StudentT),
        (Laplace(LEVEL, groups=T < 2), Laplace),
        (Shifted(1, {"shift": (-9, 9)}), rk.Gaussian),
    ],
)
def test_others_keep_their_link_and_tails_under_one_factor(noise, kind):
    problem = rk.Problem(SLOW, np.where(T > 4.9, np.nan, LARGE), noise)
    search = problem.for_search()
    assert type(search.noise) is kind
    assert len(search.noise_names) == 1
    assert not search.noise.correlated
    assert search.for_search() is search
    np.testing.assert_array_equal(search.likelihood.target, problem.likelihood.target)


def test_a_fixed_correlation_is_dropped_without_a_factor():
    search = rk.Problem(SLOW, T, rk.Gaussian(T, correlation=3)).for_search()
    assert search.log_posterior({"a": 1}, 0 * T) == pytest.approx(stats.norm.logpdf(T, 0, T).sum())


@pytest.mark.parametrize(
    ("data", "noise"),
    [
        ({"small": SMALL, "large": LARGE}, None),
        ({"small": SMALL, "large": LARGE}, rk.Gaussian(rk.Parameter(1, 2))),
        (np.array([SMALL, LARGE]), rk.Gaussian(LEVEL, groups=[["small"], ["large"]])),
        (np.append(SMALL, LARGE), rk.Gaussian(LEVEL, groups=FIRST)),
        (np.append(SMALL, LARGE), rk.Gaussian(lambda f, c: np.where(FIRST, c["u"], c["v"]), {"u": LEVEL, "v": LEVEL})),
    ],
)
def test_groups_and_data_sets_of_very_different_sizes_weigh_alike(data, noise):
    expected = np.where(FIRST, SMALL.std(), LARGE.std())
    assert pattern(rk.Problem(SLOW, data, noise).for_search()) == pytest.approx(expected, rel=0.01)


def test_angles_scatter_about_their_circular_mean_and_a_lone_datum_about_zero():
    datasets = {"angle": rk.Dataset([358, 2], period=360), "lone": 7.0, "known": rk.Dataset(T, rk.Gaussian(0.1))}
    assert pattern(rk.Problem(SLOW, datasets).for_search()) == pytest.approx([2, 2, 7, *[0.1] * 12])


def test_slow_and_cheap_parameters_keep_their_priors():
    dataset = rk.Dataset(
        T, rk.Gaussian(LEVEL, correlation=(1, 2)), observe=lambda f, p: p["gain"] * f, parameters={"gain": (0, 2)}
    )
    joint = {("a", "correlation", "gain"): stats.multivariate_normal([1, 1.5, 1], np.diag([1, 2, 3]))}
    search = rk.Problem(SLOW, dataset, joint_priors=joint, constraints=lambda p: p["a"] < 4).for_search()
    assert (search.names, search.cheap_names) == (("a",), ("gain",))
    ((columns, prior),) = search.prior.joint
    assert (columns, np.diag(prior.cov).tolist()) == ([0, 1], [1, 3])
    assert not search.prior.allows(np.array([[0.9]]))[0]
