"""The panels in a plain script, against the closed-form posterior of a straight line."""

import threading
from base64 import b64decode

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from scipy import stats

import recon_kit as rk
from recon_kit.views.widgets.slider import Slider

X = np.linspace(0, 1, 21)
DESIGN = np.column_stack([np.ones(21), X])
PROBLEM = rk.Problem({"a": (0, 5), "b": rk.Parameter(0, 5, unit="m/s")}, 1 + 2 * X, rk.Gaussian(0.1), x=X)
PATIENCE = 120


def line(p):
    return p["a"] + p["b"] * X


class Gated:
    """The line, which counts its calls and holds them until it is opened."""

    def __init__(self, opened=False):
        self.calls, self.entered, self.open = 0, threading.Event(), threading.Event()
        if opened:
            self.open.set()

    def __call__(self, p):
        self.calls += 1
        self.entered.set()
        assert self.open.wait(PATIENCE)
        return line(p)


@pytest.fixture(scope="module")
def study():
    return rk.Study(PROBLEM, None).run(line, 40, progress=False)


@pytest.fixture(scope="module")
def explorer(study):
    return rk.widgets.explore(PROBLEM, study)


@settings(derandomize=True, deadline=None, max_examples=8)
@given(st.floats(0, 5), st.floats(0, 5))
def test_explore_gives_the_log_posterior_from_the_surrogate(explorer, a, b):
    explorer.set(a=a, b=b)
    np.testing.assert_allclose(explorer.figure.axes[0].lines[1].get_ydata(), a + b * X, atol=1e-4)
    expected = stats.norm(a + b * X, 0.1).logpdf(1 + 2 * X).sum()
    assert explorer.log_posterior == pytest.approx(expected, rel=1e-4, abs=1e-3)


def test_explore_calls_the_model_only_for_its_own_parameters():
    model, problem = Gated(opened=True), PROBLEM.replace(noise=rk.Gaussian(rk.Parameter(0.01, 1, log=True)))
    panel = rk.widgets.explore(problem, model, start={"a": 1, "b": 2})
    picture, before = panel.image.value, panel.log_posterior
    panel.sliders["sigma"].value = 0.2
    assert model.calls == 1 and panel.image.value != picture
    assert panel.log_posterior - before == pytest.approx(-21 * np.log(2))
    panel.sliders["sigma"].track.value = 250
    assert panel.values["sigma"] == pytest.approx(10**-1.5, rel=1e-3)
    panel.sliders["a"].value = 2
    assert model.calls == panel.calls == 2 and "2 calls" in repr(panel)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.floats(-1e9, 1e9), st.floats(0, 1), st.integers(-12, 12))
def test_a_slider_keeps_and_shows_its_value(offset, place, exponent):
    width = 10.0**exponent
    parameter = rk.Parameter(offset * width, (offset + 1) * width)
    value = float(parameter.from_unit(place))
    slider = Slider("a", parameter, parameter.low)
    slider.box.value = repr(value)
    assert slider.value == value and slider.track.value == pytest.approx(1000 * place, abs=0.51)
    slider.track.value = position = (slider.track.value + 333) % 1000
    assert float(slider.box.value) == pytest.approx(slider.value, rel=0, abs=1e-4 * width)
    assert parameter.to_unit(slider.value) == pytest.approx(position / 1000, abs=1e-4)


@pytest.mark.parametrize(
    ("periodic", "text", "value"), [(False, "abc", 1), (False, "nan", 1), (False, "9", 5), (True, "−1.5", 3.5)]
)
def test_a_slider_shows_the_value_in_force(periodic, text, value):
    slider = Slider("a", rk.Parameter(0, 5, periodic=periodic), 1)
    slider.box.value = text
    assert slider.value == float(slider.box.value) == value


def test_sliders_span_the_posterior_and_give_a_start(study):
    panel = rk.widgets.explore(PROBLEM, study, start={"a": 4.000000000123})
    panel.span.value = "posterior"
    assert panel.values["a"] == 4.000000000123 and panel.sliders["a"].track.value == 1000
    panel.sliders["a"].track.value = 0
    assert panel.values["a"] == pytest.approx(1 - 3.5 * 0.04213, abs=0.02)
    panel.span.value = "bounds"
    assert panel.sliders["a"].track.value == round(200 * panel.values["a"])
    assert panel.start == panel.values


def test_explore_counts_and_stops_its_search_for_the_map():
    model = Gated(opened=True)
    panel = rk.widgets.explore(PROBLEM, model)
    model.open.clear()
    model.entered.clear()
    panel.buttons["map"].click()
    assert model.entered.wait(PATIENCE) and panel.sliders["a"].track.disabled
    panel.buttons["stop"].click()
    model.open.set()
    with pytest.raises(InterruptedError, match="after 1 call"):
        panel.wait(PATIENCE)
    assert model.calls == panel.calls == 2 and "2 calls" in repr(panel)
    panel.buttons["map"].click()
    assert panel.wait(PATIENCE) and not panel.sliders["a"].track.disabled
    assert model.calls == panel.calls == panel.posterior.calls + 2  # the first picture and the last


