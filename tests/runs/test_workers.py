import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psutil
import pytest
from distributed import Client
from line import run
from processes import ended, eventually, local_cluster, pids_in, posix
from threadpoolctl import ThreadpoolController

from recon_kit.problem.numerics import single_threaded
from recon_kit.runs.workers import Pool


def open_pool(*arguments):
    return closing(Pool(*arguments))


def run_all(pool, points):
    outcomes = []
    for id, x in enumerate(points):
        if pool.busy == pool.size:
            outcomes += pool.collect(60)
        pool.submit(id, {"x": x})
    while pool.busy:
        batch = list(pool.collect(60))
        assert batch
        outcomes += batch
    return [outcome for _, outcome in sorted(outcomes)]


@pytest.fixture(scope="module")
def client():
    with local_cluster() as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(params=["here", "loky", "threads", "processes", "dask"])
def backend(request):
    """The arguments `workers` and `executor` for each way to run a model."""
    if request.param == "threads":
        with ThreadPoolExecutor(1) as executor:
            yield 3, executor
    elif request.param == "processes":
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            yield 3, executor
    elif request.param == "dask":
        yield 3, request.getfixturevalue("client").get_executor()
    else:
        yield (1 if request.param == "here" else 2), None


def test_results_and_failures_on_every_backend(backend):
    buffer = np.zeros(2)

    class Diverged(Exception):
        def __init__(self, step, residual):
            super().__init__(f"step {step}\nresidual {residual}")

    def simulator(p):
        x = p.pop("x")
        if x == 3:
            sys.exit(7)
        if x == 5:
            raise Diverged(1, 2)
        buffer[:] = x, 1 / x
        return buffer

    with open_pool(simulator, *backend, None) as pool:
        outcomes = run_all(pool, [1, 2, 4, 0, 3, 5, 8])
        assert not list(pool.collect())
    assert [o.output.tolist() for o in outcomes if not o.reason] == [[x, 1 / x] for x in (1, 2, 4, 8)]
    assert [o.reason for o in outcomes[3:6]] == [
        "ZeroDivisionError: division by zero",
        "SystemExit: 7",
        "Diverged: step 1 residual 2",
    ]
    assert isinstance(outcomes[3].error, ZeroDivisionError)
    for failure in outcomes[3:6]:
        assert "in simulator" in "".join(traceback.format_exception(failure.error))
    if executor := backend[1]:
        assert executor.submit(abs, -1).result() == 1


def test_an_interrupt_in_this_process_propagates():
    def model(p):
        raise KeyboardInterrupt

    with open_pool(model, 1, None, None) as pool:
        with pytest.raises(KeyboardInterrupt):
            pool.submit(0, {})
        assert not list(pool.collect(0))


def test_an_outcome_stays_until_it_is_dealt_with():
    release = threading.Event()
    with ThreadPoolExecutor(1) as executor, open_pool(lambda p: p["x"] or release.wait(30), 2, executor) as pool:
        pool.submit(0, {"x": 5})
        pool.submit(1, {"x": 0})
        next(pool.collect())  # as if interrupted
        assert [(id, o.output) for id, o in pool.collect(0)] == [(0, 5)]
        assert not list(pool.collect(0))
        release.set()


def test_a_cancelled_call_fails():
    release = threading.Event()
    with ThreadPoolExecutor(1) as executor, open_pool(dict, 1, executor) as pool:
        executor.submit(release.wait, 30)
        pool.submit(0, {})
        threading.Timer(0.1, executor.shutdown, [False], {"cancel_futures": True}).start()
        assert [o.reason for _, o in pool.collect()] == ["cancelled by the executor"]
        release.set()


def test_an_endless_timeout_and_a_worker_without_scipy():
    def model(p):
        import recon_kit as rk

        return rk.Output("scipy" in sys.modules)

    with open_pool(model, 1, None, np.inf) as pool:
        assert run_all(pool, [0])[0].output.values is False


@posix
@pytest.mark.parametrize(("x", "reason"), [(1, "timed out after 1 s"), (2, "worker crashed")])
def test_a_hung_or_crashed_worker_is_replaced_and_its_children_end(tmp_path, x, reason):
    def model(p):
        if p["x"]:
            os.system(f"sleep 600 & echo $! {os.getpid()} > '{tmp_path}/pids'")
            time.sleep(60) if p["x"] == 1 else ctypes.string_at(0)
        return 0

    with open_pool(model, 2, None, 1) as pool:
        assert [o.reason for o in run_all(pool, [x, 0])] == [reason, ""]
        assert eventually(lambda: all(map(ended, pids_in(tmp_path / "pids"))))
        assert [o.output for o in run_all(pool, [0, 0])] == [0, 0]


