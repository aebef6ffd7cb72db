"""What users take from a study: verdict, evidence, derived quantities, predictions and sensitivities."""

import subprocess
import sys

import numpy as np
import pytest
from benchmarks.suite import is_right, posterior_case, score
from line import (
    BOUNDS,
    DATA,
    DESIGN,
    PROBLEM,
    Recorded,
    X,
    assert_line,
    assert_posterior,
    by_study,
    least_squares,
    line,
    run,
)
from scipy import stats

import recon_kit as rk

COV = 0.01 * np.eye(21)
SPREAD = 0.01 * np.linalg.inv(DESIGN.T @ DESIGN)  # the covariance of a and b


@pytest.fixture(scope="module")
def post():
    return by_study(PROBLEM, line)


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    case, path = posterior_case("mgh17_noisy_0"), tmp_path_factory.mktemp("tutorial") / "runs.jsonl"
    return case, path, run(case.model, case.problem, path)


def test_evidence_summary_and_correlations(post):
    assert post.log_evidence == pytest.approx(21.22, abs=0.05)
    assert 0 < post.log_evidence_error < 0.05
    quantiles = post.summary().loc["b", ["2.5%", "16%", "median", "84%", "97.5%"]]
    assert list(quantiles) == pytest.approx(stats.norm.ppf([0.025, 0.16, 0.5, 0.84, 0.975], 2, 0.07208), abs=0.01)
    assert post.correlations().a.b == pytest.approx(SPREAD[0, 1] / (0.04213 * 0.07208), abs=0.02)


def test_a_posterior_is_frozen(post):
    with pytest.raises(ValueError, match="read-only"):
        post["a"][0] = 0
    with pytest.raises(AttributeError):
        post.log_evidence = 0


def test_compare_gives_the_exact_bayes_factor(post):
    through_one = by_study(PROBLEM.replace(parameters={"a": 1, "b": (0, 5)}), line)
    log_factor = least_squares(DATA, COV)[1] - least_squares(DATA - 1, COV, X[:, None])[1]
    table = rk.compare(free=post, fixed=through_one)
    assert list(table.index) == ["fixed", "free"]
    assert table.log_bayes_factor["free"] == pytest.approx(log_factor, abs=0.1)
    assert table.probability["fixed"] == pytest.approx(1 / (1 + np.exp(log_factor)), abs=0.005)
    assert table.equals(rk.compare({"free": post, "fixed": through_one}))


def test_compare_refuses_different_data(post):
    with pytest.raises(ValueError, match="different data"):
        rk.compare(post, by_study(PROBLEM.replace(data=2 + X), line))
    with pytest.raises(TypeError, match="two"):
        rk.compare(post)


def test_derive(post):
    more = post.derive(end=lambda p: p["a"] + p["b"], top=lambda p: max(p["end"], 0))
    assert_posterior(more, dict.fromkeys(["end", "top"], (3, np.sqrt(SPREAD.sum()))))
    assert more.map["end"] == pytest.approx(3, abs=1e-3)
    assert list(more.summary().index) == ["a", "b", "end", "top"]
    assert list(post) == ["a", "b"]
    with pytest.raises(ValueError, match="in use"):
        post.derive(a=lambda p: p["b"])


def test_derive_keeps_the_samples_apart_in_a_function_written_for_floats(post):
    more = post.derive(share=lambda p: p["a"] / np.sum([p["a"], p["b"]]))
    np.testing.assert_allclose(more["share"], post["a"] / (post["a"] + post["b"]))


def test_derive_with_a_method_that_only_floats_have(post):
    assert not post.derive(whole=lambda p: p["a"].is_integer())["whole"].any()


@pytest.mark.parametrize("level", [0.68, 0.95])
def test_predict(post, level):
    prediction, z = post.predict(level), stats.norm.ppf((1 + level) / 2) * np.array([[-1], [1]])
    sd = np.sqrt(np.diag(DESIGN @ SPREAD @ DESIGN.T))
    assert prediction.best == pytest.approx(DATA, abs=1e-3)
    assert prediction.residuals == pytest.approx(np.zeros(21), abs=0.01)
    assert np.array(prediction.band) == pytest.approx(DATA + z * sd, abs=0.008)
    assert np.array(prediction.predictive) == pytest.approx(DATA + z * np.hypot(sd, 0.1), abs=0.02)


