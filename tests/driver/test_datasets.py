"""Several data sets and the cheap step, from the first call to the posterior."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from decay import BOUNDS as DECAY_BOUNDS, DATA as DECAY_DATA, MOMENTS as DECAY_MOMENTS, T, decay
from line import BOUNDS, DATA, DESIGN, Recorded, X, assert_line, assert_posterior, cautions, least_squares, line, run
from scipy import stats

import recon_kit as rk
from recon_kit.inference import Target

TRUTH = {"a": 2, "tau": 3}
GRID = np.linspace(-1, 11, 200)


def noise(sigma, shape, seed=0):
    return np.random.default_rng(seed).normal(0, sigma, shape)


def assert_as_exact(problem, model, post=None, vectorized=True):
    """The study's posterior is that of `sample` on the model itself."""
    exact = rk.sample(problem, model, ess=8000, vectorized=vectorized)
    assert exact.converged, exact
    post = post or run(model, problem).posterior(ess=8000)
    assert_posterior(post, {name: (exact[name].mean(), exact[name].std()) for name in exact}, exact.log_evidence)
    return post


def twice(p):
    return {"first": line(p), "second": line(p)}


def add_offset(f, p):
    return f["second"] + p["c"]


def with_offset(second=DATA + 0.7):
    """Linear in a, b and the cheap c."""
    datasets = {"first": DATA, "second": rk.Dataset(second, observe=add_offset, parameters={"c": (0, 5)})}
    return rk.Problem(BOUNDS, datasets, rk.Gaussian(0.1), x=X)


@cache
def offset_study():
    return run(twice, with_offset())


def test_outputs_of_any_shape_meet_the_data_of_their_names():
    def model(p):
        f = line(p)
        return {"one": f[0], "table": f[1:13].reshape(3, 4), "complex": f[13:17] + 1j * f[17:]}

    study = run(model, rk.Problem(BOUNDS, model({"a": 1, "b": 2}), rk.Gaussian(0.1)))
    post = study.posterior(ess=8000)
    assert_line(post)
    elsewhere = {"a": 1.1, "b": 1.9}
    for name, expected in model(elsewhere).items():
        assert study.surrogate.predict(elsewhere)[name] == pytest.approx(expected, abs=1e-6)
        assert post.predict(dataset=name).best == pytest.approx(model({"a": 1, "b": 2})[name], abs=1e-3)


def test_a_cheap_parameter_has_its_closed_form_and_never_reaches_the_model():
    model = Recorded(twice)
    post = run(model, with_offset()).posterior(ess=8000)
    design = np.block([[DESIGN, np.zeros((21, 1))], [DESIGN, np.ones((21, 1))]])
    assert_posterior(post, *least_squares(np.r_[DATA, DATA + 0.7], 0.01 * np.eye(42), design))
    assert all(call.keys() == {"a", "b"} for call in model.calls)
    assert len(model.calls) <= 1.25 * len(run().runs)

    band = post.predict(dataset="second").band
    row = design[-1]
    sd = np.sqrt(0.01 * row @ np.linalg.inv(design.T @ design) @ row)
    assert (band[0][-1], band[1][-1]) == pytest.approx((3.7 - 1.96 * sd, 3.7 + 1.96 * sd), abs=0.2 * sd)


def test_shared_and_own_cheap_parameters():
    def detector(seed, gain):
        return rk.Dataset(
            gain * decay(TRUTH) + 0.1 + noise(0.03, 40, seed),
            observe=lambda f, p: p[f"gain{seed}"] * f + p["dark"],
            parameters={f"gain{seed}": (0.3, 3), "dark": (-1, 1)},
        )

    datasets = {"reference": DECAY_DATA, "left": detector(1, 0.6), "right": detector(2, 1.7)}
    post = assert_as_exact(rk.Problem(DECAY_BOUNDS, datasets, rk.Gaussian(0.03)), decay)
    assert set(post) == {"a", "tau", "gain1", "gain2", "dark"}


def errors_of_each_kind():
    f = decay(TRUTH)
    length = rk.Parameter(0.05, 5, log=True)
    return {
        "unknown": rk.Dataset(f + noise(0.05, 40, 1)),
        "scaled": rk.Dataset(f + noise(0.06, 40, 2), rk.Gaussian(np.full(40, 0.03), scale=(0.5, 5))),
        "relative": rk.Dataset(f * np.exp(noise(0.2, 40, 3)), rk.LogNormal(0.2)),
        "heavy": rk.Dataset(f + noise(0.05, 40, 4) + (T == 0), rk.StudentT(0.05)),
        "correlated": rk.Dataset(f + noise(0.05, 40, 5), rk.Gaussian(0.05, correlation=length), x=T),
        "counts": rk.Dataset(np.random.default_rng(6).poisson(f), rk.Poisson()),
    }


