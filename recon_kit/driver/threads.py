"""One BLAS thread for our own algebra: its matrices are small, and the simulator may want the cores."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
_limiting = threading.Lock()


@contextmanager
def single_threaded() -> Iterator[None]:
    """The first thread to enter sets the limit and lifts it: threadpoolctl ignores any other."""
    with ExitStack() as stack, np.errstate(all="ignore"):  # trial points overflow by design, and results are tested
        if _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            stack.enter_context(_controller().limit(limits=1, user_api="blas"))
        yield
