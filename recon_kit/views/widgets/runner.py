"""A study that runs in the background, with buttons."""

import inspect
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import ipywidgets as w
import numpy as np

from ...inference.posterior import Posterior
from ...problem.display import Card
from ...study import Status, Study
from ..canvas import BLUE, DRAWING, GREEN, ORANGE, VERMILION, Figure, caption
from ..curves import Curves
from ..marginals import estimate
from ..plot import draw_search
from .panel import Panel, against_data, row

# Each state has a colour, the one button that works in it, and advice.
STATES = {
    "ready": (BLUE, "start", ""),
    "running": (BLUE, "stop", ""),
    "stopping": (BLUE, None, ""),
    "stopped": (ORANGE, "resume", "Not converged: press Resume."),
    "budget spent": (ORANGE, "resume", "Not converged: raise the budget and press Resume."),
    "done": (GREEN, "resume", ""),
    "failed": (VERMILION, "resume", ""),
}
# By journal: the newest panel, and the lock that a run holds until its last call has ended.
_owners: "WeakValueDictionary[Any, Monitor]" = WeakValueDictionary()
_turns: dict[Any, threading.Lock] = defaultdict(threading.Lock)


class Monitor(Panel):
    """Start, Stop and Resume for `study.run(model, budget, **run_options)`, with its progress, live.

    A new panel stops the one before it on the same journal, so running a cell again leaves no second run.
    From code, call `start`, `stop`, `resume` and `wait`, or set `budget.value`; read `state` and `posterior`.
    """

    def __init__(self, study: Study, model: Callable, budget: int, **run_options: Any) -> None:
        if not isinstance(study, Study) or not callable(model):
            raise TypeError("monitor needs a Study and a model function")
        inspect.signature(study.run).bind(model, budget, progress=None, **run_options)  # refuse a typo now
        actions = {"Start": self.start, "Stop": self.stop, "Resume": self.resume}
        super().__init__(Figure(figsize=(9.5, 4.2), layout="constrained"), actions)
        self.study, self._model, self._options = study, model, run_options
        self.posterior: Posterior | None = None
        # A rerun cell makes a new journal in memory, which only its names and shape tie to the old one.
        self._key = study.journal.path or (study.journal.names, study.journal.shape)
        self._lock, self._idle = threading.RLock(), threading.Event()
        self._errors = {study.status.calls: study.status.error}  # the surrogate's, by call
        self.budget = w.IntText(budget, description="budget", layout={"width": "180px"})
        self.children = [row(*self.buttons.values(), self.budget), self.image, self._text]
        left, right = self.figure.subfigures(1, 2, squeeze=False, width_ratios=[3, 2])[0]
        self._curves = Curves(left, study.problem, "best run")
        self._search, self._rule = right.subplots(2, sharex=True, height_ratios=[3, 2])
        self._enter("ready")
        self._take_over()
        self._plot()

    def _take_over(self) -> None:
        _owners.get(self._key, self).stop()
        _owners[self._key] = self

    def start(self) -> None:
        """Run in a background thread, from the runs so far. Any other panel on the journal stops."""
        with self._lock:
            if self._idle.is_set():
                self._take_over()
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
                self._enter("stopping")
                self.study.stop()

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the run ended within `timeout` seconds. Raises its error; an interrupt stops it."""
        try:
            ended = self._idle.wait(timeout)
        except KeyboardInterrupt:
            self.stop()
            raise
        if self.error:
            raise self.error
        return ended

    def _run(self) -> None:
        ending = "failed"
        with _turns[self._key], suppress(BaseException), self._attempt():  # the panel shows it, and `wait` raises it
            ending = self._spend()
        self._enter(ending)

    def _spend(self) -> str:
        """Run the study. Returns the state that it ends in."""
        try:
            if self.state == "running":
                self.study.run(self._model, self.budget.value, progress=self._progress, **self._options)
        finally:
            self._plot()
        if self.state == "stopping":
            return "stopped"
        if self.study.done and self._options.get("goal", "posterior") == "posterior":
            self.posterior = self.study.posterior()
        return "done" if self.study.done else "budget spent"

    def _progress(self, status: Status) -> None:
        self._errors[status.calls] = status.error
        with self._lock:
            if self.state == "stopping":  # `run` forgets a stop that came just before it began
                self.study.stop()
            self._enter(self.state)
        if time.monotonic() > self._drawn_at + 1:  # a fast model must not wait for pictures
            self._plot()

    def _enter(self, state: str) -> None:
        with self._lock:
            self.state = state
            self._say(self._describe(self.study.status))
            for name, button in self.buttons.items():
                button.disabled = name != STATES[state][1]
            self.budget.disabled = busy = state in ("running", "stopping")
            (self._idle.clear if busy else self._idle.set)()

    def _describe(self, status: Status) -> Card:
        headline = f"{self.state.capitalize()}: {status.calls} of {self.budget.value} calls, {status.failures} failed"
        if self.posterior is not None:
            card = self.posterior.card()
            return Card(f"{headline}. {card.headline}", card.parts, card.colour)
        colour, _, advice = STATES[self.state]
        parts: list[Any] = [advice] if advice else []
        if status.stage != "start":
            parts.append(f"Stage: {status}.")
        if failed := [run for run in self.study.journal.finished if run.status == "failed"]:
            parts.append(f"Last failure: {failed[-1].reason}")
        if rows := [[caption(self.study.problem, name), *estimate(*q)] for name, q in status.estimates.items()]:
            parts.append([["provisional", "median", "68 % interval"], *rows])
        return Card(headline, parts, colour)

    def _plot(self) -> None:
        status = self.study.status
        calls, errors = np.transpose(list((self._errors | {status.calls: status.error}).items()))
        known = np.isfinite(errors) & (errors > 0)
        with DRAWING:
            self._search.clear()
            self._rule.clear()
            if np.isfinite(draw_search(self._search, self.study).iloc[:, -1].astype(float)).any():
                output, values = self.study.best_fit()
                self._curves.show(output, against_data(self.study.problem, values, output)[2])
            self._rule.axhline(status.limit, color=GREEN, ls="--", label="stop below")
            self._rule.plot(calls, np.where(known, errors, np.nan), ".-", color=BLUE)
            self._rule.set(yscale="log", xlabel="simulator call", ylabel="surrogate error")
            self._rule.set_ylim(errors[known].min(initial=status.limit) / 3, 3 * errors[known].max(initial=1))
            self._rule.legend(fontsize=8, loc="upper left")
            self.image.value = self.figure.png()
        self._drawn_at = time.monotonic()