@pytest.mark.parametrize("observed", [False, True])
def test_each_data_set_has_its_own_error_model(observed):
    datasets = errors_of_each_kind()
    if observed:
        cheap = {"observe": lambda f, p: p["gain"] * f, "parameters": {"gain": (0.5, 2)}}
        datasets |= {name: datasets[name].replace(**cheap) for name in ("relative", "heavy", "counts")}
    assert_as_exact(rk.Problem(DECAY_BOUNDS, datasets), decay)


def test_few_counts_have_the_gamma_posterior():
    counts = rk.Dataset([2, 0, 3, 1], rk.Poisson(), observe=lambda f, p: f * np.ones(4))
    post = run(lambda p: p["rate"], rk.Problem({"rate": (0, 10)}, counts)).posterior(ess=8000)
    assert_posterior(post, {"rate": (7 / 4, np.sqrt(7) / 4)})


def on_grid(p):
    return decay(p, GRID)


OBSERVES = {
    "nonlinear": (lambda f, p: p["c"] * np.tanh(f[..., 20:180:4] / p["c"]), (1, 4)),
    "unbatched": (lambda f, p: np.interp(T, GRID, f) ** (p["c"] / 1.5), (1, 2)),
    "branching": (lambda f, p: np.array([min(value, p["c"]) for value in f[20:180:4]]), (1, 1.8)),
    "slow parameter": (lambda f, p: f[..., 20:180:4] + p["c"] * p["tau"], (0, 3)),
}


@pytest.mark.parametrize("kind", OBSERVES)
def test_any_observe_agrees_with_the_exact_model(kind):
    observe, bounds = OBSERVES[kind]
    data = observe(on_grid(TRUTH), TRUTH | {"c": 1.5}) + noise(0.02, 40)
    dataset = rk.Dataset(data, rk.Gaussian(0.02), observe=observe, parameters={"c": bounds})
    assert_as_exact(rk.Problem(DECAY_BOUNDS, dataset), on_grid)


def test_a_cheap_parameter_with_a_narrow_basin_is_found():
    grid = np.linspace(-12, 12, 481)
    x = np.linspace(-6, 6, 120)

    def model(p):
        return p["height"] * np.exp(-((grid / p["width"]) ** 2) / 2)

    def shifted(f, p):
        return np.interp(x - p["shift"], grid, f)

    data = shifted(model({"height": 2, "width": 0.15}), {"shift": 3.3}) + noise(0.05, 120)
    dataset = rk.Dataset(data, rk.Gaussian(0.05), observe=shifted, parameters={"shift": (-5, 5)})
    post = assert_as_exact(rk.Problem({"height": (0.5, 4), "width": (0.1, 0.3)}, dataset), model)
    assert post["shift"].mean() == pytest.approx(3.3, abs=0.02)


def test_modes_that_differ_only_in_a_cheap_parameter_are_both_found():
    second = rk.Dataset(DATA + 1, observe=lambda f, p: f + p["c"] ** 2, parameters={"c": (-1.5, 4)})
    post = run(line, rk.Problem(BOUNDS, {"first": DATA, "second": second}, rk.Gaussian(0.1))).posterior()
    assert post.converged
    assert np.mean(post["c"] < 0) == pytest.approx(0.5, abs=0.04)


def test_another_cheap_step_on_a_stored_journal_costs_no_call(tmp_path):
    journal = tmp_path / "decay.jsonl"
    first = rk.Dataset(DECAY_DATA, rk.Gaussian(0.03), observe=lambda f, p: np.interp(T, GRID, f))
    run(on_grid, rk.Problem(DECAY_BOUNDS, first), journal)
    background = first.replace(observe=lambda f, p: np.interp(T, GRID, f) + p["c"], parameters={"c": (-0.01, 0.01)})
    late = rk.Dataset(on_grid(TRUTH)[-20:] + noise(0.02, 20), observe=lambda f, p: f[..., -20:])
    for data in (background, {"early": first, "late": late}):
        problem = rk.Problem(DECAY_BOUNDS, data)
        study = rk.Study(problem, journal)
        paid = len(study.runs)
        assert_as_exact(problem, on_grid, study.posterior(ess=8000))
        assert len(study.run(on_grid, 150, progress=False).runs) == paid


