"""Stored runs must never be mixed with those of another model, or of another grid."""

import shutil
from functools import partial

import decay as d
import numpy as np
import pytest
from decay import T, decay
from line import DATA, PROBLEM, REPEATS, Recorded, X, assert_line, assert_posterior, line, run

import recon_kit as rk


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return run(decay, d.PROBLEM, tmp_path_factory.mktemp("decay") / "runs.jsonl").journal.path


@pytest.fixture
def study(finished, path):
    return rk.Study(d.PROBLEM, shutil.copy(finished, path))


def check(study, model):
    """The calls of the check alone."""
    model = Recorded(model)
    study.run(model, len(study.journal), progress=False)
    return model.calls


def test_an_unchanged_model_costs_a_few_calls_on_all_sides_of_the_best_run(study):
    stored = study.journal.path.read_bytes()
    calls = check(study, decay)
    assert len(calls) in REPEATS
    for name, (mean, _) in d.MOMENTS.items():
        values = [params[name] for params in calls]
        assert min(values) < mean < max(values)
    assert study.journal.path.read_bytes() == stored


@pytest.mark.parametrize("name", ["a", "tau"])
@pytest.mark.parametrize("side", [-1, 1])
def test_an_edit_on_one_side_of_the_posterior_is_refused(study, name, side):
    def edited(p):
        return decay(p) * (1.1 if side * (p[name] - d.MOMENTS[name][0]) > 0 else 1)

    with pytest.raises(ValueError, match="model has changed"):
        check(study, edited)


def test_an_edit_for_tau_above_2_is_refused(study):
    with pytest.raises(ValueError, match="model has changed"):
        check(study, lambda p: decay(p) * (1.1 if p["tau"] > 2 else 1))


def test_other_rounding_is_no_edit(study):
    assert len(check(study, lambda p: np.exp(-T / p["tau"]) * p["a"] * (1 + 1e-15))) in REPEATS


@pytest.mark.parametrize("seed", range(3))
def test_a_gain_far_below_the_noise_of_2000_values_is_refused(seed):
    rng = np.random.default_rng(seed)
    t = np.linspace(0, 10, 2000)
    gain = np.ones(1)

    def model(p):
        return gain * decay(p, t) + rng.normal(0, 0.05 * 0.03, 2000)

    data = decay({"a": 2, "tau": 3}, t) + rng.normal(0, 0.03, 2000)
    study = run(model, rk.Problem(d.BOUNDS, data, rk.Gaussian(0.03)), budget=30, seed=seed)
    assert len(check(study, model)) <= 12
    gain += 0.003
    with pytest.raises(ValueError, match="model has changed"):
        check(study, model)


def test_a_crowd_of_runs_that_differ_only_by_noise_hides_no_edit():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 2000)

    def model(p, offset=0):
        return p["a"] + offset + p["b"] * x + rng.normal(0, 0.005, 2000)

    study = rk.Study(PROBLEM.replace(data=1 + 2 * x, x=x), None)
    for a, b in [*rng.normal([1, 2], 1e-4, (30, 2)), *rng.uniform(0, 5, (5, 2))]:
        study.add({"a": a, "b": b}, model({"a": a, "b": b}))
    check(study, model)
    with pytest.raises(ValueError, match="model has changed"):
        check(study, partial(model, offset=0.5 * 0.00447))  # half an sd of a


@pytest.mark.parametrize("seed", range(3))
def test_runs_further_out_average_the_noise_when_few_lie_in_the_posterior(seed):
    """The stored noise of the 4 runs inside hides half an sd, however often they are repeated."""
    rng = np.random.default_rng(seed)

    def model(p, offset=0):
        return line(p) + offset + rng.normal(0, 0.03, 21)

    study = rk.Study(PROBLEM, None)
    for a, b in [*rng.normal([1, 2], 0.03, (4, 2)), *rng.uniform([1.2, 2.2], 3, (36, 2))]:
        study.add({"a": a, "b": b}, model({"a": a, "b": b}))
    check(study, model)
    with pytest.raises(ValueError, match="model has changed"):
        check(study, partial(model, offset=0.5 * 0.1 / np.sqrt(21)))  # half an sd of a, with b held


