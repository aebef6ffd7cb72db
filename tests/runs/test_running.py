"""What a long run meets: failing regions, rivals, shared files, deaths, full disks and empty clusters."""

import errno
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import decay as d
import filelock
import numpy as np
import pytest
from distributed import Client
from line import PROBLEM, Recorded, X, assert_line, assert_posterior, line, run
from processes import ended, eventually, local_cluster, pids_in, posix

import recon_kit as rk
from recon_kit.runs import cluster, journal_file


def on_threads(workers, *arguments, **options):
    with ThreadPoolExecutor(workers) as executor:
        return run(*arguments, executor=executor, workers=workers, **options)


def start_script(body, *arguments):
    """A process that can import the tests' helpers."""
    return subprocess.Popen([sys.executable, "-c", f"if True:\n{body}", *arguments], cwd=Path(__file__).parents[1])


# Failures


@pytest.mark.parametrize("workers", [1, 2, 4, 8, 16, 32])
def test_quick_failures_in_half_of_the_box_do_not_condemn_a_slow_model(workers):
    finished = []

    def model(p):
        if p["tau"] < 1:
            raise RuntimeError("refused")
        time.sleep(0.02 * workers)
        finished.append(p)
        return d.decay(p)

    study = on_threads(workers, model, d.PROBLEM, budget=400)
    assert_posterior(study.posterior(), d.MOMENTS)
    assert (study.runs.status == "ok").sum() == len(finished) - study.status.repeats


@pytest.mark.parametrize("give_up", [lambda: 1 / 0, lambda: __import__("no_such_solver"), lambda: X[:3], lambda: None])
def test_a_call_under_way_vouches_for_the_model(give_up):
    study = rk.Study(PROBLEM, None)
    slow = study.ask(12)[0].params

    def model(p):
        return time.sleep(0.3) or line(p) if p == slow else give_up()

    with ThreadPoolExecutor(12) as executor:
        study.run(model, 12, executor=executor, workers=12, progress=False)
    assert list(study.runs.status) == ["ok"] + ["failed"] * 11


def test_later_failures_condemn_only_a_model_that_fails_where_it_worked():
    def study_with_16_pending():
        study = run(budget=3)
        return study, [job.params for job in study.ask(16)]

    study, doomed = study_with_16_pending()
    study.run(lambda p: 1 / 0 if p in doomed else line(p), 19, progress=False, verify=False)
    assert (study.status.failures, study.status.repeats) == (16, 1)
    study, _ = study_with_16_pending()
    with pytest.raises(ZeroDivisionError):
        study.run(lambda p: 1 / 0, 19, progress=False, verify=False)
    assert len(study.pending) == 1


def test_the_bar_counts_past_the_budget_and_says_what_is_missing(capsys):
    study = run(d.decay, d.PROBLEM, budget=5)
    study.run(d.decay, 3)
    last = capsys.readouterr().out.strip().split("\r")[-1]
    assert last.startswith("5/5 calls")
    assert "NOT CONVERGED" in last
    assert study.status.advice.split(".")[0] in last


def test_looking_does_not_change_what_is_asked():
    def points(look):
        study = rk.Study(d.PROBLEM, None)
        for _ in range(10):
            (job,) = study.ask()
            look(study)
            study.tell(job.id, d.decay(job.params))
            look(study)
        return study.runs[["a", "tau"]]

    assert points(lambda study: (repr(study), study.done, study.status, study.runs)).equals(points(lambda study: None))


# Two runs on one journal


@pytest.mark.parametrize("stored", [False, True])
def test_a_second_run_is_refused_while_the_first_goes_on(stored, path):
    first = rk.Study(PROBLEM, path if stored else None)
    second = Recorded()

    def model(p):
        with pytest.raises(RuntimeError, match=r"another run|already running"):
            (rk.Study(PROBLEM, path) if stored else first.reuse(PROBLEM)).run(second, 50, progress=False)
        return line(p)

    assert_line(first.run(model, 50, progress=False).posterior())
    assert not second.calls


# Files


def through_files(folder, how):
    """LINE by a solver that reads in.txt and writes out.txt, or prints."""

    def model(p):
        work = folder()
        values = " ".join(map(repr, line(p).tolist()))
        if how == "arguments":
            subprocess.run(["sh", "-c", f"echo {values} > out.txt; sleep 0.2"], cwd=work, check=True)
            return np.loadtxt(work / "out.txt")
        (work / "in.txt").write_text(values)
        if how == "stdout":
            return np.array(subprocess.check_output(["sh", "-c", "sleep 0.2; cat in.txt"], cwd=work).split(), float)
        time.sleep(0.2)
        (work / "out.txt").write_text((work / "in.txt").read_text())
        return np.loadtxt(work / "out.txt")

    return model


@posix
@pytest.mark.parametrize(
    ("how", "threads"), [("arguments", True), ("stdout", True), ("python", True), ("stdout", False)]
)
def test_parallel_calls_in_the_same_files_are_refused_and_not_stored(how, threads, tmp_path, path):
    model = through_files(lambda: tmp_path, how)
    rk.Study(PROBLEM, path).ask(2)
    with pytest.raises(RuntimeError, match=r"same file.*(in|out)\.txt.*Program"):
        on_threads(2, model, journal=path) if threads else run(model, journal=path, workers=2)
    study = rk.Study(PROBLEM, path)
    assert study.pending
    for stored in study.journal.finished:  # a worker may have been done before the other had started
        assert stored.values[""].values == pytest.approx(line(stored.params))


