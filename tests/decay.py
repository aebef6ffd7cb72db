"""DECAY, the small nonlinear problem of the tests on runs, with its exact posterior."""

import numpy as np
from line import quadrature, total

import recon_kit as rk

T = np.linspace(0, 10, 40)
BOUNDS = {"a": (0, 5), "tau": rk.Parameter(0.1, 10, log=True)}


def decay(p, t=T):
    return p["a"] * np.exp(-t / p["tau"])


DATA = decay({"a": 2, "tau": 3}) + np.random.default_rng(0).normal(0, 0.03, 40)
PROBLEM = rk.Problem(BOUNDS, DATA, rk.Gaussian(0.03), x=T)
MOMENTS, _ = quadrature(
    lambda a, tau: -total((decay({"a": a, "tau": tau}) - DATA) ** 2) / (2 * 0.03**2) - np.log(tau),
    a=(1.9, 2.1),
    tau=(2.75, 3.25),
)
