"""Outputs that wrap and parameters that are periodic, from the first call to the summaries."""

import numpy as np
import pytest
from line import BOUNDS, X, assert_posterior, both_ways, by_study, cautions, least_squares, quadrature, run, total

import recon_kit as rk

TURN = 2 * np.pi
PHASE = rk.Parameter(0, TURN, periodic=True)
NOISE = np.random.default_rng(0).normal(0, 0.1, len(X))


def wave(p):
    return p["A"] * np.sin(6 * X + p["phi"])


def near(values, centre, period=TURN):
    return (values - centre + period / 2) % period - period / 2 + centre


def assert_on_the_seam(post, data):
    """The posterior of `wave` is whole, on whichever side of the seam it is shown."""
    moments, log_integral = quadrature(
        lambda A, phi: -total((wave({"A": A, "phi": phi}) - data) ** 2) / 0.02, A=(0.8, 1.2), phi=(-0.2, 0.2)
    )
    mean, sd = moments["phi"]
    log_evidence = log_integral - len(X) * np.log(0.1 * np.sqrt(TURN)) - np.log(3 * TURN)
    assert_posterior(post, moments | {"phi": (near(mean, post["phi"].mean()), sd)}, log_evidence)
    row = post.summary().loc["phi"]
    assert 0 <= row["median"] <= TURN
    assert row["97.5%"] - row["2.5%"] == pytest.approx(3.92 * sd, rel=0.1)
    assert row["map"] == pytest.approx(row["median"], abs=0.3 * sd)
    assert len(post.modes) == 1
    assert not cautions(post)


@both_ways
@pytest.mark.parametrize("phase", [-0.02, 0.0, 0.02])
def test_a_slow_phase_is_centred_on_its_mass(solve, phase):
    def model(p):
        assert np.all((p["phi"] >= 0) & (p["phi"] <= TURN))
        return wave(p)

    data = wave({"A": 1, "phi": phase}) + NOISE
    assert_on_the_seam(solve(rk.Problem({"A": (0, 3), "phi": PHASE}, data, rk.Gaussian(0.1)), model), data)


def rotated(f, p):
    return (f * np.exp(1j * p["phi"])).imag


def phasor(p):
    return p["A"] * np.exp(6j * X)


@both_ways
def test_a_cheap_phase_is_centred_on_its_mass(solve):
    data = wave({"A": 1, "phi": 0}) + NOISE
    dataset = rk.Dataset(data, rk.Gaussian(0.1), observe=rotated, parameters={"phi": PHASE})
    assert_on_the_seam(solve(rk.Problem({"A": (0, 3)}, dataset), phasor), data)


@both_ways
@pytest.mark.parametrize("role", ["slow", "cheap"])
@pytest.mark.parametrize("phase", [0.0, 1.5])
def test_two_modes_half_a_period_apart(solve, role, phase):
    data = wave({"A": 1, "phi": phase}) + NOISE
    if role == "slow":
        post = solve(rk.Problem({"A": (-3, 3), "phi": PHASE}, data, rk.Gaussian(0.1)), wave)
    else:
        dataset = rk.Dataset(data, rk.Gaussian(0.1), observe=rotated, parameters={"phi": PHASE})
        post = solve(rk.Problem({"A": (-3, 3)}, dataset), phasor)
    assert post.converged, post
    assert [weight for weight, _ in post.modes] == pytest.approx([0.5, 0.5], abs=0.04)
    for _, samples in post.modes:
        expected = phase + np.pi * (samples.A.mean() < 0)
        assert near(samples.phi.mean(), expected) == pytest.approx(expected, abs=0.1)
        assert samples.phi.std() == pytest.approx(0.1 * np.sqrt(2 / len(X)), rel=0.15)


