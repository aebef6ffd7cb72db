"""Linear algebra that stays small in memory and leaves the cores to the simulator."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, svd
from threadpoolctl import ThreadpoolController

from .arrays import Array

BLOCK_SIZE = 400_000  # numbers, which at 3 MB stay in the processor's cache
FEWEST_ROWS = 4  # with fewer, Python's own overhead would count

_controller = cache(ThreadpoolController)
_limiting = threading.Lock()


@contextmanager
def single_threaded() -> Iterator[None]:
    """One BLAS thread, as our matrices are small.

    The first thread to enter sets the limit and lifts it: threadpoolctl ignores any other.
    """
    with ExitStack() as stack, np.errstate(all="ignore"):  # trial points overflow by design, and results are tested
        if _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            stack.enter_context(_controller().limit(limits=1, user_api="blas"))
        yield


def in_blocks(function: Callable[..., Any], width: int, *arrays: Array) -> Any:
    """`function(*arrays)`, a few rows at a time, so that temporaries of `width` columns stay small."""
    step = max(FEWEST_ROWS, BLOCK_SIZE // width)
    if len(arrays[0]) <= step:
        return function(*arrays)
    parts = [function(*(array[i : i + step] for array in arrays)) for i in range(0, len(arrays[0]), step)]
    if isinstance(parts[0], tuple):
        return tuple(map(np.concatenate, zip(*parts)))
    return np.concatenate(parts)


def thin_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """LAPACK's fast SVD now and then fails to converge on nearly equal rows, where its slow one does."""
    try:
        return svd(matrix, full_matrices=False, check_finite=False)
    except LinAlgError:
        return svd(matrix, full_matrices=False, lapack_driver="gesvd")
