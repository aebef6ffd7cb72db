"""Roles, periods and distance, and the priors that live on them."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import integrate, stats

import recon_kit as rk

quick = settings(derandomize=True, deadline=None, max_examples=40, database=None)
ANGLE = rk.Parameter(-180, 180, periodic=True)
CHEAP = rk.Dataset([1.0, 2], observe=lambda f, p: p["gain"] * f, parameters={"gain": (1, 3), "lamp": 7})
PROBLEM = rk.Problem({"a": (0, 10), "mesh": 50, "phi": ANGLE}, CHEAP)
SPACE = PROBLEM.space


def problem_of(parameters, **options):
    return rk.Problem(parameters, 0, rk.Gaussian(1), **options)


def test_columns_are_slow_then_cheap_then_error():
    assert (PROBLEM.names, PROBLEM.cheap_names, PROBLEM.noise_names) == (("a", "phi"), ("gain",), ("sigma",))
    assert SPACE.names == tuple(PROBLEM.parameters) == ("a", "phi", "gain", "sigma")
    assert [SPACE.names[role] for role in (SPACE.slow, SPACE.cheap, SPACE.error)] == [
        ("a", "phi"),
        ("gain",),
        ("sigma",),
    ]
    assert (SPACE.d, SPACE.size, SPACE.periodic.tolist()) == (2, 4, [False, True, False, False])


def test_the_model_gets_slow_values_within_their_bounds_and_samples_may_leave_them():
    point = np.array([0.5, 1.25, 0.5, 0.5])
    assert SPACE.params(point) == {"a": 5, "phi": -90, "mesh": 50}
    assert SPACE.physical(point[:3]).tolist() == [5, 270, 2]
    assert PROBLEM.prior.allows(np.array([[0.5, 7.2], [1.1, 0.5], [0.5, np.nan]])).tolist() == [True, False, False]


@quick
@given(st.integers(0, 999), st.integers(2, 4))
def test_whole_periods_change_nothing(seed, columns):
    rng = np.random.default_rng(seed)
    a = rng.random((5, columns))
    b = rng.random((3, columns))
    moved = a + rng.integers(-3, 4, a.shape) * SPACE.periodic[:columns]
    np.testing.assert_allclose(SPACE.wrap(moved), a, atol=1e-12)

    near = SPACE.unwrap(moved, b[0])
    np.testing.assert_allclose(SPACE.wrap(near), a, atol=1e-12)
    assert (abs(near - b[0])[:, 1] <= 0.5).all()

    expected = a[:, None] - b
    expected[..., 1] = np.angle(np.exp(2j * np.pi * expected[..., 1])) / (2 * np.pi)
    np.testing.assert_allclose(SPACE.offsets(moved[:, None], b), expected, atol=1e-12)
    np.testing.assert_allclose(SPACE.distance(moved, b), abs(expected[..., :2]).max(axis=2), atol=1e-12)


def test_distance_counts_in_the_range_that_a_prior_uses_even_across_the_seam():
    narrow = rk.Parameter(0, 100, prior=stats.norm(50, 1))
    on_seam = rk.Parameter(0, 2 * np.pi, periodic=True, prior=stats.vonmises(400))
    space = problem_of({"a": narrow, "phi": on_seam, "flat": (0, 1)}).space
    sd = np.array([0.01, 0.05 / (2 * np.pi)])
    assert space.ranges == pytest.approx([*(sd * np.sqrt(12)), 1], rel=0.04)
    assert space.distance(np.array([[0.5, 0.995, 0]]), np.array([[0.5, 0.005, 0]])) == pytest.approx(0.363, rel=0.04)


def test_distance_of_periodic_parameters_alone():
    space = problem_of({"phi": ANGLE}).space
    assert space.distance(np.array([[0.95]]), np.array([[0.05], [0.5]])) == pytest.approx(np.array([[0.1, 0.45]]))


@pytest.mark.parametrize("prior", [stats.vonmises(3, loc=6), stats.norm(5, 2), stats.uniform(1, 2)])
def test_a_periodic_prior_is_normalised_on_one_period_and_repeats(prior):
    problem = problem_of({"phi": rk.Parameter(0, 2 * np.pi, periodic=True, prior=prior)})
    assert problem.parameters["phi"].span == 2 * np.pi
    grid = (np.arange(20_000)[:, None] + 0.5) / 20_000
    density = np.exp(problem.prior.log_density(grid))
    assert density.mean() == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(np.exp(problem.prior.log_density(grid - 2)), density, rtol=1e-9)
    quantiles = problem.prior.quantiles(np.array([[0.1], [0.5], [0.9]]))[:, 0]
    assert np.interp(quantiles, grid[:, 0], density.cumsum() / 20_000) == pytest.approx([0.1, 0.5, 0.9], abs=1e-3)


def test_constraints_see_the_wrapped_value():
    prior = problem_of({"phi": ANGLE}, constraints=lambda p: p["phi"] < 0).prior
    assert prior.allows(np.array([[1.25], [-0.25]])).tolist() == [True, False]


def test_a_dirichlet_prior_on_all_fractions_but_the_last():
    dirichlet = stats.dirichlet([2, 3, 4])
    problem = problem_of({"a": (0, 1), "b": (0, 1)}, joint_priors={("a", "b"): dirichlet})
    expected = dirichlet.logpdf([0.2, 0.3, 0.5]) + stats.norm.logpdf(0)
    assert problem.log_posterior({"a": 0.2, "b": 0.3}, 0) == pytest.approx(expected)
    assert not problem.prior.allows(np.array([[0.6, 0.6]]))[0]
    assert problem.prior.draw(4000, np.random.default_rng(0)).mean(axis=0) == pytest.approx([2 / 9, 3 / 9], abs=0.01)
    assert problem.prior.log_mass[0] == 0


def test_a_dirichlet_prior_on_a_cheap_fraction_is_normalised():
    dataset = rk.Dataset(0, rk.Gaussian(1), observe=lambda f, p: f, parameters={"w": (0, 2)})
    prior = rk.Problem({"a": (0, 1)}, dataset, joint_priors={("w",): stats.dirichlet([2, 3])}).prior
    mass, _ = integrate.quad(lambda u: np.exp(prior.log_density(np.array([[0.5, u]]))[0]), 0, 1, points=[0.5])
    assert mass == pytest.approx(1)


@pytest.mark.parametrize(
    ("prior", "cause"),
    [
        (stats.dirichlet([2, 3]), "sum to 1.*all but the last"),
        (stats.multivariate_normal([0.5, 0.5], np.ones((2, 2)), allow_singular=True), "vary freely"),
        (stats.vonmises_fisher([0.6, 0.8], 5), "vary freely"),
    ],
)
def test_a_joint_prior_without_volume_names_its_cause(prior, cause):
    with pytest.raises(ValueError, match=cause):
        problem_of({"a": (0, 1), "b": (0, 1)}, joint_priors={("a", "b"): prior})


def test_a_periodic_parameter_has_no_logarithm():
    with pytest.raises(ValueError, match="periodic"):
        rk.Parameter(1, 2, log=True, periodic=True)


def in_order(p):
    return p["a"] < p["b"] < 5


def test_priors_and_constraints_pickle():
    parameters = {
        "a": rk.Parameter(0, 5, prior=stats.norm(1, 1)),
        "b": rk.Parameter(0, 5, prior=stats.Normal(mu=2, sigma=1)),
        "c": rk.Parameter(0, 5, prior=stats.truncate(stats.Normal(mu=3, sigma=2), 0, 4)),
        "u": (0, 1),
    }
    problem = problem_of(parameters, constraints=in_order, joint_priors={("u",): stats.dirichlet([2, 2])})
    point = {"a": 1, "b": 2, "c": 1, "u": 0.3}
    assert pickle.loads(pickle.dumps(problem)).log_posterior(point, 1) == problem.log_posterior(point, 1)
