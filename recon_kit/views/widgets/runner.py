"""A study that runs in the background, with buttons."""

import inspect
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from weakref import WeakSet

import ipywidgets as w
import numpy as np
from IPython import get_ipython

from ...inference.posterior import Posterior
from ...problem.display import Card
from ...status import Status
from ...study import Study
from ..canvas import BLUE, DRAWING, GREEN, ORANGE, VERMILION, Figure, caption
from ..comparison import compare_output
from ..curves import draw_data
from ..marginals import estimate
from ..search import basin_table, counted, draw_search, finished_runs, outlook
from .panel import PICTURE_SIZE, WorkingPanel
from .picker import Picker

# Each state has a colour, the one button that works in it, and advice.
STATES = {
    "ready": (BLUE, "start", ""),
    "running": (BLUE, "stop", ""),
    "stopping": (BLUE, None, "The calls under way will finish, and are kept."),
    "stopped": (ORANGE, "resume", "Not converged: press Resume."),
    "budget spent": (ORANGE, "resume", "Not converged: raise the budget and press Resume."),
    "stuck": (ORANGE, "resume", "Not converged, and more calls of this model would not help."),
    "done": (GREEN, "resume", ""),
    "failed": (VERMILION, "resume", ""),
}
BUSY = ("running", "stopping")
REST = 5  # after a picture, in times what it took to draw: a fast model must not wait for them
_monitors: WeakSet[Monitor] = WeakSet()


