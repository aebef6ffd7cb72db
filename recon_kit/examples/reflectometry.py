"""A measured neutron reflectivity curve. The data and the simulator are those of refnx (BSD-3)."""

from collections.abc import Mapping
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np
from scipy.special import erf

from ..problem import Gaussian, Parameter, Problem
from .example import Example, import_simulator

# Scattering length densities, in 1e-6 / Å^2
SILICON = 2.07
OXIDE = 3.47
HEAVY_WATER = 6.36
# refnx cuts its resolution kernel at 3.5 sd without renormalising, which would bias `scale` by 0.13 sd.
KERNEL_MASS = erf(3.5 / np.sqrt(2))


def log_reflectivity(q: np.ndarray, resolution: np.ndarray, p: Mapping[str, Any]) -> np.ndarray:
    """log10 R at `q`, smeared by the instrument's resolution."""
    reflect = import_simulator("refnx.reflect")
    slabs = [  # thickness, density, absorption, roughness against the layer before
        [0, SILICON, 0, 0],
        [p["d_sio2"], OXIDE, 0, p["s_sio2"]],
        [p["d_film"], p["rho_film"], 0, p["s_film"]],
        [0, HEAVY_WATER, 0, p["s_d2o"]],
    ]
    curve = reflect.reflectivity(q, np.array(slabs), dq=resolution, threads=1) / KERNEL_MASS
    return np.log10(p["scale"] * curve + p["bkg"])


def neutron() -> Example:
    """Si | SiO2 | polymer film | D2O. The data are log10 R at 408 values of q, with known errors."""
    import_simulator("refnx.reflect")
    with (files("refnx") / "analysis/tests/c_PLP0011859_q.txt").open() as table:
        q, reflectivity, error, resolution = np.loadtxt(table).T.copy()

    roughness = Parameter(1, 15, unit="Å")
    problem = Problem(
        {
            "scale": (0.6, 1.2),
            "bkg": (1e-9, 9e-6),
            "d_sio2": Parameter(15, 50, unit="Å"),
            "s_sio2": roughness,
            "d_film": Parameter(200, 300, unit="Å"),
            "rho_film": Parameter(0.1, 3, unit="10⁻⁶ Å⁻²"),
            "s_film": roughness,
            "s_d2o": roughness,
        },
        data=np.log10(reflectivity),
        noise=Gaussian(error / (reflectivity * np.log(10))),
        x=q,
        x_label="q (1/Å)",
        y_label="log₁₀ R",
    )
    return Example(problem, partial(log_reflectivity, q, resolution), None)
