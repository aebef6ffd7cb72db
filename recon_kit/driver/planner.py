"""Which point to simulate next, and when to stop. Choosing points knows nothing of running them."""

import numpy as np

from ..inference import cost_range
from ..problem import Array
from .archive import BROKEN_LATER, Archive, near
from .basins import Rival
from .explore import ERROR_LIMIT
from .refine import SHARE_LIMIT, Refinement
from .review import Memory, Review
from .search import Descent, opening

GOALS = ("posterior", "map", "explore")
STUCK = "NOT CONVERGED: the model fails inside the posterior"
MAP_TOLERANCE = 1e-3  # in -log posterior


class Planner:
    """Descends, looks for other basins, then refines. What it remembers between steps only saves effort."""

    def __init__(self, archive: Archive, goal: str, seed: int) -> None:
        self.archive, self.goal, self._seed = archive, goal, seed
        self.stage, self.error, self.limit = "start", np.inf, SHARE_LIMIT
        self._retried_at = 0
        self.estimates: dict[str, tuple[float, float, float]] = {}
        self._descent: Descent | None = None
        self._rival: Rival | None = None
        self._stalled_at = self._surveyed_at = self._polished_at = np.inf  # the best cost when each stage ended
        self._resumed, self._batch, self._calm_since = True, False, np.inf
        self._memory: Memory = {}
        self._review = self._draft = Review(archive, seed)  # the draft is quicker, as it starts from the last one

    def aim(self, goal: str) -> None:
        """Change the goal."""
        if goal not in GOALS:
            raise ValueError(f"goal must be one of {GOALS}, not {goal!r}")
        if goal != self.goal:
            self.goal, self._resumed, self.error = goal, True, np.inf
            self.limit = ERROR_LIMIT if goal == "explore" else SHARE_LIMIT

    def retry(self) -> None:
        """Give up on a failing region only after a new failure, as the model may have been mended."""
        self._retried_at = self.archive.state

    def _show(self, refinement: Refinement) -> None:
        self.stage, self.error, self.estimates = "refinement", refinement.share, refinement.estimates()

    @property
    def review(self) -> Review:
        """Of the runs so far."""
        if self._review.archive.state != self.archive.state:
            self._review = Review(self.archive, self._seed)
        return self._review

    def propose(self, pending: Array) -> tuple[Array, bool]:
        """The next point, and whether the goal is reached without it."""
        archive = self.archive
        self._rng = np.random.default_rng([self._seed, archive.state, len(pending)])
        self._batch = self._batch or len(pending) > 0
        if not archive.ready:
            self._resumed, self.stage = False, "first runs"
            return opening(archive, pending, self._rng), False
        if self._draft.archive.state != archive.state:  # the points of a batch share one
            self._draft = Review(archive, self._seed, self._memory)
        stages = {"posterior": self._posterior, "map": self._map, "explore": self._explore}
        point, done = stages[self.goal](pending)
        self._resumed, self.stage = False, "done" if done and self.stage != STUCK else self.stage
        best, lately = archive.points[archive.best], archive.finished[-BROKEN_LATER // 2 :]
        if all(run.status == "failed" for run in lately) and not near(pending, best, 1e-3):
            point = best  # a success beside it shows that the places fail, and not the model
        if near(archive.taken(pending), point, 1e-12):  # never pay twice
            draw = archive.draw(1, self._rng)
            nudged = point + 1e-4 * (draw - point)
            point = (nudged if archive.problem.prior.allows(nudged)[0] else draw)[0]
        return point, done

    @property
    def _tolerance(self) -> float:
        """The gain that is not worth a step; refinement finishes the descent on its way."""
        return 0.01 if self.goal == "map" else 1.0

    def _improved(self, since: float) -> bool:
        return self.archive.cost.min() < since - cost_range(self.archive.d)

    def _descend(self, pending: Array, tolerance: float) -> Array | None:
        """A step downhill from the best run, if one promises more than `tolerance`."""
        archive, self.stage = self.archive, "search"
        if self._descent is not None:
            self._descent.learn(archive)
        descent = self._descent
        if descent is None or not near(archive.points[[descent.centre]], archive.points[archive.best], descent.radius):
            descent = self._descent = Descent(archive.best)
        descent.centre = archive.best
        if (step := descent.propose(archive, self._rng, tolerance)) is None:
            return None
        if not near(pending, step.point, 0.3 * step.length):
            return step.point
        # The step is under way, so further workers do what would otherwise come after the descent.
        if len(pending) % 4 == 2 and (point := self._draft.survey(archive, pending, self._rng)) is not None:
            return point
        refinement = self._draft.refinement  # a run that was asked for and abandoned must not hold up the end
        return None if refinement.settled and self.goal == "posterior" else refinement.propose(pending)

    def _search(self, pending: Array) -> Array | None:
        """Descend until progress is slow, then look elsewhere, then finish the best descent."""
        archive = self.archive
        if self._improved(self._stalled_at):
            misfit = archive.misfit  # a poor fit in a suspect minimum is not worth polishing yet
            slow = 0.02 * misfit.squares * (misfit.suspect and misfit.unexplained > 0.02)
            if (point := self._descend(pending, max(self._tolerance, slow))) is not None:
                return point
            self._stalled_at, self._rival = archive.cost.min(), None
        if self._improved(self._surveyed_at):
            self.stage = "other basins"
            if self._rival is not None and not near(pending, self._rival.last, 1e-9):
                if (point := self._rival.propose(archive, self._rng)) is not None:
                    return point
                self._rival = None
            if (point := self._draft.survey(archive, pending, self._rng)) is not None:
                self._rival = self._rival or Rival(point)
                return point
            self._surveyed_at = archive.cost.min()
        if self._improved(self._polished_at):
            if (point := self._descend(pending, self._tolerance)) is not None:
                return point
            self._polished_at = archive.cost.min()
        return None

    def _posterior(self, pending: Array) -> tuple[Array, bool]:
        archive = self.archive
        if not (self._resumed and self.review.refinement.settled):
            if (point := self._search(pending)) is not None:
                return point, False
            self._show(refinement := self._draft.refinement)
            self._calm_since = min(self._calm_since, archive.state) if refinement.settled else np.inf
            if refinement.hopeless and archive.state > self._retried_at and archive.finished[-1].status == "failed":
                self.stage = STUCK
                return refinement.propose(pending), True
            # One more run puts a first good verdict to the test, unless derivatives or a batch already have.
            if self._calm_since + (not archive.sloped.all() and not self._batch) > archive.state:
                return refinement.propose(pending), False
        self._show(refinement := self.review.refinement)
        if refinement.settled and (point := self.review.elsewhere) is not None:
            self.stage, self._surveyed_at, self._rival = "other basins", np.inf, Rival(point)
            return point, False
        return refinement.propose(pending), refinement.settled

    def _map(self, pending: Array) -> tuple[Array, bool]:
        archive = self.archive
        for stage in (self._search, lambda pending: self._descend(pending, MAP_TOLERANCE)):
            if (point := stage(pending)) is not None:
                return point, False
        assert self._descent is not None
        return self._descent.check(archive, pending, self._rng)

    def _explore(self, pending: Array) -> tuple[Array, bool]:
        final = (self._resumed and self.review.exploration.settled) or self._draft.exploration.settled
        exploration = (self.review if final else self._draft).exploration
        self.stage, self.error = "exploration", exploration.error
        return exploration.propose(pending), exploration.settled
