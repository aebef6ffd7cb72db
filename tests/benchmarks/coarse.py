"""What a coarse model saves, and whether the result is still the fine model's.

Each pair is run with its coarse model at a cost of 0.03, and with the fine model alone from the same seed. Right is
converged within a distance of 0.04 of the exact fine posterior, and falsely converged is beyond 0.08. Calls and the
bias are medians; costs are geometric means, in fine calls. Seconds are CPU seconds a run, without the models'.
"""

import json
import time
from itertools import product

import numpy as np
from scipy import stats

import recon_kit as rk

from . import field
from .coarse_models import EXPERIMENTS, PAIRS, coarse_model
from .coarse_reference import REFERENCE_FILE
from .distance import OUTCOMES, SCORING_ESS, distance, outcome, print_misses
from .harness import make_parser, print_table, run_all, seed_range
from .synthetic import measure

COARSE_COST = 0.03
REFERENCES = json.loads(REFERENCE_FILE.read_text())


def distance_from(key, measurement, post):
    if key not in REFERENCES:
        return field.distance_from(field.REFERENCES[key], measurement, post)
    setup = measurement.experiment
    points = setup.to_unit(np.column_stack([post[name] for name in setup.ranges]))
    return distance((points @ REFERENCES[key]["axes"]).T, REFERENCES[key]["quantiles"])


class Timed:
    """A model that adds up its CPU seconds."""

    def __init__(self, model):
        self.model = model
        self.seconds = 0.0

    def __call__(self, params):
        start = time.process_time()
        output = self.model(params)
        self.seconds += time.process_time() - start
        return output


def solve(key, seed, alone=True):
    pair = PAIRS[key]
    measurement = measure(EXPERIMENTS, pair.fine)
    problem = field.stated_problem(measurement)
    fine = Timed(measurement.experiment.model)
    coarse = Timed(coarse_model(pair))
    start = time.process_time()
    study = rk.Study(problem, None, seed=seed)
    study.run(fine, field.BUDGET, coarse=coarse, coarse_cost=COARSE_COST, progress=False)
    post = study.posterior(SCORING_ESS)
    row = {"seconds": round(time.process_time() - start - fine.seconds - coarse.seconds, 1)}
    row["distance"] = distance_from(pair.fine, measurement, post)
    row["outcome"] = outcome(post.converged, row["distance"], field.RIGHT_WITHIN)
    row |= {"d": len(problem.names), "calls": post.calls, "coarse": post.coarse_calls, "bias": post.coarse_bias}
    row["cost"] = study.status.spent
    row["remark"] = study.status.coarse
    if alone:
        row["alone"] = rk.Study(problem, None, seed=seed).run(fine, field.BUDGET, progress=False).status.calls
    return row


def table_row(label, runs):
    row = {
        "pair": label,
        "runs": len(runs),
        **{name: int((runs.outcome == name).sum()) for name in OUTCOMES[:-1]},
        "bias (sd)": f"{runs.bias.dropna().median():.1f}" if runs.bias.notna().any() else "dropped",
        "fine calls": f"{runs.calls.median():g}",
        "less d": f"{(runs.calls - runs.d).median():g}",
        "coarse calls": f"{runs.coarse.median():g}",
        "cost": f"{stats.gmean(runs.cost):.1f}",
    }
    if "alone" in runs:
        row["fine alone"] = f"{stats.gmean(runs.alone):.1f}"
        row["ratio"] = f"{stats.gmean(runs.cost / runs.alone):.2f}"
    return row | {"own seconds": f"{runs.seconds.mean():.0f}"}


def main():
    parser = make_parser(__doc__, list(PAIRS), seeds=3, first_seed=True)
    parser.add_argument("--no-alone", action="store_true", help="skip the runs of the fine model alone")
    options = parser.parse_args()
    choices = product(seed_range(options), options.only or PAIRS)
    runs = run_all(solve, [dict(key=key, seed=seed, alone=not options.no_alone) for seed, key in choices], options)
    rows = [table_row(key, own) for key, own in runs.groupby("key", sort=False)]
    useful = runs[[PAIRS[key].kind == "useful" for key in runs.key]]
    print_table([*rows, table_row("all useful pairs", useful)] if len(useful) else rows)
    print_misses(runs)


if __name__ == "__main__":
    main()
