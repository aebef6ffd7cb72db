"""The examples, against answers that come from elsewhere."""

import pickle
import sys

import numpy as np
import pytest
from benchmarks.suite import REFERENCES, nist
from hypothesis import given, settings, strategies as st
from scipy.optimize import least_squares

from recon_kit import examples
from recon_kit.examples import scatterometry
from recon_kit.problem import as_raw

TUTORIAL = examples.tutorial()
CONTRASTS_FIT = dict(d_ox=14.5, d=214.3, sld=0.19, vf=0.04, r_ox=10, r=6)  # roughly
CONTRASTS_FIT |= {f"scale{i}": 1.0 for i in range(3)} | {f"bkg{i}": 1e-5 for i in range(3)}
tutorial_points = st.fixed_dictionaries(
    {b: st.floats(p.low, p.high) for b, p in TUTORIAL.problem.parameters.items() if b in TUTORIAL.problem.names}
)


@pytest.mark.parametrize("draw", range(3))
def test_tutorial_has_the_data_and_names_of_its_reference_posterior(draw):
    example, reference = examples.tutorial(draw), REFERENCES[f"mgh17_noisy_{draw}"]
    assert example.problem.data.tolist() == reference["data"]
    assert [*example.problem.parameters, "misfit"] == [*example.truth, "misfit"] == list(reference["marginals"])


def test_tutorial_truth_is_the_certified_fit_of_mgh17():
    p = TUTORIAL.truth | {b: TUTORIAL.truth[b] / 10 for b in ("b4", "b5")}
    assert np.sum((TUTORIAL.model(TUTORIAL.truth) - nist("MGH17").problem.data) ** 2) == pytest.approx(5.4648947e-5)
    assert TUTORIAL.model(TUTORIAL.truth) == pytest.approx(nist("MGH17").model(p))


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.lists(tutorial_points, min_size=1, max_size=4))
def test_tutorial_model_takes_floats_and_columns_alike(points):
    columns = {b: np.array([[p[b]] for p in points]) for b in points[0]}
    np.testing.assert_allclose(TUTORIAL.model(columns), [TUTORIAL.model(p) for p in points], atol=1e-14)


@settings(derandomize=True, max_examples=20, deadline=None)
@given(tutorial_points)
def test_tutorial_jacobian_matches_complex_steps(p):
    jacobian = examples.tutorial_jacobian(p)
    for b in p:
        assert jacobian[b] == pytest.approx(TUTORIAL.model(p | {b: p[b] + 1e-20j}).imag / 1e-20)


def test_neutron_reflects_totally_below_the_critical_edge():
    example = examples.neutron()
    p = dict(scale=0.9, bkg=0, d_sio2=39, s_sio2=6, d_film=259, rho_film=2.4, s_film=9, s_d2o=4)
    below = example.problem.x < 0.85 * np.sqrt(16 * np.pi * (6.36 - 2.07) * 1e-6)
    assert below.sum() > 10
    assert 10 ** example.model(p)[below] == pytest.approx(0.9, rel=1e-3)


def test_contrasts_has_the_misfit_of_its_reference_fit():
    example = examples.contrasts()
    problem = example.problem
    observer = problem.observer(example.model(CONTRASTS_FIT))

    def residuals(point):
        flat = observer.flatten(as_raw(example.model(problem.space.params(point))))
        misses = problem.likelihood.misses(observer(flat[None], point[None]))
        return problem.likelihood.residuals(misses, np.empty((1, 0)))[0][0]

    fit = least_squares(residuals, problem.to_unit(CONTRASTS_FIT, problem.space.names)[0], bounds=(0, 1))
    assert (len(problem.names), len(problem.cheap_names), len(fit.fun)) == (6, 6, 297)
    assert 2 * fit.cost == pytest.approx(1112.65, abs=0.05)


@pytest.mark.parametrize("make", [examples.tutorial, examples.neutron, examples.contrasts])
def test_examples_pickle(make):
    example = make()
    middle = {name: p.from_unit(0.5) for name, p in example.problem.parameters.items()}
    copy = pickle.loads(pickle.dumps(example))
    expected = example.problem.log_posterior(middle, example.model(middle))
    assert copy.problem.log_posterior(middle, copy.model(middle)) == expected


def test_grating_of_no_height_follows_fresnel():
    from meent.on_numpy.modeler.modeling import read_material_table

    wavelength, n, k = read_material_table()["SI_ASPNES"].T
    permittivity = np.interp(scatterometry.WAVELENGTHS * 1e-9, wavelength, n + 1j * k) ** 2
    above = np.cos(scatterometry.INCIDENCE)
    below = np.sqrt(permittivity - np.sin(scatterometry.INCIDENCE) ** 2)
    fresnel = [abs((above - b) / (above + b)) ** 2 for b in (below, below / permittivity)]
    flat = scatterometry.spectra({"width": 50, "height": 1e-6, "angle": 90})
    np.testing.assert_allclose(flat.T, fresnel, atol=1e-5)


def test_grating_has_seeded_noise_on_smooth_spectra():
    example = examples.grating(60, 80, 88, seed=3)
    centre = example.model(example.truth)
    noise = np.random.default_rng(3).normal(0, scatterometry.NOISE, centre.shape)
    np.testing.assert_allclose(example.problem.data - centre, noise, atol=1e-9)
    up, down = (example.model({b: v + step for b, v in example.truth.items()}) for step in (0.01, -0.01))
    assert abs(up - 2 * centre + down).max() < 0.01 * abs(up - down).max()


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="draw must be"):
        examples.tutorial(-1)
    with pytest.raises(ValueError, match="angle must lie between"):
        examples.grating(angle=1.5)


@pytest.mark.parametrize(("example", "module"), [(examples.neutron, "refnx.reflect"), (examples.grating, "meent")])
def test_a_missing_simulator_names_the_extra(example, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=r"recon_kit\[examples\]"):
        example()
