"""The models of two published measurements: a battery's impedance, and the signalling of STAT5."""

import math

import numpy as np
from scipy.integrate import odeint

STAT5_RATES = ("deg", "exp_het", "exp_hom", "imp_het", "imp_hom", "phos")
STAT5_ROWS = ("pA", "pB", "rA")
VOLUME_RATIO = 1.4 / 0.45  # of the cytoplasm to the nucleus
SPECIFICITY = 0.107
RELATIVE_TOLERANCE = 1e-9  # leaves errors of about 1e-6, where the data's noise is 3
ABSOLUTE_TOLERANCE = 1e-14  # a dimer that is imported fast is scarce, and LSODA must resolve it to see the stiffness


def impedance(frequency, p):
    """A resistor and two arcs in series, the second with a Warburg element of finite length."""
    omega = 2 * np.pi * frequency
    depth = np.sqrt(1j * omega * p["tau"])
    warburg = p["Rw"] / (depth * np.tanh(depth))
    first_arc = 1 / (1 / p["R1"] + 1j * omega * p["C1"])
    second_arc = 1 / (1 / (p["R2"] + warburg) + 1j * omega * p["C2"])
    return p["R0"] + first_arc + second_arc


def stat5_equations(p):
    """The rate and its Jacobian, for the monomers A and B, the dimers AB, AA and BB, and those in the nucleus."""
    transport = np.zeros((8, 8))
    for dimer, kind, monomers in ((2, "het", (1, 1)), (3, "hom", (2, 0)), (4, "hom", (0, 2))):
        nuclear = dimer + 3
        transport[dimer, dimer] = -p[f"imp_{kind}"]
        transport[nuclear, dimer] = p[f"imp_{kind}"] * VOLUME_RATIO
        transport[nuclear, nuclear] = -p[f"exp_{kind}"]
        transport[:2, nuclear] = np.multiply(monomers, p[f"exp_{kind}"] / VOLUME_RATIO)
    pairing = np.zeros((8, 3))  # what the forming of AB, AA and BB does to each species
    pairing[:2] = [[-1, -2, 0], [-1, 0, -2]]
    pairing[2:5] = np.eye(3)
    pairing *= 1.25e-7 * p["phos"]
    decay = p["deg"]

    def rate(y, t):
        a, b = y[:2].tolist()
        left = math.exp(-decay * t)
        return transport.dot(y) + pairing.dot((left * a * b, left * a * a, left * b * b))

    def jacobian(y, t):
        a, b = y[:2].tolist()
        slopes = transport.copy()
        slopes[:, :2] += math.exp(-decay * t) * pairing.dot(((b, a), (2 * a, 0), (0, 2 * b)))
        return slopes

    return rate, jacobian


def stat5(time, p):
    """Boehm et al. 2014, J. Proteome Res. 13, 5685: percentages of shape (3, times). The first time must be 0."""
    rate, jacobian = stat5_equations(p)
    start = np.zeros(8)
    start[:2] = 207.6 * np.array([0.693, 0.307])
    species, report = odeint(
        rate,
        start,
        time,
        Dfun=jacobian,
        rtol=RELATIVE_TOLERANCE,
        atol=ABSOLUTE_TOLERANCE,
        mxstep=20_000,
        full_output=True,
    )
    if report["message"] != "Integration successful.":  # the rest of `species` is then arbitrary
        raise ArithmeticError(report["message"])
    a, b, ab, aa, bb = species.T[:5]
    active_a = ab + 2 * SPECIFICITY * aa
    active_b = ab + 2 * (1 - SPECIFICITY) * bb
    all_a = active_a + SPECIFICITY * a
    all_b = active_b + (1 - SPECIFICITY) * b
    return 100 * np.array([active_a / all_a, active_b / all_b, all_a / (all_a + all_b)])