def test_explore_opens_with_an_error_and_leaves_nothing_stale():
    panel = rk.widgets.explore(PROBLEM, lambda p: line(p) if p["a"] < 2 else 1 / 0)
    assert isinstance(panel.error, ZeroDivisionError) and panel.image.value
    panel.sliders["a"].value = 1
    assert "Log posterior" in repr(panel) and len(panel.figure.axes[0].lines) == 2
    panel.sliders["a"].value = 3
    assert "Log posterior" not in repr(panel) and len(panel.figure.axes[0].lines) == 1 and panel.output is None
    with pytest.raises(ValueError, match="not among"):
        rk.widgets.explore(PROBLEM, line, start={"c": 1})


@pytest.mark.parametrize("emulated", [False, True])
def test_explore_jumps_to_the_map_and_to_draws(study, emulated):
    panel = rk.widgets.explore(PROBLEM, study if emulated else line, start={"a": 4})
    panel.buttons["map"].click()
    assert panel.wait(PATIENCE)
    assert panel.values == pytest.approx({"a": 1, "b": 2}, abs=1e-3)
    panel.buttons["draw"].click()
    assert panel.values["a"] in panel.posterior["a"]


def test_explore_says_where_the_surrogate_is_unsure():
    problem = PROBLEM.replace(data=np.sin(1 + 2 * X), noise=rk.Gaussian(0.01))
    study = rk.Study(problem, None).run(lambda p: np.sin(line(p)), 12, progress=False)
    panel = rk.widgets.explore(problem, study)
    assert "is sure" in repr(panel)
    panel.set(a=5, b=5)
    assert "is unsure" in repr(panel)


def test_explore_shows_errors_and_respects_constraints():
    def model(p):
        assert p["a"] < p["b"]
        return line(p) if p["b"] < 4.99 else 1 / 0

    panel = rk.widgets.explore(PROBLEM.replace(constraints=[lambda p: p["a"] < p["b"]]), model)
    panel.set(a=3, b=2)
    assert panel.error is None and panel.log_posterior == -np.inf
    panel.sliders["b"].value = 5
    assert "ZeroDivisionError" in repr(panel) and np.isnan(panel.log_posterior)
    with pytest.raises(ZeroDivisionError):
        panel.set(a=2)
    panel.sliders["b"].value = 4
    assert panel.error is None


def test_every_panel_carries_a_small_still_picture(study, explorer):
    for panel in (explorer, rk.widgets.what_if(study), rk.widgets.monitor(study, line, 40)):
        bundle = panel._repr_mimebundle_()
        picture = b64decode(bundle["image/png"])
        assert picture.startswith(b"\x89PNG") and len(picture) < 30_000
        assert "application/vnd.jupyter.widget-view+json" in bundle


def test_monitor_stops_and_resumes():
    model = Gated()
    panel = rk.widgets.monitor(rk.Study(PROBLEM, None), model, 3)
    assert (panel.state, model.calls) == ("ready", 0)
    panel.buttons["start"].click()
    assert model.entered.wait(PATIENCE) and not panel.wait(0)
    panel.buttons["stop"].click()
    model.open.set()
    assert panel.wait(PATIENCE) and (panel.state, model.calls) == ("stopped", 1)
    panel.buttons["resume"].click()
    assert panel.wait(PATIENCE) and (panel.state, len(panel.study.runs)) == ("budget spent", 3)
    panel.budget.value = 40
    panel.resume()
    assert panel.wait(PATIENCE) and panel.state == "done" and panel.posterior.converged
    assert panel.posterior["b"].std() == pytest.approx(0.07208, rel=0.06)


@pytest.mark.parametrize("rerun", ["same study", "same path", "same journal"])
def test_running_the_cell_again_leaves_one_thread(tmp_path, rerun):
    path = None if rerun == "same journal" else tmp_path / "runs.jsonl"
    old = Gated()
    new = Gated(opened=True)
    first = rk.widgets.monitor(rk.Study(PROBLEM, path), old, 40)
    first.start()
    assert old.entered.wait(PATIENCE)
    study = first.study if rerun == "same study" else rk.Study(PROBLEM, path or first.study.journal)
    second = rk.widgets.monitor(study, new, 4, verify=False)
    assert first.state == "stopping"
    second.start()
    assert not new.entered.wait(0.3)  # or it would repeat the call under way
    old.open.set()
    assert first.wait(PATIENCE) and second.wait(PATIENCE)
    assert (old.calls, new.calls) == (1, 3)


