"""What each notebook's text claims. notebooks/conftest.py checks it in the notebook's kernel, after the last cell."""

from inspect import signature
from pathlib import Path

import numpy as np


def of_variables(check):
    """The check's arguments are the notebook's variables of the same names."""
    return lambda namespace: check(*(namespace[name] for name in signature(check).parameters))


def flagged(post):
    return set(post.checks.query("verdict in ['fail', 'caution']").index)


def off(post, name, truth):
    """In sd."""
    return abs(post[name].mean() - truth) / post[name].std()


def assert_finds(post, truth):
    assert post.converged, post
    for name, value in truth.items():
        assert off(post, name, value) < 4, name


@of_variables
def check_quick_start(post, panel):
    assert_finds(post, {"amplitude": 2, "lifetime": 3, "sigma": 0.03})
    assert post.calls < 60
    assert abs(panel.values["lifetime"] - post.map["lifetime"]) < post["lifetime"].std()


@of_variables
def check_model(problem, model, example, truth, panel, fits):
    assert np.allclose(model(truth), example.model(truth))
    assert panel.log_posterior < problem.log_posterior(truth, model(truth)) - 50
    assert np.ptp(fits.chi2) < 4  # a rise of 4 marks two standard deviations
    assert np.ptp(fits["b2 + b3"]) < 0.02 * np.ptp(fits.b2)


@of_variables
def check_error_model(problem, model, truth, curves, louder, panel, at_truth, posts, robust):
    ours = [-problem.log_posterior(louder(factor), model(truth)) for factor in curves.index]
    assert np.ptp(curves["sum"] - ours) < 1e-6
    assert 0.6 < curves["sum"].idxmin() < 1.5
    assert panel.log_posterior < at_truth - 10

    widths = {label: post["b1"].std() / posts["known exactly"]["b1"].std() for label, post in posts.items()}
    assert widths["5 times too small"] < 0.5
    assert off(posts["5 times too small"], "b1", truth["b1"]) > 3
    assert "misfit" in flagged(posts["5 times too small"])
    assert widths["5 times too large"] > 2
    assert posts["5 times too large"].log_evidence < posts["estimated"].log_evidence - 5
    assert 0.6 < widths["estimated"] < 1.5
    assert_finds(posts["estimated"], truth)

    gaussian, student = robust.values()
    assert student["b1"].std() < 0.8 * gaussian["b1"].std()
    assert off(student, "b1", truth["b1"]) < 3


@of_variables
def check_optimization(grid, chi2, exact, mean, scalar, seen, study, draw, table):
    best = grid[chi2(exact).argmin()]
    assert abs(grid[chi2(mean).argmin()] - best) < abs(grid[scalar.argmin()] - best) / 3
    assert scalar.min() < 0
    assert chi2(seen).min() < chi2(exact).min() + 1
    assert study.done

    for call in range(1, len(study.runs) + 1, 4):
        for axes in draw(call).axes:
            low, high = axes.get_ylim()
            assert all(low <= y <= high for line in axes.lines for y in np.ravel(line.get_ydata())), call

    assert table.loc["recon_kit"].min() > 5  # a race that is never finished would count as one call
    assert table["median"]["recon_kit"] < table["median"]["least_squares"]


@of_variables
def check_mcmc_comparison(exact, emulated, differences, panel, model):
    assert exact.converged
    assert "ridge" in flagged(exact)
    assert np.median(exact["b2"]) - exact.map["b2"] > 0.3 * exact["b2"].std()
    assert emulated.converged
    assert emulated.calls < 100
    assert differences[["16%", "median", "84%"]].abs().max(axis=None) < 0.15
    assert differences.abs().max(axis=None) < 0.35
    assert abs(emulated.log_evidence - exact.log_evidence) < 0.3
    assert np.abs(panel.output - model(panel.values)).max() < 0.002  # well below the noise


@of_variables
def check_can_i_trust_it(early, settled, trapped, wide, freed, quick, with_product, panel, wrong, cured):
    assert not early.converged
    assert "more calls" in early.checks.remedy["surrogate error"]
    assert settled.converged
    assert "independent descents" in settled.checks.evidence["search for other modes"]

    assert trapped.success
    assert abs(trapped.x[0] - 820) > 100
    assert_finds(freed, {"d": 820})
    assert len(wide.status.basins) > 1
    assert_finds(quick, {"d": 820})
    assert quick.calls < freed.calls
    assert "local search" in quick.card().headline

    assert_finds(with_product, {"product": 3})
    assert "ridge" in flagged(with_product)
    assert with_product["product"].std() / 3 < 0.01
    assert off(panel.posterior, "activity", 2.5) < 3
    assert panel.posterior["activity"].std() / 2.5 < 0.02  # the gain is known to 1.7 %

    assert wrong.converged
    assert "correlated residuals" in flagged(wrong)
    assert "misfit" not in flagged(wrong)
    assert off(wrong, "tau", 2) > 5
    assert_finds(cured, {"tau": 2})
    assert "correlated residuals" not in flagged(cured)


@of_variables
def check_your_own_simulator(post, panel, queued):
    for each in (post, panel.posterior, queued.posterior(ess=500)):
        assert_finds(each, {"L": 10, "R": 30, "C": 1, "Rp": 10})


@of_variables
def check_real_data(stated, ranking, final, published):
    assert stated.converged
    assert {"misfit", "correlated residuals"} <= flagged(stated)
    assert round(stated.checks.value["misfit"], 1) == 2.3
    assert ranking.log_bayes_factor["as stated"] < -50
    assert ranking.log_bayes_factor.iloc[1] < -5 - 3 * np.hypot(*ranking.error.iloc[:2])
    assert "misfit" not in flagged(final)
    assert final["d_film"].std() > 1.2 * stated["d_film"].std()
    assert published.converged
    assert 257 < published["d_film"].mean() < 261
    assert published["d_total"].std() < np.hypot(final["d_sio2"].std(), final["d_film"].std())
    assert " q " in published.problem.x_label
    assert "d_total" in Path("neutron_report.html").read_text().replace("<wbr>", "")


@of_variables
def check_scatterometry(post, helped, first, wafer, errors, indices):
    assert_finds(post, first.truth)
    assert helped.converged
    assert helped.calls < 0.7 * post.calls
    assert helped.coarse_bias > 3
    assert max(off(helped, name, post[name].mean()) for name in post) < 0.15
    assert 0.5 < np.sqrt(np.mean(errors**2)) < 1.5
    assert wafer.converged.all()
    assert wafer.calls[1:].mean() < wafer.calls[0] / 3
    assert indices.total_order.idxmax() == "width"


@of_variables
def check_several_measurements(apart, together, datasets):
    assert together.converged
    for name in datasets:
        assert name in together.checks.remedy["misfit"]
    for alone in apart.values():
        assert alone.converged
        assert alone["d"].std() < 0.01 * alone["d"].mean()
        assert off(alone, "d", together["d"].mean()) > 2
        assert min(alone[name].std() / together[name].std() for name in ("sld", "vf")) > 3
