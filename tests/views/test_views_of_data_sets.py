"""Plots, panels and the report on two data sets, with a cheap parameter, an output that wraps and an angle."""

from itertools import combinations

import numpy as np
import pytest
from bs4 import BeautifulSoup
from matplotlib.text import Text
from scipy import stats

import recon_kit as rk

X = np.linspace(0, 1, 21)
TRUTH = {"b": 2, "phi": 0, "offset": 1}


def model(p):
    return {"line": p["b"] * X, "wave": np.exp(1j * np.radians(p["phi"] + 100 * (X - 0.475)))}


def phase(f, p):
    return np.degrees(np.angle(f["wave"])) % 360


def lifted(f, p):
    return p["offset"] + f["line"]


PHASE = phase(model(TRUTH), {})
PROBLEM = rk.Problem(
    {"b": (0, 5), "phi": rk.Parameter(0, 360, periodic=True, unit="°")},
    {
        "height": rk.Dataset(1 + 2 * X, rk.Gaussian(0.1), x=X, observe=lifted, parameters={"offset": (0, 5)}),
        "phase": rk.Dataset(PHASE, rk.Gaussian(3.0), x=10 * X, observe=phase, period=360, x_label="time (s)"),
    },
)
PHI_SD = 3 / np.sqrt(21)


@pytest.fixture(scope="module")
def study():
    return rk.Study(PROBLEM, None).run(model, 100, progress=False)


@pytest.fixture(scope="module")
def post(study):
    return study.posterior(1000)


def curve(figure, name):
    """The y values of the model's line in the plot of this data set."""
    (axes,) = [axes for axes in figure.axes if axes.get_title() == name]
    return axes.lines[1].get_ydata()


def test_fit_shows_each_data_set_and_cuts_the_curve_at_the_seam(post):
    figure = rk.plot.fit(post)
    np.testing.assert_allclose(curve(figure, "height"), 1 + 2 * X, atol=0.01)
    np.testing.assert_allclose(curve(figure, "phase"), np.insert(PHASE, 10, np.nan), atol=0.1)
    top, bottom = rk.plot.fit(post, dataset="phase").axes
    assert bottom.get_xlabel() == "time (s)"
    assert [np.ptp(path.vertices[:, 1]) < 70 for path in top.collections[0].get_paths()] == [True, True]
    with pytest.raises(ValueError, match=r"\['height', 'phase'\]"):
        rk.plot.fit(post, dataset="R")


def test_corner_keeps_an_angle_and_its_truth_together(post):
    problem = rk.Problem(
        {"phi": rk.Parameter(0, 360, periodic=True)}, rk.Dataset([359.5], rk.Gaussian(PHI_SD), period=360)
    )
    below = rk.sample(problem, lambda p: p["phi"], ess=400, vectorized=True)
    above = rk.sample(
        problem.replace(data=problem.datasets[""].replace(data=[0.5])), lambda p: p["phi"], ess=400, vectorized=True
    )
    for truth in (0.1, 359.9):
        (axes,) = rk.plot.corner(post, below, above, names=["phi"], truths=[truth]).axes
        assert np.ptp(axes.get_xlim()) < 10 * PHI_SD


def test_a_derived_quantity_has_its_unit(post, tmp_path):
    derived = post.derive(top=(lambda p: p["offset"] + p["b"], "nm"))
    assert rk.plot.corner(derived, names=["top"]).axes[0].get_xlabel() == "top (nm)"
    page = BeautifulSoup(rk.report(derived, tmp_path / "r.html").read_bytes(), "html.parser")
    assert page.select("#estimates tr")[-1]("td")[-1].text == "nm"
    assert len(page.select("#fit img")) == 2
    assert "period of 360" in page.text and "def lifted(f, p):" in page.text


