"""recon_kit beside PyVBMC and plain emcee: calls, posterior error and seconds.

recon_kit starts from the bounds alone. The peers start from draws of the true posterior, and PyVBMC's
plausible box is that posterior's 1 to 99 % range. Errors are the worst over seeds; calls and seconds are
medians, the seconds without those spent in the model and, for the peers, in the log posterior.
"""

import time
from itertools import product

import emcee
import numpy as np
import pandas as pd

import recon_kit as rk

from .harness import Metered, make_parser, print_table, run_all
from .held_out import HELD_OUT
from .posterior import SCORING_ESS, accuracy, reconstruct
from .suite import POSTERIOR_NAMES, posterior_case, score

METHODS = ["recon_kit", "PyVBMC", "emcee"]
WALKERS = 32


def run_pyvbmc(log_density, starts, seed, cap):
    from pyvbmc import VBMC

    np.random.seed(seed)  # PyVBMC draws from the global generator
    size = starts.shape[1]
    plausible = np.quantile(starts, [0.01, 0.99], axis=0)[:, None]
    options = {"display": "off"} | ({"max_fun_evals": cap} if cap else {})
    fit = VBMC(log_density, starts[:1], np.zeros((1, size)), np.ones((1, size)), *plausible, options=options)
    return fit.optimize()[0].sample(5 * SCORING_ESS)[0]


def run_emcee(log_density, starts, seed, cap):
    """Default moves. Nothing is discarded, as the walkers start in the posterior."""
    sampler = emcee.EnsembleSampler(
        WALKERS, starts.shape[1], lambda u: log_density(u) if ((u > 0) & (u < 1)).all() else -np.inf
    )
    state = emcee.State(starts[:WALKERS], random_state=np.random.RandomState(seed).get_state())
    sampler.run_mcmc(state, (cap or 192_000) // WALKERS)
    return sampler.get_chain(flat=True)


def run_method(name, method, seed, cap):
    if method == "recon_kit":
        return reconstruct(name, seed, cap) if cap else reconstruct(name, seed)
    case = posterior_case(name)
    problem = case.problem

    def physical(points):
        return dict(zip(problem.parameters, problem.space.physical(points).T))

    @Metered
    def log_density(point):
        """In the unit box, where a prior on a log-scaled parameter gains a Jacobian: the tilt."""
        point = np.ravel(point)
        p = physical(point)
        return problem.log_posterior(p, case.model(p)) + point @ problem.prior.tilt

    exact = rk.sample(problem, case.model, seed=seed, vectorized=case.vectorized).samples
    starts = problem.to_unit(exact.sample(frac=1, random_state=seed), list(problem.parameters))
    start = time.perf_counter()
    points = (run_pyvbmc if method == "PyVBMC" else run_emcee)(log_density, starts, seed, cap)
    seconds = time.perf_counter() - start - log_density.seconds
    error, tail_error = score(case, pd.DataFrame(physical(points)))
    return {"calls": log_density.calls, "error": error, "tail_error": tail_error, "seconds": seconds}


def main():
    parser = make_parser(__doc__, POSTERIOR_NAMES + HELD_OUT, seeds=3)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--cap", type=int, help="limit on calls (default: 300 for us, PyVBMC's own, 192,000 for emcee)")
    options = parser.parse_args()
    grid = product(options.only or ["mgh17_noisy_0", "Gauss3"], options.methods, range(options.seeds))
    runs = run_all(run_method, [dict(name=n, method=m, seed=s, cap=options.cap) for n, m, s in grid], options)
    groups = runs.groupby(["name", "method"], sort=False)
    print_table([{"problem": name, "method": method, **accuracy(rows)} for (name, method), rows in groups])


if __name__ == "__main__":
    main()
