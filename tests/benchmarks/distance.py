"""The distance between posteriors, and the tally of studies that are scored by it.

Quantiles jump where there are several modes, so the distance is the largest gap between our marginal CDFs and the
reference's, at 21 levels. A shift of 0.1 sd is a distance of 0.04.
"""

import time
import traceback

import numpy as np
from scipy import stats

import recon_kit as rk

from .harness import print_table

LEVELS = np.r_[0.025, np.arange(0.05, 0.96, 0.05), 0.975]
FALSE_BEYOND = 0.08
SCORING_ESS = 8000
OUTCOMES = ("right", "nearly right", "falsely converged", "not converged", "raised")


def gap(samples, quantiles):
    """The largest difference between the samples' CDF and that of the reference, which has `quantiles` at LEVELS."""
    below = np.asarray(samples)[:, None] < quantiles
    return float(abs(below.mean(0) - LEVELS).max())


def distance(columns, quantiles):
    """The largest gap of any column of samples from its own row of quantiles."""
    return round(max(gap(*pair) for pair in zip(columns, quantiles, strict=True)), 3)


def outcome(converged, distance, right_within):
    if not converged:
        return "not converged"
    if distance <= right_within:
        return "right"
    if distance <= FALSE_BEYOND:
        return "nearly right"
    return "falsely converged"


def scored_study(problem, model, budget, distance_of, right_within, **study_options):
    """One study as a row of results, even if it raises, and the outputs of its calls in their order."""
    outputs = []
    calls = 0
    model_seconds = 0.0

    def recorded(params):
        nonlocal calls, model_seconds
        calls += 1
        called = time.process_time()
        try:
            outputs.append(model(params))
        finally:
            model_seconds += time.process_time() - called
        return outputs[-1]

    row = {"converged": False, "distance": None, "error": None}
    start = time.process_time()
    try:
        study = rk.Study(problem, None, **study_options)
        study.run(recorded, budget, progress=False)
        post = study.posterior(ess=SCORING_ESS)
        row["converged"] = bool(post.converged)
    except Exception:
        row["error"] = traceback.format_exc()
    row["seconds"] = round(time.process_time() - start - model_seconds, 1)

    if row["error"]:
        row["outcome"] = "raised"
    else:
        row["distance"] = distance_of(post)
        row["outcome"] = outcome(row["converged"], row["distance"], right_within)
    return {"calls": calls, "budget": budget, **row}, outputs


def charged_calls(runs):
    """A run that raised counts its whole budget, lest a crash save calls."""
    return runs.calls.where(runs.outcome != "raised", runs.budget)


def tally(runs):
    """A table's cells for a DataFrame of runs. The calls are a geometric mean."""
    return {
        "runs": len(runs),
        **{name: int((runs.outcome == name).sum()) for name in OUTCOMES},
        "calls": f"{stats.gmean(charged_calls(runs)):.1f}",
    }


def print_misses(runs):
    """A row for each run that is not right, then the tracebacks."""
    misses = runs[runs.outcome != "right"]
    if len(misses):
        print_table(misses[["key", "seed", "outcome", "distance", "calls", "seconds"]].to_dict("records"))
    for run in runs[runs.outcome == "raised"].itertuples():
        print(f"{run.key} with seed {run.seed}: {run.error}")
