"""Simulators as they really are: noisy, failing, edited, interrupted and run elsewhere."""

import errno
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import decay as d
import numpy as np
import psutil
import pytest
from benchmarks import simulators
from benchmarks.suite import is_right
from distributed import Client
from line import (
    BOUNDS,
    DATA,
    MOMENTS,
    PROBLEM,
    Recorded,
    X,
    assert_line,
    assert_posterior,
    cautions,
    line,
    quadrature,
    run,
    total,
)
from processes import local_cluster, posix
from scipy import stats

import recon_kit as rk


def noisy(seed=0, model=line):
    rng = np.random.default_rng(seed)
    return lambda p: model(p) + rng.normal(0, 0.01, 21)


def at_call(number, mishap):
    """LINE, but for one call."""
    calls = itertools.count(1)
    return lambda p: mishap(p) if next(calls) == number else line(p)


def interrupt(p):
    raise KeyboardInterrupt


def statuses(path):
    return list(rk.Study(PROBLEM, path).runs.status)


# Awkward outputs


def test_a_reused_buffer():
    buffer = np.empty(21)
    assert_line(run(lambda p: np.add(p["a"], p["b"] * X, out=buffer)).posterior())


def test_a_model_that_changes_its_input():
    assert_line(run(lambda p: p.pop("a") + p.pop("b") * X).posterior())


@pytest.mark.parametrize("coarsen", [lambda f: f.round(4), np.float32, list], ids=["round", "single", "list"])
def test_coarse_outputs(coarsen, path):
    assert_line(run(lambda p: coarsen(line(p)), journal=path).posterior())
    assert_line(run(lambda p: coarsen(line(p)), journal=path).posterior())


@pytest.mark.parametrize("seed", range(3))
def test_simulator_noise_is_estimated_and_shown(seed):
    study = run(noisy(seed), seed=seed)
    assert len(study.runs) < 150  # it stops by itself
    post = study.posterior()
    assert_posterior(post)
    assert post.simulator_noise == pytest.approx(0.1, rel=0.3)
    assert "simulator's own noise" in repr(post)


# Failures


@pytest.mark.parametrize("seed", range(5))
def test_failures_are_recorded_and_avoided(seed):
    rng = np.random.default_rng(seed)

    def model(p):
        if p["b"] > 4 or rng.random() < 0.05:
            raise RuntimeError("no mesh")
        return line(p) * (np.nan if p["a"] > 3 else 1)

    study = run(model, seed=seed)
    assert_line(study.posterior())
    doomed = study.runs.query("a > 3 or b > 4")
    assert 1 <= len(doomed) <= 8
    assert (doomed.status == "failed").all()
    assert doomed.reason.str.contains("NaN|RuntimeError: no mesh").all()


@pytest.mark.parametrize("flag", [np.full(21, 1e30), 1e30, np.full(21, -9999), np.full(21, np.inf)])
def test_a_sentinel_is_a_failure(flag):
    study = run(lambda p: flag if p["a"] > 3 else line(p))
    assert_line(study.posterior())
    assert set(study.runs.query("a > 3").status) == {"failed"}


def test_nan_where_the_data_are_missing_is_no_failure():
    hole = np.where(X == 0.5, np.nan, 0)
    study = run(lambda p: line(p) + hole, PROBLEM.replace(data=DATA + hole))
    assert set(study.runs.status) == {"ok"}
    assert_posterior(study.posterior())


def test_a_short_output_of_a_solver_that_gave_up_is_a_failure():
    study = run(at_call(3, lambda p: line(p)[:9]))
    assert "(9,)" in study.runs.reason[2]
    assert_line(study.posterior())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("fails", [lambda p: p["a"] > 1, lambda p: abs(p["b"] - 2) < 0.05], ids=["half", "core"])
def test_a_model_that_fails_inside_the_posterior_is_not_converged(fails, seed):
    study = run(lambda p: line(p) * (np.nan if fails(p) else 1), seed=seed)
    post = study.posterior()
    assert not post.converged, post
    assert post.checks.verdict["failed runs"] == "fail"
    assert len(study.runs) < 100


