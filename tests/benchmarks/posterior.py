"""Calls to a right posterior, and whether "converged" can be believed.

A posterior is right with a posterior error of at most 0.1 and a tail error of at most 0.25 (see
`case.score`). "Converged" is false above 0.2 or 0.5. Errors are the worst over seeds, that of log Z
over converged runs; calls and seconds are medians, the seconds without those spent in the model.
"""

import time
from itertools import product
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import recon_kit as rk

from .harness import Metered, make_parser, print_table, run_all
from .held_out import HELD_OUT
from .suite import POSTERIOR_NAMES, TARGETS, is_right, posterior_case, score

FULL_BUDGET = 300
SCORING_ESS = 20_000  # so that sampling noise does not decide
STYLES = {"recon_kit": ("#0072B2", "o"), "PyVBMC": ("#D55E00", "s"), "emcee": ("#009E73", "^")}


def reconstruct(name, seed, budget=FULL_BUDGET):
    case = posterior_case(name)
    model, start = Metered(case.model), time.perf_counter()
    study = rk.Study(case.problem, None, seed=seed)
    study.run(model, budget, progress=False)
    post = study.posterior(ess=SCORING_ESS)
    seconds = time.perf_counter() - start - model.seconds
    error, tail_error = score(case, post.samples)
    return {
        "calls": model.calls,
        "error": error,
        "tail_error": tail_error,
        "converged": bool(post.converged),
        "evidence_error": abs(float(post.log_evidence) - case.reference["log_evidence"]),
        "seconds": seconds,
    }


def accuracy(runs):
    """The cells that our table and the peers' share."""
    return {
        "right": f"{sum(map(is_right, runs.error, runs.tail_error))}/{len(runs)}",
        "calls": f"{runs.calls.median():g}",
        "error": f"{runs.error.max():.2f}",
        "tail error": f"{runs.tail_error.max():.2f}",
        "own seconds": f"{runs.seconds.median():.1f}",
    }


def table_row(name, budget, runs):
    converged = runs[runs.converged]
    return {
        "problem": name,
        "budget": budget,
        "target": TARGETS.get(name, "-"),
        **accuracy(runs),
        "converged": len(converged),
        "falsely": ((converged.error > 0.2) | (converged.tail_error > 0.5)).sum(),
        "log Z error": f"{converged.evidence_error.max():.2f}" if len(converged) else "-",
    }


def plot_errors(runs):
    """Posterior error against calls, with a panel for each problem and a point for each run."""
    problems = runs.groupby("name", sort=False)
    width = min(problems.ngroups, 3)
    height = -(-problems.ngroups // width)
    figure = Figure(figsize=(1.5 + 3 * width, 1 + 2.4 * height), layout="constrained")
    panels = figure.subplots(height, width, sharey=True, squeeze=False).ravel()
    handles = {}
    for panel, (name, rows) in zip(panels, problems):
        for method, points in rows.groupby("method", sort=False):
            colour, marker = STYLES[method]
            (handles[method],) = panel.loglog(points.calls, points.error, marker, color=colour, alpha=0.6, ms=4)
        handles["limit of a right posterior"] = panel.axhline(0.1, color="grey", linestyle="--", linewidth=1)
        panel.set(title=name, xlim=(10, max(1000, 2 * runs.calls.max())))
    for panel in panels[problems.ngroups :]:
        panel.remove()
    figure.supxlabel("model calls")
    figure.supylabel("posterior error (sd)")
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=2 * width, frameon=False)
    return figure


def main():
    parser = make_parser(__doc__, POSTERIOR_NAMES + HELD_OUT)
    parser.add_argument(
        "--budgets",
        nargs="+",
        type=int,
        default=[FULL_BUDGET],
        help="such as 15 25 40 (default: %(default)s)",
    )
    parser.add_argument("--held-out", action="store_true", help="the problems kept out of tuning")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw error against calls")
    parser.add_argument("--peers", type=pd.read_json, metavar="FILE", help="add results saved by `peers` to it")
    options = parser.parse_args()
    names = options.only or (HELD_OUT if options.held_out else POSTERIOR_NAMES)
    grid = product(names, options.budgets, range(options.seeds))
    runs = run_all(reconstruct, [dict(name=n, budget=b, seed=s) for n, b, s in grid], options)
    print_table([table_row(*key, rows) for key, rows in runs.groupby(["name", "budget"], sort=False)])
    if options.plot:
        points = pd.concat([runs.assign(method="recon_kit"), options.peers])
        plot_errors(points[points.name.isin(names)]).savefig(options.plot, dpi=120)


if __name__ == "__main__":
    main()
