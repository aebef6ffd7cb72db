"""The tutorial problem: NIST's MGH17 with an unknown error model.

Model, error model, bounds of b and truth follow JCMoptimizer's BayesianReconstruction tutorial.
The priors and the data are ours.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import stats

from ..problem import Gaussian, Parameter, Problem
from .example import Example

CHANNELS = np.arange(33.0)
TRUTH = {
    "b1": 0.37541005211,
    "b2": 1.9358469127,
    "b3": -1.4646871366,
    "b4": 0.1286753464,
    "b5": 0.22122699662,
    "log_c1": float(np.log(0.005)),
    "log_c2": float(np.log(0.01)),
}
DRAWS = (
    [0.847806, 0.902160, 0.937776, 0.938178, 0.922226, 0.911905, 0.894710, 0.859923, 0.810660,
     0.771671, 0.744096, 0.717340, 0.665994, 0.654458, 0.618760, 0.597583, 0.575758, 0.556165,
     0.542100, 0.528967, 0.504592, 0.500739, 0.473676, 0.469139, 0.462527, 0.447824, 0.434030,
     0.425575, 0.422157, 0.420824, 0.407708, 0.408369, 0.404673],
    [0.849968, 0.912008, 0.934500, 0.923222, 0.937415, 0.912784, 0.876054, 0.856312, 0.820897,
     0.786165, 0.749968, 0.721758, 0.679475, 0.654919, 0.624896, 0.608013, 0.580229, 0.556344,
     0.533325, 0.519578, 0.505564, 0.489230, 0.487233, 0.473621, 0.438056, 0.434522, 0.437815,
     0.428875, 0.426564, 0.420805, 0.428015, 0.402533, 0.403267],
    [0.848429, 0.898126, 0.926643, 0.911132, 0.946842, 0.920018, 0.878197, 0.858213, 0.820098,
     0.778284, 0.758522, 0.714264, 0.682934, 0.649727, 0.632424, 0.602544, 0.584101, 0.553984,
     0.540006, 0.514990, 0.511489, 0.492480, 0.480566, 0.469543, 0.449568, 0.452447, 0.452662,
     0.420841, 0.413811, 0.409566, 0.419727, 0.410554, 0.412642],
)  # fmt: skip


def two_exponentials(p: Mapping[str, Any]) -> np.ndarray:
    """Floats give shape (33,); columns of shape (n, 1) give (n, 33)."""
    return p["b1"] + p["b2"] * np.exp(-CHANNELS * p["b4"]) + p["b3"] * np.exp(-CHANNELS * p["b5"])


def tutorial_jacobian(p: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The derivative of the tutorial's model by each of b1 to b5."""
    first = np.exp(-CHANNELS * p["b4"])
    second = np.exp(-CHANNELS * p["b5"])
    return {
        "b1": np.ones_like(first),
        "b2": first,
        "b3": second,
        "b4": -CHANNELS * p["b2"] * first,
        "b5": -CHANNELS * p["b3"] * second,
    }


def floor_and_relative(f: np.ndarray, c: Mapping[str, Any]) -> np.ndarray:
    """sigma^2 = c1^2 + (c2 f)^2."""
    return np.sqrt(np.exp(2 * c["log_c1"]) + np.exp(2 * c["log_c2"]) * f**2)


def tutorial(draw: int = 0) -> Example:
    """f_i = b1 + b2 exp(-i b4) + b3 exp(-i b5) for i = 0..32, in one of three draws of the noise."""
    if draw not in range(len(DRAWS)):
        raise ValueError(f"draw must be 0, 1 or 2, not {draw!r}.")
    levels = {
        "log_c1": Parameter(-7, -3, prior=stats.norm(-5, 1)),
        "log_c2": Parameter(-6, -2, prior=stats.norm(-4, 1)),
    }
    problem = Problem(
        {"b1": (0, 10), "b2": (0.1, 4), "b3": (-4, -0.1), "b4": (0.05, 1), "b5": (0.05, 1)},
        data=DRAWS[draw],
        noise=Gaussian(floor_and_relative, levels),
        x=CHANNELS,
        joint_priors={("b2", "b3"): stats.multivariate_normal([2.25, -2], [[0.5, -0.01], [-0.01, 0.5]])},
        x_label="channel i",
        y_label="signal",
    )
    return Example(problem, two_exponentials, dict(TRUTH))