@pytest.mark.parametrize("mistake", [lambda p: p["typo"], lambda p: 1 / 0, lambda p: None])
def test_a_broken_model_stops_early_and_the_mended_one_goes_on(mistake, path):
    model = Recorded(mistake)
    with pytest.raises((KeyError, ZeroDivisionError, TypeError)) as caught:
        run(model, journal=path)
    assert len(model.calls) <= 8
    frames = [frame.name for frame in traceback.extract_tb(caught.value.__traceback__)]
    assert frames[-1] == "<lambda>" or "return statement" in str(caught.value)
    assert_line(run(journal=path).posterior())


# Workers


@posix
def test_hangs_exits_and_crashes_fail_only_their_own_runs(tmp_path):
    doomed = {r.params["a"]: how for r, how in zip(rk.Study(PROBLEM, tmp_path / "runs").ask(3), "hxs")}

    def model(p):
        if (how := doomed.get(p["a"])) == "x":
            sys.exit(3)
        if how:
            (tmp_path / f"{subprocess.Popen(['sleep', '60']).pid}.child").touch()
            time.sleep(60) if how == "h" else os.kill(os.getpid(), signal.SIGSEGV)
        return p["a"] + p["b"] * X

    study = run(model, journal=tmp_path / "runs", workers=2, timeout=2)
    assert list(study.runs.reason[:3]) == ["timed out after 2 s", "SystemExit: 3", "worker crashed"]
    assert_line(study.posterior())
    children = {int(file.stem) for file in tmp_path.glob("*.child")}
    living = {p.pid for p in psutil.process_iter(["status"]) if p.info["status"] != psutil.STATUS_ZOMBIE}
    assert len(children) == 2
    assert not children & living


def test_a_closure_runs_on_two_workers(path):
    cell = {"__name__": "__main__", "x": X}
    exec("def scaled(k): return lambda p: k * (p['a'] + p['b'] * x)", cell)
    study = run(cell["scaled"](1.0), journal=path, workers=2)
    assert_line(study.posterior())
    assert set(statuses(path)) == {"ok"}


def test_a_closure_that_cannot_be_pickled_fails_at_once(path):
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"cannot be pickled.*lock"):
        run(lambda p: lock and line(p), journal=path, workers=2)
    assert statuses(path) == []


def test_a_dask_cluster():
    with local_cluster(threads=2) as cluster, Client(cluster) as client:
        study = run(lambda p: p["a"] + p["b"] * X, executor=client, workers=3)
        assert client.submit(abs, -1).result() == 1  # still open
    assert set(study.runs.status) == {"ok"}
    assert_line(study.posterior())


@pytest.mark.parametrize("budget", [5, 150])
def test_many_workers_keep_the_budget_and_repeat_no_point(budget):
    with ThreadPoolExecutor(8) as executor:
        study = run(lambda p: time.sleep(0.05) or line(p), budget=budget, executor=executor, workers=8)
    assert 5 <= len(study.runs) <= min(budget, 40)
    assert not study.runs.duplicated(["a", "b"]).any()
    assert study.runs.duration.min() >= 0.05


# By hand


def test_ask_and_tell_out_of_order_and_across_restarts(path):
    for _ in range(15):
        if (study := rk.Study(PROBLEM, path)).done:
            break
        study.ask(4 - len(study.pending))
        later = rk.Study(PROBLEM, path)
        for job in later.pending[:0:-1]:  # the oldest never comes back
            later.tell(job.id, line(job.params))
    assert study.done
    assert [job.id for job in study.pending] == [0]
    assert not study.runs.duplicated(["a", "b"]).any()
    assert_line(study.posterior())


def test_run_takes_up_what_was_asked_for(path):
    asked, model = rk.Study(PROBLEM, path).ask(2), Recorded()
    assert not run(model, journal=path).pending
    assert model.calls[:2] == [job.params for job in asked]