@posix
def test_folders_of_their_own_a_shared_table_and_a_shared_log_are_fine(tmp_path):
    np.savetxt(tmp_path / "table.txt", 0 * X)
    os.utime(tmp_path / "table.txt", (0, 0))

    def folder():
        (tmp_path / str(threading.get_ident())).mkdir(exist_ok=True)
        return tmp_path / str(threading.get_ident())

    def model(p):
        with (tmp_path / "log").open("a") as log:
            print(p, file=log)
        return through_files(folder, "stdout")(p) + np.loadtxt(tmp_path / "table.txt")

    assert list(on_threads(3, model, budget=6).runs.status) == ["ok"] * 6


# Deaths


@posix
@pytest.mark.parametrize(("pickles", "deaths", "reason"), [(True, 2, "worker crashed"), (False, 3, "process died")])
def test_a_point_that_kills_the_process_becomes_a_failed_run(pickles, deaths, reason, path):
    script = f"""
        import os, sys, threading, line
        lock = {"None" if pickles else "threading.Lock()"}
        doomed = {rk.Study(PROBLEM, None).ask()[0].params}
        line.run(lambda p: os.kill(os.getpid(), 9) if p == doomed else lock and 0 or line.line(p), journal=sys.argv[1])
    """
    assert [start_script(script, path).wait() for _ in range(deaths + 1)] == [-9] * deaths + [0]
    study = rk.Study(PROBLEM, path)
    assert reason in study.runs.reason[0]
    assert_line(study.posterior())


def test_interrupts_are_no_deaths(path):
    def interrupt(p):
        raise KeyboardInterrupt

    for _ in range(5):
        with pytest.raises(KeyboardInterrupt):
            run(interrupt, journal=path)
    assert set(run(journal=path).runs.status) == {"ok"}


@posix
@pytest.mark.parametrize("number", [signal.SIGTERM, 9])
def test_a_solver_ends_with_the_process_that_called_it(number, tmp_path):
    script = """
        import os, sys, line
        line.run(lambda p: os.system(f"sleep 600 & echo $! $$ > '{sys.argv[1]}'; wait"))
    """
    with start_script(script, tmp_path / "pids") as process:
        pids = pids_in(tmp_path / "pids")
        process.send_signal(number)
    assert process.returncode == -number
    assert eventually(lambda: all(map(ended, pids)))


# Disks and locks


@pytest.fixture
def limit_files():
    """Makes every write beyond a size fail, as on a full disk."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, before if size is None else (size, before[1]))
    resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_no_call_starts_unless_its_result_can_be_stored(path, limit_files):
    study = run(journal=path, budget=3)
    study.ask()
    stored = path.read_bytes()
    model = Recorded()
    limit_files(len(stored) + 300)  # room to ask, but not for a result
    with pytest.raises(OSError, match="cannot write to the journal"):
        study.run(model, 50, progress=False)
    limit_files(None)
    assert not model.calls
    assert path.read_bytes() == stored


def test_results_held_by_a_full_disk_are_saved_by_a_run_with_nothing_to_do(path, limit_files):
    study = rk.Study(PROBLEM, path)
    jobs = study.ask(3)
    together = threading.Barrier(3, lambda: limit_files(path.stat().st_size))

    def model(p):
        together.wait(30)
        time.sleep(0 if p == jobs[0].params else 0.2)
        return line(p)

    with ThreadPoolExecutor(3) as executor, pytest.raises(OSError, match="cannot write"):
        study.run(model, 3, executor=executor, workers=3, progress=False)
    limit_files(None)
    study.run(lambda p: 1 / 0, 3, progress=False, verify=False)
    assert list(rk.Study(PROBLEM, path).runs.status) == ["ok"] * 3


@pytest.mark.parametrize("number", [errno.EACCES, errno.EROFS, errno.ENOLCK])
def test_without_a_lock_a_journal_is_read_and_no_call_is_made(number, path, monkeypatch):
    run(journal=path)

    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    assert_line(rk.Study(PROBLEM, path).posterior())
    model = Recorded()
    with pytest.raises(OSError, match=f"cannot lock the journal.*{os.strerror(number)}.*copy"):
        run(model, journal=path)
    assert not model.calls


def test_a_stale_lock_delays_no_reader_and_ends_a_writer_with_its_name(path, monkeypatch):
    monkeypatch.setattr(journal_file, "LOCK_SECONDS", 0.1)
    (job,) = rk.Study(PROBLEM, path).ask()
    with filelock.FileLock(f"{path}.lock"):
        study = rk.Study(PROBLEM, path)
        with pytest.raises(TimeoutError, match=r"runs\.jsonl\.lock"):
            study.tell(job.id, line(job.params))
    study.ask()
    assert list(rk.Study(PROBLEM, path).runs.status) == ["ok", "pending"]


# Clusters


@pytest.mark.filterwarnings("ignore:The Dask cluster has no worker")
def test_a_cluster_that_loses_its_last_worker_says_so_and_stops(monkeypatch):
    monkeypatch.setattr(cluster, "POLL_SECONDS", 0.1)
    study = rk.Study(PROBLEM, None)
    with local_cluster() as machines, Client(machines) as client:

        def retire(status):
            machines.scale(0)
            assert eventually(lambda: not client.nthreads())

        monkeypatch.setattr(cluster, "RESTART_SECONDS", 0.5)
        with pytest.raises(RuntimeError, match="no worker left"):
            study.run(lambda p: p["a"] + p["b"] * X, 50, executor=client, progress=retire)
        assert list(study.runs.status) == ["ok", "pending"]

        monkeypatch.setattr(cluster, "RESTART_SECONDS", 1000)
        threading.Timer(1.5, study.stop).start()
        with pytest.warns(RuntimeWarning, match="no worker"):
            study.run(lambda p: p["a"] + p["b"] * X, 50, executor=client, progress=False)
    assert list(study.runs.status) == ["ok", "pending"]
