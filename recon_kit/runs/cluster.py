"""What is particular to Dask: a cluster with no worker to make our calls, and calls that nobody waits for."""

import sys
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

POLL_SECONDS = 1.0
RESTART_SECONDS = 15.0  # Dask replaces a crashed worker well within this


def cancellation() -> Callable[[], bool] | None:
    """Within a Dask task, a function that says whether it has been cancelled. Dask itself lets it run on."""
    distributed = sys.modules.get("distributed")
    if distributed is None:
        return None
    try:
        worker = distributed.get_worker()
        task = worker.state.tasks[worker.get_current_task()]
    except ValueError, AttributeError, KeyError:  # this is no task
        return None
    return lambda: task.state == "cancelled"


class NoWorkerError(RuntimeError):
    """The calls under way have nowhere to run."""


class ClusterWatch:
    """Waits for workers that may yet come, such as queued jobs, and for no others."""

    def __init__(self, client: Any, stop: threading.Event) -> None:
        self._client = client
        self._stop = stop
        self._had_workers = bool(client.nthreads())
        self._warned = False
        self._last_poll = time.monotonic()
        self._last_seen = time.monotonic()

    def check(self) -> None:
        """Raise if waiting is in vain, or if the user has asked to stop and no call can finish."""
        now = time.monotonic()
        if now < self._last_poll + POLL_SECONDS:
            return
        self._last_poll = now
        if self._client.status == "running" and self._client.nthreads():
            self._had_workers = True
            self._last_seen = now
            return
        if self._stop.is_set() or (now > self._last_seen + RESTART_SECONDS and not self._expects_workers()):
            raise NoWorkerError("The Dask cluster has no worker left. Add some and run again: the calls stay pending.")
        if not self._warned:
            self._warned = True
            warnings.warn("The Dask cluster has no worker: waiting for one.", RuntimeWarning, stacklevel=2)

    def _expects_workers(self) -> bool:
        cluster = self._client.cluster
        if getattr(getattr(cluster, "_adaptive", None), "periodic_callback", None):  # it has no public flag
            return True
        return not self._had_workers and bool(getattr(cluster, "plan", True))
