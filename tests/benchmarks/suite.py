"""The benchmark problems: NIST's StRD regressions and the problems with a reference posterior.

The NIST files and the neutron curve are read from the installed refnx. The lynx and hare counts are
posteriordb's hudson_lynx_hare.json, which is not part of this project: LYNX_FILE says where to put it.
"""

import json
import re
from dataclasses import replace
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np
from numpy import arctan, cos, exp, pi, sin
from scipy import stats

from recon_kit import examples
from recon_kit.problem import Gaussian, LogNormal, Parameter, Problem

from .case import Case, columns, gaussian_misfit, is_right, score
from .held_out import HELD_OUT, held_out

__all__ = ["HELD_OUT", "NIST_NAMES", "TARGETS", "Case", "is_right", "nist", "posterior_case", "score"]

HERE = Path(__file__).resolve().parent
LYNX_FILE = HERE.parents[2] / "shared/suite/hudson_lynx_hare.json"
NIST = json.loads((HERE / "nist.json").read_text())
REFERENCES = json.loads((HERE / "posteriors.json").read_text())
NIST_NAMES = list(NIST)
POSTERIOR_NAMES = [name for name in REFERENCES if name != "lynx" or LYNX_FILE.exists()]
# The median number of calls allowed for a right posterior.
TARGETS = {
    "mgh17_noisy_0": 55,
    "Gauss3": 40,
    "neutron": 50,
    "lynx": 75,
    "MGH17": 65,
    "MGH09": 85,
    "Rat43": 100,
}


def saturation(x, b1, b2):
    return b1 * (1 - exp(-b2 * x))


def damped_hyperbola(x, b1, b2, b3):
    return exp(-b1 * x) / (b2 + b3 * x)


def two_peaks(x, b1, b2, b3, b4, b5, b6, b7, b8):
    return b1 * exp(-b2 * x) + b3 * exp(-(((x - b4) / b5) ** 2)) + b6 * exp(-(((x - b7) / b8) ** 2))


def two_peaks_jacobian(x, p):
    decay = exp(-p["b2"] * x)
    slopes = {"b1": decay, "b2": -p["b1"] * x * decay}
    for height, centre, width in (("b3", "b4", "b5"), ("b6", "b7", "b8")):
        z = (x - p[centre]) / p[width]
        slopes[height] = exp(-(z**2))
        slopes[centre] = 2 * z * p[height] * slopes[height] / p[width]
        slopes[width] = z * slopes[centre]
    return slopes


def cubic_ratio(x, b1, b2, b3, b4, b5, b6, b7):
    return (b1 + b2 * x + b3 * x**2 + b4 * x**3) / (1 + b5 * x + b6 * x**2 + b7 * x**3)


def three_decays(x, b1, b2, b3, b4, b5, b6):
    return b1 * exp(-b2 * x) + b3 * exp(-b4 * x) + b5 * exp(-b6 * x)


def three_cycles(x, b1, b2, b3, b4, b5, b6, b7, b8, b9):
    cycles = ((12, b2, b3), (b4, b5, b6), (b7, b8, b9))
    return b1 + sum(a * cos(2 * pi * x / period) + b * sin(2 * pi * x / period) for period, a, b in cycles)


FORMULAS = {
    "Bennett5": lambda x, b1, b2, b3: b1 * (b2 + x) ** (-1 / b3),
    "BoxBOD": saturation,
    "Chwirut1": damped_hyperbola,
    "Chwirut2": damped_hyperbola,
    "DanWood": lambda x, b1, b2: b1 * x**b2,
    "ENSO": three_cycles,
    "Eckerle4": lambda x, b1, b2, b3: b1 / b2 * exp(-0.5 * ((x - b3) / b2) ** 2),
    "Gauss1": two_peaks,
    "Gauss2": two_peaks,
    "Gauss3": two_peaks,
    "Hahn1": cubic_ratio,
    "Kirby2": lambda x, b1, b2, b3, b4, b5: (b1 + b2 * x + b3 * x**2) / (1 + b4 * x + b5 * x**2),
    "Lanczos2": three_decays,
    "Lanczos3": three_decays,
    "MGH09": lambda x, b1, b2, b3, b4: b1 * (x**2 + x * b2) / (x**2 + x * b3 + b4),
    "MGH10": lambda x, b1, b2, b3: b1 * exp(b2 / (x + b3)),
    "MGH17": lambda x, b1, b2, b3, b4, b5: b1 + b2 * exp(-x * b4) + b3 * exp(-x * b5),
    "Misra1a": saturation,
    "Misra1b": lambda x, b1, b2: b1 * (1 - (1 + b2 * x / 2) ** -2),
    "Misra1c": lambda x, b1, b2: b1 * (1 - (1 + 2 * b2 * x) ** -0.5),
    "Misra1d": lambda x, b1, b2: b1 * b2 * x / (1 + b2 * x),
    "Nelson": lambda x, b1, b2, b3: b1 - b2 * x[0] * exp(-b3 * x[1]),
    "Rat42": lambda x, b1, b2, b3: b1 / (1 + exp(b2 - b3 * x)),
    "Rat43": lambda x, b1, b2, b3, b4: b1 / (1 + exp(b2 - b3 * x)) ** (1 / b4),
    "Roszman1": lambda x, b1, b2, b3, b4: b1 - b2 * x - arctan(b3 / (x - b4)) / pi,
    "Thurber": cubic_ratio,
}