class Monitor(WorkingPanel):
    """Start, Stop and Resume for `study.run(model, budget, **run_options)`, with its progress, live.

    A study that is already done shows its verdict at once, without a call. A new panel stops the one before it
    on the same journal, so running a cell again leaves no second run. A function that has been defined again
    is called in its newest form.

    From code, call `start`, `stop`, `resume` and `wait`, or set `budget.value` or `model`; read `state` and
    `posterior`.
    """

    def __init__(self, study: Study, model: Callable, budget: int, **run_options: Any) -> None:
        if not isinstance(study, Study) or not callable(model):
            raise TypeError("monitor needs a Study and a model function")
        inspect.signature(study.run).bind(model, budget, progress=None, **run_options)  # refuse a typo now
        super().__init__({"Start": self.start, "Stop": self.stop, "Resume": self.resume})
        self.study = study
        self.model = model
        self.posterior: Posterior | None = None
        self._options = run_options
        self._cell = _running_cell()
        self._lock = threading.RLock()
        self._errors: dict[int, float] = {}  # the surrogate's, by call
        self._failures: list[str] = []  # their reasons, as of the last picture
        self.budget = w.IntText(budget, description="budget", layout={"width": "180px"})
        self.budget.observe(lambda _: self._enter(self.state), "value")
        self.shown = Picker(study.problem, self._plot)
        self._arrange([self.budget, self.shown], self.image)
        self._enter("ready")
        if not self._stop_rivals() and self._wants_posterior and study.status.calls and study.done:
            self.posterior = study.posterior()
        self._plot()
        self._enter("done" if self.posterior is not None and self.posterior.converged else "ready")
        _monitors.add(self)

    @property
    def _wants_posterior(self) -> bool:
        return self._options.get("goal", "posterior") == "posterior"

    def start(self) -> None:
        """Run in a background thread, from the runs so far. Any other panel on the journal stops."""
        with self._lock:
            if self.state in BUSY:
                return
        self._idle.wait()  # the last thread is about to end
        rivals = self._stop_rivals()
        self.model = _newest(self.model)
        if self._options.get("coarse") is not None:
            self._options["coarse"] = _newest(self._options["coarse"])
        self.posterior = None
        self._enter("running")
        self._in_background(lambda: self._run(rivals))

    def resume(self) -> None:
        """Go on after a stop, a mended model or a larger budget."""
        if self.state == "stopping":
            self._idle.wait()
        self.start()

    def stop(self) -> None:
        """Start no further call. Those under way finish, and are kept."""
        with self._lock:
            if self.state == "running":
                self._enter("stopping")
                self.study.stop()

    def _stop_rivals(self) -> list[Monitor]:
        """Stop the busy panels that this one replaces, and return them."""
        rivals = [other for other in list(_monitors) if other.state in BUSY and self._replaces(other)]
        for rival in rivals:
            rival.stop()
        return rivals

    def _replaces(self, other: Monitor) -> bool:
        ours, theirs = (panel.study.journal for panel in (self, other))
        if ours.path or theirs.path:
            return ours.path == theirs.path
        # Running a cell again makes a new journal in memory, and takes the old panel's Stop button off the page.
        rerun = self._cell[0] == other._cell[0] and self._cell[1] != other._cell[1]
        return ours is theirs or rerun

    def _run(self, rivals: list[Monitor]) -> None:
        ending = "failed"
        try:
            with self._attempt():
                for rival in rivals:  # or their calls under way would be repeated
                    rival._idle.wait()
                ending = self._spend()
        finally:
            self._enter(ending)

    def _spend(self) -> str:
        """Run the study. Returns the state that it ends in."""
        try:
            if self.state == "running":
                self.study.run(self.model, self.budget.value, progress=self._progress, **self._options)
            done = self.study.done
        finally:
            self._plot()
        if done:
            self.posterior = self.study.posterior() if self._wants_posterior else None
            return "done"
        if self.state == "stopping":
            return "stopped"
        left = self.budget.value - self.study.status.spent - len(self.study.pending)
        return "budget spent" if left < 1 else "stuck"

    def _progress(self, status: Status) -> None:
        self._errors[status.calls] = status.error
        if time.monotonic() > self._next_picture:
            self._plot()
        with self._lock:
            if self.state == "stopping":  # `run` forgets a stop that came just before it began
                self.study.stop()
            self._enter(self.state)

    def _enter(self, state: str) -> None:
        with self._lock:
            self.state = state
            self._say(self._describe(self.study.status))
            for name, button in self.buttons.items():
                button.disabled = name != STATES[state][1]
            self.budget.disabled = state in BUSY
            self._update_still()

    def _headline(self, status: Status) -> str:
        counts = [f"{status.calls} of {self.budget.value} calls", f"{status.failures} failed"]
        if status.calls > self.budget.value:
            counts[0] = f"{status.calls} calls for a budget of {self.budget.value}"
        if status.coarse_calls:
            counts[0] = f"{status.calls} fine and {status.coarse_calls} coarse calls"
            counts.insert(1, f"{status.spent:.1f} of a budget of {self.budget.value}")
        if status.repeats:
            counts.append(f"and {counted(status.repeats, 'more call')} to check that the model is unchanged")
        return f"{self.state.capitalize()}: {', '.join(counts)}"

    def _describe(self, status: Status) -> Card:
        basins: list[Any] = [f"Search: {outlook(status)}."] if outlook(status) else []
        if status.basins:
            basins.append(basin_table(self.study, status))
        if self.state == "done" and self.posterior is not None:
            card = self.posterior.card()
            return Card(f"{self._headline(status)}. {card.headline}", [*card.parts, *basins], card.colour)
        colour, _, advice = STATES[self.state]
        parts: list[Any] = [advice]
        if self.state == "running":
            uncounted = replace(status, failures=0, repeats=0, coarse_calls=0)  # the headline has the counts
            parts.append(f"Stage: {uncounted}.")
        elif self.state != "done":
            parts += [status.advice, status.coarse]
        if self._failures:
            parts.append(f"Last failure: {self._failures[-1]}")
        parts += basins
        if rows := [[caption(self.study.problem, name), *estimate(*q)] for name, q in status.estimates.items()]:
            parts.append([["provisional", "median", "68 % interval"], *rows])
        return Card(self._headline(status), list(filter(None, parts)), colour)

    def _plot(self) -> None:
        """The best run against the data, the search, and the surrogate's error against its limit."""
        began = time.monotonic()
        study = self.study
        outcomes = finished_runs(study)[1]
        self._failures = outcomes.reason[outcomes.failed].tolist()
        best = compare_output(study.problem, *study.best_fit()) if outcomes.excess.notna().any() else {}
        status = study.status
        with DRAWING:
            figure = Figure(figsize=(8.6, PICTURE_SIZE[1]), dpi=100, layout="constrained")
            left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=[8, 5])[0]
            for name, curves in draw_data(left, study.problem, self.shown.names, "best run").items():
                if best:
                    curves.show(best[name].curve, best[name].residuals)
            search, rule = right.subplots(2, sharex=True, height_ratios=[3, 2])
            draw_search(search, outcomes, status)
            _draw_stop_rule(rule, self._errors | {status.calls: status.error}, status.limit)
            right.legend(
                loc="outside lower center", ncols=3, fontsize=8, frameon=False, columnspacing=1, handlelength=1
            )
            self.figure = figure
            self.image.value = figure.png()
        now = time.monotonic()
        self._next_picture = now + REST * (now - began)


def _draw_stop_rule(axes: Any, errors: dict[int, float], limit: float) -> None:
    calls, sizes = np.transpose(list(errors.items()))
    known = np.isfinite(sizes) & (sizes > 0)
    axes.axhline(limit, color=GREEN, ls="--", label="stop below")
    axes.plot(calls, np.where(known, sizes, np.nan), ".-", color=BLUE)
    axes.set(yscale="log", xlabel="simulator call", ylabel="surrogate error")
    axes.set_ylim(sizes[known].min(initial=limit) / 3, 3 * sizes[known].max(initial=1))


def _newest(model: Callable) -> Callable:
    """The function that has been defined under this one's name since, or else this one."""
    if not inspect.isfunction(model):
        return model
    newest = model.__globals__.get(model.__qualname__)
    # Functions that a loop defines share one name and one code, but none replaces another.
    return newest if inspect.isfunction(newest) and newest.__code__ is not model.__code__ else model


def _running_cell() -> tuple[str | None, str | None]:
    """The notebook's id of the cell that is running and that of this run of it, if there is such a cell."""
    shell = get_ipython()
    request = shell.get_parent() if hasattr(shell, "get_parent") else {}
    cell = request.get("metadata", {}).get("cellId")
    return (cell, request["header"]["msg_id"]) if cell else (None, None)
