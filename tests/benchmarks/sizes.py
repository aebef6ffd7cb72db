"""Many parameters, and many workers.

parameters: a rod whose conductivity has a value for each of d cells, seen in 6 d temperatures. Right is converged
within a distance of 0.04 from `sample` on the exact model. The memory is the peak of the whole process.
rounds: the field set's listed truths, with 16 calls asked at once until the study is done.
"""

import resource
import time
from itertools import product

import numpy as np

import recon_kit as rk

from .distance import LEVELS, SCORING_ESS, distance, outcome, scored_study
from .field import REFERENCES, RIGHT_WITHIN, distance_from, stated_problem
from .field_models import EXPERIMENTS
from .harness import make_parser, print_table, run_all, seed_range
from .synthetic import measure

BUDGETS = {30: 200, 50: 400}
HEATERS = np.linspace(0.1, 0.9, 6)
WORKERS = 16
MAX_ROUNDS = 20


def rod(p):
    """Steady temperatures at the end of each cell of a rod with cold ends, for each place of a point heater."""
    resistance = 1 / np.concatenate([np.atleast_1d(value) for value in p.values()], -1) / len(p)
    cells = (np.arange(len(p)) + 0.5) / len(p)
    profiles = []
    for heater in HEATERS:
        heat_so_far = 1.0 * (cells > heater)
        flux = (resistance * heat_so_far).sum(-1, keepdims=True) / resistance.sum(-1, keepdims=True)
        profiles.append(np.cumsum(resistance * (flux - heat_so_far), -1))
    return np.concatenate(profiles, -1)


def many_parameters(d, seed):
    rng = np.random.default_rng([d, seed])
    truth = {f"k{i}": np.exp(rng.normal(0, 0.5)) for i in range(d)}
    sigma = 0.02 / d
    bounds = {name: rk.Parameter(0.1, 10, log=True) for name in truth}
    problem = rk.Problem(bounds, rng.normal(rod(truth), sigma), rk.Gaussian(sigma))

    def distance_of(post):
        exact = rk.sample(problem, rod, ess=SCORING_ESS, vectorized=True)
        return distance([post[name] for name in truth], [np.quantile(exact[name], LEVELS) for name in truth])

    row, _ = scored_study(problem, rod, BUDGETS[d], distance_of, RIGHT_WITHIN, seed=seed)
    return row | {"peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}


def rounds(key, seed):
    measurement = measure(EXPERIMENTS, key)
    study = rk.Study(stated_problem(measurement), None, seed=seed)
    start = time.process_time()
    count = 0
    while count < MAX_ROUNDS and not study.done:
        count += 1
        for run in study.ask(WORKERS):
            study.tell(run.id, measurement.experiment.model(run.params))
    post = study.posterior(SCORING_ESS)
    seconds = round(time.process_time() - start)
    gap = distance_from(REFERENCES[key], measurement, post)
    return {"rounds": count, "outcome": outcome(post.converged, gap, RIGHT_WITHIN), "seconds": seconds}


def main():
    parts = ["parameters", "rounds"]
    options = make_parser(__doc__, parts, seeds=1, first_seed=True).parse_args()
    seeds = seed_range(options)
    if "parameters" in (options.only or parts):
        runs = run_all(many_parameters, [dict(d=d, seed=seed) for d, seed in product(BUDGETS, seeds)], options)
        print_table(runs[["d", "seed", "outcome", "distance", "calls", "seconds", "peak MB"]].to_dict("records"))
    if "rounds" in (options.only or parts):
        runs = run_all(rounds, [dict(key=key, seed=seed) for key, seed in product(EXPERIMENTS, seeds)], options)
        print_table(runs.to_dict("records"))
        print(f"Median rounds: {runs.rounds.median():g}")


if __name__ == "__main__":
    main()
