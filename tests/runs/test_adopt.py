import shutil

import numpy as np
import pytest
from line import BOUNDS, DATA, PROBLEM, REPEATS, Recorded, X, assert_posterior, least_squares, line, run

import recon_kit as rk

GROWN = PROBLEM.replace(parameters={"a": (0, 5), "slope": (0, 5), "c": (-2, 3)})
HOW = {"values": {"c": 0}, "renamed": {"b": "slope"}}


def parabola(p):
    return p["a"] + p["slope"] * X + p["c"] * X**2


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    path = tmp_path_factory.mktemp("old") / "old.jsonl"
    study = run(lambda p: rk.Output(line(p), {"b": X}), journal=path)
    study.fail(study.ask(2)[0].id, "no licence")
    return path


def test_runs_survive_a_new_and_a_renamed_parameter(old, path):
    with pytest.raises(ValueError, match=r"study\.adopt\("):
        rk.Study(GROWN, old)
    stored = old.read_bytes()
    before = rk.Study(PROBLEM, old).runs.query("status != 'pending'")
    study = rk.Study(GROWN, path).adopt(old, **HOW).adopt(old, **HOW)
    after = rk.Study(GROWN, path).runs
    assert after[["a", "slope", "reason"]].values.tolist() == before[["a", "b", "reason"]].values.tolist()
    assert set(after.c) == {0}
    assert all(run.descent is None for run in study.journal.runs)
    assert list(study.journal[0].jacobian) == ["slope"]
    assert old.read_bytes() == stored
    moments, _ = least_squares(DATA, 0.01 * np.eye(21), np.column_stack([X**0, X, X**2]))
    post = study.run(parabola, 150, progress=False).posterior()
    assert_posterior(post, dict(zip(["a", "slope", "c"], moments.values())))


@pytest.mark.parametrize("own_runs", [0, 10])
def test_a_wrong_value_is_caught_by_the_next_run(old, own_runs):
    study = rk.Study(GROWN, None)
    if own_runs:
        study.run(parabola, own_runs, progress=False)
    study.adopt(old, values={"c": 1.5}, renamed={"b": "slope"})
    with pytest.raises(ValueError, match="model has changed"):
        study.run(parabola, 150, progress=False)


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"renamed": {"b": "slope"}}, r"no \['c'\].*values="),
        ({"values": {"c": 0, "slope": 1}}, r"vary \['b'\]"),
        ({"values": {"c": 0}, "renamed": {"slope": "b"}}, "old names to new"),
        ({"values": {"c": 0}, "renamed": {"b": "slop"}}, "slop"),
        ({"values": {"c": 0}, "renamed": {"b": "a"}}, "same name"),
        ({**HOW, "values": {"c": 0, "a": 1}}, r"\['a'\] are not"),
        ({**HOW, "values": {"c": np.nan}}, "finite"),
    ],
)
def test_a_bad_translation_is_named_and_copies_nothing(old, path, how, cause):
    with pytest.raises(ValueError, match=cause):
        rk.Study(GROWN, path).adopt(old, **how)
    assert not path.exists()


def test_other_outputs_and_missing_journals_are_refused(old, path):
    with pytest.raises(ValueError, match="shape"):
        rk.Study(rk.Problem(BOUNDS, DATA[:5]), None).adopt(old)
    with pytest.raises(FileNotFoundError):
        rk.Study(PROBLEM, None).adopt(path)


def test_one_array_becomes_a_named_output():
    study = rk.Study(rk.Problem(BOUNDS, {"R": DATA}, rk.Gaussian(0.1)), None).adopt(run(), renamed={"": "R"})
    model = Recorded(lambda p: {"R": line(p), "T": 1 - line(p)})
    assert_posterior(study.run(model, 150, progress=False).posterior())
    assert len(model.calls) - study.status.repeats <= 3  # adopted runs bring no descents
    assert study.status.repeats in REPEATS


def test_runs_from_another_grid_await_confirmation(old, tmp_path):
    stretched = PROBLEM.replace(x=1.05 * X)
    assert rk.Study(stretched, None).adopt(shutil.copy(old, tmp_path)).status.stage == "not confirmed"
    with pytest.raises(ValueError, match="other x"):
        run(problem=stretched, budget=3).adopt(old)
