"""The Gaussian process against george's own, finite differences and refitting."""

import george
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import linalg

from recon_kit.surrogate import Derivative, Frame, Tuning, fit_gp
from recon_kit.surrogate.kernel import Kernel
from recon_kit.surrogate.kriging import STEP, Design, Kriging, RestrictedLikelihood

FRAME = Frame(np.zeros(3), np.array([0.5, 0.4, 0.7]), np.ones(3), kinks=True)
CHANNELS = np.linspace(0, 2, 30)
seeded = settings(derandomize=True, deadline=None, max_examples=10)


def curves(x):
    return np.exp(x[:, :1]) * np.exp(-np.exp(x[:, 1:2]) * CHANNELS) + np.sin(x[:, 2:]) * CHANNELS


def predict(gp, points):
    return gp.origin + gp.weights(points) @ gp.basis


def differences(function, x, step=1e-6):
    return np.array([(function(x + e) - function(x - e)) / (2 * step) for e in step * np.eye(x.shape[-1])])


def random_kernel(rng):
    return Kernel(FRAME, rng.normal(0, 0.3, len(FRAME.prior[0])))


def test_kernel_is_georges_with_a_matrix_metric():
    rng = np.random.default_rng(0)
    kernel, z = random_kernel(rng), rng.normal(size=(7, 3))
    metric = np.linalg.inv(kernel.metric @ kernel.metric.T)
    smooth, rough = (
        k(metric, ndim=3).get_value(z) for k in (george.kernels.ExpSquaredKernel, george.kernels.Matern32Kernel)
    )
    expected = (1 + (z * kernel.gain) @ z.T) * (smooth + kernel.roughness * rough)
    np.testing.assert_allclose(kernel(z), expected, rtol=1e-10)
    np.testing.assert_allclose(kernel.diagonal(z), np.diag(expected))


@seeded
@given(st.integers(0, 1000))
def test_gradient_of_the_restricted_likelihood(seed):
    rng = np.random.default_rng(seed)
    points, weights = rng.uniform(-1, 1, (12, 3)), np.array([1, 0.5, 0.2])
    design, outputs = Design(points, 12, np.arange(0), None), rng.normal(size=(12, 3))

    def terms(theta):
        kernel = Kernel(FRAME, theta)
        z = kernel.warp(points)
        return kernel, kernel.factors(z), RestrictedLikelihood(Kriging(design, kernel(z), z, 1e-3), outputs, weights)

    kernel, factors, fit = terms(random_kernel(rng).theta)
    expected, (by_matrix, by_basis) = differences(lambda theta: terms(theta)[2].loss, kernel.theta), fit.gradients()
    np.testing.assert_allclose(kernel.gradient(points, factors, by_matrix, by_basis[:, 1:]), expected, atol=1e-4)


@seeded
@given(st.integers(0, 1000))
def test_tangents_are_the_derivatives_of_a_fit(seed):
    rng = np.random.default_rng(seed)
    points, alpha, slopes = rng.uniform(-1, 1, (9, 3)), rng.normal(size=(9, 2)), rng.normal(size=(3, 2))

    def fitted(theta):
        kernel = Kernel(FRAME, theta)
        return kernel(z := kernel.warp(points)) @ alpha + z @ slopes

    kernel = random_kernel(rng)
    tangents = kernel.tangents(points, kernel.factors(kernel.warp(points)), alpha, slopes)
    np.testing.assert_allclose(tangents, differences(fitted, kernel.theta), atol=1e-5)


def test_tuning_finds_the_power_in_which_an_input_is_linear():
    points = np.random.default_rng(0).uniform(-1, 1, (40, 3))
    outputs = np.exp(0.37 * points[:, :1]) * np.cos(points[:, 1:2] * CHANNELS + points[:, 2:])
    assert fit_gp(FRAME, points, 100 * outputs).kernel.power[0] == pytest.approx(0.37, abs=0.002)


def test_derivative_blocks_match_differences_of_georges_gradient():
    points, unit = np.random.default_rng(0).normal(size=(4, 3)), george.kernels.ExpSquaredKernel(1.0, ndim=3)
    design = Design.of(points, np.arange(4), np.ones(4, dtype=int), np.full(3, STEP))
    matrix = design.observe(design.observe(unit.get_value(design.nodes)).T)
    mixed = differences(lambda other: unit.get_x1_gradient(points, other)[:, :, 1], points)[1]
    np.testing.assert_allclose(matrix[4:, :4] / STEP, unit.get_x1_gradient(points, points)[:, :, 1], atol=1e-4)
    np.testing.assert_allclose(matrix[4:, 4:] / STEP**2, mixed, atol=1e-4)