def test_bad_or_late_answers_lose_nothing():
    study = rk.Study(PROBLEM, None)
    (job,) = study.ask()
    for id, output, cause in [(job.id, X[:5], "shape"), (99, X, "99"), (job.id, "done", "numbers")]:
        with pytest.raises((ValueError, TypeError), match=cause):
            study.tell(id, output)
    study.fail(job.id, "queue limit")
    assert list(study.runs.reason) == ["queue limit"]
    study.tell(job.id, line(job.params))
    study.tell(job.id, line(job.params))
    with pytest.raises(ValueError, match="different result"):
        study.tell(job.id, X)
    assert list(study.runs.status) == ["ok"]
    assert study.best == job.params


@pytest.mark.parametrize(
    "points",
    [
        [(1, 2)] * 6 + [(3, 1), (3, 1), (2, 4)],
        list(itertools.product(range(6), repeat=2)),
        [(a, 2) for a in np.linspace(0, 5, 12)],
        [(a, a) for a in np.linspace(0, 5, 12)],
        [(-1, 2), (7, 7), (1, 9)],
    ],
    ids=["duplicates", "grid", "scan", "diagonal", "outside"],
)
def test_imported_runs(points):
    study, model = rk.Study(PROBLEM, None), Recorded()
    for a, b in points:
        study.add({"a": a, "b": b}, a + b * X)
    study.run(model, 200, progress=False, verify=False)
    new = [(p["a"], p["b"]) for p in model.calls]
    assert len(set(new) - set(points)) == len(new) < 25
    assert_line(study.posterior())


# Never losing a run


@posix
def test_a_kill_during_call_12_keeps_11_runs(path):
    script = """if True:
        import os, sys, line, recon_kit as rk
        example, calls = rk.examples.tutorial(), iter(range(11))
        model = lambda p: os.kill(os.getpid(), 9) if next(calls, None) is None else example.model(p)
        line.run(model, example.problem, sys.argv[1])
    """
    assert subprocess.run([sys.executable, "-c", script, path], cwd=Path(__file__).parents[1]).returncode == -9
    example = rk.examples.tutorial()
    before, model = rk.Study(example.problem, path).runs, Recorded(example.model)
    assert list(before.status) == ["ok"] * 11 + ["pending"]
    study = run(model, example.problem, path, budget=14)
    after = study.runs
    assert list(after.status) == ["ok"] * 14
    assert after.b1[:12].equals(before.b1)
    assert 2 <= study.status.repeats <= 7
    assert len(model.calls) == study.status.repeats + 3  # then runs 12 to 14


def test_an_interrupted_model_loses_nothing(path):
    study = rk.Study(PROBLEM, path)
    with pytest.raises(KeyboardInterrupt):
        study.run(at_call(5, interrupt), 50, progress=False)
    assert statuses(path) == ["ok"] * 4 + ["pending"]
    assert_line(study.run(line, 50, progress=False).posterior())
    assert set(statuses(path)) == {"ok"}


def test_an_interrupt_between_calls_loses_nothing(path):
    with pytest.raises(KeyboardInterrupt):
        rk.Study(PROBLEM, path).run(line, 50, progress=lambda status: status.calls == 3 and interrupt(status))
    assert statuses(path) == ["ok"] * 3


def test_stop_ends_a_run_that_can_be_resumed():
    study = rk.Study(PROBLEM, None)
    study.run(at_call(4, lambda p: study.stop() or line(p)), 50, progress=False)
    assert list(study.runs.status) == ["ok"] * 4
    assert_line(study.run(line, 50, progress=False).posterior())


def test_a_full_disk_raises_and_keeps_the_result(path, monkeypatch):
    def full(descriptor):
        os.ftruncate(descriptor, os.fstat(descriptor).st_size - 30)
        raise OSError(errno.ENOSPC, "No space left on device")

    study = rk.Study(PROBLEM, path)
    model = Recorded(at_call(4, lambda p: monkeypatch.setattr(os, "fsync", full) or line(p)))
    with pytest.raises(OSError, match="No space"):
        study.run(model, 50, progress=False)
    assert list(study.runs.status) == ["ok"] * 4
    monkeypatch.undo()
    study.run(model, 50, progress=False, verify=False)
    assert statuses(path) == ["ok"] * len(model.calls)