def test_predict_fills_a_gap_in_the_data():
    prediction = by_study(PROBLEM.replace(data=np.where(X == 0.5, np.nan, DATA)), line).predict()
    assert prediction.best == pytest.approx(DATA, abs=1e-3)
    assert list(np.flatnonzero(np.isnan(prediction.residuals))) == [10]


def test_arviz_agrees_on_the_effective_sample_size(post):
    import arviz

    data = post.to_arviz()
    np.testing.assert_array_equal(np.sort(data.posterior["a"].values, axis=None), np.sort(post["a"]))
    assert float(arviz.ess(data)["a"]) > 0.6 * 8000


def test_modes_of_a_symmetric_model():
    problem = PROBLEM.replace(parameters={"a": (0, 5), "b": (-3, 3)})
    post = by_study(problem, lambda p: p["a"] + p["b"] ** 2 * X)
    assert post.converged
    assert [weight for weight, _ in post.modes] == pytest.approx([0.5, 0.5], abs=0.03)
    assert sorted(rows.b.mean() for _, rows in post.modes) == pytest.approx([-(2**0.5), 2**0.5], abs=0.01)


def test_reuse_with_new_data_priors_and_bounds():
    study, model = run(), Recorded()
    count, far = len(study.runs), rk.Problem({"a": (5, 10), "b": (0, 5)}, 7 + X, rk.Gaussian(0.1))
    tight = PROBLEM.replace(parameters=BOUNDS | {"b": rk.Parameter(0, 5, prior=stats.norm(2.2, 0.07208))})
    for problem, moments in [
        (PROBLEM.replace(data=2 + X), {"a": (2, 0.04213), "b": (1, 0.07208)}),
        (tight, {"b": (2.1, 0.07208 / np.sqrt(2))}),
        (far, {"a": (7, 0.04213), "b": (1, 0.07208)}),
    ]:
        other = study.reuse(problem).run(model, 100, progress=False, verify=False)
        assert_posterior(other.posterior(), moments)
    assert len(study.runs) == count + len(model.calls) <= 3 * count
    assert_line(study.posterior())
    with pytest.raises(ValueError, match="shape"):
        study.reuse(rk.Problem(BOUNDS, DATA[:5]))


def test_sample_on_a_surrogate():
    study = run()
    assert_line(rk.sample(PROBLEM, study.surrogate))
    wider = rk.sample(PROBLEM.replace(noise=rk.Gaussian(0.2)), study.surrogate)
    assert_posterior(wider, *least_squares(DATA, 4 * COV))
    assert wider.calls == len(study.runs)


def test_sample_on_a_model_of_floats():
    model = Recorded(lambda p: [float(p["a"])])
    post = rk.sample(rk.Problem({"a": (0, 5)}, [2], rk.Gaussian(0.1)), model, ess=2000)
    assert_posterior(post, {"a": (2, 0.1)}, -np.log(5))
    assert post.calls == len(model.calls)


def decay(p):
    return p["a"] * np.exp(-p["b"] * X)


DECAY = PROBLEM.replace(data=decay({"a": 3, "b": 2}))


def test_the_goal_map_is_cheaper_than_a_posterior_on_a_ridge():
    case = posterior_case("Rat43")
    calls = {}
    for goal in ("map", "posterior"):
        studies = [run(case.model, case.problem, seed=seed, goal=goal) for seed in range(3)]
        assert all(study.done for study in studies)
        calls[goal] = sum(len(study.runs) for study in studies)
    assert calls["map"] < calls["posterior"]


def test_the_goal_map_finds_the_optimum():
    study = run(decay, DECAY, goal="map")
    assert study.done
    assert np.sum((decay(study.best) - DECAY.data) ** 2) / 0.01 < 0.1
    assert len(study.runs) <= 15