def test_prediction_is_georges_with_a_vague_linear_trend():
    rng = np.random.default_rng(1)
    points, new, kernel = rng.uniform(-1, 1, (15, 3)), rng.uniform(-1, 1, (5, 3)), random_kernel(rng)
    gp = fit_gp(FRAME, points, curves(points), warm=Tuning(kernel), steps=0)
    z = kernel.warp(np.vstack([points, new]))
    full = kernel(z) + 1e6 * (1 + george.kernels.DotProductKernel(ndim=3).get_value(z))
    smoother = np.linalg.solve(full[:15, :15], full[:15, 15:]).T
    np.testing.assert_allclose(predict(gp, new), smoother @ curves(points), atol=1e-4)
    np.testing.assert_allclose(gp.covariances(new)[0], full[15:, 15:] - smoother @ full[:15, 15:], atol=1e-3)
    np.testing.assert_allclose(gp.predict(new)[1][0], np.diag(gp.covariances(new)[0]))
    np.testing.assert_allclose(gp.tangent(new)[1], differences(gp.weights, new).transpose(1, 0, 2), atol=1e-5)
    without = fit_gp(FRAME, points[:-1], curves(points[:-1]), warm=Tuning(kernel), steps=0)
    error = curves(points[-1:]) - predict(without, points[-1:])
    np.testing.assert_allclose(np.sqrt(gp.held_out[0][0, -1]), np.linalg.norm(error), atol=1e-7)


@seeded
@given(st.integers(0, 1000))
def test_a_tuned_fit_is_accurate_and_knows_its_error(seed):
    rng = np.random.default_rng(seed)
    points, new = rng.uniform(-1, 1, (40, 3)), rng.uniform(-0.8, 0.8, (200, 3))
    gp = fit_gp(FRAME, points, 100 * curves(points))
    errors = np.linalg.norm(predict(gp, new) - 100 * curves(new), axis=1)
    claimed = np.sqrt(gp.amplitudes @ gp.predict(new)[1])
    assert np.median(errors) < 0.02 * np.linalg.norm(100 * curves(new).std(axis=0))
    assert 0.1 < np.median(errors / claimed) < 4


@pytest.mark.parametrize("noise", [0.02, 0.3])
def test_simulator_noise_is_found_without_repeats(noise):
    rng = np.random.default_rng(0)
    points = rng.uniform(-1, 1, (60, 3))
    assert fit_gp(FRAME, points, rng.normal(100 * curves(points), noise)).noise == pytest.approx(noise, rel=0.5)


def test_a_fit_survives_when_the_fast_svd_does_not_converge(monkeypatch):
    def fragile(matrix, lapack_driver="gesdd", **options):
        if lapack_driver == "gesdd":
            raise linalg.LinAlgError("SVD did not converge")
        return linalg.svd(matrix, lapack_driver=lapack_driver, **options)

    monkeypatch.setattr("recon_kit.problem.numerics.svd", fragile)
    points = np.random.default_rng(0).uniform(-1, 1, (20, 3))
    np.testing.assert_allclose(predict(fit_gp(FRAME, points, curves(points)), points), curves(points), atol=1e-3)


@pytest.mark.parametrize("with_derivatives", [False, True])
def test_forecasts_are_those_of_a_fit_to_the_earlier_points_alone(with_derivatives):
    rng = np.random.default_rng(2)
    points = rng.uniform(-1, 1, (16, 3))
    tuning = Tuning(random_kernel(rng))
    slopes = differences(curves, points)[1]

    def fit(count):
        derivatives = [Derivative(row, 1, slopes[row]) for row in range(count) if with_derivatives]
        return fit_gp(FRAME, points[:count], curves(points[:count]), derivatives, warm=tuning, steps=0)

    expected = []
    for row in (13, 14, 15):
        error = curves(points[[row]]) - predict(fit(row), points[[row]])
        expected.append((error**2).sum() / fit(row).predict(points[[row]])[1].item() / fit(13).amplitudes[0])
    np.testing.assert_allclose(fit(16).forecast_ratios(np.array([13, 14, 15]))[0], expected, rtol=1e-3)