def test_an_output_that_was_unused_serves_a_later_data_set():
    study = run(twice, rk.Problem(BOUNDS, {"first": DATA}, rk.Gaussian(0.1)))
    assert_as_exact(with_offset(), twice, study.reuse(with_offset()).posterior(ess=8000))
    assert_as_exact(with_offset(), twice, rk.sample(with_offset(), study.surrogate, ess=8000))


def wild(p):
    return 1e6 * np.sin(np.arange(20_000) * p["a"] * p["tau"])


def odd(p):
    return {"constant": [1, 2], "gap": [p["a"], np.nan], "mesh": np.arange(int(10 * p["tau"]))}


def test_an_unused_output_changes_no_call_and_is_predicted_too():
    problem = rk.Problem(DECAY_BOUNDS, {"signal": DECAY_DATA}, rk.Gaussian(0.03))
    alone = Recorded(lambda p: {"signal": decay(p)})
    run(alone, problem)
    model = Recorded(lambda p: {"signal": decay(p), "field": wild(p), "area": p["a"] * p["tau"], **odd(p)})
    study = run(model, problem)
    assert model.calls == alone.calls

    mean, std = study.surrogate.predict(TRUTH, return_std=True)
    assert set(mean) == {"signal", "field", "area", "constant", "gap"}
    assert mean["constant"] == pytest.approx([1, 2])
    assert mean["gap"] == pytest.approx([2, np.nan], nan_ok=True)
    assert mean["area"] == pytest.approx(6, abs=0.01)
    assert std["area"] < 0.01
    assert np.mean(np.abs(mean["field"] - wild(TRUTH)) < 3 * std["field"]) > 0.8


def test_the_part_of_an_output_that_no_data_see_costs_no_accuracy():
    seen = rk.Dataset(DECAY_DATA, rk.Gaussian(0.03), observe=lambda f, p: f[..., :40])
    study = run(lambda p: np.r_[decay(p), wild(p)[:2000]], rk.Problem(DECAY_BOUNDS, seen))
    assert_posterior(study.posterior(ess=8000), DECAY_MOMENTS)
    assert len(study.runs) <= 1.25 * len(run(decay, rk.Problem(DECAY_BOUNDS, DECAY_DATA, rk.Gaussian(0.03))).runs)


def test_gaps_in_the_data_and_in_the_output():
    def model(p):
        return np.r_[line(p), np.nan, np.inf if p["a"] > 1 else 0]

    data = rk.Dataset(np.r_[DATA, np.nan], rk.Gaussian(0.1), observe=lambda f, p: f[..., :22])
    assert_line(run(model, rk.Problem(BOUNDS, data)).posterior(ess=8000))


def test_observe_gets_a_table_with_its_labels():
    data = rk.Dataset(DATA, rk.Gaussian(0.1), observe=lambda f, p: f["level"] + f["rise"])
    study = run(lambda p: pd.DataFrame({"level": p["a"], "rise": p["b"] * X}), rk.Problem(BOUNDS, data))
    assert_line(study.posterior(ess=8000))


def test_the_misfit_names_the_data_set_at_fault():
    post = offset_study().reuse(with_offset(DATA + 0.7 + 0.3 * np.cos(4 * np.pi * X))).posterior()
    for check in ("misfit", "correlated residuals"):
        assert "in second" in cautions(post)[check]
        assert "in first" not in cautions(post)[check]
    assert np.abs(post.predict(dataset="first").residuals).max() < 0.5
    assert np.abs(post.predict(dataset="second").residuals).max() > 2.5


class Rescaling(rk.ErrorModel):
    def log_density(self, data, f, sigma, c):
        return stats.norm.logpdf(data, c["gain"] * f, sigma)


def test_an_error_model_that_shifts_its_mean_cannot_pass_for_a_good_fit():
    errors = Rescaling(0.1, {"gain": rk.Parameter(0.5, 2)})

    def posterior(ripple):
        datasets = {"first": DATA, "second": rk.Dataset(1.5 * DATA + ripple * np.cos(4 * np.pi * X), errors)}
        return offset_study().reuse(rk.Problem(BOUNDS, datasets, rk.Gaussian(0.1))).posterior()

    assert "in second" in cautions(posterior(0.3))["misfit"]
    assert "misfit" not in cautions(posterior(0.0))


