"""What the cheap step after the simulator costs, against the plain problem that has none.

parameters: calls with 10 cheap parameters, a scale and an offset for each fifth of the data.
angles: calls for a film's Psi and Delta, of which Delta crosses 360, against those for their complex ratio.
time: our own CPU seconds, those in `observe` included, for outputs of 100 and of 20,000 values.

Right is converged within a distance of 0.05 from `sample` on the exact model. Calls are geometric means.
"""

from functools import cache, partial
from itertools import product

import numpy as np
from scipy import stats

import recon_kit as rk

from .distance import LEVELS, SCORING_ESS, charged_calls, distance, print_misses, scored_study
from .harness import make_parser, print_table, run_all, seed_range

BUDGET = 200
RIGHT_WITHIN = 0.05
SIGMA = 0.02
SIZES = {"small": 100, "large": 20_000}
SEGMENTS = 5
WAVELENGTHS = np.linspace(400, 800, 40)  # nm
SILICON = 3.9 + 0.02j
INCIDENCE = np.radians(70)


def decay(x, p):
    return p["a"] * np.exp(-x / p["tau"]) + p["b"] * x


def peak(x, p):
    return p["a"] / (1 + ((x - p["centre"]) / p["width"]) ** 2)


def ringing(x, p):
    return p["a"] * np.exp(-x / p["tau"]) * np.cos(p["omega"] * x + p["phase"])


# Each has its formula on [0, 1], and each parameter's bounds and true value.
CURVES = {
    "decay": (decay, {"a": (0.5, 5, 2), "tau": (0.05, 1, 0.3), "b": (-1, 1, 0.4)}),
    "peak": (peak, {"a": (0.5, 5, 2), "centre": (0.2, 0.8, 0.43), "width": (0.03, 0.4, 0.12)}),
    "ringing": (ringing, {"a": (0.5, 5, 2), "tau": (0.2, 3, 0.8), "omega": (10, 20, 16), "phase": (-1, 1, 0.3)}),
}


def curve(name, size):
    """The bounds, the model, its x and its true output."""
    formula, ranges = CURVES[name]
    x = np.linspace(0, 1, size)
    model = partial(formula, x)
    bounds = {key: (low, high) for key, (low, high, _) in ranges.items()}
    return bounds, model, x, model({key: truth for key, (_, _, truth) in ranges.items()})


def noisy(values, sigma):
    return values + np.random.default_rng(0).normal(0, sigma, values.shape)


def stitched(name, with_cheap):
    bounds, model, x, truth = curve(name, SIZES["small"])
    data = noisy(truth, SIGMA)
    if not with_cheap:
        return rk.Problem(bounds, data, rk.Gaussian(SIGMA), x=x), model

    def segment(i, rows):
        return rk.Dataset(
            data[rows],
            x=x[rows],
            observe=lambda f, p: p[f"scale{i}"] * f[..., rows] + p[f"offset{i}"],
            parameters={f"scale{i}": (0.9, 1.1), f"offset{i}": (-0.1, 0.1)},
        )

    segments = enumerate(np.split(np.arange(len(x)), SEGMENTS))
    return rk.Problem(bounds, {f"part{i}": segment(i, rows) for i, rows in segments}, rk.Gaussian(SIGMA)), model


def film_ratio(p):
    """r_p / r_s of a transparent Cauchy film on silicon, by Airy's formula."""
    indices = [1.0, p["n"] + p["dispersion"] * (500 / WAVELENGTHS) ** 2, SILICON]
    normal = [np.sqrt(n**2 - np.sin(INCIDENCE) ** 2 + 0j) for n in indices]
    round_trip = np.exp(4j * np.pi * p["d"] * normal[1] / WAVELENGTHS)

    def reflection(air, film, substrate):
        top = (air - film) / (air + film)
        bottom = (film - substrate) / (film + substrate) * round_trip
        return (top + bottom) / (1 + top * bottom)

    return -reflection(*(k / n**2 for k, n in zip(normal, indices))) / reflection(*normal)


def psi(ratio, _):
    return np.degrees(np.arctan(np.abs(ratio)))


def delta(ratio, _):
    return np.degrees(np.angle(ratio)) % 360


