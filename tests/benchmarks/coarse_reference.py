"""Write coarse.json: the posteriors of the exact fine models, by importance sampling around their optima.

Beside each parameter's quantiles it holds those along the principal axes of their correlations. These stand in for
the field set's chi-squared, which would take a call of the solver for each sample that is scored.
"""

import json
from pathlib import Path

import numpy as np
from scipy import stats
from scipy.special import logsumexp, softmax

from .coarse_models import OWN_EXPERIMENTS
from .distance import LEVELS
from .synthetic import measure

REFERENCE_FILE = Path(__file__).with_name("coarse.json")
DRAWS = {"grating": 2**10, "plate": 2**12, "predators": 2**12, "flyby": 2**15}  # quasi-random, for each optimum
WIDENING = 1.2  # of Laplace's approximation
STARTS = 8  # random ones beside the truth, to find other modes
NEGLIGIBLE = 15  # in -log posterior


def optima(measurement):
    """Laplace's approximation at each optimum that may hold mass."""
    starts = np.random.default_rng(0).random((STARTS, len(measurement.truth)))
    fits = sorted(map(measurement.least_squares, [measurement.truth, *starts]), key=lambda fit: fit.cost)
    kept = []
    for fit in fits:
        if fit.cost < fits[0].cost + NEGLIGIBLE and all(np.linalg.norm(fit.x - other.x) > 0.02 for other in kept):
            kept.append(fit)
    return [stats.multivariate_normal(fit.x, WIDENING**2 * np.linalg.inv(fit.jac.T @ fit.jac)) for fit in kept]


def reference(name):
    measurement = measure(OWN_EXPERIMENTS, name)
    proposals = optima(measurement)
    samplers = [stats.qmc.MultivariateNormalQMC(each.mean, each.cov, rng=0) for each in proposals]
    points = np.vstack([sampler.random(DRAWS[name]) for sampler in samplers])
    weights = softmax(measurement.log_density(points) - logsumexp([each.logpdf(points) for each in proposals], axis=0))
    covariance = np.cov(points.T, aweights=weights)
    sd = np.sqrt(np.diag(covariance))
    axes = np.hstack([np.eye(len(sd)), np.linalg.eigh(covariance / np.outer(sd, sd))[1] / sd[:, None]]).round(6)
    quantiles = np.quantile(points @ axes, LEVELS, axis=0, weights=weights, method="inverted_cdf")
    return {
        "modes": len(proposals),
        "effective": round(1 / (weights @ weights)),
        "axes": axes.tolist(),
        "quantiles": quantiles.T.round(7).tolist(),
    }


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(reference(name))}" for name in OWN_EXPERIMENTS]
    REFERENCE_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