@both_ways
@pytest.mark.parametrize("amplitude", [0.0, 0.04])
def test_a_phase_that_the_data_hardly_know_fills_one_period(solve, amplitude):
    def model(p):
        return p["A"] + amplitude * np.sin(6 * X + p["phi"])

    data = model({"A": 1, "phi": 0})
    post = solve(rk.Problem({"A": (0, 3), "phi": PHASE}, data, rk.Gaussian(0.1)), model)
    phases = np.linspace(0, TURN, 400, endpoint=False)
    density = np.exp(-len(X) * np.var(model({"A": 1, "phi": phases[:, None]}) - data, axis=1) / 0.02)
    expected = density.reshape(8, -1).sum(axis=1) / density.sum()
    assert post.converged, post
    assert np.histogram(post["phi"] % TURN, 8, (0, TURN))[0] / len(post["phi"]) == pytest.approx(expected, abs=0.02)
    assert np.ptp(post["phi"]) <= TURN
    assert "mass on a bound" not in cautions(post)
    if amplitude:  # the seam lies opposite the peak
        assert near(np.median(post["phi"]), 0) == pytest.approx(0, abs=0.1)
        assert post["phi"].std() == pytest.approx(np.sqrt(np.average(near(phases, 0) ** 2, weights=density)), rel=0.05)


def test_the_surrogate_is_periodic():
    data = wave({"A": 1, "phi": 0}) + NOISE
    surrogate = run(wave, rk.Problem({"A": (0, 3), "phi": PHASE}, data, rk.Gaussian(0.1))).surrogate
    for phase in (0.03, TURN - 0.03, -0.03, TURN + 0.03):
        assert surrogate.predict({"A": 1, "phi": phase}) == pytest.approx(wave({"A": 1, "phi": phase}), abs=0.005)


def angle(p):
    return (p["a"] + p["b"] * X) % 3.0


@both_ways
@pytest.mark.parametrize("observed", [False, True])
def test_an_output_that_wraps_has_the_posterior_of_one_that_does_not(solve, observed):
    straight = 1 + 4 * X + NOISE
    dataset = rk.Dataset(straight % 3, rk.Gaussian(0.1), period=3)
    model = angle
    if observed:
        dataset = dataset.replace(observe=lambda f, p: np.angle(f) * 3 / TURN)

        def model(p):
            return np.exp(1j * TURN * angle(p) / 3)

    post = solve(rk.Problem(BOUNDS | {"a": (0, 2.5)}, dataset), model)
    moments, log_evidence = least_squares(straight, 0.01 * np.eye(len(X)))
    assert_posterior(post, moments, log_evidence + np.log(2))
    assert not cautions(post)
    prediction = post.predict()
    assert np.abs(prediction.residuals).max() < 3
    assert (prediction.band[1] - prediction.band[0]).max() < 0.2


@pytest.mark.parametrize("turn", [3, TURN])
def test_an_observe_of_an_output_that_wraps(turn):
    """The model's jumps lie inside the posterior, and only the data set knows that they are none."""
    straight = 1 + 4 * X + NOISE
    dataset = rk.Dataset(straight % 3, rk.Gaussian(0.1), period=3, observe=lambda f, p: f * 3 / turn + 0.2)
    post = by_study(rk.Problem(BOUNDS | {"a": (0, 2.5)}, dataset), lambda p: angle(p) * turn / 3)
    assert_posterior(post, least_squares(straight - 0.2, 0.01 * np.eye(len(X)))[0])
    assert post.calls < 60


def test_the_surrogate_of_an_output_that_wraps_is_sure_at_the_jump():
    study = run(angle, rk.Problem(BOUNDS | {"a": (0, 2.5)}, rk.Dataset((1 + 4 * X) % 3, rk.Gaussian(0.1), period=3)))
    point = {"a": 1.01, "b": 3.97}
    mean, std = study.surrogate.predict(point, return_std=True)
    assert near(mean, angle(point), 3) == pytest.approx(angle(point), abs=0.005)
    assert std.max() < 0.01
