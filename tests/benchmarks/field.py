"""Whether "converged" can be believed on problems with wide bounds, and at what cost.

Right is converged within a distance of 0.04, the exact chi-squared included, and falsely converged is beyond 0.08.
The first good fit is the first call within 3 d + 10 of the least chi-squared, for d parameters; a run without one
counts its whole budget. Calls are geometric means. Seconds are CPU seconds of all runs, without the model's.

The blind set is for a method that is frozen. Report its first result, and tune nothing to it.
"""

import argparse
import json
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from scipy import stats

import recon_kit as rk

from .blind_models import BLIND_EXPERIMENTS
from .blind_reference import BLIND_FILE
from .distance import distance, print_misses, scored_study, tally
from .field_models import EXPERIMENTS
from .harness import make_parser, print_table, run_all, seed_range
from .synthetic import measure

BUDGET = 250
RIGHT_WITHIN = 0.04
SCORED_SAMPLES = 12_000  # each costs a call of the exact model
# For each key, in unit coordinates: the least chi2, and the quantiles of each parameter and then of chi2.
REFERENCES = json.loads(Path(__file__).with_name("field.json").read_text())


def problem_set(blind):
    """The experiments by name, and the references by key."""
    if blind:
        return BLIND_EXPERIMENTS, json.loads(BLIND_FILE.read_text())
    return EXPERIMENTS, REFERENCES


def stated_problem(measurement):
    ranges = measurement.experiment.ranges
    parameters = {name: rk.Parameter(bounds.low, bounds.high, log=bounds.log) for name, bounds in ranges.items()}
    if measurement.level_is_known:
        noise = rk.Gaussian(measurement.sigma)
    else:
        factor = rk.Parameter(1e-2, 1e4, log=True)
        noise = rk.Gaussian(lambda f, c: c["factor"] * measurement.sigma, {"factor": factor})
    return rk.Problem(parameters, measurement.data, noise)


def distance_from(reference, measurement, post):
    setup = measurement.experiment
    points = setup.to_unit(np.column_stack([post[name] for name in setup.ranges]))
    points = np.random.default_rng(0).permutation(points)[:SCORED_SAMPLES]
    return distance([*points.T, measurement.chi2(points)], reference["quantiles"])


@np.errstate(all="ignore")
def is_good_fit(reference, measurement, output):
    chi2 = (measurement.residuals(output) ** 2).sum()
    return chi2 < reference["chi2"] + 3 * len(measurement.truth) + 10


def first_fit_of_dfols(measurement, is_good, seed):
    """DFO-LS works in the unit box, starts at random, and restarts when it stops short."""
    import dfols

    rng = np.random.default_rng(seed)
    np.random.seed(seed)  # DFO-LS draws from the global generator
    size = len(measurement.truth)
    calls = 0

    def residuals(point):
        nonlocal calls
        calls += 1
        output = measurement.experiment.outputs(point[None])[0]
        if calls > BUDGET or is_good(output):
            raise StopIteration
        return measurement.residuals(output)

    try:
        while True:
            box = (np.zeros(size), np.ones(size))
            dfols.solve(residuals, rng.random(size), bounds=box, maxfun=BUDGET, do_logging=False)
    except StopIteration:
        return calls if calls <= BUDGET else None


def solve(key, seed, blind=False, with_dfols=False):
    experiments, references = problem_set(blind)
    measurement = measure(experiments, key)
    is_good = partial(is_good_fit, references[key], measurement)
    distance_of = partial(distance_from, references[key], measurement)
    problem = stated_problem(measurement)
    row, outputs = scored_study(problem, measurement.experiment.model, BUDGET, distance_of, RIGHT_WITHIN, seed=seed)
    row["first_fit"] = next((call for call, output in enumerate(outputs, 1) if is_good(output)), None)
    if with_dfols:
        row["dfols_first_fit"] = first_fit_of_dfols(measurement, is_good, seed)
    return row


def first_fit_cell(calls):
    calls = calls.astype(float)
    return f"{stats.gmean(calls.fillna(BUDGET)):.1f} ({calls.isna().sum()} never)"


def table_row(label, runs):
    row = {"problems": label, **tally(runs), "first good fit": first_fit_cell(runs.first_fit)}
    if "dfols_first_fit" in runs:
        row["that of DFO-LS"] = first_fit_cell(runs.dfols_first_fit)
    return row | {"own seconds": f"{runs.seconds.sum():.0f}"}


def main():
    # The set is chosen first, so that neither the help nor an error names a blind problem unasked.
    chooser = argparse.ArgumentParser(add_help=False)
    chooser.add_argument("--blind", action="store_true")
    _, references = problem_set(chooser.parse_known_args()[0].blind)

    parser = make_parser(__doc__, list(references), seeds=1, first_seed=True)
    parser.add_argument("--blind", action="store_true", help="the problems kept out of tuning")
    parser.add_argument("--dfols", action="store_true", help="also run restarted DFO-LS to its first good fit")
    options = parser.parse_args()
    tasks = [dict(key=key, seed=seed) for seed, key in product(seed_range(options), options.only or references)]
    runs = run_all(partial(solve, blind=options.blind, with_dfols=options.dfols), tasks, options)
    models = runs.groupby(runs.key.str.partition(".")[0], sort=False)
    print_table([*(table_row(name, rows) for name, rows in models), table_row("all", runs)])
    print_misses(runs)


if __name__ == "__main__":
    main()