@pytest.mark.parametrize(
    ("datasets", "cause"),
    [
        ({"frist": DATA}, "'frist' has no output of its name"),
        ({"first": DATA[1:]}, r"\(21,\).*\(20,\)"),
        ({"first": rk.Dataset(DATA, observe=lambda f, p: f["third"])}, "KeyError: 'third'"),
        ({"first": rk.Dataset(DATA, observe=lambda f, p: f["first"] * p["gain"])}, "KeyError: 'gain'"),
        ({"first": rk.Dataset(DATA, observe=lambda f, p: f["first"][1:])}, r"\(20,\).*\(21,\)"),
        ({"first": rk.Dataset(DATA, observe=lambda f, p: 1 / 0)}, "ZeroDivisionError"),
        ({"first": rk.Dataset(DATA, observe=lambda f, p: None)}, "returned None"),
    ],
)
def test_a_bad_declaration_is_named_and_its_one_run_is_kept(tmp_path, datasets, cause):
    journal = tmp_path / "line.jsonl"
    model = Recorded(twice)
    with pytest.raises((ValueError, TypeError), match=cause):
        run(model, rk.Problem(BOUNDS, datasets), journal)
    assert len(model.calls) == 1
    assert rk.Study(with_offset(), journal).runs.status.tolist() == ["ok"]
    with pytest.raises((ValueError, TypeError), match=cause):
        rk.sample(rk.Problem(BOUNDS, datasets), twice)


def test_an_observe_that_raises_for_some_cheap_values_has_no_mass_there():
    def observe(f, p):
        if p["c"] > 0.7:
            raise ArithmeticError
        return f["second"] + p["c"]

    second = rk.Dataset(DATA + 0.7, observe=observe, parameters={"c": (0, 1)})
    post = offset_study().reuse(rk.Problem(BOUNDS, {"first": DATA, "second": second}, rk.Gaussian(0.1))).posterior(8000)
    half = stats.halfnorm(scale=0.1 * np.sqrt(2 / 21))
    assert_posterior(post, {"c": (0.7 - half.mean(), half.std())})


def test_the_posterior_pickles():
    post = offset_study().posterior()
    copy = pickle.loads(pickle.dumps(post))
    assert copy.summary().equals(post.summary())
    assert np.array_equal(copy.predict(dataset="second").band, post.predict(dataset="second").band)


def test_derivatives_pass_through_observe():
    def model(p):
        f = on_grid(p)
        return rk.Output(
            {"f": f, "unused": wild(p)[:9]}, {"a": {"f": f / p["a"]}, "tau": {"f": f * GRID / p["tau"] ** 2}}
        )

    observe, bounds = OBSERVES["nonlinear"]
    data = observe(on_grid(TRUTH), {"c": 1.5}) + noise(0.02, 40)
    dataset = rk.Dataset(data, rk.Gaussian(0.02), observe=lambda f, p: observe(f["f"], p), parameters={"c": bounds})
    problem = rk.Problem(DECAY_BOUNDS, dataset)

    def without(p):
        return {"f": on_grid(p)}

    post = assert_as_exact(problem, without, run(model, problem).posterior(ess=8000))
    assert post.calls < len(run(without, problem).runs)


FINE = np.linspace(0, 10, 1200)


def fine(p):
    return decay(p, FINE)


@pytest.mark.parametrize(
    ("observe", "bounds", "is_smooth"),
    [
        (lambda f, p: p["c"] * np.tanh(f / p["c"]), (1, 4), True),
        (lambda f, p: f + (p["c"] - 1.5) * (p["c"] - 1.6), (0, 3), True),  # two modes
        (lambda f, p: f + np.abs(p["c"] - 1.5), (1, 2), False),
    ],
)
def test_a_stand_in_for_observe_serves_only_where_it_gives_the_same_density(observe, bounds, is_smooth):
    rows = []

    def counted(f, p):
        rows.append(np.size(f) // len(FINE))
        return observe(f, p)

    data = observe(fine(TRUTH), {"c": 1.5}) + noise(0.01, len(FINE))
    problem = rk.Problem(DECAY_BOUNDS, rk.Dataset(data, observe=counted, parameters={"c": bounds}))
    study = run(fine, problem)
    rows.clear()
    post = study.posterior()
    assert post.converged

    target = study.surrogate.assessment.refinement.target
    exact = Target.of(problem, target.observer, target.forward)
    if is_smooth and len(post.modes) == 1:
        assert sum(rows) < len(post["c"]) / 2
    points = problem.to_unit(post.samples[::20], list(post))
    assert target(points) == pytest.approx(exact(points), abs=0.03)
    anywhere = problem.prior.draw(100, np.random.default_rng(0))
    assert target(anywhere) == pytest.approx(exact(anywhere), rel=1e-3)
