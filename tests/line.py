"""LINE, the straight-line problem that most tests vary, and answers that owe nothing to recon_kit."""

import numpy as np
import pytest
from scipy.special import logsumexp

import recon_kit as rk

X = np.linspace(0, 1, 21)
DATA = 1 + 2 * X
BOUNDS = {"a": (0, 5), "b": (0, 5)}
DESIGN = np.column_stack([np.ones_like(X), X])
MOMENTS = {"a": (1, 0.04213), "b": (2, 0.07208)}
LOG_EVIDENCE = 21.22
PROBLEM = rk.Problem(BOUNDS, DATA, rk.Gaussian(0.1), x=X)
REPEATS = range(2, 6)  # of a clean model with 2 parameters at a resume: the best run, and 1 to 4 for its sides


def line(p):
    return p["a"] + p["b"] * X


class Recorded:
    """A model that keeps the parameters of its calls."""

    def __init__(self, model=line):
        self.model, self.calls = model, []

    def __call__(self, p):
        self.calls.append(dict(p))
        return self.model(p)


def run(model=line, problem=PROBLEM, journal=None, budget=150, seed=0, **options):
    study = rk.Study(problem, journal, seed=seed)
    return study.run(model, budget, progress=False, **options)


def by_study(problem, model):
    return run(model, problem).posterior(ess=8000)


def by_sample(problem, model):
    return rk.sample(problem, model, ess=8000, vectorized=True)


both_ways = pytest.mark.parametrize("solve", [by_study, by_sample])


def assert_posterior(post, moments=MOMENTS, log_evidence=None):
    """Converged, with each mean within 0.1 sd of `moments`, each sd within 7 % and log Z within 0.1."""
    assert post.converged, post
    for name, (mean, sd) in moments.items():
        assert post[name].mean() == pytest.approx(mean, rel=0, abs=0.1 * sd), post
        assert post[name].std() == pytest.approx(sd, rel=0.07, abs=0), post
    if log_evidence is not None:
        assert post.log_evidence == pytest.approx(log_evidence, abs=0.1), post


def assert_line(post):
    assert_posterior(post, MOMENTS, LOG_EVIDENCE)


def cautions(post):
    """The remedy of each check that cautions."""
    return post.checks.query("verdict == 'caution'").remedy.to_dict()


def least_squares(data, cov, design=DESIGN):
    """The moments and log evidence of a linear model whose flat priors on [0, 5] cut nothing off."""
    precision = np.linalg.inv(cov)
    spread = np.linalg.inv(design.T @ precision @ design)
    mean = spread @ design.T @ precision @ data
    miss = data - design @ mean
    log_dets = np.linalg.slogdet(2 * np.pi * spread)[1] - np.linalg.slogdet(2 * np.pi * cov)[1]
    log_evidence = (log_dets - miss @ precision @ miss) / 2 - len(mean) * np.log(5)
    return dict(zip("abc", zip(mean, np.sqrt(np.diag(spread))))), log_evidence


def quadrature(log_joint, points=60, **ranges):
    """The moments and log integral of exp(log_joint(**values)), by the midpoint rule.

    The values have a last axis of length 1 for the data, which `log_joint` sums over with keepdims.
    """
    steps = np.array([high - low for low, high in ranges.values()]) / points
    axes = [low + step * (np.arange(points) + 0.5) for (low, _), step in zip(ranges.values(), steps)]
    values = {name: grid[..., None] for name, grid in zip(ranges, np.ix_(*axes))}
    log_p = log_joint(**values)
    weights = np.exp(log_p - logsumexp(log_p))
    means = {name: (weights * grid).sum() for name, grid in values.items()}
    sds = {name: np.sqrt((weights * (grid - means[name]) ** 2).sum()) for name, grid in values.items()}
    return {name: (means[name], sds[name]) for name in ranges}, logsumexp(log_p) + np.log(steps).sum()


def total(terms):
    return terms.sum(axis=-1, keepdims=True)