def test_a_monitor_of_an_unrelated_study_stops_nothing():
    model = Gated()
    first = rk.widgets.monitor(rk.Study(PROBLEM, None), model, 2)
    first.start()
    second = rk.widgets.monitor(rk.Study(PROBLEM, None), line, 2)
    second.start()
    assert second.wait(PATIENCE) and first.state == "running"
    model.open.set()
    assert first.wait(PATIENCE) and model.calls == 2


def test_monitor_shows_a_stored_verdict_for_free_and_counts_the_check():
    model = Gated()
    study = rk.Study(PROBLEM, None).run(line, 40, progress=False)
    panel = rk.widgets.monitor(study, model, 3)
    assert (panel.state, model.calls) == ("done", 0) and "Converged after" in repr(panel)
    assert f"{len(study.runs)} calls for a budget of 3" in repr(panel)
    panel.start()
    assert model.entered.wait(PATIENCE) and "checking the model" in repr(panel)
    model.open.set()
    assert panel.wait(PATIENCE) and 2 <= model.calls <= 5  # the best run and its 4 sides
    assert f"{model.calls} more calls to check" in repr(panel)


def test_a_stop_in_the_last_call_still_gives_the_verdict(study):
    def model(p):
        if panel.study.status.calls == len(study.runs) - 1:
            panel.stop()
        return line(p)

    panel = rk.widgets.monitor(rk.Study(PROBLEM, None), model, 40)
    panel.start()
    assert panel.wait(PATIENCE) and panel.state == "done" and panel.posterior.converged


def test_resume_calls_the_newest_definition():
    notebook = {"line": line}
    exec("def model(p): return lime(p)", notebook)
    panel = rk.widgets.monitor(rk.Study(PROBLEM, None), notebook["model"], 60, goal="map")
    panel.start()
    with pytest.raises(NameError, match="lime"):
        panel.wait(PATIENCE)
    exec("def model(p): return line(p)", notebook)
    panel.resume()
    assert panel.wait(PATIENCE) and panel.state == "done"


def test_monitor_shows_the_models_error_and_goes_on_once_it_is_mended():
    scope = {}
    panel = rk.widgets.monitor(rk.Study(PROBLEM, None), lambda p: scope["line"](p), 60, goal="map")
    panel.start()
    with pytest.raises(KeyError, match="line"):
        panel.wait(PATIENCE)
    assert panel.state == "failed" and "KeyError" in repr(panel)
    scope["line"] = line
    panel.resume()
    assert panel.wait(PATIENCE) and panel.state == "done"
    assert panel.study.best == pytest.approx({"a": 1, "b": 2}, abs=0.01)


def test_monitor_refuses_bad_options_at_once(study):
    with pytest.raises(TypeError, match="worker"):
        rk.widgets.monitor(study, line, 10, worker=2)


def assert_matches(post, precision, pull):
    cov = np.linalg.inv(precision)
    table, sd = post.summary(), np.sqrt(np.diag(cov))
    np.testing.assert_allclose(table["sd"], sd, rtol=0.08)
    np.testing.assert_allclose((table["mean"] - cov @ pull) / sd, 0, atol=0.1)


def test_what_if_changes_prior_sigma_and_data_together(study):
    panel, calls = rk.widgets.what_if(study), len(study.runs)
    panel.priors["a"].mean.value, panel.priors["a"].sd.value = 1.2, 0.05
    panel.scale.value, panel.mask.value = 2, "3, 15-20"
    panel.buttons["apply"].click()
    kept = np.delete(DESIGN, [3, *range(15, 21)], axis=0)
    precision = kept.T @ kept / 0.2**2
    assert_matches(panel.posterior, precision + np.diag([400, 0]), precision @ [1, 2] + [400 * 1.2, 0])
    assert panel.card.headline == panel.posterior.card().headline
    assert len(study.runs) == calls and study.problem is PROBLEM
    panel.reset()
    assert panel.posterior is panel.original and panel.priors["a"].kind.value == "as declared"


@pytest.mark.parametrize(
    ("kind", "noise"),
    [
        ("Student-t", rk.StudentT(0.1)),
        ("correlated", rk.Gaussian(0.1, correlation=rk.Parameter(0.005, 1, log=True))),
        ("unknown scale", rk.Gaussian(lambda f, c: 0.1 * c["sigma_scale"], {"sigma_scale": (0.01, 100)})),
        ("mine", rk.LogNormal(0.05)),
    ],
)
def test_what_if_changes_the_error_model(study, kind, noise):
    panel = rk.widgets.what_if(study, errors={"mine": rk.LogNormal(0.05)})
    panel.errors.value = kind
    panel.apply()
    point = {"a": 1.1, "b": 2, "correlation": 0.2, "sigma_scale": 3}
    expected = PROBLEM.replace(noise=noise).log_posterior(point, line(point))
    assert panel.posterior.problem.log_posterior(point, line(point)) == pytest.approx(expected)


