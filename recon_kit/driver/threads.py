"""One BLAS thread for our own algebra: its matrices are small, and the simulator may want the cores."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
_lock, _limit, _users = threading.Lock(), ExitStack(), list[None]()


@contextmanager
def single_threaded() -> Iterator[None]:
    """The limit holds for the whole process, so only the last thread to leave may lift it."""
    with _lock:
        if not _users:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users.append(None)
    try:
        with np.errstate(all="ignore"):  # trial points overflow by design, and results are tested for it
            yield
    finally:
        with _lock:
            _users.pop()
            if not _users:
                _limit.close()