def test_after_exploring_one_surrogate_serves_any_sample():
    study = run(decay, DECAY, goal="explore")
    assert study.done
    a, b = np.random.default_rng(0).uniform(0, 5, (2, 200))
    mean, sd = study.surrogate.predict({"a": a, "b": b}, return_std=True)
    errors = mean - decay({"a": a[:, None], "b": b[:, None]})
    assert errors.std() < 0.05
    assert np.mean(abs(errors) < 4 * sd + 1e-6) > 0.9
    for truth in ({"a": 1.5, "b": 1}, {"a": 4, "b": 3.5}):
        problem = DECAY.replace(data=decay(truth))
        exact = rk.sample(problem, decay, ess=8000, vectorized=True)
        moments = {name: (exact[name].mean(), exact[name].std()) for name in exact}
        assert_posterior(study.reuse(problem).posterior(8000), moments, exact.log_evidence)
    with pytest.raises(ValueError, match="b is outside"):
        study.surrogate.predict({"a": 1, "b": 6})


def ishigami(p):
    return np.sin(p["x"]) * (1 + 0.1 * p["z"] ** 4) + 7 * np.sin(p["y"]) ** 2


ISHIGAMI = rk.Problem(dict.fromkeys("xyz", (-np.pi, np.pi)), 3.0, rk.Gaussian(0.5))


def test_sobol_on_ishigami():
    x, y, xz = (1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0.08 * np.pi**8 / 225
    indices = rk.sobol(run(ishigami, ISHIGAMI, budget=400, goal="explore"))
    assert list(indices.first_order) == pytest.approx(np.array([x, y, 0]) / (x + y + xz), abs=0.02)
    assert list(indices.total_order) == pytest.approx(np.array([x + xz, y, xz]) / (x + y + xz), abs=0.02)


def test_sobol_of_a_whole_output_and_of_one_number():
    study = run(goal="explore")
    assert list(rk.sobol(study).total_order) == pytest.approx(np.array([21, X @ X]) / (21 + X @ X), abs=0.02)
    assert list(rk.sobol(study, lambda f: f[:, -1]).first_order) == pytest.approx([0.5, 0.5], abs=0.02)


def test_sobol_refuses_a_poor_surrogate_and_dependent_parameters():
    with pytest.raises(ValueError, match="explore"):
        rk.sobol(run(ishigami, ISHIGAMI, budget=20, goal="explore"))
    with pytest.raises(ValueError, match="independent"):
        rk.sobol(run(problem=PROBLEM.replace(constraints=[lambda p: p["a"] < p["b"]])))


def test_a_spent_budget_says_so_and_how_to_go_on(capsys):
    example = rk.examples.tutorial()
    study = rk.Study(example.problem, None).run(example.model, 15)
    assert "NOT CONVERGED" in capsys.readouterr().out
    post = study.posterior(ess=400)
    assert not study.done
    assert not post.converged
    assert repr(post).startswith("NOT CONVERGED after 15 calls")
    assert "more calls" in post.checks.remedy["surrogate error"]


def test_too_few_runs_for_any_posterior():
    with pytest.raises(RuntimeError, match="larger budget"):
        run(budget=2).posterior()


def test_the_tutorial_is_right_within_70_calls(tutorial):
    case, _, study = tutorial
    post = study.posterior(ess=20_000)
    assert post.converged, post
    assert len(study.runs) <= 70
    assert is_right(*score(case, post.samples))
    assert post.log_evidence == pytest.approx(case.reference["log_evidence"], abs=0.2)


def test_a_reopened_journal_gives_the_same_verdict(tutorial):
    case, path, study = tutorial
    reopened = rk.Study(case.problem, path)
    assert reopened.done
    assert reopened.best == study.best
    assert reopened.runs.cost.equals(study.runs.cost)
    assert reopened.posterior().checks.equals(study.posterior().checks)


def test_import_loads_no_plotting_or_widget_library():
    script = "import sys, recon_kit; recon_kit.Study; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "recon_kit" in loaded
    assert not {"matplotlib", "corner", "ipywidgets", "IPython", "distributed", "arviz"} & set(loaded)
    assert all(hasattr(rk, name) for name in rk.__all__)
