"""Plots, read back from their artists, and the command line."""

import gc
import itertools
import subprocess
import sys
import weakref
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from matplotlib import style
from matplotlib.colors import same_color
from matplotlib.text import Text
from PIL import Image

import recon_kit as rk
from recon_kit.__main__ import main
from recon_kit.views.canvas import Figure, wrapped
from recon_kit.views.curves import Curves
from recon_kit.views.marginals import estimate
from recon_kit.views.triangle import contours

X = np.linspace(0, 1, 21)
LABEL = r"<script> 50% $ and \oops{ $"
BOUNDS = {"a": (0, 5), "b": (0, 5)}


def line(p):
    return p["a"] + p["b"] * X


def exact(parameters, data, model, sigma=0.1, **options):
    problem = rk.Problem(parameters, data, rk.Gaussian(sigma), **options)
    return rk.sample(problem, model, ess=2000, vectorized=True)


def texts(figure):
    """Everything written on the figure, once it has been drawn."""
    figure.savefig(BytesIO(), format="png")
    return "\n".join(text.get_text() for text in figure.findobj(Text) if text.get_visible())


def titles(figure):
    return [title for axes in figure.axes if (title := axes.get_title("left"))]


@pytest.fixture(scope="module")
def post():
    parameters = {"a": rk.Parameter(0, 5, unit="nm", label="offset"), "b": (0, 5)}
    return exact(parameters, 1 + 2 * X, line, x=X, x_label="time (s)", y_label="height (nm)")


def test_fit_shows_the_line_and_its_analytic_band(post):
    top, bottom = rk.plot.fit(post).axes
    data, curve = top.lines
    np.testing.assert_allclose(data.get_ydata(), 1 + 2 * X)
    np.testing.assert_allclose(curve.get_ydata(), 1 + 2 * X, atol=1e-4)
    band = top.collections[0].get_paths()[0].vertices
    half = 1.96 * np.hypot(0.1, 0.04213)
    at_zero = band[band[:, 0] == 0, 1]
    np.testing.assert_allclose([at_zero.min(), at_zero.max()], [1 - half, 1 + half], atol=0.02)
    assert (top.get_ylabel(), bottom.get_xlabel()) == ("height (nm)", "time (s)")


def test_fit_shows_both_parts_of_complex_data_and_their_gaps():
    data = 1 + 2j * X
    data[5] = np.nan
    figure = rk.plot.fit(exact(BOUNDS, data, lambda p: p["a"] + 1j * p["b"] * X, x=X))
    for axes, part in zip(figure.axes, [np.ones(21), 2 * X]):
        np.testing.assert_allclose(axes.lines[1].get_ydata(), part, atol=1e-4)
        assert np.flatnonzero(np.isnan(axes.lines[0].get_ydata())).tolist() == [5]
    assert "imaginary part" in texts(figure)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(1, 9), st.integers(10, 14), st.booleans(), st.randoms(use_true_random=False))
def test_series_follow_x_whatever_its_order_and_axis(series, points, transposed, random):
    x = np.array(random.sample(range(points), points), float)
    data = 100 * np.arange(series)[:, None] + x
    data, expected = data.T if transposed else data, np.sort(data)
    curves = Curves(Figure(layout="constrained"), rk.Dataset(data, x=x), "model")
    curves.show(data, 0 * data)
    curves.show(data + 0.5, 0 * data)
    if series > 6:
        drawn = [axes.collections[0].get_array() for axes in curves.axes[:2, 0]]
    else:
        drawn = np.reshape([each.get_ydata() for each in curves.axes[0, 0].lines], (2, series, points))
    np.testing.assert_array_equal(drawn, [expected, expected + 0.5])


@pytest.mark.parametrize("names", [["data", "_far", LABEL], list("abcdefg")], ids=["curves", "images"])
@pytest.mark.parametrize("transposed", [False, True])
def test_series_take_the_names_of_a_data_frame(names, transposed):
    table = pd.DataFrame({name: X + i for i, name in enumerate(names)})
    figure = Figure(layout="constrained")
    Curves(figure, rk.Dataset(table.T if transposed else table, x=X), "model")
    written = texts(figure).replace(r"\$", "$")
    assert set(names) <= set(written.splitlines()) and "series" not in written


def test_fit_of_20000_channels_stays_small():
    x = np.linspace(0, 1, 20_000)
    data = 1 + 2 * x + np.random.default_rng(0).normal(0, 0.1, len(x))
    study = rk.Study(rk.Problem(BOUNDS, data, rk.Gaussian(0.1), x=x), None)
    figure = rk.plot.fit(study.run(lambda p: p["a"] + p["b"] * x, 8, progress=False).posterior(500))
    figure.savefig(file := BytesIO(), format="svg")
    assert len(figure.axes[0].lines[0].get_xdata()) == 20_000
    assert len(file.getvalue()) < 1e6


