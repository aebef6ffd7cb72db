"""Whether "converged" can be believed on measured data with wide bounds.

Right is converged within a distance of 0.05, and falsely converged is beyond 0.08. The budget is 300. stat5_local
has 60, and searches locally from a start that is a factor of 3 off the reference's median in each rate, up or down
as the seed draws. Seconds are CPU seconds of all runs, without the model's.

The measurements and their reference quantiles are in real.json, which is not part of this project.
"""

import json
from functools import cache, partial
from itertools import product

import numpy as np

import recon_kit as rk

from .distance import LEVELS, charged_calls, distance, print_misses, scored_study, tally
from .harness import make_parser, print_table, run_all, seed_range
from .measured_models import STAT5_RATES, STAT5_ROWS, impedance, stat5
from .suite import LYNX_FILE

MEASURED_FILE = LYNX_FILE.with_name("real.json")
BUDGET = 300
LOCAL_BUDGET = 60
START_FACTOR = 3.0
RIGHT_WITHIN = 0.05


@cache
def record(name):
    """The data, and each parameter's quantiles at LEVELS in physical units."""
    return json.loads(MEASURED_FILE.read_text())[name]


def reference_medians(name):
    return {b: float(np.interp(0.5, LEVELS, quantiles)) for b, quantiles in record(name)["quantiles"].items()}


def impedance_case():
    spectrum = record("impedance")
    frequency = np.array(spectrum["frequency"])
    data = np.array(spectrum["real"]) + 1j * np.array(spectrum["imag"])
    resistance = rk.Parameter(1e-4, 1, log=True)
    capacitance = rk.Parameter(1e-3, 1e3, log=True)
    parameters = {
        "R0": resistance,
        "R1": resistance,
        "C1": capacitance,
        "R2": resistance,
        "Rw": rk.Parameter(1e-4, 10, log=True),
        "tau": rk.Parameter(0.1, 1e5, log=True),
        "C2": capacitance,
    }
    return rk.Problem(parameters, data, x=frequency), partial(impedance, frequency)


def stat5_case():
    course = record("stat5")
    time = np.array(course["time"])
    ten_decades = rk.Parameter(1e-5, 1e5, log=True)
    noise = rk.Gaussian(ten_decades, groups=[[row] for row in STAT5_ROWS])
    problem = rk.Problem(dict.fromkeys(STAT5_RATES, ten_decades), course["data"], noise, x=time)
    return problem, partial(stat5, time)


def contrasts_case():
    example = rk.examples.contrasts()
    return example.problem, example.model


# Each gives a problem and its model.
CASES = {"impedance": impedance_case, "stat5": stat5_case, "stat5_local": stat5_case, "contrasts": contrasts_case}


def nominal_rates(seed):
    medians = reference_medians("stat5")
    signs = np.random.default_rng(seed).choice([-1, 1], len(STAT5_RATES))
    return {name: medians[name] * START_FACTOR ** int(sign) for name, sign in zip(STAT5_RATES, signs)}


def distance_from(quantiles, post):
    return distance([post[name] for name in quantiles], quantiles.values())


def solve(key, seed, budget=None):
    problem, model = CASES[key]()
    distance_of = partial(distance_from, record(key.removesuffix("_local"))["quantiles"])
    if key == "stat5_local":
        budget = budget or LOCAL_BUDGET
        search = {"search": "local", "start": nominal_rates(seed)}
    else:
        budget = budget or BUDGET
        search = {}
    row, _ = scored_study(problem, model, budget, distance_of, RIGHT_WITHIN, seed=seed, **search)
    return row


def table_row(key, runs):
    return {
        "problem": key,
        **tally(runs),
        "median calls": f"{charged_calls(runs).median():g}",
        "own seconds": f"{runs.seconds.sum():.0f}",
    }


def main():
    parser = make_parser(__doc__, list(CASES), seeds=5, first_seed=True)
    parser.add_argument("--budget", type=int, help="in place of each problem's own")
    options = parser.parse_args()
    if not MEASURED_FILE.exists():
        print(f"Skipped: the measurements are not part of this project, and {MEASURED_FILE} is absent.")
        return
    tasks = [dict(key=key, seed=seed) for key, seed in product(options.only or CASES, seed_range(options))]
    runs = run_all(partial(solve, budget=options.budget), tasks, options)
    print_table([table_row(key, rows) for key, rows in runs.groupby("key", sort=False)])
    print_misses(runs)


if __name__ == "__main__":
    main()
