"""Model calls until one is within 0.1 of NIST's certified chi-squared: the median over seeds.

The peers work in the unit box, start at random, and restart when they stop short. A run that is not
there after 400 calls counts as 400, and so does a study that stops by itself anywhere else.
"""

from itertools import product

import numpy as np
from scipy import optimize, stats

import recon_kit as rk

from .harness import make_parser, print_table, run_all
from .suite import NIST, NIST_NAMES, nist, read_nist

LIMIT = 400
PEERS = {"DFO-LS": "dfols_calls", "SciPy": "scipy_calls"}


class Finished(BaseException):
    """Not an Exception, which a study would record as a failed run before going on."""


def restart_forever(method, name, model, seed):
    _, y, _, _, sigma = read_nist(name)
    bounds = NIST[name]["bounds"]
    low, high = np.array(list(bounds.values())).T
    rng = np.random.default_rng(seed)
    np.random.seed(seed)  # DFO-LS draws from the global generator

    def residuals(point):
        return (model(dict(zip(bounds, low + (high - low) * point))) - y) / sigma

    while True:
        start, box = rng.random(len(low)), (np.zeros(len(low)), np.ones(len(low)))
        if method == "SciPy":
            optimize.least_squares(residuals, start, bounds=box)
        else:
            import dfols

            dfols.solve(residuals, start, bounds=box, maxfun=LIMIT, do_logging=False)


def calls_to_optimum(name, method, seed):
    case, calls = nist(name), 0

    def model(p):
        nonlocal calls
        calls += 1
        with np.errstate(all="ignore"):
            if case.chi2(p) <= case.chi2_min + 0.1 or calls == LIMIT:
                raise Finished
            return case.model(p)

    try:
        if method in PEERS:
            restart_forever(method, name, model, seed)
        else:
            rk.Study(case.problem, None, seed=seed).run(model, LIMIT, goal="map", progress=False)
    except Finished:
        return {"calls": calls}
    return {"calls": LIMIT, "stopped_short_at": calls}


def main():
    parser = make_parser(__doc__, NIST_NAMES)
    parser.add_argument("--no-peers", action="store_true", help="take the peers' medians from nist.json")
    options = parser.parse_args()
    names = options.only or NIST_NAMES
    methods = ["recon_kit"] if options.no_peers else ["recon_kit", *PEERS]
    tasks = [dict(name=n, method=m, seed=s) for n, m, s in product(names, methods, range(options.seeds))]
    runs = run_all(calls_to_optimum, tasks, options)

    medians = runs.pivot_table("calls", "name", "method", "median", sort=False)
    if options.no_peers:
        medians = medians.assign(**{peer: [NIST[n][key] for n in medians.index] for peer, key in PEERS.items()})
    medians = medians.astype(float)
    worse = medians.index[medians["recon_kit"] > medians["DFO-LS"]]
    medians.loc["geometric mean"] = means = medians.apply(stats.gmean)
    print_table([{"problem": n, **row.map("{:.4g}".format)} for n, row in medians.round(1).iterrows()])
    for peer in PEERS:
        print(f"Calls of {peer} over ours: {means[peer] / means['recon_kit']:.2f}")
    print(f"Medians worse than DFO-LS's: {', '.join(worse) or 'none'}")
    ours = runs.query("method == 'recon_kit'")
    print(f"Our runs that count as {LIMIT}: {(ours.calls == LIMIT).sum()} of {len(ours)}")


if __name__ == "__main__":
    main()
