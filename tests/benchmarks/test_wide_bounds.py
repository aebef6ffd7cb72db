"""The yardsticks of the problems with wide bounds: the distance, the tally, the models and their references."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import recon_kit as rk

from . import exact_samplers, field, measured
from .blind_models import BLIND_KEYS
from .blind_reference import make_reference
from .distance import FALSE_BEYOND, LEVELS, distance, outcome, print_misses, scored_study, tally
from .measured_models import STAT5_RATES, stat5, stat5_equations
from .synthetic import Measurement, Range, experiment, measure, runge_kutta

needs_measurements = pytest.mark.skipif(not measured.MEASURED_FILE.exists(), reason="real.json is absent")
NORMAL = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)


def test_distance_is_the_worst_gap_between_cdfs():
    quantiles = [stats.norm.ppf(LEVELS)] * 2
    assert distance([NORMAL, NORMAL], quantiles) == 0
    assert distance([NORMAL, NORMAL + 0.1], quantiles) == 0.04


def test_distance_of_a_missed_mode_is_its_weight():
    both_modes = np.r_[NORMAL, NORMAL, NORMAL, NORMAL, NORMAL + 100]
    assert distance([NORMAL], [np.quantile(both_modes, LEVELS)]) == pytest.approx(0.2, abs=0.002)


@pytest.mark.parametrize(
    ("converged", "gap", "expected"),
    [
        (True, 0.04, "right"),
        (True, 0.041, "nearly right"),
        (True, 0.08, "nearly right"),
        (True, 0.081, "falsely converged"),
        (False, 0.0, "not converged"),
    ],
)
def test_outcome(converged, gap, expected):
    assert outcome(converged, gap, field.RIGHT_WITHIN) == expected


def test_a_study_that_raises_is_a_row_that_costs_its_budget(capsys):
    def broken(p):
        raise NameError("no solver")

    problem = rk.Problem({"a": (0, 1)}, [1.0, 2.0], rk.Gaussian(1.0))
    row, _ = scored_study(problem, broken, 100, distance_of=None, right_within=0.04)
    assert 0 < row["calls"] < 100
    runs = pd.DataFrame([row, row | {"outcome": "right", "calls": 25}]).assign(key="broken", seed=0)
    cells = tally(runs)
    assert (cells["right"], cells["raised"], cells["calls"]) == (1, 1, "50.0")
    print_misses(runs)
    assert "no solver" in capsys.readouterr().out


def test_runge_kutta_follows_an_oscillator():
    times = np.linspace(0.5, 6, 12)
    position, _ = runge_kutta(lambda y: np.array([y[1], -y[0]]), [np.ones((1, 1)), 0], times, steps=10)
    np.testing.assert_allclose(position[0], np.cos(times), atol=1e-6)


@pytest.mark.parametrize("blind", [False, True])
def test_the_data_are_those_of_the_references(blind):
    """Other noise or another formula would move the least chi-squared by about the root of twice the data's count."""
    experiments, references = field.problem_set(blind)
    for key, reference in references.items():
        measurement = measure(experiments, key)
        fit = measurement.least_squares(measurement.truth, max_nfev=15)
        *_, chi2_quantiles = reference["quantiles"]
        assert reference["chi2"] - 0.1 < 2 * fit.cost < chi2_quantiles[-1], key


def test_every_blind_problem_has_a_reference_on_which_two_methods_agree():
    _, references = field.problem_set(blind=True)
    assert list(references) == BLIND_KEYS
    assert max(reference["agreement"] for reference in references.values()) <= 0.015
    assert min(reference["ess"] for reference in references.values()) >= 18_000


def test_a_reference_has_the_closed_form_of_two_unequal_modes(monkeypatch):
    """|a| with a slope of 3 on the negative side: a mode at each sign, with masses 1 to 3 and Student's shape."""
    for name, value in {"PARTICLES": 2000, "DESCENTS": 50, "ADAPTATIONS": 1, "PROPOSAL_COMPONENTS": 8}.items():
        monkeypatch.setattr(exact_samplers, name, value)

    @experiment(np.ones(12), 0.05, a=Range(-2, 2))
    def folded(p, x):
        return np.maximum(p["a"], -3 * p["a"]) * x

    data = np.random.default_rng(0).normal(1, 0.05, 12)
    reference = make_reference(Measurement(folded, np.array([0.75]), data, np.full(12, 0.05), level_is_known=False))
    height = stats.t(11, data.mean(), stats.sem(data))
    a = 4 * np.array(reference["quantiles"][0]) - 2
    np.testing.assert_allclose(0.25 * height.sf(-3 * a) + 0.75 * height.cdf(a), LEVELS, atol=0.005)
    assert reference["agreement"] < 0.02
    assert reference["chi2"] == pytest.approx(12 * data.var() / 0.05**2, abs=0.001)


