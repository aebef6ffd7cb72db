"""Five problems that are kept out of tuning. `held_out_reference` computes their posteriors."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recon_kit.problem import Gaussian, Parameter, Problem

from .case import Case, columns, gaussian_misfit

REFERENCE_FILE = Path(__file__).with_name("held_out.json")


@dataclass(frozen=True)
class Recipe:
    """Priors are flat, in the logarithm for the names in `logs`. A `sigma` in `box` is an unknown level."""

    model: Callable
    box: dict  # name -> (low, truth, high)
    sigma: float
    logs: tuple = ()

    @property
    def truth(self):
        return {name: truth for name, (_, truth, _) in self.box.items()}

    def simulate(self, seed):
        return np.random.default_rng(seed).normal(self.model(self.truth), self.sigma)

    def misfit(self, data, p):
        return gaussian_misfit(data, self.model(p), p.get("sigma", self.sigma))


def fringes(p):
    """Reflectance of a clear film on silicon. The narrow band leaves a false minimum for each fringe."""
    wavelength = np.linspace(600, 700, 60)
    top, bottom = (1 - p["index"]) / (1 + p["index"]), (p["index"] - 3.85) / (p["index"] + 3.85)
    echo = bottom * np.exp(4j * np.pi * p["index"] * p["thickness"] / wavelength)
    return p["gain"] * np.abs((top + echo) / (1 + top * echo)) ** 2


def peaks(p):
    """Three Lorentzian lines of one width on a flat background. Two of them are barely resolved."""
    shift = np.linspace(0, 100, 120)
    lines = (p[f"height{k}"] / (1 + ((shift - p[f"centre{k}"]) / p["width"]) ** 2) for k in (1, 2, 3))
    return p["background"] + sum(lines)


def robertson(p):
    """Robertson's stiff kinetics: A, then 2e4 B, at 15 times each from 1e-3 to 1e4 s.

    The steps are those of the L-stable Rosenbrock method ROS2, on a logarithmic grid.
    """
    k1, k2, k3 = p["k1"], p["k2"], p["k3"]
    a, b, history = 1 + 0 * k1, 0 * k1, []

    def increment(a0, b0, a, b, step, less=(0, 0)):
        """Solve (1 - g J) k = rate(a, b) - less, with the Jacobian J taken at (a0, b0)."""
        net = k3 * b * (1 - a - b) - k1 * a
        da, db = net - less[0], -net - k2 * b**2 - less[1]
        g = (1 + 0.5**0.5) * step
        by_a, by_b = -g * (k1 + k3 * b0), g * k3 * (1 - a0 - 2 * b0)
        corner = 1 + by_b + 2 * g * k2 * b0
        determinant = (1 - by_a) * corner + by_a * by_b
        return (corner * da + by_b * db) / determinant, ((1 - by_a) * db - by_a * da) / determinant

    for index, step in enumerate(np.diff(np.logspace(-6, 4, 801), prepend=0)):
        da, db = increment(a, b, a, b, step)
        ea, eb = increment(a, b, a + step * da, b + step * db, step, less=(2 * da, 2 * db))
        a, b = a + step * (3 * da + ea) / 2, b + step * (3 * db + eb) / 2
        if index >= 240 and index % 40 == 0:
            history.append((a, 2e4 * b))
    return np.hstack([value for species in zip(*history) for value in species])


def basin(p):
    """Gravity anomaly (mGal) over 12 columns of light sediment, each 2 km wide, of unknown depths (km)."""
    stations = np.linspace(-3, 27, 90)

    def edge(distance, depth):
        return distance / 2 * np.log1p((depth / distance) ** 2) + depth * np.arctan(distance / depth)

    pulls = (edge(stations - 2 * k, p[f"z{k}"]) - edge(stations - 2 * k - 2, p[f"z{k}"]) for k in range(12))
    return p["regional"] - 5.34 * sum(pulls)  # 2 G times a contrast of 400 kg / m^3


def kink(p):
    """Light from a laser diode against its current: a weak glow, then a sharp threshold."""
    current = np.linspace(0, 40, 41)
    return p["dark"] + p["glow"] * current + p["slope"] * np.maximum(current - p["threshold"], 0)


DEPTHS = (0.4, 0.7, 1.2, 1.9, 2.3, 2.1, 1.5, 1.3, 1.6, 1.1, 0.6, 0.3)
RECIPES = {
    "fringes": Recipe(
        fringes, {"thickness": (400, 2210, 3000), "index": (1.35, 1.46, 1.7), "gain": (0.8, 0.95, 1.2)}, 0.004
    ),
    "peaks": Recipe(
        peaks,
        {
            "background": (0, 0.6, 3),
            "width": (2, 5.5, 15),
            "height1": (0.5, 7, 10),
            "centre1": (25, 41, 44),
            "height2": (0.5, 3.5, 10),
            "centre2": (44, 48, 58),
            "height3": (0.5, 2, 10),
            "centre3": (58, 64, 80),
            "sigma": (0.01, 0.15, 1),
        },
        0.15,
        logs=("sigma",),
    ),
    "robertson": Recipe(
        robertson,
        {"k1": (0.005, 0.04, 1), "k2": (1e6, 3e7, 1e8), "k3": (2e3, 1e4, 2e5)},
        0.02,
        logs=("k1", "k2", "k3"),
    ),
    "basin": Recipe(basin, {"regional": (-5, 1.8, 5)} | {f"z{k}": (0.05, z, 4) for k, z in enumerate(DEPTHS)}, 0.1),
    "kink": Recipe(
        kink,
        {
            "dark": (-1, 0.2, 2),
            "glow": (-0.05, 0.02, 0.2),
            "slope": (0.05, 0.3, 1),
            "threshold": (5, 14.3, 35),
            "sigma": (0.01, 0.2, 2),
        },
        0.2,
        logs=("sigma",),
    ),
}
HELD_OUT = list(RECIPES)


def held_out(name):
    recipe, reference = RECIPES[name], json.loads(REFERENCE_FILE.read_text())[name]
    data = np.array(reference["data"])
    parameters = {b: Parameter(low, high, log=b in recipe.logs) for b, (low, _, high) in recipe.box.items()}
    noise = Gaussian(parameters.pop("sigma", recipe.sigma))
    problem = Problem(parameters, data, noise)
    return Case(name, problem, recipe.model, True, reference, lambda s: recipe.misfit(data, columns(s)))
