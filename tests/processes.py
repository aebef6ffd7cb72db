"""Waiting for other processes, for the tests that start some."""

import os
import time
from contextlib import suppress

import psutil
import pytest

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and process groups")


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def pids_in(path):
    assert eventually(lambda: path.exists() and path.read_text().endswith("\n"))
    return [int(word) for word in path.read_text().split()]


def local_cluster(n_workers=1, threads=1):
    from distributed import LocalCluster

    return LocalCluster(
        host="127.0.0.1",
        dashboard_address=None,
        n_workers=n_workers,
        threads_per_worker=threads,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