@pytest.mark.parametrize("share", [0.005, 0.3, 0.6, 0.999])
def test_a_cut_journal_goes_on(path, share):
    run(journal=path)
    kept = path.read_bytes()[: int(share * path.stat().st_size)]
    path.write_bytes(kept)
    assert_line(run(journal=path).posterior())
    assert path.read_bytes().startswith(kept[: kept.rfind(b"\n") + 1])


def test_damage_in_the_middle_names_the_line(path):
    run(journal=path)
    lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines[:4], lines[4][:30], *lines[5:]]))
    with pytest.raises(ValueError, match="line 5"):
        run(journal=path)


def test_a_journal_resaved_by_an_editor(path):
    count = len(run(journal=path, budget=5).runs)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n").rstrip())
    model = Recorded()
    study = run(model, journal=path, verify=False)
    assert_line(study.posterior())
    assert statuses(path) == ["ok"] * (count + len(model.calls))


# Budget, and the check for an edited model


def test_the_budget_caps_the_total_and_a_few_calls_are_repeated_outside_it(path):
    first, second, third = Recorded(), Recorded(), Recorded()
    assert not run(first, journal=path, budget=4).done
    assert len(run(second, journal=path, budget=4).runs) == len(first.calls) == 4
    assert 2 <= len(second.calls) <= 4
    assert all(first.calls.count(params) == second.calls.count(params) == 1 for params in second.calls)
    assert len(run(third, journal=path, budget=6, verify=False).runs) == 6
    assert len(third.calls) == 2


def test_a_finished_study_makes_no_new_call(path):
    count, model = len(run(journal=path).runs), Recorded()
    assert len(run(model, journal=path, verify=False).runs) == count
    assert not model.calls


@pytest.mark.parametrize(
    "option",
    [{"budget": 0}, {"budget": 2.5}, {"goal": "best"}, {"workers": 0}, {"timeout": -1}, {"seed": -1}],
)
def test_a_bad_option_is_named_before_any_call(option):
    model = Recorded()
    with pytest.raises(ValueError, match=next(iter(option))):
        run(model, **option)
    assert not model.calls


def test_new_data_are_fitted_from_the_stored_runs(path):
    run(journal=path)
    post = rk.Study(PROBLEM.replace(data=2 + X), path).posterior()
    assert post.map == pytest.approx({"a": 2, "b": 1}, abs=1e-3)
    assert [post["a"].std(), post["b"].std()] == pytest.approx([0.04213, 0.07208], rel=0.07)


@pytest.mark.parametrize("budget", [1, 3, 150])
@pytest.mark.parametrize(
    "edited",
    [lambda p: line(p) + 0.01, lambda p: p["a"] + p["b"] * X**2, lambda p: line(p) + 0.2 * (X == 1)],
    ids=["offset", "shape", "one channel"],
)
def test_an_edited_model_is_refused(path, edited, budget):
    run(journal=path, budget=budget)
    stored = path.read_bytes()
    with pytest.raises(ValueError, match=r"model has changed.*new journal"):
        run(edited, journal=path)
    assert path.read_bytes() == stored


@pytest.mark.parametrize("budget", [1, 2, 4, 7, 150])
def test_a_noisy_model_resumes_unless_it_is_edited(path, budget):
    run(noisy(1), journal=path, budget=budget)
    with pytest.raises(ValueError, match="model has changed"):
        run(noisy(2, lambda p: line(p) + 0.1), journal=path)
    assert_posterior(run(noisy(3), journal=path).posterior())


def test_other_names_or_shapes_are_refused_without_a_call(path):
    run(journal=path)
    for other in (PROBLEM.replace(parameters={"a": (0, 5), "c": (0, 5)}), rk.Problem(BOUNDS, DATA[:9])):
        with pytest.raises(ValueError, match="new journal"):
            rk.Study(other, path)


# Fixed parameters and derivatives


