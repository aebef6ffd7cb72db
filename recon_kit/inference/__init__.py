"""Proposals, MCMC, evidence, checks and the posterior. The only importer of emcee."""

from .checks import Check
from .density import Density, Forward
from .descent import descend, holding, slide
from .exact import sample_exact
from .misfit import Misfit
from .mixture import effective_size
from .posterior import Posterior, draw_posterior
from .proposal import Proposal, adapt, cost_range