def test_what_if_shows_the_priors_own_numbers_also_after_a_reset(study):
    parameters = {"a": rk.Parameter(0, 5, prior=stats.norm(0.9, 0.75)), "b": (0, 5)}
    panel = rk.widgets.what_if(study.reuse(PROBLEM.replace(parameters=parameters)))
    a, b = panel.priors.values()
    for _ in range(2):
        assert [a.mean.value, a.sd.value, b.mean.value, b.sd.value] == [0.9, 0.75, 2.5, 1.4]
        a.sd.value = 0.05
        panel.apply()
        precision = DESIGN.T @ DESIGN / 0.1**2
        assert_matches(panel.posterior, precision + np.diag([400, 0]), precision @ [1, 2] + [400 * 0.9, 0])
        panel.reset()


def test_the_panels_take_in_new_runs():
    study = rk.Study(PROBLEM, None).run(line, 3, progress=False)
    panel = rk.widgets.what_if(study)
    explorer = rk.widgets.explore(PROBLEM, study)
    assert not panel.original.converged and explorer.posterior.calls == 3
    study.run(line, 40, progress=False)
    panel.apply()
    assert panel.posterior.calls == panel.original.calls == explorer.posterior.calls == len(study.runs)
    assert panel.original.converged


def test_what_if_keeps_the_rest_of_a_joint_prior(study):
    joint = {("a", "b"): stats.multivariate_normal([1, 2.2], [[0.01, 0.004], [0.004, 0.0025]])}
    panel = rk.widgets.what_if(study.reuse(PROBLEM.replace(joint_priors=joint)))
    panel.priors["a"].kind.value = "flat"
    panel.apply()
    precision = DESIGN.T @ DESIGN / 0.1**2
    assert_matches(panel.posterior, precision + np.diag([0, 400]), precision @ [1, 2] + [0, 400 * 2.2])


@pytest.mark.parametrize("mask", ["21", "5-2", "x", "0-20"])
def test_what_if_names_a_bad_mask_and_keeps_its_result(study, mask):
    panel = rk.widgets.what_if(study)
    panel.mask.value = mask
    with pytest.raises(ValueError, match=r"cannot mask|no values"):
        panel.apply()
    assert panel.posterior is panel.original and "ValueError" in repr(panel)


def test_what_if_keeps_the_labels_that_align_a_models_output():
    def model(p):
        return pd.DataFrame({"far": p["b"] * X, "near": p["a"] + 0 * X})

    data = model({"a": 1, "b": 2})[["near", "far"]]
    study = rk.Study(PROBLEM.replace(data=data), None).run(model, 30, progress=False)
    panel = rk.widgets.what_if(study)
    panel.mask.value = "3"
    panel.apply()
    assert np.argwhere(np.isnan(panel.problem.data)).tolist() == [[1, 1]]
    np.testing.assert_array_equal(panel.problem.read_output(model({"a": 1, "b": 2})), data)


def test_monitor_and_convergence_show_the_basins_and_the_calls_to_come():
    def model(p):
        return p["a"] ** 2 * X + 0.2 * p["a"] * (1 - X)

    problem = rk.Problem({"a": (-3, 3)}, model({"a": 1.4}), rk.Gaussian(0.1))
    study = rk.Study(problem, None, start=[{"a": 1.2}, {"a": -1.2}])
    panel = rk.widgets.monitor(study, model, 4)
    panel.start()
    assert panel.wait(PATIENCE) and panel.state == "budget spent"
    assert f"about {study.status.remaining} more call" in repr(panel) and study.status.advice in panel.card.parts
    assert rk.plot.convergence(study).axes[0].get_xlim()[1] == 4 + study.status.remaining + 1
    panel.budget.value = 60
    panel.resume()
    assert panel.wait(PATIENCE) and "2 basins found" in repr(panel)

    grid = np.linspace(-3, 0, 3001)
    costs = ((model({"a": grid[:, None]}) - problem.data) ** 2).sum(axis=1) / (2 * 0.1**2)
    _, excess, _, places = ([float(cell) for cell in row[1:]] for row in panel.card.parts[-1])
    assert excess == pytest.approx([0, costs.min()], abs=1)
    assert places == pytest.approx([1.4, grid[costs.argmin()]], abs=0.03)
    for figure in (panel.figure, rk.plot.convergence(rk.Study(problem, study.journal))):
        (marks,) = [line for axes in figure.axes for line in axes.lines if line.get_label() == "best of a basin"]
        assert marks.get_ydata() == pytest.approx(excess, rel=0.01)
        assert study.runs.a.iloc[np.array(marks.get_xdata()) - 1].tolist() == pytest.approx(places, abs=1e-4)
