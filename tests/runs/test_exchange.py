"""Problems and posteriors on their way to and from other libraries and processes."""

import pickle

import cloudpickle
import numpy as np
import pytest
from line import DATA, DESIGN, PROBLEM, X, assert_posterior, both_ways, line, quadrature, total
from scipy import stats

import recon_kit as rk


@pytest.fixture(scope="module")
def post():
    return rk.sample(PROBLEM, line, ess=500, vectorized=True)


@pytest.mark.parametrize("name", ["draw", "chain"])
def test_a_name_that_arviz_would_drop_is_refused(post, name):
    with pytest.raises(ValueError, match=f"ArviZ cannot hold the name '{name}': rename"):
        post.derive(**{name: lambda p: 2 * p["a"]}).to_arviz()


def test_a_slash_in_a_name_is_refused_as_it_means_a_path_in_arviz(post):
    post = post.derive(**{"dn/dT": lambda p: 2 * p["a"]})
    with pytest.raises(ValueError, match="ArviZ cannot hold the name 'dn/dT': rename"):
        post.to_arviz()


@both_ways
def test_a_dirichlet_prior_gives_the_posterior_of_quadrature(solve):
    def log_joint(a, b):
        rest = np.maximum(1 - a - b, 1e-100)
        log_prior = np.log(3360 * a * b**2) + 3 * np.log(rest)  # 3360 = 8! / (1! 2! 3!)
        return log_prior + total(stats.norm.logpdf(data, a + b * X, 0.3))

    data = DESIGN @ [0.3, 0.5]
    joint = {("a", "b"): stats.dirichlet([2, 3, 4])}
    problem = rk.Problem({"a": (0, 1), "b": (0, 1)}, data, rk.Gaussian(0.3), joint_priors=joint)
    assert_posterior(solve(problem, line), *quadrature(log_joint, a=(0, 1), b=(0, 1)))


@both_ways
def test_a_pickled_problem_and_its_pickled_posterior_are_right(solve):
    post = solve(pickle.loads(pickle.dumps(PROBLEM)), line).derive(end=lambda p: p["a"] + p["b"])
    copy = pickle.loads(pickle.dumps(post))
    assert_posterior(copy)
    assert copy.summary().equals(post.summary())
    assert copy.checks.equals(post.checks)
    assert copy.predict().best == pytest.approx(DATA, abs=0.01)


def test_a_lambda_is_named_by_pickle_and_carried_by_cloudpickle():
    problem = PROBLEM.replace(constraints=lambda p: p["a"] < p["b"])
    post = rk.sample(problem, lambda p: line(p), ess=500, vectorized=True)
    for holder in (problem, post):
        with pytest.raises((pickle.PicklingError, AttributeError), match="<lambda>"):
            pickle.dumps(holder)
    copy = pickle.loads(cloudpickle.dumps(post))
    assert copy.predict().best == pytest.approx(DATA, abs=0.01)
    assert copy.problem.log_posterior({"a": 2, "b": 1}, DATA) == -np.inf