@pytest.mark.parametrize("shape", ["round", "ridge", "banana", "two modes", "log"])
def test_contours_hold_68_and_95_percent_of_fresh_samples(shape):
    u, v = np.random.default_rng(0).standard_normal((2, 40_000))
    shapes = {
        "round": (u, v),
        "ridge": (1e9 + u, 1e-12 * (u + 0.002 * v)),
        "banana": (u, u**2 + 0.1 * v),
        "two modes": (np.sign(u) + 0.1 * u, v),
        "log": (np.exp(3 * u), v),
    }
    samples, axes = np.array(shapes[shape]), Figure().subplots()
    contours(axes, samples[:, :20_000], [shape == "log", False], "black", filled=False)
    for path, mass in zip(axes.collections[0].get_paths(), [0.95, 0.68], strict=True):
        rings = [type(path)(ring).contains_points(samples.T[20_000:]) for ring in path.to_polygons()]
        assert np.mean(np.sum(rings, axis=0) % 2) == pytest.approx(mass, abs=0.02)


@settings(derandomize=True)
@given(st.floats(-1e9, 1e9), st.integers(-15, 15))
def test_printed_estimates_keep_the_digits_that_matter(ratio, exponent):
    sd = 3 * 10.0**exponent
    median, errors = estimate((ratio - 1) * sd, ratio * sd, (ratio + 2) * sd)
    assert float(median) == pytest.approx(ratio * sd, rel=0, abs=0.051 * sd)
    assert [float(error) for error in errors.split(" / −")] == pytest.approx([2 * sd, sd], rel=0.05, abs=0)


def test_corner_shows_the_digits_of_tiny_and_offset_values(post):
    derived = post.derive(tiny=lambda p: 1e-12 * p["a"], big=lambda p: 1e9 + p["a"], one=lambda p: 1.0)
    figure = rk.plot.corner(derived, names=["tiny", "big", "one"])
    tiny, big, one = (float(title.split()[2]) for title in titles(figure))
    assert (1e12 * tiny, big - 1e9, one) == pytest.approx((1, 1, 1), abs=0.01)
    for axes in figure.axes[-3:]:
        ticks = [float(tick.get_text().replace("−", "-")) for tick in axes.get_xticklabels()]
        np.testing.assert_allclose(ticks, axes.get_xticks(), rtol=0, atol=1e-3 * np.ptp(axes.get_xlim()))


def test_corner_has_the_grid_of_the_corner_package(post):
    import corner

    figure = rk.plot.corner(post)
    corner.overplot_points(figure, [[1.0, 2.0]])
    assert figure.axes[2].lines[-1].get_xydata().tolist() == [[1, 2]]
    outline = figure.axes[0].patches[0].get_xy()
    assert outline[:, 1].sum() / 2 == pytest.approx(1, abs=0.01)  # each bin has two corners


def test_contours_of_separate_modes_are_as_wide_as_their_samples():
    post = exact({"a": (-3, 3), "b": (0, 5)}, 1.96 + 2 * X, lambda p: p["a"] ** 2 + p["b"] * X, sigma=0.033)
    sd = np.abs(post["a"]).std()
    assert sd == pytest.approx(0.005, rel=0.1)
    outlines = [each.get_paths()[0].vertices[:, 0] for each in rk.plot.corner(post).axes[2].collections[1::2]]
    assert sorted(np.median(a) for a in outlines) == pytest.approx([-1.4, 1.4], abs=sd)
    assert [np.ptp(a) for a in outlines] == pytest.approx([2 * 2.448 * sd] * 2, rel=0.15)  # of a normal in 2-D


def test_a_long_tail_gets_a_log_axis_and_keeps_its_digits(post):
    derived = post.derive(rate=lambda p: 1e-4 * np.exp(4 * (p["b"] - 2) / 0.07208))
    figure = rk.plot.corner(derived, names=["rate"])
    _, _, median, low, _, high = titles(figure)[0].split()
    assert figure.axes[0].get_xscale() == "log"
    assert [float(low), float(median), float(high)] == pytest.approx(
        np.quantile(derived["rate"], [0.16, 0.5, 0.84]), rel=0.06
    )


def test_long_labels_do_not_overprint(post):
    names = [f"thickness_of_the_oxide_layer{i:02}" for i in range(8)]  # from 8 on, the panels have their least size
    derived = post.derive(**dict.fromkeys(names, lambda p: p["a"]))
    for figure in (rk.plot.corner(derived, names=names), rk.plot.chains(derived, names=names)):
        figure.png()
        labels = [axis.label for axes in figure.axes for axis in (axes.xaxis, axes.yaxis) if axis.label.get_text()]
        assert set(names) <= {label.get_text().replace("\n", "") for label in labels}
        boxes = [label.get_window_extent() for label in labels]
        assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
        assert all(figure.bbox.contains(*point) for box in boxes for point in box.corners())


def test_nothing_is_black_on_a_dark_style(post):
    with style.context("dark_background"):
        for figure in (rk.plot.fit(post), rk.plot.chains(post), rk.plot.corner(post, truths=[1, 2])):
            lines = [line for axes in figure.axes for line in axes.lines]
            words = [text for text in figure.findobj(Text) if text.get_text()]
            assert lines and not any(same_color(artist.get_color(), "black") for artist in lines + words)


