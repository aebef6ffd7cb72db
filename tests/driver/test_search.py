"""The search for other modes: what counts as evidence, which leads are followed, and the use of spare workers."""

import numpy as np
import pytest
from benchmarks import field
from benchmarks.field_models import EXPERIMENTS
from benchmarks.synthetic import measure

import recon_kit as rk
from recon_kit.driver.assessment import Assessment
from recon_kit.driver.basins import fate
from recon_kit.driver.blur import blur
from recon_kit.driver.chart import BlurredChart
from recon_kit.driver.descent import MAX_WIDENINGS, RADIUS, Descent, Trail
from recon_kit.driver.emulators import local_runs
from recon_kit.driver.planning import Pending, State, step
from recon_kit.driver.ridges import up_the_valley
from recon_kit.driver.symmetry import swaps


def study_of(key, seed=0):
    measurement = measure(EXPERIMENTS, key)
    return rk.Study(field.stated_problem(measurement), None, seed=seed), measurement.experiment.model


def assess(study, runs=None):
    return Assessment.of(study.problem, study.seed, local=False).extended(runs or study.journal.finished)


@pytest.mark.parametrize("seed", [0, 7])
def test_descents_that_known_runs_have_steered_do_not_end_the_search(seed):
    """Four sets of stiffnesses give this response. Runs in one basin draw short descents towards it."""
    study, model = study_of("shear_building.1", seed)
    study.run(model, 45, progress=False)
    assert not study.done


def test_a_twin_mode_beside_the_posterior_gets_its_mass():
    """Two sets of stiffnesses, 0.09 of the box apart, give this response. Descents from afar tend to one of them."""
    measurement = measure(EXPERIMENTS, "shear_building.5")
    twins = [measurement.least_squares([k1, 0.73, k3, 0.24]) for k1, k3 in ((0.51, 0.29), (0.6, 0.21))]
    laplace = np.array([np.linalg.det(twin.jac.T @ twin.jac) ** -0.5 for twin in twins])
    assert twins[0].cost == pytest.approx(twins[1].cost)
    study, model = study_of("shear_building.5", seed=4)
    post = study.run(model, 250, progress=False).posterior()
    between = measurement.experiment.to_physical((twins[0].x + twins[1].x) / 2)[0]
    assert post.converged
    assert np.mean(post["k1"] < between) == pytest.approx(laplace[0] / laplace.sum(), abs=0.04)


def test_modes_behind_a_shoulder_are_found():
    """Descents towards two of the three modes stall where one resonance misses the data's."""
    assert field.solve("shear_building.3", seed=6)["outcome"] == "right"


def fate_from(a, radius, foreseen):
    """Both signs of `a` fit. All runs but the descent's lie around the positive one, so its emulator sees no other."""
    x = np.linspace(0, 1, 30)
    study = rk.Study(rk.Problem({"a": (-2, 2), "b": (0, 2)}, x + x**2, rk.Gaussian(0.001)), None)
    for point in [(a, 1), (1, 1), (1.01, 1), (1, 1.01), (0.99, 0.99)]:
        study.add(dict(zip("ab", point)), point[0] ** 2 * x + point[1] * x**2)
    archive = assess(study).archive
    descent = Descent(archive, 0, radius, 1.0, achieved=1.0, widenings=MAX_WIDENINGS, foreseen=foreseen)
    return fate(archive, Trail(1, archive.entries[:1], descent), refinement=None)


def test_a_descent_that_ends_with_nearly_the_best_output_far_from_the_fit_tests_its_slopes():
    assert fate_from(1.03, radius=1, foreseen=(True, False)) == 1  # the row of the fit that it heads for
    assert 0 < fate_from(-1.03, radius=1, foreseen=(True, False)).length < 0.1
    assert fate_from(-1.03, radius=1, foreseen=(False, True)) == 1


def test_a_descent_that_stalls_just_short_of_a_fit_goes_on_whatever_its_emulator_has_foreseen():
    assert fate_from(1.001, radius=1e-9, foreseen=(True,)) == 0  # its own row, beside the known fit
    assert 0 < fate_from(-1.001, radius=1e-9, foreseen=(True,)).length < 0.1


def test_a_descent_learns_from_a_failed_step_however_far_off_its_output_was():
    archive = peak_runs([*np.linspace(0.495, 0.497, 20), 0.53], np.linspace(0, 1, 400))
    assert 20 not in local_runs(archive, 19).labels
    descent = Descent(archive.before(20), 19, RADIUS, 1.0).after(archive, archive.entries[20])
    assert 20 in local_runs(archive, 19, descent.misses).labels


def peak_runs(centres, x, height=1):
    """A narrow peak at 0.5, and runs with theirs at `centres`."""

    def peak(centre):
        return np.exp(-(((x - centre) / 0.01) ** 2))

    study = rk.Study(rk.Problem({"centre": (0, 1)}, height * peak(0.5), rk.Gaussian(0.01), x=x), None)
    for centre in centres:
        study.add({"centre": centre}, peak(centre))
    return assess(study).archive


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_blurred_step_goes_most_of_the_way_to_a_peak_that_no_run_overlaps(is_shuffled):
    x = np.linspace(0, 1, 400)
    archive = peak_runs([0.42, 0.38, 0.33, 0.27], np.random.default_rng(0).permutation(x) if is_shuffled else x)
    assert np.ptp(archive.cost) < 1e-3 * archive.cost.min()  # the misfit tells nothing of the way
    assert Descent(archive, 0, RADIUS, 1.0).blurred_step.point[0] == pytest.approx(0.5, abs=0.03)