@pytest.mark.parametrize("emulated", [False, True])
def test_explore_names_the_data_set_at_fault(study, emulated):
    panel = rk.widgets.explore(PROBLEM, study if emulated else model, start=TRUTH)
    calls = panel.calls
    panel.set(offset=1.3)
    assert panel.calls == calls
    assert float(repr(panel).partition("height ")[2].split()[0]) == pytest.approx(9, abs=0.05)
    np.testing.assert_allclose(curve(panel.figure, "height"), 1.3 + 2 * X, atol=0.002)
    panel.set(offset=1, phi=-0.9)
    assert panel.start == {"b": 2, "phi": 359.1}
    expected = 21 * (stats.norm(0, 0.1).logpdf(0) + stats.norm(0, 3).logpdf(0.9))
    assert panel.log_posterior == pytest.approx(expected, abs=0.2 if emulated else 0.05)
    panel.shown.value = "phase"
    assert len(panel.figure.axes) == 2
    np.testing.assert_allclose(curve(panel.figure, "phase")[:10], PHASE[:10] - 0.9, atol=0.05)


def test_a_slider_spans_a_posterior_across_the_seam(study):
    panel = rk.widgets.explore(PROBLEM, study)
    panel.span.value = "posterior"
    panel.sliders["phi"].track.value = 0
    assert panel.values["phi"] == pytest.approx(360 - 3.5 * PHI_SD, abs=0.6)
    panel.sliders["phi"].track.value = 1000
    assert panel.values["phi"] == pytest.approx(3.5 * PHI_SD, abs=0.6)
    (first,) = rk.Study(PROBLEM, None, start=panel.start).ask()
    assert first.params == pytest.approx(panel.start)


def test_what_if_changes_one_data_set_and_a_cheap_prior(study):
    panel = rk.widgets.what_if(study)
    panel.datasets["phase"].scale.value = 2
    panel.datasets["phase"].mask.value = "0-11"
    panel.priors["offset"].mean.value = 1
    panel.priors["offset"].sd.value = 0.02
    panel.apply()
    assert panel.posterior["phi"].std() == pytest.approx(6 / np.sqrt(9), rel=0.08)
    assert panel.posterior["offset"].std() == pytest.approx((0.02**-2 + 0.04213**-2) ** -0.5, rel=0.08)
    shifts = [float(row[3].split()[0]) for row in panel.card.parts[-1][1:]]
    assert shifts == pytest.approx([0, 0, 0], abs=0.3)
    panel.datasets["height"].mask.value = "99"
    with pytest.raises(ValueError, match="data set 'height': cannot mask"):
        panel.apply()


def test_what_if_keeps_the_names_of_unknown_levels(study):
    datasets = {
        name: dataset.replace(noise=rk.Gaussian(rk.Parameter(0.05, 5))) for name, dataset in PROBLEM.datasets.items()
    }
    panel = rk.widgets.what_if(study.reuse(PROBLEM.replace(data=datasets)))
    panel.shown.value = "phase"
    panel.errors.value = "correlated"
    panel.apply()
    assert panel.problem.noise_names == ("sigma_height", "sigma_phase", "correlation_phase")


def test_monitor_draws_each_data_set(study):
    panel = rk.widgets.monitor(study, model, 100)
    np.testing.assert_allclose(curve(panel.figure, "height"), 1 + 2 * X, atol=0.1)
    panel.shown.value = "phase"
    assert "height" not in [text.get_text() for text in panel.figure.findobj(Text)]


def test_the_labels_of_small_plots_do_not_overprint():
    datasets = {name: dataset.replace(y_label="reflectivity") for name, dataset in PROBLEM.datasets.items()}
    panel = rk.widgets.explore(PROBLEM.replace(data=datasets | {"again": datasets["phase"]}), model)
    boxes = [axes.yaxis.label.get_window_extent() for axes in panel.figure.axes]
    assert len(boxes) == 6 and not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_counts_have_no_negative_band_and_no_sigma_to_scale():
    problem = rk.Problem({"rate": (0, 10)}, [2, 0, 3, 1], rk.Poisson())
    study = rk.Study(problem, None).run(lambda p: np.full(4, p["rate"]), 40, progress=False)
    band = rk.widgets.explore(problem, study, start={"rate": 0.25}).figure.axes[0].collections[0]
    assert band.get_paths()[0].vertices[:, 1].min() == 0
    panel = rk.widgets.what_if(study)
    panel.scale.value = 2
    with pytest.raises(ValueError, match="no sigma to scale"):
        panel.apply()
