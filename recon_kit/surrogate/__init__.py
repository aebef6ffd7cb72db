"""The emulator of a simulator's output. It knows nothing of data, and is the only importer of george."""

from .emulator import Emulator, TrainingSet, fit_emulator
from .gp import Derivative, GaussianProcess, fit_gp
from .inputs import InputMap
from .kernel import Frame
from .sum import error_of, summed
from .tuning import Tuning
