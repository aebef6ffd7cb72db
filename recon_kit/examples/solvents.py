"""One film, measured by neutron reflection under three solvents. The data and the simulator are refnx's (BSD-3)."""

from collections.abc import Mapping
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np

from ..problem import Array, Dataset, Gaussian, Parameter, Problem
from .example import Example, import_simulator
from .reflectometry import OXIDE, SILICON

# Each contrast's file, and its solvent's scattering length density in 1e-6 / Å^2.
CONTRASTS = {"D2O": ("e361r.txt", 6.36), "mixture": ("e365r.txt", 3.47), "H2O": ("e366r.txt", -0.56)}
RESOLUTION = 5.0  # dq / q in per cent, as full width at half maximum
SUBSTRATE_ROUGHNESS = 3.0  # Å


def reflectivities(q: Mapping[str, Array], p: Mapping[str, Any]) -> dict[str, Array]:
    """The reflectivity under each solvent, at that contrast's `q`."""
    reflect = import_simulator("refnx.reflect")
    curves = {}
    for name, (_, solvent) in CONTRASTS.items():
        slabs = [  # thickness, density, absorption, roughness against the layer before
            [0, SILICON, 0, 0],
            [p["d_ox"], OXIDE, 0, SUBSTRATE_ROUGHNESS],
            [p["d"], p["sld"] * (1 - p["vf"]) + p["vf"] * solvent, 0, p["r_ox"]],
            [0, solvent, 0, p["r"]],
        ]
        curves[name] = reflect.reflectivity(q[name], np.array(slabs), dq=RESOLUTION, threads=1)
    return curves


def scale_and_background(name: str, index: int, f: Mapping[str, Array], p: Mapping[str, Any]) -> Array:
    """What the instrument records of the contrast `name`."""
    return p[f"scale{index}"] * f[name] + p[f"bkg{index}"]


def contrasts() -> Example:
    """Si | SiO2 | swollen film | solvent. Each of the three data sets has a cheap scale and background."""
    import_simulator("refnx.reflect")
    datasets = {}
    grids = {}
    for index, (name, (file, _)) in enumerate(CONTRASTS.items()):
        with (files("refnx") / "analysis/tests" / file).open() as table:
            q, reflectivity, error = np.loadtxt(table, usecols=range(3)).T.copy()
        grids[name] = q
        datasets[name] = Dataset(
            reflectivity,
            Gaussian(error),
            x=q,
            observe=partial(scale_and_background, name, index),
            parameters={f"scale{index}": (0.7, 1.3), f"bkg{index}": Parameter(1e-8, 1e-4, log=True)},
            x_label="q (1/Å)",
            y_label="reflectivity",
        )
    roughness = Parameter(1, 15, unit="Å")
    parameters = {
        "d_ox": Parameter(0, 50, unit="Å"),
        "d": Parameter(50, 400, unit="Å"),
        "sld": Parameter(0, 3, unit="10⁻⁶ Å⁻²"),
        "vf": Parameter(0, 0.6),
        "r_ox": roughness,
        "r": roughness,
    }
    return Example(Problem(parameters, datasets), partial(reflectivities, grids), None)
