"""A study that runs in the background, with buttons."""

import inspect
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import ipywidgets as w
import numpy as np

from ...driver.study import Status, Study
from ...problem.display import Card
from ...samplers.posterior import Posterior
from ..canvas import BLUE, DRAWING, GREEN, ORANGE, VERMILION, Figure, caption
from ..curves import Curves
from ..marginals import estimate
from ..plot import draw_search
from .panel import Panel, against_data, best_run, row

# By journal: the newest panel, and the lock that a run holds until its last call has ended.
_owners: "WeakValueDictionary[Any, Monitor]" = WeakValueDictionary()
_turns: dict[Any, threading.Lock] = defaultdict(threading.Lock)


class Monitor(Panel):
    """Call `start`, `stop`, `resume` and `wait`, or set `budget.value`; read `state` and `posterior`.

    `state` is "ready", "running", "stopping", "stopped", "budget spent", "done" or "failed".
    """

    def __init__(self, study: Study, model: Callable, budget: int, options: dict[str, Any]) -> None:
        super().__init__(Figure(figsize=(9.5, 4.2), layout="constrained"))
        self.study, self._model, self._options, journal = study, model, options, study.journal
        self.posterior: Posterior | None = None
        # A rerun cell makes a new journal in memory, which only its names and shape tie to the old one.
        self._key = journal.path or (journal.names, journal.shape)
        self._halt, self._idle, self._drawn_at = threading.Event(), threading.Event(), 0.0
        self._lock, self._errors = threading.RLock(), dict[int, float]()
        self.budget = w.IntText(budget, description="budget", layout={"width": "180px"})
        actions = {"start": self.start, "stop": self.stop, "resume": self.resume}
        self.buttons = {name: self._button(name.capitalize(), action) for name, action in actions.items()}
        self.children = [row(*self.buttons.values(), self.budget), self.image, self._text]
        left, right = self.figure.subfigures(1, 2, squeeze=False, width_ratios=[3, 2])[0]
        self._curves = Curves(left, study.problem, "best run")
        self._search, self._rule = right.subplots(2, sharex=True, height_ratios=[3, 2])
        self._take_over()
        self._enter("ready")
        self._plot()

    def _take_over(self) -> None:
        if (owner := _owners.get(self._key, self)) is not self:
            owner.stop()
        _owners[self._key] = self

    def start(self) -> None:
        """Run in a background thread, from the runs so far. Any other panel on the journal stops."""
        with self._lock:
            if self.state in ("running", "stopping"):
                return
            self._take_over()
            self._halt.clear()
            self.posterior = None
            self._enter("running")
            threading.Thread(target=self._run, name="recon_kit monitor", daemon=True).start()

    def resume(self) -> None:
        """Go on after a stop, a mended model or a larger budget."""
        if self.state == "stopping":
            self._idle.wait()
        self.start()

    def stop(self) -> None:
        """Start no further call. Those under way finish, and are kept."""
        with self._lock:
            if self.state == "running":
                self._halt.set()
                self.study.stop()
                self._enter("stopping")

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the run ended within `timeout` seconds. Raises its error; an interrupt stops it."""
        try:
            ended = self._idle.wait(timeout)
        except KeyboardInterrupt:
            self.stop()
            raise
        self._raise_error()
        return ended

    def _run(self) -> None:
        study, state = self.study, "failed"
        try:
            with _turns[self._key], self._showing_errors():
                try:
                    if not self._halt.is_set():
                        study.run(self._model, self.budget.value, progress=self._progress, **self._options)
                finally:
                    self._plot()
                ending = "stopped" if self._halt.is_set() else "done" if study.done else "budget spent"
                if ending == "done" and self._options.get("goal", "posterior") == "posterior":
                    self.posterior = study.posterior()
                state = ending
        finally:
            self._enter(state)

    def _progress(self, status: Status) -> None:
        if self._halt.is_set():  # `run` forgets a stop that came just before it began
            self.study.stop()
        self._errors[status.calls] = status.error
        self._enter()
        if time.monotonic() > self._drawn_at + 1:  # a fast model must not wait for pictures
            self._plot()

    def _enter(self, state: str | None = None) -> None:
        with self._lock:
            self.state: str = state or self.state
            busy, fresh = self.state in ("running", "stopping"), self.state == "ready"
            self._say(self._describe(self.study.status))
            self.buttons["start"].disabled = not fresh
            self.buttons["stop"].disabled = self.state != "running"
            self.buttons["resume"].disabled = busy or fresh
            self.budget.disabled = busy
            (self._idle.clear if busy else self._idle.set)()

    def _describe(self, status: Status) -> Card:
        problem, parts = self.study.problem, list[Any]()
        headline = f"{self.state.capitalize()}: {status.calls} of {self.budget.value} calls, {status.failures} failed"
        if self.posterior is not None:
            card = self.posterior.card()
            return Card(f"{headline}. {card.headline}", card.parts, card.colour)
        if self.state in ("stopped", "budget spent"):
            remedy = "press Resume" if self.state == "stopped" else "raise the budget and press Resume"
            parts.append(f"Not converged: {remedy}.")
        if status.stage != "start":
            parts.append(f"Stage: {status}.")
        if failed := [run for run in self.study.journal.finished if run.status == "failed"]:
            parts.append(f"Last failure: {failed[-1].reason}")
        if status.estimates:
            rows = [[caption(problem, name), *estimate(*levels)] for name, levels in status.estimates.items()]
            parts.append([["provisional", "median", "68 % interval"], *rows])
        colours = {"failed": VERMILION, "budget spent": ORANGE, "stopped": ORANGE, "done": GREEN}
        return Card(headline, parts, colours.get(self.state, BLUE))

    def _plot(self) -> None:
        status = self.study.status
        self._errors[status.calls] = status.error
        calls, errors = np.transpose(list(self._errors.items()))
        with DRAWING:
            self._search.clear()
            self._rule.clear()
            costs = draw_search(self._search, self.study).iloc[:, -1].astype(float)
            self._search.set(xlabel="", ylabel="−log posterior\nabove the best")
            if np.isfinite(costs).any():
                values, output = best_run(self.study)
                self._curves.show(output, against_data(self.study.problem, values, output)[2])
            self._rule.axhline(status.limit, color=GREEN, ls="--", label="stop below")
            self._rule.plot(calls, np.where(errors > 0, errors, np.nan), ".-", color=BLUE)
            self._rule.set(yscale="log", xlabel="simulator call", ylabel="surrogate error")
            known = errors[np.isfinite(errors) & (errors > 0)]
            self._rule.set_ylim(known.min(initial=status.limit) / 3, 3 * known.max(initial=1))
            self._rule.legend(fontsize=8, loc="upper left")
            self._draw()
        self._drawn_at = time.monotonic()


def monitor(study: Study, model: Callable, budget: int, **run_options: Any) -> Monitor:
    """Start, Stop and Resume for `study.run(model, budget, **run_options)`, with its progress, live.

    A new panel stops the one before it on the same journal, so running a cell again leaves no second run.
    """
    if not isinstance(study, Study) or not callable(model):
        raise TypeError("monitor needs a Study and a model function")
    inspect.signature(study.run).bind(model, budget, progress=None, **run_options)  # refuse a typo now
    return Monitor(study, model, budget, run_options)