def test_corner_overlays_share_axes_and_take_dicts(post):
    other = exact(BOUNDS, 2 + X, line).derive(total=lambda p: p["a"] + p["b"])
    figure = rk.plot.corner({"first": post, "_second": other}, truths={"a": 3})
    low, high = figure.axes[0].get_xlim()
    assert low < 0.9 and high > 3 and figure.axes[0].lines[0].get_xdata()[0] == 3
    assert {"first", "_second", "truth", "offset (nm)", "total"} <= set(texts(figure).splitlines())
    assert rk.plot.corner([post, other]).png() == rk.plot.corner(post, other).png()
    assert rk.plot.corner({"a": post, "b": other}).png() == rk.plot.corner(post, other, labels=["a", "b"]).png()


def test_corner_takes_a_log_axis_only_where_it_helps():
    parameters = {"a": rk.Parameter(0.1, 5, log=True), "b": 2, "unused": rk.Parameter(1, 1000, log=True)}
    post = exact(parameters, 1 + 2 * X, line)
    assert [axes.get_xscale() for axes in rk.plot.corner(post).axes[-2:]] == ["linear", "log"]
    (single,) = rk.plot.corner(post, names=["unused"], truths=[30]).axes
    assert (single.get_xscale(), single.get_xlabel()) == ("log", "unused")


def test_every_plot_keeps_labels_as_text_and_admits_failure():
    parameters = {"a": rk.Parameter(0, 5, label=LABEL, unit="$"), "b": (0, 5)}
    problem = rk.Problem(parameters, np.exp(1 + 2 * X), rk.Gaussian(0.1), x=X, x_label=LABEL, y_label=LABEL)
    study = rk.Study(problem, None).run(lambda p: np.exp(line(p)), 4, progress=False)
    post = study.posterior(500)
    assert not post.converged
    for plot in (rk.plot.fit, rk.plot.chains, rk.plot.corner):
        written = texts(plot(post))  # as a formula, the label would not even draw
        assert "NOT CONVERGED" in written and LABEL in written.replace(r"\$", "$").replace("\n", " ")
    assert LABEL in texts(rk.plot.convergence(study)).replace(r"\$", "$")


def test_convergence_shows_each_call_and_failure():
    study = rk.Study(rk.Problem(BOUNDS, 1 + 2 * X, rk.Gaussian(0.1)), None)
    with pytest.raises(ValueError, match="no finished run"):
        rk.plot.convergence(study)
    for a in (1.2, np.nan, 1.0, 1.1):
        study.add({"a": np.nan_to_num(a), "b": 2}, line({"a": a, "b": 2}))
    calls, best, failed = rk.plot.convergence(study).axes[0].lines
    np.testing.assert_allclose(calls.get_ydata(), [42, np.nan, 0, 10.5], atol=1e-6)
    np.testing.assert_allclose(best.get_ydata(), [42, 42, 0, 0], atol=1e-6)
    assert list(failed.get_xdata()) == [2]


def test_chains_show_the_walkers(post):
    figure = rk.plot.chains(post, names=["b"])
    np.testing.assert_array_equal(figure.axes[0].lines[1].get_ydata(), post.chains["b"][:, 1])
    assert "NOT CONVERGED" not in texts(figure)


@pytest.mark.parametrize("options", [{"names": ["c"]}, {"labels": ["a", "b"]}, {"truths": [1]}, {"truths": {"c": 1}}])
def test_corner_names_a_bad_argument(post, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        rk.plot.corner(post, **options)


@pytest.mark.parametrize("names", [["a"], ["a", "a rather long name"]])
def test_corner_has_room_for_all_its_text(post, names):
    figure = rk.plot.corner(post.derive(**{"a rather long name": lambda p: 1e9 + p["b"]}), names=names)
    assert all(figure.bbox_inches.contains(*point) for point in figure.get_tightbbox().corners())


def test_figures_are_freed(post):
    figures = [weakref.ref(plot(post)) for plot in (rk.plot.fit, rk.plot.chains, rk.plot.corner)]
    gc.collect()
    assert [figure() for figure in figures] == [None] * 3


def test_the_command_reconstructs_the_tutorial(tmp_path):
    result = subprocess.run([sys.executable, "-m", "recon_kit"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert all(word in result.stdout for word in ("Converged after", "log_c2", "corner.png"))
    with Image.open(tmp_path / "corner.png") as picture:
        assert picture.width > 800


def test_the_command_says_when_it_fails(tmp_path, capsys):
    assert main(["--budget", "8", "--output", str(tmp_path / "short.png")]) == 1
    assert "NOT CONVERGED" in capsys.readouterr().out
    for arguments, code in [(["--help"], 0), (["--budget", "2"], 2), (["--output", "plot.txt"], 2)]:
        with pytest.raises(SystemExit) as ending:
            main(arguments)
        assert ending.value.code == code


def test_a_label_breaks_before_its_unit_and_not_inside():
    assert wrapped("sld (10⁻⁶ Å⁻²)", 13) == "sld\n(10⁻⁶ Å⁻²)"
