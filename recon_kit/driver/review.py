"""What the runs so far say of the posterior, of other basins and of the whole prior."""

from collections.abc import Callable
from copy import copy
from functools import cached_property

import numpy as np

from ..problem import Array
from ..surrogate import Tuning
from .archive import Archive, spread_out
from .basins import Survey, survey_emulator
from .emulator import Effort, Emulator
from .explore import Exploration, prior_emulator
from .refine import Refinement, posterior_emulator

Builder = Callable[[Archive, Effort], Emulator]
Memory = dict[Builder, tuple[Tuning, int]]  # each emulator's last tuning, and the number of runs it was fitted to


class Review:
    """Without a `memory` it follows from the runs alone, so a reopened journal gets the verdict that ended its run."""

    def __init__(self, archive: Archive, seed: int, memory: Memory | None = None) -> None:
        self.archive, self.seed, self._memory = copy(archive), seed, {} if memory is None else memory

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, len(self.archive), purpose])

    def _fit(self, build: Builder, archive: Archive, steps: int) -> Emulator:
        """With many runs the kernel changes slowly, so it is refitted after every few per cent more.

        Now and then it starts afresh, lest an early misjudgement last.
        """
        (warm, tuned_at), count = self._memory.get(build, (None, 0)), len(archive)
        due = count >= 1.05 * tuned_at - 1
        afresh = due and int(2.5 * np.log(count)) > int(2.5 * np.log(tuned_at + 0.5))
        emulator = build(archive, (None if afresh else warm, steps * due))
        self._memory[build] = emulator.gp.tuning, count if due else tuned_at
        return emulator

    @cached_property
    def emulator(self) -> Emulator:
        """Of the runs near the posterior."""
        return self._fit(posterior_emulator, self.archive, 10)

    @cached_property
    def refinement(self) -> Refinement:
        """Of the posterior."""
        local = Refinement(self.archive, self.emulator, self._rng(0))
        # For new data no run may lie near the posterior, and then the whole prior's surrogate can be the better.
        if local.accurate or not local.between_runs or not self.exploration.tested:
            return local
        return min(local, Refinement(self.archive, self.exploration.emulator, self._rng(0)), key=lambda r: r.share)

    @cached_property
    def exploration(self) -> Exploration:
        """Of the whole prior."""
        return Exploration(self.archive, self._fit(prior_emulator, self.archive, 10), self._rng(2))

    def survey(self, archive: Archive, pending: Array, rng: np.random.Generator) -> Array | None:
        """A place in another basin that is worth a run."""
        return Survey(archive, self._fit(survey_emulator, archive, 4), pending, rng).propose()

    @cached_property
    def elsewhere(self) -> Array | None:
        """The `survey` in which an accurate posterior counts as runs, which saves reuse a call."""
        archive, refinement = self.archive, self.refinement
        if refinement.accurate:
            likely = refinement.points[np.argsort(-refinement.weights)[:200]]
            points = np.vstack([refinement.optima, likely])[:, : archive.d]
            points = points[spread_out(points, 30, 0.03)]
            archive = archive.imagining(points, refinement.emulator.channels(points))
        return self.survey(archive, archive.points[:0], self._rng(1))