def test_a_blurred_step_that_has_failed_is_not_taken_again():
    archive = peak_runs([0.27, 0.33, 0.38, 0.42, 0.47], np.linspace(0, 1, 400), height=2)
    assert Descent(archive, 1, RADIUS, 1.0).blurred_step.point[0] == pytest.approx(0.48, abs=0.01)
    assert Descent(archive, 1, RADIUS, 1.0, misses=(4,)).blurred_step is None


def test_a_blurred_chart_measures_from_its_own_mode():
    """The runs around one mode cannot predict the best run, which lies in the other."""
    x = np.linspace(0, 1, 50)

    def model(a):
        return np.exp(np.cos(9 * a) * x)

    study = rk.Study(rk.Problem({"a": (0, 1)}, model(0.2), rk.Gaussian(0.01), x=x), None)
    twin = 0.2 + 2 * np.pi / 9
    for a in [0.2, *(twin + 1e-4 + np.linspace(0, 0.01, 12))]:
        study.add({"a": a}, model(a))
    chart = BlurredChart.around(assess(study).archive, centre=1)
    exact = np.linalg.norm(model(twin + 0.02) - model(twin)) / 0.01
    assert chart.change(np.array([[twin + 0.02]]))[0] == pytest.approx(exact, rel=0.02)


def test_blurred_white_noise_is_white():
    noise = np.random.default_rng(0).standard_normal((4000, 90))
    problem = rk.Problem({"a": (0, 1)}, {"one": np.zeros((2, 30)), "other": np.zeros(30)})
    assert np.cov(blur(problem, noise).T) == pytest.approx(np.eye(9), abs=0.08)


def test_a_gain_that_the_emulator_cannot_explain_is_followed_by_half_the_step():
    archive = peak_runs([0.48, 0.496], np.linspace(0, 1, 400))
    descent = Descent(archive, 1, 1e-6, 1.0, previous=0)  # so short a radius leaves the emulator no gain
    assert descent.onward(10).point[0] == pytest.approx(0.504)
    assert descent.onward(archive.cost[0] - archive.cost[1]) is None


def test_a_rival_is_sought_along_the_valley_of_a_product():
    """The fringes fix the film's thickness times its index. Two indices give nearly the same contrast."""
    measurement = measure(EXPERIMENTS, "thick_film")
    setup = measurement.experiment
    rival = measurement.least_squares([0.39, 0.83, 0.32, 0.71])
    assert 2 * rival.cost > field.REFERENCES["thick_film"]["chi2"] + 100
    start = dict(zip(setup.ranges, setup.to_physical(rival.x)))
    study = rk.Study(field.stated_problem(measurement), None, start=start).run(setup.model, 12, progress=False)
    places = setup.to_physical(up_the_valley(assess(study).trails[0].descent))
    assert places[:, 0] * places[:, 1] == pytest.approx([start["d"] * start["A"]], rel=0.02)
    assert study.run(setup.model, 40, progress=False).best["A"] == pytest.approx(1.62, abs=0.02)


def test_imported_runs_with_a_poor_fit_are_searched_on():
    x = np.linspace(0, 1, 50)
    data = np.random.default_rng(0).normal(1 + 5 * x, 0.02)
    study = rk.Study(rk.Problem({"a": (0, 2), "b": (0, 9)}, data, rk.Gaussian(0.01)), None)
    for a, b in [(1, 5), (1.1, 5), (1, 5.1)]:
        study.add({"a": a, "b": b}, a + b * x)
    assert study.run(lambda p: p["a"] + p["b"] * x, 60, progress=False).done


@pytest.mark.parametrize("key", ["ringdown", "transit.2"])
def test_the_far_runs_of_a_clean_simulator_are_not_taken_for_noise(key):
    study, model = study_of(key)
    study.run(model, 150, progress=False)
    assert assess(study).emulator.gp.noise == 0


def test_the_far_end_of_a_ridge_must_be_run():
    example = rk.examples.tutorial()
    study = rk.Study(example.problem, None).run(example.model, 80, progress=False)
    assert assess(study).converged
    last = study.journal.finished[-1]
    before = assess(study, study.journal.finished[:-1])
    assert before.refinement.settled
    assert not before.converged
    assert study.problem.to_unit(last.params)[0] == pytest.approx(before.probes[0], abs=1e-9)


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ({"b1": (0, 10), "b2": (0, 4), "b3": (0.1, 1), "b4": (0.1, 1)}, [([2], [3])]),
        ({"a1": (0, 10), "t1": (0, 4), "a2": (0, 5), "t2": (1, 9)}, [([0, 1], [2, 3])]),
        ({"t1": (0, 4), "t2": (1, 9), "gain": (0, 2)}, [([0], [1])]),
    ],
)
def test_an_index_marks_like_parameters_unless_all_are_merely_numbered(bounds, expected):
    assert swaps(rk.Problem(bounds, np.zeros(9), rk.Gaussian(1))) == expected


def test_many_workers_follow_the_leads_side_by_side():
    """Twelve like parameters give three swaps. One after the other, they would take six rounds by themselves."""
    study, model = study_of("conduction")
    for _ in range(7):
        for run in [] if study.done else study.ask(16):
            study.tell(run.id, model(run.params))
    assert study.done


def test_spare_workers_rest_once_only_the_search_is_left():
    study, model = study_of("shear_building")
    study.run(model, 100, progress=False)
    assessment = assess(study)
    pending = Pending(np.full((1, 4), 0.9), (len(assessment.trails),))
    assert step(State(pending.points[:0]), assessment, pending)[0].idle
