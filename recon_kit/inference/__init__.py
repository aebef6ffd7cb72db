"""Where outputs meet data: the target density, its optimiser and sampler, the checks and the posterior.

The only importer of emcee.
"""

from .checks import FAILING_LIMIT, MEND_THE_MODEL, Check
from .exact import sample_exact
from .expansion import expand
from .misfit import is_lost, misfits, poorness
from .mixture import effective_size
from .optimizer import holding, minimize, slide
from .posterior import Posterior, compare
from .prediction import GAP_LIMIT, gap_shares
from .proposal import Particles, Proposal, adapt, cost_range
from .sampling import draw_posterior
from .share import DERIVED_LIMIT, SHARE_LIMIT, ErrorBudget, Widened, quantiles
from .target import Tabulated, Target, differences
