"""Planning, the assessment and the census on their own, without a journal or a loop."""

import decay
import numpy as np
import pytest
from line import run

import recon_kit as rk
from recon_kit.driver import calibration, emulators
from recon_kit.driver.archive import FAIR
from recon_kit.driver.assessment import Assessment
from recon_kit.driver.basins import UNSEEN_LIMIT, Census, Minimum
from recon_kit.driver.planning import Pending, State, step
from recon_kit.inference import SHARE_LIMIT

NO_POINTS = np.empty((0, 2))


@pytest.fixture(scope="module")
def runs():
    return list(run(decay.decay, decay.PROBLEM).journal.finished)


def assess(runs, problem=decay.PROBLEM, seed=0):
    return Assessment.of(problem, seed, local=False).extended(runs)


def census(*minima, poorness=0.0, is_lost=False):
    """Each minimum is the number of its descents, and whether it may hold mass."""
    found = [Minimum(row, [1.0] * count, matters) for row, (count, matters) in enumerate(minima)]
    return Census(found, 0, poorness, is_lost, is_mostly_signal=is_lost)


def test_descents_that_all_end_alike_follow_laplaces_rule():
    assert [census((n, True)).unseen for n in (1, 2, 4)] == pytest.approx([2 / 3, 1 / 4, 1 / 6])


def test_a_mode_that_one_descent_found_alone_keeps_the_search_going():
    assert census((6, True)).unseen < UNSEEN_LIMIT < census((6, True), (1, True)).unseen


def test_poor_minima_count_only_if_the_best_fit_is_poor_too():
    rugged = [(1, False)] * 20
    assert census((2, True), *rugged).unseen < UNSEEN_LIMIT
    assert census((2, True), *rugged, poorness=1, is_lost=True).unseen > 0.9
    assert census((8, True), poorness=1).unseen < UNSEEN_LIMIT


@pytest.mark.parametrize("count", [2, 5, 9, -1])
def test_a_step_is_a_function_of_its_arguments(runs, count):
    state = State(NO_POINTS)
    assessment = assess(runs[:count])
    first, _ = step(state, assessment, Pending(NO_POINTS, ()))
    again, _ = step(state, assessment, Pending(NO_POINTS, ()))
    afresh, _ = step(state, assess(runs[:count]), Pending(NO_POINTS, ()))
    assert first.point.tolist() == again.point.tolist() == afresh.point.tolist()
    assert not first.done


@pytest.mark.parametrize("count", [2, 5, 9, -1])
def test_a_pending_point_is_not_asked_again(runs, count):
    assessment = assess(runs[:count])
    first, state = step(State(NO_POINTS), assessment, Pending(NO_POINTS, ()))
    second, _ = step(state, assessment, Pending(first.point[None], (first.descent,)))
    assert np.abs(first.point - second.point).max() > 1e-4


def test_an_assessment_follows_from_the_runs_alone(runs):
    grown = assess([])
    for count in range(1, len(runs) + 1):
        grown = grown.extended(runs[:count])
        assert grown.converged == assess(runs[:count]).converged
    assert grown.converged
    assert grown.refinement.share == pytest.approx(assess(runs).refinement.share, rel=1e-3)


def test_looking_never_changes_what_is_asked_next():
    def points(looks):
        study = rk.Study(decay.PROBLEM, None)
        for count in range(14):
            if looks:
                repr(study), study.done, study.status, study.runs
            if looks and count in (6, 11):
                study.posterior(400)
            (asked,) = study.ask()
            study.tell(asked.id, decay.decay(asked.params))
        return study.runs[["a", "tau"]]

    assert points(looks=True).equals(points(looks=False))


def test_the_share_bounds_the_actual_error_over_many_seeds():
    """Early in refinement, where the error is large. The exact model reweights the same particles."""
    x = np.linspace(0, 6, 25)

    def peak(p):
        return p["height"] / (1 + ((x - p["centre"]) / p["width"]) ** 2)

    bounds = {"height": (0.2, 3), "centre": (1, 5), "width": (0.3, 3)}
    ratios = []
    for seed in range(12):
        data = np.random.default_rng(seed).normal(peak({"height": 1, "centre": 3, "width": 1}), 0.15)
        problem = rk.Problem(bounds, data, rk.Gaussian(0.15))
        study = rk.Study(problem, None, seed=seed, start={"centre": 3}, search="local")
        finished = list(study.run(peak, 40, progress=False).journal.finished)
        for count in (len(finished) - 4, len(finished)):
            refinement = assess(finished[:count], problem, seed).refinement
            points = refinement.points
            values = problem.space.physical(points)
            exact = -((peak({name: values[:, [i]] for i, name in enumerate(bounds)}) - data) ** 2).sum(axis=1) / 0.045
            log_weights = np.log(refinement.weights + 1e-300) + exact - refinement.widened(points)
            weights = np.exp(log_weights - log_weights.max())
            means = np.average(points, 0, weights)
            sds = np.sqrt(np.average((points - means) ** 2, 0, weights))
            ratios.append((abs(refinement.weights @ points - means) / sds).max() / refinement.share)
        assert refinement.share <= SHARE_LIMIT
    assert np.quantile(ratios, 0.9) < 2
    assert max(ratios) < 0.1 / SHARE_LIMIT
    assert np.median(ratios) > 0.05  # a share that is merely huge would pass the others


def test_a_straight_line_has_one_basin():
    assert len(run().status.basins) == 1


def test_an_emulator_is_calibrated_when_its_latest_runs_are_all_left_out(monkeypatch, runs):
    archive = assess(runs).archive
    monkeypatch.setattr(emulators, "_elsewhere", lambda archive: archive.times == len(runs) - 1)
    monkeypatch.setattr(calibration, "_checkpoint", lambda count: count - 1)
    monkeypatch.setattr(emulators, "reach", lambda archive: 0.0)  # so that none is taken back
    assert archive.within(FAIR)[-1] and archive.best < len(archive) - 1
    assert calibration.calibrated_emulator(archive, {}).inflation.min() >= calibration.PRIOR_SQUARES