def test_field_distance_sees_a_lost_correlation_through_chi2():
    measurement = measure(field.EXPERIMENTS, "ringdown")
    setup = measurement.experiment
    fit = measurement.least_squares(measurement.truth)
    rng = np.random.default_rng(0)
    points = rng.multivariate_normal(fit.x, np.linalg.inv(fit.jac.T @ fit.jac), 8000)  # this posterior is normal

    def scored(points):
        samples = dict(zip(setup.ranges, setup.to_physical(points).T))
        return field.distance_from(field.REFERENCES["ringdown"], measurement, samples)

    assert scored(points) < field.RIGHT_WITHIN
    assert scored(rng.permuted(points, axis=0)) > FALSE_BEYOND


def test_stat5_jacobian_matches_differences():
    rate, jacobian = stat5_equations(dict(zip(STAT5_RATES, (0.03, 0.2, 0.5, 0.7, 3, 2e4))))
    state = np.arange(10.0, 90, 10)
    differences = [(rate(state + step, 2) - rate(state - step, 2)) / 2 for step in np.eye(8)]  # exact for a quadratic
    np.testing.assert_allclose(jacobian(state, 2), np.transpose(differences), atol=1e-12)


def test_stat5_has_no_visible_noise_anywhere_in_its_box():
    time = np.linspace(0, 240, 16)
    for rates in 10 ** np.random.default_rng(0).uniform(-5, 5, (40, 6)):
        output = stat5(time, dict(zip(STAT5_RATES, rates)))
        nudged = stat5(time, dict(zip(STAT5_RATES, rates * (1 + 1e-9))))
        np.testing.assert_allclose(nudged, output, atol=1e-5)


@needs_measurements
def test_stat5_has_the_published_likelihood():
    problem, model = measured.stat5_case()
    best = dict(zip(STAT5_RATES, (0.02698, 1e-5, 0.00617, 0.016368, 1e5, 15766.5)))
    residuals = model(best) - measured.record("stat5")["data"]
    sigma = np.sqrt((residuals**2).mean(1, keepdims=True))
    assert -stats.norm.logpdf(residuals, scale=sigma).sum() == pytest.approx(138.222, abs=0.001)
    assert set(problem.parameters) == set(measured.record("stat5")["quantiles"])


@needs_measurements
def test_the_local_start_is_a_factor_of_three_off_and_in_bounds():
    medians = measured.reference_medians("stat5")
    starts = pd.DataFrame(measured.nominal_rates(seed) for seed in range(5))
    np.testing.assert_allclose(abs(np.log(starts / [medians[name] for name in starts])), np.log(3))
    assert ((starts > 1e-5) & (starts < 1e5)).all(axis=None)
    assert (starts.nunique() == 2).all()


@needs_measurements
@pytest.mark.parametrize(("swapped", "least_squares"), [(False, 1.403e-5), (True, 1.445e-5)])
def test_impedance_has_the_two_known_minima(swapped, least_squares):
    problem, model = measured.impedance_case()
    spectrum = measured.record("impedance")
    start = measured.reference_medians("impedance")
    assert set(problem.parameters) == set(start)
    del start["sigma"]
    start |= {"Rw": 0.14, "tau": 1300}  # the medians lie on a plateau
    if swapped:
        start |= {"R1": start["R2"], "C1": start["C2"], "R2": start["R1"], "C2": start["C1"]}

    def residuals(logs):
        output = model(dict(zip(start, np.exp(logs))))
        return 1e3 * np.r_[output.real - spectrum["real"], output.imag - spectrum["imag"]]

    fit = optimize.least_squares(residuals, np.log(list(start.values())))
    assert 2e-6 * fit.cost == pytest.approx(least_squares, abs=1e-8)


@needs_measurements
def test_the_contrasts_example_peaks_at_the_reference_medians():
    problem, model = measured.contrasts_case()
    medians = measured.reference_medians("contrasts")
    sd = {name: np.ptp(quantiles) / 3.92 for name, quantiles in measured.record("contrasts")["quantiles"].items()}

    def cost(shifts):
        params = {name: medians[name] + shift * sd[name] for name, shift in zip(medians, shifts)}
        return -problem.log_posterior(params, model(params))

    assert abs(optimize.minimize(cost, np.zeros(len(medians)), tol=0.01).x).max() < 0.15
