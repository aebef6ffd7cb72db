"""Write held_out.json: seeded data, and their posteriors by a method that shares no code with recon_kit.

Least squares from many starts finds the mode and shows that no other matters. Importance sampling
from a Student-t, refitted to its own weighted draws, then gives the quantiles and the evidence.
"""

import json
import re

import numpy as np
from scipy import optimize, special, stats

from .case import LEVELS
from .held_out import RECIPES, REFERENCE_FILE

BATCH = 20_000
EFFECTIVE_SAMPLES = 60_000


def physical(recipe, points):
    """Points of the unit box, in which the prior is 1, as columns of parameters."""
    return {
        name: low * (high / low) ** u if name in recipe.logs else low + (high - low) * u
        for (name, (low, _, high)), u in zip(recipe.box.items(), np.atleast_2d(points).T[..., None])
    }


def find_minima(recipe, data, rng, starts=100):
    """Least-squares fits from random starts, the best first."""

    def residuals(point):
        p = {name: column.item() for name, column in physical(recipe, point).items()}
        # The last term only ties an unknown level down, as a start for the importance sampler.
        level = np.log(p.get("sigma", recipe.sigma) / recipe.sigma) * np.sqrt(2 * data.size)
        return np.append((data - recipe.model(p)) / recipe.sigma, level)

    points = rng.random((starts, len(recipe.box)))
    return sorted((optimize.least_squares(residuals, u, bounds=(0, 1)) for u in points), key=lambda f: f.cost)


def weighted_draws(recipe, data, proposal):
    """The draws of one batch that fall inside the box, with their misfits and log weights."""
    points = proposal.rvs(BATCH)
    points = points[((points > 0) & (points < 1)).all(axis=1)]
    misfit = recipe.misfit(data, physical(recipe, points))
    return points, misfit, -(misfit + data.size * np.log(2 * np.pi)) / 2 - proposal.logpdf(points)


def reference(recipe, data, rng):
    best, *others = find_minima(recipe, data, rng)
    mean, covariance = best.x, np.linalg.inv(best.jac.T @ best.jac)
    for _ in range(4):
        proposal = stats.multivariate_t(mean, covariance, df=4, seed=rng)
        points, _, log_weights = weighted_draws(recipe, data, proposal)
        weights = special.softmax(log_weights)
        mean, covariance = weights @ points, np.cov(points.T, aweights=weights)
    for fit in others:
        distance = np.sqrt((fit.x - mean) @ np.linalg.solve(covariance, fit.x - mean))
        if distance > 5 and fit.cost - best.cost < 20:
            raise RuntimeError("A second mode matters, and one Student-t does not cover it.")

    batches = []
    while 1 / np.sum(weights**2) < EFFECTIVE_SAMPLES:
        batches.append(weighted_draws(recipe, data, proposal))
        points, misfit, log_weights = map(np.concatenate, zip(*batches))
        weights = special.softmax(log_weights)

    def marginal(values):
        quantiles = np.quantile(values, LEVELS, weights=weights, method="inverted_cdf")
        sd = np.sqrt(np.cov(values, aweights=weights))
        return {"sd": float(f"{sd:.5g}"), "quantiles": [float(f"{q:.8g}") for q in quantiles]}

    drawn = physical(recipe, points) | {"misfit": misfit}
    return {
        "log_evidence": round(special.logsumexp(log_weights) - np.log(BATCH * len(batches)), 2),
        "marginals": {name: marginal(values.ravel()) for name, values in drawn.items()},
        "data": data.tolist(),
    }


if __name__ == "__main__":
    references = {
        name: reference(recipe, recipe.simulate(seed).round(6), np.random.default_rng([seed, 1]))
        for seed, (name, recipe) in enumerate(RECIPES.items())
    }
    text = json.dumps(references, indent=1)
    one_line_lists = re.sub(r"\[[^\]]*\]", lambda found: json.dumps(json.loads(found[0])), text)
    REFERENCE_FILE.write_text(one_line_lists + "\n")
