"""The statistics of the edit check, on changes that are pure noise or noise and a known shift."""

import numpy as np
import pytest

from recon_kit.runs.drift import Slopes, judge

CHANNELS = 20
GAIN, RATE = np.eye(CHANNELS)[:2]


def noise(rng, count):
    """Mostly a gain that all channels share."""
    return rng.normal(0, 0.15, (count, 1)) * GAIN + rng.normal(0, 0.02, (count, CHANNELS))


def stored_runs(rng, errors):
    """Twenty runs of a plane, inside its posterior."""
    points = np.vstack([np.zeros(2), rng.normal(size=(19, 2))])
    outputs = points @ [GAIN, RATE] + errors
    return Slopes(np.arange(20), points, outputs, (points**2).sum(axis=1) / 2, 7.0, outputs[:0])


def test_noise_along_one_direction_is_no_edit_when_the_other_runs_changes_cancel():
    rng = np.random.default_rng(0)

    def repeat(gain):
        return gain * GAIN + rng.normal(0, 1e-4, CHANNELS) * (np.arange(CHANNELS) > 1)

    # For each of the first five, the others' changes sum to nothing along the gain. For the last, they do not.
    changes = {rank: [repeat(0.1 + 0.15), repeat(0.1 - 0.15)] for rank in range(5)}
    changes[5] = [repeat(-0.4)]
    assert judge(changes, stored_runs(rng, noise(rng, 20)), last=False)[0] != "changed"


@pytest.mark.parametrize(("shift", "verdict"), [(0, "same"), (0.5, "changed")])
@pytest.mark.parametrize("seed", range(20))
def test_shared_noise_is_told_from_a_shift(seed, shift, verdict):
    rng = np.random.default_rng(seed)
    errors = noise(rng, 20)
    changes = {rank: shift * GAIN + noise(rng, 3) - errors[rank] for rank in range(12)}
    assert judge(changes, stored_runs(rng, errors), last=True)[0] == verdict
