"""A coarse model saves fine calls, and whatever it does, the posterior is the fine model's."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from benchmarks import coarse as pairs
from decay import BOUNDS, DATA, MOMENTS, PROBLEM, T, decay
from line import Recorded, assert_posterior, quadrature, total
from scipy import optimize

import recon_kit as rk

COST = 0.03


def rough(p):
    """Implicit Euler steps of 0.5."""
    return p["a"] * (1 + 0.5 / p["tau"]) ** (-T / 0.5)


def run(model=decay, coarse=rough, journal=None, budget=60, problem=PROBLEM, **options):
    return rk.Study(problem, journal).run(model, budget, coarse=coarse, coarse_cost=COST, progress=False, **options)


def never(p):
    raise AssertionError("no call is needed")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return run(journal=tmp_path_factory.mktemp("coarse") / "runs.jsonl")


@pytest.fixture
def journal(finished, tmp_path):
    return shutil.copy(finished.journal.path, tmp_path)


def test_a_few_fine_calls_give_the_fine_posterior(finished):
    assert_posterior(finished.posterior(), MOMENTS)
    assert finished.status.calls <= len(BOUNDS) + 6


def test_the_displays_say_how_far_off_the_coarse_model_is(finished):
    fit = optimize.least_squares(lambda x: rough(dict(zip(BOUNDS, x))) - DATA, [2, 3]).x
    bias = max(abs(value - mean) / sd for value, (mean, sd) in zip(fit, MOMENTS.values()))
    post = finished.posterior()
    status = finished.status
    assert bias > 3
    assert post.coarse_bias == status.coarse_bias == pytest.approx(bias, rel=0.1)
    for shown in (post, status, finished):
        assert f"off by {post.coarse_bias:.1f} sd, in tau" in " ".join(str(shown).split())
    assert f"after {status.calls} fine and {status.coarse_calls} coarse calls" in str(post)


def test_a_bias_that_reorders_the_minima_does_not_prolong_the_search():
    """Among the fringes of a film, the coarse model fits about as badly at a false minimum as at the true one."""
    row = pairs.solve("thick_film", seed=1, alone=False)
    assert row["outcome"] == "right"
    assert row["cost"] < 25  # the fine model alone takes about 90


def test_the_table_of_runs_has_both_levels(finished):
    status = finished.status
    assert finished.runs.level.value_counts().to_dict() == {"coarse": status.coarse_calls, "fine": status.calls}
    assert np.allclose(finished.best_fit()[0], decay(finished.best))


def test_a_reopened_journal_says_the_same_without_either_model(finished, journal):
    study = rk.Study(PROBLEM, journal)
    assert study.done
    assert study.posterior().summary().equals(finished.posterior().summary())
    study.run(never, 60, verify=False, progress=False).run(never, 60, coarse=never, verify=False, progress=False)
    assert len(study.runs) == len(finished.runs)
    assert study.status.spent == finished.status.spent


@pytest.mark.parametrize("coarse", [rough, None])
def test_the_budget_counts_both_levels_and_a_study_resumes(coarse, tmp_path):
    fine, cheap = Recorded(decay), Recorded(rough)
    study = run(fine, cheap, tmp_path / "runs.jsonl", budget=4)
    assert 3 < len(fine.calls) + COST * len(cheap.calls) <= 4
    assert study.status.spent == pytest.approx(len(fine.calls) + COST * len(cheap.calls))
    assert not study.done
    study = run(coarse=coarse, journal=tmp_path / "runs.jsonl")
    assert_posterior(study.posterior(), MOMENTS)
    assert study.status.calls <= (8 if coarse else 16)


def test_an_edited_coarse_model_costs_no_fine_run(finished, journal):
    study = run(coarse=lambda p: 1.03 * rough(p), journal=journal)
    assert_posterior(study.posterior(), MOMENTS)
    assert study.status.calls <= finished.status.calls + 3
    assert study.status.coarse_calls > finished.status.coarse_calls + 10
    assert rk.Study(PROBLEM, journal).posterior().coarse_bias == study.status.coarse_bias


def test_an_edited_fine_model_is_refused(journal):
    with pytest.raises(ValueError, match="The model has changed"):
        run(rough, journal=journal)


def test_new_data_reuse_both_kinds_of_run(finished):
    data = DATA + 0.01
    problem = rk.Problem(BOUNDS, data, rk.Gaussian(0.03), x=T)
    moments, _ = quadrature(
        lambda a, tau: -total((decay({"a": a, "tau": tau}) - data) ** 2) / (2 * 0.03**2) - np.log(tau),
        a=(1.9, 2.1),
        tau=(2.8, 3.3),
    )
    study = rk.Study(problem, None).adopt(finished)
    study.run(decay, 60, coarse=rough, coarse_cost=COST, progress=False)
    assert_posterior(study.posterior(), moments)
    assert study.status.calls <= finished.status.calls + 3


@pytest.mark.parametrize("batch", [1, 4])
def test_ask_and_tell(batch):
    study = rk.Study(PROBLEM, None)
    models = {"fine": decay, "coarse": rough}
    while not study.done and len(study.journal) < 200:
        for asked in study.ask(batch, coarse_cost=COST):
            study.tell(asked.id, models[asked.level](asked.params))
    assert_posterior(study.posterior(), MOMENTS)
    assert study.status.calls <= 9
    assert [asked.level for asked in study.ask(2)] == ["fine", "fine"]


@pytest.mark.parametrize("threads", [False, True])
def test_workers_call_the_model_of_each_level(threads):
    times = T  # other processes cannot import this module

    def fine(p):
        return p["a"] * np.exp(-times / p["tau"])

    def coarse(p):
        return p["a"] * (1 + 0.5 / p["tau"]) ** (-times / 0.5)

    with ThreadPoolExecutor(3) as executor:
        study = run(fine, coarse, workers=3 if threads else 2, executor=executor if threads else None)
    assert_posterior(study.posterior(), MOMENTS)
    assert study.status.calls <= 10


def test_the_best_fit_is_the_fine_models():
    fit = optimize.least_squares(lambda x: decay(dict(zip(BOUNDS, x))) - DATA, [2, 3]).x
    study = run(goal="map")
    assert study.done
    for value, (name, (_, sd)) in zip(fit, MOMENTS.items()):
        assert study.best[name] == pytest.approx(value, abs=0.1 * sd)


def test_data_sets_with_an_observe_and_a_cheap_parameter():
    def in_parts(model):
        return lambda p: {"early": model(p)[:20], "late": model(p)[20:]}

    late = rk.Dataset(
        DATA[20:], rk.Gaussian(0.03), observe=lambda f, p: f["late"] + p["drift"], parameters={"drift": (-1, 1)}
    )
    problem = rk.Problem(BOUNDS, {"early": rk.Dataset(DATA[:20], rk.Gaussian(0.03)), "late": late})

    def log_joint(a, tau, drift):
        misses = decay({"a": a, "tau": tau}) + drift * (np.arange(40) >= 20) - DATA
        return -total(misses**2) / (2 * 0.03**2) - np.log(tau)

    moments, _ = quadrature(log_joint, 40, a=(1.9, 2.1), tau=(2.7, 3.3), drift=(-0.06, 0.06))
    study = run(in_parts(decay), in_parts(rough), problem=problem)
    assert_posterior(study.posterior(), moments)
    assert study.status.calls <= 8


def test_a_coarse_model_whose_error_jumps_about_still_saves_calls(calls_alone):
    def jumpy(p):
        return rough(p) + 0.004 * np.sin(1e4 * p["a"] + 3e3 * p["tau"] + T / 3)

    study = run(coarse=jumpy)
    assert_posterior(study.posterior(), MOMENTS)
    assert study.status.calls <= len(BOUNDS) + 6 < calls_alone


def test_a_feature_that_the_coarse_model_lacks_shapes_the_posterior():
    def kinked(p):
        return decay(p) + 0.3 * np.maximum(p["tau"] - 3, 0)

    moments, _ = quadrature(
        lambda a, tau: -total((kinked({"a": a, "tau": tau}) - DATA) ** 2) / (2 * 0.03**2) - np.log(tau),
        a=(1.9, 2.1),
        tau=(2.75, 3.25),
    )
    assert_posterior(run(kinked).posterior(), moments)


def test_a_monitor_counts_both_levels_against_its_budget():
    panel = rk.widgets.monitor(rk.Study(PROBLEM, None), decay, 3, coarse=rough, coarse_cost=COST)
    panel.start()
    assert panel.wait(120) and panel.state == "budget spent"
    assert f"{panel.study.status.spent:.1f} of a budget of 3" in repr(panel)
    panel.budget.value = 12
    panel.resume()
    assert panel.wait(120) and panel.state == "done"
    assert "The coarse model alone would have been off by" in repr(panel)


def broken(p):
    raise RuntimeError("no licence")


@pytest.fixture(scope="module")
def calls_alone():
    return run(coarse=None).status.calls


@pytest.mark.parametrize(
    ("coarse", "reason"),
    [
        (lambda p: np.ones(40), "varies about as much"),
        (lambda p: p["tau"] * np.sin(p["a"] * T), "varies about as much"),
        (lambda p: decay({**p, "tau": 3}), "the effect of tau|varies about as much"),
        (broken, "no licence"),
    ],
    ids=["constant", "unrelated", "blind to a parameter", "failing"],
)
def test_a_useless_coarse_model_is_dropped(coarse, reason, calls_alone):
    study = run(coarse=coarse)
    post = study.posterior()
    assert_posterior(post, MOMENTS)
    assert post.checks.evidence.str.contains(f"The coarse model was dropped.*(?:{reason})").any()
    assert "dropped" in str(study.status)
    assert study.status.spent <= 1.3 * calls_alone + 3


def test_a_coarse_model_of_another_shape_is_named_before_any_fine_call(tmp_path):
    with pytest.raises(ValueError, match="The coarse model's output does not suit"):
        run(never, lambda p: rough(p)[::2], tmp_path / "runs.jsonl")
    assert run(journal=tmp_path / "runs.jsonl").status.coarse_bias > 3


def test_a_broken_fine_model_raises_its_own_error():
    with pytest.raises(RuntimeError, match="no licence"):
        run(broken)


def either_side(p, tilt):
    return p["a"] * np.exp(-T / (1 + p["b"] ** 2)) + tilt * p["b"]


def only_right(p):
    if p["b"] < 0:
        raise ValueError("the mesh folds")
    return either_side(p, 0.0)


@pytest.mark.parametrize(
    ("tilt", "coarse"),
    [
        (0.02, lambda p: either_side(p, -0.02)),
        (0.0, lambda p: either_side(p, 0.0) + 0.1 * (p["b"] < 0)),
        (0.0, only_right),
    ],
    ids=["favours the wrong one", "hides one of two", "fails at one of two"],
)
def test_a_coarse_model_does_not_mislead_about_modes(tilt, coarse):
    data = either_side({"a": 2, "b": -1.3}, tilt)
    problem = rk.Problem({"a": (0, 5), "b": (-2.5, 3)}, data, rk.Gaussian(0.02))
    post = run(lambda p: either_side(p, tilt), coarse, problem=problem, budget=120).posterior()
    assert post.converged
    assert np.mean(post["b"] < 0) == pytest.approx(1 if tilt else 0.5, abs=0.04)
    assert np.median(post["b"][post["b"] < 0]) == pytest.approx(-1.3, abs=0.002)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coarse": "cheap"}, "coarse must be a function"),
        ({"coarse": never, "coarse_cost": 0}, "between 0 and 1"),
        ({"coarse": never, "coarse_cost": 20}, "between 0 and 1"),
        ({"coarse": never, "goal": "explore"}, "to explore, leave it out"),
    ],
)
def test_bad_options_are_refused_before_any_call(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rk.Study(PROBLEM, None).run(never, 10, **options)