@posix
def test_workers_ignore_interrupts_and_end_with_the_pool():
    def model(p):
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(p["x"])
        return os.getpid()

    with open_pool(model, 1, None, 60) as pool:
        (outcome,) = run_all(pool, [0.01])
        pool.submit(1, {"x": 50})
        assert list(pool.collect(0)) == list(pool.collect(0.05)) == []
    assert outcome.output != os.getpid()
    assert ended(outcome.output)


@posix
def test_workers_do_not_outlive_a_killed_parent(tmp_path):
    script = """
import os
from recon_kit.runs.workers import Pool
def model(p):
    os.system(f"sleep 600 & echo $! {os.getpid()} > pids")
    sum(range(10**10))  # holds the GIL
pool = Pool(model, 1, None, 60)
pool.submit(0, {})
list(pool.collect())
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.DEVNULL) as parent:
        pids = pids_in(tmp_path / "pids")
        parent.kill()
    assert eventually(lambda: all(map(ended, pids)))


def test_start_up_is_not_timed_and_the_model_keeps_its_state():
    class SlowToLoad:
        def __reduce__(self):
            return time.sleep, (1,)

    def model(p, rng=np.random.default_rng(0), library=SlowToLoad()):  # noqa: B008
        return rng.random()

    with open_pool(model, 1, None, 0.5) as pool:
        assert [o.output for o in run_all(pool, [0, 0])] == np.random.default_rng(0).random(2).tolist()


def test_a_worker_keeps_a_large_table_between_calls():
    def model(p, table=[]):  # noqa: B006
        table[:] = table or [np.ones(45_000_000)]  # 360 MB
        time.sleep(p["x"])  # loky weighs a worker once a second
        return os.getpid()

    with open_pool(model, 1, None, 60) as pool:
        first, second = run_all(pool, [1.1, 0])
    assert first.output == second.output is not None


def test_the_blas_limit_is_lifted_when_threads_overlap():
    entered, release = threading.Event(), threading.Event()

    @single_threaded()
    def algebra():
        entered.set()
        release.wait(30)

    blas = ThreadpoolController().select(user_api="blas")
    with blas.limit(limits=2), ThreadPoolExecutor(1) as executor:
        before = blas.info()
        with single_threaded():
            assert all(library["num_threads"] == 1 for library in blas.info())
            executor.submit(algebra)
            assert entered.wait(30)
        release.set()
        executor.shutdown()
        assert blas.info() == before


def test_bad_arguments_fail_at_once():
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"cannot be pickled.*_thread\.lock"):
        run(lambda p: lock.locked(), workers=2)
    for cause, value in [("model", 4), ("workers", 0), ("timeout", 0), ("executor", 4)]:
        with pytest.raises((TypeError, ValueError), match=cause):
            run(**{cause: value})


def test_dask_does_not_merge_equal_calls(client):
    with open_pool(lambda p: os.urandom(8), 3, client, None) as pool:
        assert len({o.output for o in run_all(pool, [1, 1, 1])}) == 3


def test_time_in_the_queue_of_a_cluster_is_not_timed(client):
    blocker = client.submit(time.sleep, 1, pure=False)
    with open_pool(lambda p: time.sleep(p["x"]), 3, client, 0.5) as pool:
        assert [o.reason for o in run_all(pool, [0, 20, 0])] == ["", "timed out after 0.5 s", ""]
    blocker.result()


def test_killing_a_dask_worker_loses_nothing(client, tmp_path):
    def model(p):
        if not (tmp_path / "pid").exists():
            (tmp_path / "pid").write_text(f"{os.getpid()}\n")
            time.sleep(60)
        return 2 * p["x"]

    with open_pool(model, 1, client.get_executor(), None) as pool:
        pool.submit(0, {"x": 21})
        psutil.Process(*pids_in(tmp_path / "pid")).kill()
        assert [(o.output, o.reason) for _, o in pool.collect(60)] == [(42, "")]


def test_dask_repeats_a_run_instead_of_recalling_it(client):
    outputs = set()
    with open_pool(lambda p: os.urandom(8), 1, client, None) as pool:
        for _ in range(10):
            pool.submit(0, {"x": 1.0})
            outputs.add(dict(pool.collect())[0].output)
    assert len(outputs) == 10
