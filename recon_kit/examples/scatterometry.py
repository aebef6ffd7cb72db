"""A silicon line grating, measured by its reflectance spectra. The solver is meent's RCWA."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..problem import Gaussian, Parameter, Problem
from .example import Example, import_simulator

PITCH = 150.0  # nm
INCIDENCE = np.radians(65)
WAVELENGTHS = np.linspace(300, 600, 25)  # nm
SLICES = 8  # the sloping wall is a staircase
ORDERS = 12  # Fourier orders on each side of the specular one
COARSE_SLICES = 2
COARSE_ORDERS = 4
# The wafer is an opaque layer: on an absorbing half-space, meent 0.13 gets p polarisation wrong.
WAFER = 50_000.0  # nm
NOISE = 0.002  # in reflectance


def spectra(
    p: Mapping[str, Any], orders: int = ORDERS, slices: int = SLICES, wavelengths: Any = WAVELENGTHS
) -> np.ndarray:
    """Specular reflectance of shape (25, 2): a row for each wavelength, s then p polarisation."""
    meent = import_simulator("meent")
    materials = import_simulator("meent.on_numpy.modeler.modeling")
    table = materials.read_material_table()
    depths = p["height"] * ((np.arange(slices) + 0.5) / slices - 0.5)  # below half height
    widths = p["width"] + 2 * depths / np.tan(np.radians(p["angle"]))
    rows = []
    for wavelength in wavelengths:
        silicon = materials.find_nk_index("Si_aspnes", table, wavelength * 1e-9)
        # Rectangles, because a grid of pixels would make the output a step function of the width.
        layers = [[1.0, [["rectangle", PITCH / 2, PITCH / 2, float(w), PITCH, silicon]]] for w in widths]
        result = meent.call_mee(
            theta=INCIDENCE,
            fto=(orders, 0),
            period=(PITCH, PITCH),
            wavelength=wavelength,
            thickness=[p["height"] / slices] * slices + [WAFER],
            ucell=[*layers, [silicon, []]],
        ).conv_solve()
        rows.append([result.res_te_inc.de_ri[0, orders], result.res_tm_inc.de_ri[0, orders]])
    return np.array(rows)


def coarse_spectra(p: Mapping[str, Any]) -> np.ndarray:
    """The same with few orders and few slices: cheaper, and off by more than the noise."""
    return spectra(p, COARSE_ORDERS, COARSE_SLICES)


def grating(width: float = 52.0, height: float = 96.0, angle: float = 86.5, *, seed: int = 0) -> Example:
    """Noisy spectra of lines with this width at half height (nm), height (nm) and sidewall angle (degrees).

    Making the data costs one call. All gratings share one model and one box, so they can share a journal.
    """
    truth = {"width": width, "height": height, "angle": angle}
    parameters = {
        "width": Parameter(40, 70, unit="nm"),
        "height": Parameter(70, 120, unit="nm"),
        "angle": Parameter(80, 90, unit="°"),
    }
    for name, bounds in parameters.items():
        if not bounds.low <= truth[name] <= bounds.high:
            raise ValueError(f"{name} must lie between {bounds.low} and {bounds.high}, not at {truth[name]}.")
    data = np.random.default_rng(seed).normal(spectra(truth), NOISE)
    problem = Problem(
        parameters, data, Gaussian(NOISE), x=WAVELENGTHS, x_label="wavelength (nm)", y_label="reflectance"
    )
    return Example(problem, spectra, truth, coarse_spectra)