@pytest.mark.parametrize("shared", [0, 0.1])
def test_noise_is_told_from_an_edit_of_half_an_sd(shared):
    """LINE's a has an sd of 0.042. Its runs are imported, so that many seeds cost little."""
    for seed in range(10):
        rng = np.random.default_rng(seed)

        def model(p, offset=0, rng=rng):
            return line(p) + offset + rng.normal(0, 0.005, 21) + rng.normal(0, shared * 0.042)

        study = rk.Study(PROBLEM, None)
        for a, b in rng.normal([1, 2], [0.04, 0.07], (20, 2)):
            study.add({"a": a, "b": b}, model({"a": a, "b": b}))
        check(study, model)
        with pytest.raises(ValueError, match="model has changed"):
            check(study, partial(model, offset=0.021))


def test_a_model_that_fails_by_chance_passes_and_a_broken_one_does_not(study):
    failures = iter([1, 1])
    assert 3 <= len(check(study, lambda p: 1 / 0 if next(failures, 0) else decay(p))) <= max(REPEATS)
    with pytest.raises(ZeroDivisionError):
        check(study, lambda p: 1 / 0)


def test_repeats_are_shown_counted_and_stoppable(study):
    seen = []
    study.run(decay, 1, progress=seen.append)
    count = seen[-1].repeats
    assert count in REPEATS
    assert [status.repeats for status in seen] == list(range(count + 1))
    assert [status.stage == "checking the model" for status in seen] == [True] * count + [False]
    assert seen[-1].calls == len(study.runs)
    model = Recorded(lambda p: study.stop() or decay(p) + p["a"])
    study.run(model, 200, progress=False)
    assert len(model.calls) == 1


def test_an_edit_is_seen_through_observe():
    def model(p, gain=1):
        return {"curve": gain * line(p), "seconds": np.random.default_rng().random()}

    data = rk.Dataset(DATA, rk.Gaussian(0.1), observe=lambda f, p: p["k"] * f["curve"], parameters={"k": (0.9, 1.1)})
    study = run(model, rk.Problem({"a": (0, 5), "b": (0, 5)}, data), budget=8)
    assert len(check(study, model)) in REPEATS
    with pytest.raises(ValueError, match="model has changed"):
        check(study, partial(model, gain=1.01))


# Data on another grid

STRETCHED = d.PROBLEM.replace(x=1.05 * T)


def test_a_stretched_x_is_not_converged_until_a_call_confirms_the_runs(study):
    for other in (study.reuse(STRETCHED), rk.Study(STRETCHED, study.journal.path)):
        assert not other.done
        assert other.posterior(500).checks.verdict["stored runs"] == "fail"
        assert "other x" in repr(other)
    with pytest.raises(ValueError, match="model has changed"):
        other.run(partial(decay, t=1.05 * T), 200, progress=False, verify=False)
    assert not other.done
    other.run(decay, 200, progress=False)  # x was only a label
    assert_posterior(rk.Study(STRETCHED, study.journal.path).posterior(), d.MOMENTS)
    assert rk.Study(d.PROBLEM, study.journal.path).done


def test_ask_and_tell_confirm_a_stretched_x(study):
    other = study.reuse(STRETCHED)
    count = len(other.runs)
    (job,) = other.ask(4)
    with pytest.raises(ValueError, match="other x"):
        other.add({"a": 1, "tau": 1}, T)
    other.tell(job.id, decay(job.params, 1.05 * T))
    (job,) = other.ask()
    with pytest.raises(ValueError, match="model has changed"):
        other.tell(job.id, decay(job.params, 1.05 * T))
    restarted = rk.Study(STRETCHED, study.journal.path)
    restarted.tell(job.id, decay(job.params))
    assert other.done
    assert len(other.runs) == count


@pytest.mark.parametrize("x", [X, X * (1 + 1e-15), None])
def test_new_values_on_the_same_grid_cost_no_call(x):
    assert_line(run().reuse(PROBLEM.replace(data=DATA + 1e-9, x=x)).posterior())