def test_fixed_parameters_reach_the_model_and_separate_the_runs(path):
    model = Recorded(lambda p: p["a"] + p["b"] * np.linspace(0, 1, p["n"]))
    post = run(model, PROBLEM.replace(parameters={"a": 1.0, "b": (0, 5), "n": 21}), path).posterior()
    assert list(post) == ["b"]
    assert_posterior(post, {"b": (2, 0.0373)})
    moved = run(model, PROBLEM.replace(parameters={"a": 1.2, "b": (0, 5), "n": 21}), path).posterior()
    assert_posterior(moved, {"b": (2 - 0.2 * X.sum() / (X @ X), 0.0373)})
    assert_posterior(run(model, PROBLEM.replace(parameters=BOUNDS | {"n": 21}), path).posterior(), MOMENTS)


@pytest.mark.parametrize("lognormal", [False, True])
@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("names", ["ab", "b"])
def test_jacobians(names, log, lognormal, path):
    def decay(p):
        return p["a"] * np.exp(-p["b"] * X)

    def model(p):
        slopes = {"a": decay(p) / p["a"], "b": -X * decay(p)}
        return rk.Output(decay(p), {name: slopes[name] for name in names})

    def log_joint(a, b):
        f = decay({"a": a, "b": b})
        terms = stats.lognorm.logpdf(data, 0.1, scale=f) if lognormal else stats.norm.logpdf(data, f, 0.1)
        prior = stats.loguniform(0.2, 8) if log else stats.uniform(0.2, 7.8)
        return total(terms) + prior.logpdf(a) + prior.logpdf(b)

    data, noise = decay({"a": 1, "b": 2}), (rk.LogNormal if lognormal else rk.Gaussian)(0.1)
    problem = rk.Problem(dict.fromkeys("ab", rk.Parameter(0.2, 8, log=log)), data, noise)
    study = run(model, problem, path)
    assert_posterior(rk.Study(problem, path).posterior(), *quadrature(log_joint, a=(0.6, 1.4), b=(0.8, 3.6)))
    assert len(study.runs) <= len(run(decay, problem).runs) + 2  # so few calls are nearly all search


def test_jacobians_save_most_calls_where_there_are_many_parameters():
    plain, sloped = (simulators.reconstruct("Gauss3", kind, seed=0) for kind in ("plain", "jacobian"))
    assert sloped["converged"]
    assert is_right(sloped["error"], sloped["tail_error"])
    assert sloped["calls"] < 0.7 * plain["calls"]


def test_jacobians_of_some_runs_and_of_a_fixed_parameter():
    calls = itertools.count()

    def model(p):
        return rk.Output(p["k"] * line(p), {"b": X, "k": line(p)}) if next(calls) % 2 else line(p)

    assert_line(run(model, PROBLEM.replace(parameters=BOUNDS | {"k": 1})).posterior())


def test_derivatives_that_are_nan_are_passed_over():
    assert_line(run(lambda p: rk.Output(line(p), {"a": np.ones(21), "b": X * np.nan}), budget=40).posterior())


@pytest.mark.parametrize("factor", [-1, 2])
def test_a_wrong_jacobian_is_named_and_set_aside(factor):
    post = run(lambda p: rk.Output(line(p), {"a": np.ones(21), "b": factor * X}), budget=40).posterior()
    assert_line(post)
    assert "derivatives by b, which were set aside" in cautions(post)["derivatives"]


def test_a_jacobian_that_was_wrong_for_40_runs_is_mended(path):
    def model(p, factor=1):
        f = d.decay(p)
        return rk.Output(f, {"a": np.exp(-d.T / p["tau"]), "tau": factor * f * d.T / p["tau"] ** 2})

    study = rk.Study(d.PROBLEM, path)
    for _ in range(10):
        for job in study.ask(4):
            study.tell(job.id, model(job.params, factor=2))
    post = run(model, d.PROBLEM, path, budget=60).posterior()
    assert_posterior(post, d.MOMENTS)
    assert "derivatives by tau, which were set aside" in cautions(post)["derivatives"]


@pytest.mark.parametrize(("jacobian", "cause"), [({"c": X}, "'c'"), ({"b": X[:4]}, "derivative by b")])
def test_a_jacobian_that_does_not_fit_is_refused(jacobian, cause):
    with pytest.raises(ValueError, match=cause):
        run(lambda p: rk.Output(line(p), jacobian))
