"""Which point to simulate next, and when to stop. Choosing points knows nothing of running them."""

from copy import copy
from functools import cached_property

import numpy as np

from ..problem import Array
from ..samplers.proposal import cost_range
from ..surrogate import Tuning
from .archive import Archive, near, spread_out
from .basins import Rival, Survey
from .emulator import Emulator
from .explore import ERROR_LIMIT, Exploration
from .refine import SHARE_LIMIT, Refinement, posterior_emulator
from .search import Descent, opening

GOALS = ("posterior", "map", "explore")
STUCK = "NOT CONVERGED: the model fails inside the posterior"
MAP_TOLERANCE = 1e-3  # in -log posterior


class Review:
    """A judgement from the runs alone, so that a reopened journal gets the verdict that ended its run."""

    def __init__(self, archive: Archive, seed: int) -> None:
        self.archive, self.seed = copy(archive), seed

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, len(self.archive), purpose])

    @cached_property
    def emulator(self) -> Emulator:
        """Of the runs near the posterior."""
        return posterior_emulator(self.archive, None, 40)

    @cached_property
    def refinement(self) -> Refinement:
        """Of the posterior."""
        near = Refinement(self.archive, self.emulator, self._rng(0))
        # For new data no run may lie near the posterior, and then the whole prior's surrogate can be the better.
        if near.accurate or not near.between_runs or not self.exploration.tested:
            return near
        return min(near, Refinement(self.archive, self.exploration.emulator, self._rng(0)), key=lambda r: r.share)

    @cached_property
    def survey(self) -> Survey:
        """Of the other basins."""
        archive = self.archive
        if self.refinement.accurate:  # then its posterior is as good as runs, which saves reuse a call
            likely = self.refinement.points[np.argsort(-self.refinement.weights)[:200]]
            points = np.vstack([self.refinement.optima, likely])[:, : archive.d]
            points = points[spread_out(points, 30, 0.03)]
            archive = archive.imagining(points, self.refinement.emulator.channels(points))
        return Survey(archive, archive.points[:0], self._rng(1))

    @cached_property
    def exploration(self) -> Exploration:
        """Of the whole prior."""
        return Exploration(self.archive, self._rng(2))


class Planner:
    """Descends, looks for other basins, then refines. What it remembers between steps only saves effort."""

    def __init__(self, archive: Archive, goal: str, seed: int) -> None:
        self.archive, self.goal, self._seed = archive, goal, seed
        self.stage, self.error, self.limit = "start", np.inf, SHARE_LIMIT
        self._retried_at = 0
        self.estimates: dict[str, tuple[float, float, float]] = {}
        self._descent: Descent | None = None
        self._rival: Rival | None = None
        self._refined: tuple[int, Refinement] | None = None
        self._warm: dict[str, Tuning] = {}
        self._tuned_at = 0
        self._stalled_at = self._surveyed_at = self._polished_at = np.inf  # the best cost when each stage ended
        self._resumed, self._batch, self._calm_since = True, False, np.inf
        self._review = Review(archive, seed)

    def aim(self, goal: str) -> None:
        """Change the goal."""
        if goal != self.goal:
            self.goal, self._resumed, self._tuned_at, self.error = goal, True, 0, np.inf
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
        stages = {"posterior": self._posterior, "map": self._map, "explore": self._explore}
        point, done = stages[self.goal](pending)
        self._resumed, self.stage = False, "done" if done and self.stage != STUCK else self.stage
        if near(np.vstack([archive.points, archive.failures, pending]), point, 1e-12):  # never pay twice
            draw = archive.problem.prior.draw(1, self._rng)[:, : archive.d]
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
        if len(pending) % 4 == 2 and (point := self._survey(pending)) is not None:
            return point
        refinement = self._refine()  # a run that was asked for and abandoned must not hold up the end
        return None if refinement.settled and self.goal == "posterior" else refinement.propose(pending)

    def _survey(self, pending: Array) -> Array | None:
        survey = Survey(self.archive, pending, self._rng, self._warm.get("survey"))
        self._warm["survey"] = survey.tuning
        return survey.point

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
            if (point := self._survey(pending)) is not None:
                self._rival = self._rival or Rival(point)
                return point
            self._surveyed_at = archive.cost.min()
        if self._improved(self._polished_at):
            if (point := self._descend(pending, self._tolerance)) is not None:
                return point
            self._polished_at = archive.cost.min()
        return None

    def _second_opinion(self) -> Array | None:
        """A basin that the review still wants tried."""
        if (point := self.review.survey.point) is not None:
            self.stage, self._surveyed_at, self._rival = "other basins", np.inf, Rival(point)
        return point

    def _tuning(self, purpose: str) -> tuple[Tuning | None, int]:
        """A warm start and the steps to spend on it.

        With many runs the kernel changes slowly, so it is refitted after every few per cent more. Now and then
        it starts afresh, lest an early misjudgement last.
        """
        count = len(self.archive)
        if count < 1.05 * self._tuned_at - 1 and purpose in self._warm:
            return self._warm[purpose], 0
        afresh, self._tuned_at = int(2.5 * np.log(count)) > int(2.5 * np.log(self._tuned_at + 0.5)), count
        return None if afresh else self._warm.get(purpose), 25

    def _refine(self) -> Refinement:
        if self._refined is None or self._refined[0] != self.archive.state:  # the points of a batch share one
            emulator = posterior_emulator(self.archive, *self._tuning("refine"))
            self._warm["refine"] = emulator.gp.tuning
            self._refined = self.archive.state, Refinement(self.archive, emulator, self._rng)
        return self._refined[1]

    def _posterior(self, pending: Array) -> tuple[Array, bool]:
        archive = self.archive
        if not (self._resumed and self.review.refinement.settled):
            if (point := self._search(pending)) is not None:
                return point, False
            self._show(refinement := self._refine())
            self._calm_since = min(self._calm_since, archive.state) if refinement.settled else np.inf
            if refinement.hopeless and archive.state > self._retried_at and archive.finished[-1].status == "failed":
                self.stage = STUCK
                return refinement.propose(pending), True
            # One more run puts a first good verdict to the test, unless derivatives or a batch already have.
            if self._calm_since + (not archive.sloped.all() and not self._batch) > archive.state:
                return refinement.propose(pending), False
        refinement = self.review.refinement
        self._show(refinement)
        if refinement.settled and (point := self._second_opinion()) is not None:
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
        if not (self._resumed and self.review.exploration.settled):
            exploration = Exploration(self.archive, self._rng, *self._tuning("explore"))
            self.stage, self.error = "exploration", exploration.error
            self._warm["explore"] = exploration.emulator.gp.tuning
            if not exploration.settled:
                return exploration.propose(pending), False
        return self.review.exploration.propose(pending), self.review.exploration.settled