def film(as_angles):
    """Both forms hold the same measurement, with the same errors to first order."""
    bounds = {"d": (200, 400), "n": (1.3, 1.7), "dispersion": (0, 0.05)}
    truth = film_ratio({"d": 290, "n": 1.46, "dispersion": 0.01})
    error = 0.005  # of the ratio's logarithm
    measured = truth * np.exp(noisy(np.zeros((2, len(truth))), error).T @ [1, 1j])
    if not as_angles:
        return rk.Problem(bounds, measured, rk.Gaussian(error * np.abs(measured)), x=WAVELENGTHS), film_ratio
    assert np.abs(np.diff(delta(measured, None))).max() > 300
    psi_error = np.degrees(error / (np.abs(measured) + 1 / np.abs(measured)))
    datasets = {
        "Psi": rk.Dataset(psi(measured, None), rk.Gaussian(psi_error), observe=psi),
        "Delta": rk.Dataset(delta(measured, None), rk.Gaussian(np.degrees(error)), observe=delta, period=360),
    }
    return rk.Problem(bounds, datasets, x=WAVELENGTHS), film_ratio


def instrument(size, kind):
    """The peak through an instrument. More data are noisier, so that the posterior keeps its width."""
    bounds, model, x, truth = curve("peak", SIZES[size])
    pixels = np.linspace(0.05, 0.95, SIZES["small"])
    # Each has its `observe`, and each cheap parameter's bounds and true value.
    observe, cheap = {
        "plain": (None, {}),
        "linear": (lambda f, p: p["gain"] * f + p["offset"], {"gain": (0.98, 1.02, 1), "offset": (-0.2, 0.2, 0.05)}),
        "nonlinear": (lambda f, p: p["ceiling"] * np.tanh(f / p["ceiling"]), {"ceiling": (1, 4, 1.5)}),
        "unbatched": (lambda f, p: np.interp(pixels + p["shift"], x, f), {"shift": (-0.002, 0.002, 0)}),
    }[kind]
    if observe:
        truth = observe(truth, {name: value for name, (_, _, value) in cheap.items()})
    sigma = SIGMA * np.sqrt(len(truth) / SIZES["small"])
    parameters = {name: (low, high) for name, (low, high, _) in cheap.items()}
    dataset = rk.Dataset(noisy(truth, sigma), rk.Gaussian(sigma), observe=observe, parameters=parameters)
    return rk.Problem(bounds, dataset), model


# Each gives a problem and its model. Those of a group are compared with its first.
GROUPS = {
    **{
        ("parameters", name): {"plain": partial(stitched, name, False), "10 cheap": partial(stitched, name, True)}
        for name in CURVES
    },
    ("angles", "film"): {"ratio": partial(film, False), "Psi and Delta": partial(film, True)},
    **{
        ("time", size): {
            kind: partial(instrument, size, kind) for kind in ("plain", "linear", "nonlinear", "unbatched")
        }
        for size in SIZES
    },
}


@cache
def reference(group, form):
    problem, model = GROUPS[group][form]()
    exact = rk.sample(problem, model, ess=SCORING_ESS, vectorized=True)
    assert exact.converged, exact
    return {name: np.quantile(exact[name], LEVELS) for name in exact}


def solve(part, name, form, seed):
    def distance_of(post):
        quantiles = reference((part, name), form)
        return distance([post[key] for key in quantiles], quantiles.values())

    problem, model = GROUPS[part, name][form]()
    row, _ = scored_study(problem, model, BUDGET, distance_of, RIGHT_WITHIN, seed=seed)
    return row | {"key": f"{name}, {form}"}


def table_rows(runs):
    plain = runs[runs.form == runs.form.iloc[0]]
    for key, rows in runs.groupby("key", sort=False):
        calls = stats.gmean(charged_calls(rows))
        yield {
            "problem": key,
            "right": f"{(rows.outcome == 'right').sum()} of {len(rows)}",
            "largest distance": f"{rows.distance.max():.3f}",
            "calls": f"{calls:.1f}",
            "calls over the plain": f"{calls / stats.gmean(charged_calls(plain)):.2f}",
            "own seconds": f"{rows.seconds.mean():.1f}",
            "seconds over the plain": f"{rows.seconds.mean() / plain.seconds.mean():.1f}",
        }


def main():
    parts = list(dict.fromkeys(part for part, _ in GROUPS))
    options = make_parser(__doc__, parts, seeds=3, first_seed=True).parse_args()
    tasks = [
        dict(part=part, name=name, form=form, seed=seed)
        for (part, name), forms in GROUPS.items()
        if part in (options.only or parts)
        for seed, form in product(seed_range(options), forms)
    ]
    runs = run_all(solve, tasks, options)
    print_table([row for _, rows in runs.groupby(["part", "name"], sort=False) for row in table_rows(rows)])
    print_misses(runs)


if __name__ == "__main__":
    main()