def read_nist(name):
    """x, y, and the certified parameters, residual sum of squares and residual standard deviation."""
    text = (files("refnx") / f"analysis/tests/NIST_STRD/{name}.dat").read_text()
    y, *x = np.loadtxt(text.splitlines()[60:]).T
    certified = {b: float(value) for b, value in re.findall(r"(b\d) = +\S+ +\S+ +(\S+) +\S+", text)}
    rss, sigma = map(float, re.findall(r"Residual (?:Sum of Squares|Standard Deviation): +(\S+)", text))
    return np.squeeze(x), np.log(y) if name == "Nelson" else y, certified, rss, sigma


def nist(name):
    """A NIST problem with flat priors, and sigma fixed at the certified residual standard deviation."""
    x, y, _, rss, sigma = read_nist(name)
    bounds = {b: tuple(pair) for b, pair in NIST[name]["bounds"].items()}
    formula = FORMULAS[name]

    def model(p):
        return formula(x, *(p[b] for b in bounds))

    return Case(
        name,
        Problem(bounds, y, Gaussian(sigma), x=x if x.ndim == 1 else None),
        model,
        vectorized=True,
        reference=REFERENCES.get(name),
        misfit=lambda samples: gaussian_misfit(y, model(columns(samples)), sigma),
        jacobian=partial(two_peaks_jacobian, x) if formula is two_peaks else None,
        chi2=lambda p: float(np.sum(((y - model(p)) / sigma) ** 2)),
        chi2_min=rss / sigma**2,
    )


def tutorial(draw):
    name, example = f"mgh17_noisy_{draw}", examples.tutorial(draw)

    def misfit(samples):
        p = columns(samples)
        f = example.model(p)
        sigma = np.hypot(exp(p["log_c1"]), exp(p["log_c2"]) * f)
        return gaussian_misfit(np.array(REFERENCES[name]["data"]), f, sigma)

    return Case(name, example.problem, example.model, True, REFERENCES[name], misfit, examples.tutorial_jacobian)


def neutron():
    example = examples.neutron()
    _, r, dr, _ = np.loadtxt(files("refnx") / "analysis/tests/c_PLP0011859_q.txt").T
    y, sigma = np.log10(r), dr / (r * np.log(10))

    def misfit(samples):
        rows = np.linspace(0, len(samples) - 1, min(len(samples), 3000)).astype(int)  # the model is slow
        f = np.array([example.model(p) for p in samples.iloc[rows].to_dict("records")])
        return gaussian_misfit(y, f, sigma)

    case = Case("neutron", example.problem, example.model, False, REFERENCES["neutron"], misfit)
    return replace(case, chi2=lambda p: float(np.sum(((y - example.model(p)) / sigma) ** 2)), chi2_min=919.59)


def lotka_volterra(p, steps_a_year=25):
    """Hares and lynx in years 0 to 20, shape (21, 2) or (n, 21, 2), by Runge-Kutta steps on their logs."""
    growth, coupling, state = (
        np.array(pair) for pair in ((p["alpha"], -p["gamma"]), (-p["beta"], p["delta"]), np.log((p["u0"], p["v0"])))
    )
    step, years = 1 / steps_a_year, [state]

    def rate(logs):
        return growth + coupling * exp(logs[::-1])

    for _ in range(20):
        for _ in range(steps_a_year):
            k1 = rate(state)
            k2 = rate(state + step / 2 * k1)
            k3 = rate(state + step / 2 * k2)
            state = state + step / 6 * (k1 + 2 * (k2 + k3) + rate(state + step * k3))
        years.append(state)
    counts = exp(years)
    return counts if counts.ndim == 2 else np.moveaxis(counts[..., 0], -1, 0)


def lynx():
    record = json.loads(LYNX_FILE.read_text())
    counts = np.array([record["y_init"], *record["y"]], dtype=float)
    rate = Parameter(0.1, 2, prior=stats.norm(1, 0.5), log=True)
    coupling = Parameter(0.002, 0.15, prior=stats.norm(0.05, 0.05), log=True)
    level = Parameter(0.02, 3, prior=stats.lognorm(1, scale=exp(-1)), log=True)
    start = partial(Parameter, prior=stats.lognorm(1, scale=10), log=True)
    problem = Problem(
        {
            "alpha": rate,
            "beta": coupling,
            "gamma": rate,
            "delta": coupling,
            "u0": start(5, 80),
            "v0": start(1, 20),
        },
        counts,
        LogNormal(
            lambda f, c: np.where([True, False], c["sigma_u"], c["sigma_v"]),
            {"sigma_u": level, "sigma_v": level},
        ),
    )

    def misfit(samples):
        sigma = samples[["sigma_u", "sigma_v"]].to_numpy()[:, None, :]
        return gaussian_misfit(np.log(counts), np.log(lotka_volterra(columns(samples))), sigma)

    return Case("lynx", problem, lotka_volterra, True, REFERENCES["lynx"], misfit)


def posterior_case(name):
    """A problem with a reference posterior."""
    builders = {
        **{f"mgh17_noisy_{draw}": partial(tutorial, draw) for draw in range(3)},
        **{name: partial(nist, name) for name in NIST if name in REFERENCES},
        **{name: partial(held_out, name) for name in HELD_OUT},
        "neutron": neutron,
        "lynx": lynx,
    }
    return builders[name]()
