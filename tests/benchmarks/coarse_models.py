"""Pairs of a fine and a coarse model. The fine ones are experiments of the field set, or those defined here.

coarse.json holds the posteriors of the latter, so neither a fine formula nor its name may change without it.
"""

from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy import exp, pi
from scipy.integrate import solve_ivp

from recon_kit.examples import scatterometry

from . import field_models
from .synthetic import Range, by_name, experiment

SENSORS = np.array(np.meshgrid(np.linspace(0.1, 0.9, 5), np.linspace(0.1, 0.9, 5))).reshape(2, -1)


def one_by_one(solver, p, *args):
    """A solver that takes floats, for columns (n, 1)."""
    return np.array([solver(dict(zip(p, row)), *args) for row in np.hstack(list(p.values())).tolist()])


def _spectra(p, wavelengths, orders, slices):
    return scatterometry.spectra(p, orders, slices, wavelengths).ravel()


@experiment(
    np.linspace(300, 600, 7), 0.002, width=Range(40, 70, 52), height=Range(70, 120, 96), angle=Range(80, 90, 86.5)
)
def grating(p, wavelengths, orders=9, slices=4):
    """The example's line grating at fewer wavelengths, by meent's RCWA."""
    return one_by_one(_spectra, p, wavelengths, orders, slices)


@cache
def _plate_system(refinements):
    """The stiffness of each quadrant and of the edge, two loads, and the map from nodes to sensors."""
    import skfem
    from skfem.helpers import dot, grad

    mesh = skfem.MeshTri().refined(refinements)
    basis = skfem.Basis(mesh, skfem.ElementTriP1())

    def quadrant(index):
        form = skfem.BilinearForm(
            lambda u, v, w: dot(grad(u), grad(v)) * (2 * (w.x[0] > 0.5) + (w.x[1] > 0.5) == index)
        )
        return form.assemble(basis)

    edge = skfem.BilinearForm(lambda u, v, _: u * v).assemble(basis.boundary())
    heaters = (lambda v, _: 10 * v, lambda v, w: 40 * v * w.x[0] * w.x[1] ** 2)
    loads = np.column_stack([skfem.LinearForm(heater).assemble(basis) for heater in heaters])
    return [quadrant(index) for index in range(4)], edge, loads, basis.probes(SENSORS)


def _temperatures(p, refinements):
    from scipy.sparse.linalg import spsolve

    quadrants, edge, loads, probes = _plate_system(refinements)
    stiffness = p["cooling"] * edge + sum(p[f"k{index}"] * matrix for index, matrix in enumerate(quadrants))
    return (probes @ spsolve(stiffness, loads)).ravel()


@experiment(
    np.arange(50),
    0.003,
    **{f"k{index}": Range(0.1, 10, truth, log=True) for index, truth in enumerate([0.6, 2.1, 1.3, 0.35])},
    cooling=Range(1, 100, 12, log=True),
)
def plate(p, _, refinements=5):
    """Steady temperatures in a plate of four materials with a cooled edge, by scikit-fem's linear triangles."""
    return one_by_one(_temperatures, p, refinements)


def _populations(p, times, tolerance):
    def rate(_, y):
        return [p["birth"] - p["predation"] * exp(y[1]), p["growth"] * exp(y[0]) - p["death"]]

    return solve_ivp(rate, (0, times[-1]), np.log([30, 4]), t_eval=times, rtol=tolerance, atol=tolerance).y.ravel()


@experiment(
    np.linspace(0.5, 15, 30),
    0.05,
    birth=Range(0.3, 1, 0.55),
    predation=Range(0.01, 0.06, 0.028, log=True),
    death=Range(0.4, 1.3, 0.8),
    growth=Range(0.01, 0.06, 0.024, log=True),
)
def predators(p, times, tolerance=1e-8):
    """The log populations of Lotka and Volterra, by SciPy's adaptive Runge-Kutta method."""
    return one_by_one(_populations, p, times, tolerance)


@experiment(
    np.linspace(0, 10, 60),
    0.02,
    offset=Range(-2, 2, 1.1),
    arrival=Range(2, 8, 4.3),
    strength=Range(0.5, 5, 2, log=True),
)
def flyby(p, t, sensor=0.004):
    """The signal of a source that passes a sensor, which is so near the axis that either side nearly fits."""
    return p["strength"] / (0.5 + (p["offset"] - sensor) ** 2 + (t - p["arrival"]) ** 2) + 6 * sensor * p["offset"]


def euler_epidemic(p, t):
    """Explicit Euler steps of half a day."""
    susceptible = 1 - p["seed"]
    infected = p["seed"]
    cases = []
    for _ in t:
        before = susceptible
        for _ in range(4):
            new = 0.5 * p["beta"] * susceptible * infected
            infected = infected + new - 0.5 * p["gamma"] * infected
            susceptible = susceptible - new
        cases.append(before - susceptible)
    return np.hstack(cases) * 5e4 * p["reported"]


def uniform_star(p, t):
    """The transit without limb darkening."""
    z = np.hypot(p["speed"] * (t - p["t0"]), p["b"])
    brightness = 1 - 0.4 * (1 - np.sqrt(1 - np.minimum(z / (1 + p["radius"]), 1) ** 2))
    return 1 - (1 - field_models.transit.formula(p, t)) * (1 - 0.4 / 3) / brightness


def two_beams(p, wavelength):
    """The film without multiple reflections."""
    film = p["A"] + p["B"] * 1e6 / wavelength**2 + 1j * p["k"]
    substrate = 3.4 + 2.2e5 / wavelength**2 + 0.03j
    top = (1 - film) / (1 + film)
    bottom = (film - substrate) / (film + substrate)
    return abs(top + (1 - top**2) * bottom * exp(4j * pi * film * p["d"] / wavelength)) ** 2


def unrelated(p, t):
    """A smooth function of the epidemic's parameters that has nothing to do with it."""
    return 400 * p["beta"] * np.sin(t * p["gamma"] / 4) ** 2 + 5 * np.log(p["seed"]) + 100 * p["reported"] * t / 80


class Pair(NamedTuple):
    fine: str  # an experiment
    formula: object  # the coarse one
    kind: str = "useful"


OWN_EXPERIMENTS = by_name(grating, plate, predators, flyby)
EXPERIMENTS = field_models.EXPERIMENTS | OWN_EXPERIMENTS
PAIRS = {
    "grating": Pair("grating", partial(grating.formula, orders=3, slices=2)),
    "plate": Pair("plate", partial(plate.formula, refinements=2)),
    "predators": Pair("predators", partial(predators.formula, tolerance=1e-3)),
    "epidemic": Pair("epidemic", euler_epidemic),
    "transit": Pair("transit", uniform_star),
    "thick_film": Pair("thick_film", two_beams),
    "other_mode": Pair("flyby", partial(flyby.formula, sensor=-0.01), "misleading"),
    "useless": Pair("epidemic", unrelated, "useless"),
}


def coarse_model(pair):
    """As a user writes it: a dict of floats -> one output."""
    return replace(EXPERIMENTS[pair.fine], formula=pair.formula).model
