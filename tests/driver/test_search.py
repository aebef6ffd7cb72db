"""The search for other modes: what counts as evidence, which leads are followed, and the use of spare workers."""

import numpy as np
import pytest
from benchmarks import field
from benchmarks.field_models import EXPERIMENTS
from benchmarks.synthetic import measure

import recon_kit as rk
from recon_kit.driver.assessment import Assessment
from recon_kit.driver.planning import Pending, State, step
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
