"""The step from raw outputs to channels, against calling `observe` by hand."""

import pickle

import numpy as np
import pandas as pd
import pytest
from astropy import units

import recon_kit as rk
from recon_kit.problem import as_raw

GRID = np.linspace(0, 10, 40)
W = np.linspace(1, 9, 13)  # as many as there are trial points
BLUR = np.exp(-((W[:, None] - GRID) ** 2))
SLOW = {"a": (0.5, 2), "phi": rk.Parameter(0, 6, periodic=True), "mesh": 40}
CHEAP = {"gain": (0.5, 2), "shift": (-1, 1), "lamp": 3.0}


def model(p):
    return {
        "R": 2 + np.sin(p["a"] * GRID),
        "rho": np.exp(1j * p["a"] * W),
        "angle": (100 * p["a"] * W) % 360,
        "field": p["a"] * np.ones((30, 30)),
        "total": p["a"],
    }


RAW = as_raw(model({"a": 1.0}))


def problem_with(observe, **options):
    return rk.Problem(SLOW, rk.Dataset(np.ones(13), rk.Gaussian(1), observe=observe, parameters=CHEAP, **options))


def in_place(f, p):
    f["rho"] *= p.pop("gain")
    return f["rho"].real


def branching(f, p):
    return f["R"][:13] if p["shift"] > 0 else f["angle"]


# Each with whether it can take batches.
OBSERVES = {
    "elementwise": (lambda f, p: p["gain"] * abs(f["rho"] + p["lamp"]) + W * p["phi"], True),
    "indexing": (lambda f, p: p["gain"] * f["R"][1::3] / p["mesh"], True),
    "matrix on the left": (lambda f, p: BLUR @ f["R"] + p["shift"], True),
    "matrix on the right": (lambda f, p: f["R"] @ BLUR.T + p["shift"], True),
    "in place": (in_place, True),
    "interpolation": (lambda f, p: np.interp(W + p["shift"], GRID, f["R"]), False),
    "normalised by its peak": (lambda f, p: f["angle"] / f["angle"].max(), False),
    "mixing along the wrong axis": (lambda f, p: np.cumsum(f["angle"], axis=0) * W, False),
    "branching": (branching, False),
    "branching on all rows": (lambda f, p: f["angle"] if np.all(p["gain"] < 1.99) else 0 * f["angle"], False),
    "a list": (lambda f, p: [float(f["total"]) * w for w in W], False),
    "all outputs": (lambda f, p: W * sum(np.abs(value).sum() for value in f.values()), False),
}


@pytest.mark.parametrize(("observe", "batches"), OBSERVES.values(), ids=OBSERVES)
def test_rows_agree_with_observe_and_take_two_calls_where_they_can(observe, batches):
    calls = []

    def counted(f, p):
        calls.append(1)
        return observe(f, p)

    problem = problem_with(counted)
    observer = problem.observer(RAW)
    for n in (1, 13, 40):
        points = np.random.default_rng(n).random((n, 4))
        points[:, 1] += 2
        rows = [dict(zip(problem.space.names, row), mesh=40, lamp=3.0) for row in problem.space.bounded(points)]
        flat = np.array([observer.flatten(as_raw(model(p))) for p in rows])
        before = flat.copy()
        calls.clear()
        channels = observer(flat, points)
        assert len(calls) == (min(n, 2) if batches else n)
        np.testing.assert_allclose(channels, [observe(model(p), p) for p in rows], atol=1e-12)
        np.testing.assert_array_equal(flat, before)


def test_only_outputs_that_the_data_see_are_emulated():
    problem = problem_with(branching)
    observer = problem.observer(RAW)
    assert observer.size == 40 + 13
    outputs = observer.unflatten(observer.flatten(RAW)[None])
    outputs |= {kept.output: kept.unflatten(kept.read(RAW)[None]) for kept in observer.unused()}
    assert outputs.keys() == RAW.keys()
    for name, output in RAW.items():
        np.testing.assert_array_equal(outputs[name], output.values[None])


def test_one_array_is_its_own_channels():
    observer = rk.Problem(SLOW, W[:, None], rk.LogNormal(0.1)).observer(as_raw(2 * W))
    flat = observer.flatten(as_raw(3 * W))[None]
    assert observer.direct
    assert observer(flat, np.empty((1, 2)))[0] == pytest.approx(np.log(3 * W))
    assert observer.unflatten(flat) == pytest.approx(3 * W[None, :, None])


def test_repeated_measurements_share_the_whole_output():
    observer = rk.Problem(SLOW, {"monday": W, "friday": W + 1}).observer(as_raw(W))
    assert observer.flatten(as_raw(W)).tolist() == [*W, *W]


def test_an_output_that_wraps_is_emulated_without_a_jump():
    problem = rk.Problem(SLOW, rk.Dataset([359, np.nan, 10], period=360))
    observer = problem.observer(as_raw([0, 0, 0]))
    below, above = (observer.flatten(as_raw([angle, angle, 10])) for angle in (359.5, 0.5))
    assert not observer.direct
    assert np.linalg.norm(above - below) == pytest.approx(np.sqrt(2), rel=1e-4)
    channels = observer(np.array([below, (below + above) / 2, above]), np.empty((3, 2)))
    assert channels[:, :2] == pytest.approx(np.array([[359.5] * 2, [360] * 2, [360.5] * 2]))
    assert problem.likelihood.misses(channels - 720)[:, 0] == pytest.approx([-0.5, -1, -1.5])


def phase(f, p):
    return np.degrees(np.angle(f["rho"]))


def every_kind():
    datasets = {
        "R": rk.Dataset(np.ones(40), rk.LogNormal(0.1)),
        "angle": rk.Dataset(W, period=360),
        "total": rk.Dataset(3, rk.Poisson()),
        "delta": rk.Dataset(W, observe=phase, period=360),
    }
    return rk.Problem(SLOW, datasets)


def test_slopes_are_those_of_flatten_and_unknown_where_none_is_given():
    observer = pickle.loads(pickle.dumps(every_kind().observer(RAW)))
    derivative = {"R": GRID * np.cos(GRID), "rho": 1j * W * np.exp(1j * W), "angle": 100 * W, "total": 1}
    up, down = (observer.flatten(as_raw(model({"a": 1 + step}))) for step in (1e-6, -1e-6))
    assert observer.flatten_slope(RAW, as_raw(derivative)) == pytest.approx((up - down) / 2e-6, abs=1e-5)
    assert np.isfinite(observer.flatten_slope(RAW, as_raw({"total": 1}))).sum() == 1
    with pytest.raises(ValueError, match="'T'"):
        observer.flatten_slope(RAW, as_raw({"T": 1}))


def test_a_batch_of_outputs_is_flattened_like_each():
    observer = every_kind().observer(RAW)
    values = np.array([0.7, 1.1, 1.9])
    outputs = [model({"a": a}) for a in values]
    batch = {name: np.array([output[name] for output in outputs]) for name in RAW}
    np.testing.assert_allclose(observer.flatten_batch(batch), [observer.flatten(as_raw(each)) for each in outputs])
    with pytest.raises(ValueError, match=r"\(n, 40\).*'R' has \(40, 3\)"):
        observer.flatten_batch(batch | {"R": batch["R"].T})


def test_a_batch_and_a_derivative_follow_the_labels_of_the_output():
    raw = as_raw(pd.Series([2.0, 1], ["b", "a"]))
    observer = rk.Problem(SLOW, pd.Series([0.0, 0], ["a", "b"])).observer(raw)
    assert observer.flatten_batch([[2, 1], [4, 3]]).tolist() == [[1, 2], [3, 4]]
    assert observer.flatten_slope(raw, as_raw([2, 1])).tolist() == [1, 2]


def test_observe_gives_nan_where_it_raises():
    def observe(f, p):
        if np.any(p["shift"] > 0.9995):  # beyond the trial points, so batches are in use
            raise ArithmeticError
        return f["angle"]

    observer = problem_with(observe).observer(RAW)
    points = np.full((6, 4), 0.5)
    points[2, 3] = 1
    channels = observer(np.tile(observer.flatten(RAW), (6, 1)), points)
    assert np.isnan(channels).all(axis=1).tolist() == np.isnan(channels).any(axis=1).tolist() == [0, 0, 1, 0, 0, 0]


def test_a_branch_that_the_trials_missed_does_not_reach_other_rows():
    observer = problem_with(lambda f, p: f["angle"] / 2 if f["angle"].max() > 1e4 else f["angle"]).observer(RAW)
    flat = np.tile(observer.flatten(RAW), (6, 1))
    flat[3] = 4e4
    assert observer(flat, np.ones((6, 4)))[:, 0].tolist() == [100, 100, 100, 2e4, 100, 100]


def test_an_output_that_the_trials_missed_is_named():
    observer = problem_with(lambda f, p: f["R"][:13] if p["shift"] == 1 else f["angle"]).observer(RAW)
    with pytest.raises(ValueError, match="'R' only at some points"):
        observer(observer.flatten(RAW)[None], np.ones((1, 4)))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"T": W}, r"'T' has no output.*\['R', 'rho'"),
        (W, "data have no name"),
        ({"R": W}, r"output 'R' has shape \(40,\), but the data 'R' have shape \(13,\)"),
        ({"rho": W}, "'rho' is complex"),
        ({"u": rk.Dataset(W, observe=lambda f, p: f["T"])}, r"data set 'u' raised KeyError: 'T'.*\['R', 'rho'"),
        ({"u": rk.Dataset(W, observe=lambda f, p: p["gian"])}, r"KeyError: 'gian'.*\['a', 'phi', 'mesh'\]"),
        ({"u": rk.Dataset(W, observe=lambda f, p: f["R"])}, r"data set 'u' has shape \(40,\)"),
        ({"u": rk.Dataset(W, observe=lambda f, p: f["rho"])}, "'u' is complex"),
        ({"u": rk.Dataset(W, observe=lambda f, p: None)}, "return statement"),
        ({"u": rk.Dataset(W, observe=lambda f, p: W)}, "no data set uses"),
    ],
)
def test_an_output_that_does_not_fit_is_named(data, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        rk.Problem(SLOW, data).observer(RAW)


@pytest.mark.parametrize(
    ("output", "cause"),
    [({"rho": np.ones(5)}, r"'rho' has shape \(5,\).*other runs"), ({"R": W}, "other runs.*'rho'"), (W, "one array")],
)
def test_a_run_unlike_the_others_is_named(output, cause):
    with pytest.raises(ValueError, match=cause):
        problem_with(phase).observer(RAW).flatten(as_raw(output))


def observed(data, observe, output):
    observer = rk.Problem(SLOW, rk.Dataset(data, observe=observe)).observer(as_raw(output))
    return observer(np.tile(observer.flatten(as_raw(output)), (5, 1)), np.ones((5, 2)))[0]


def test_observe_keeps_the_labels_and_the_unit_of_an_output():
    data = pd.Series([0.0, 0], ["a", "b"])
    assert observed(data, lambda f, p: 2 * f, pd.Series([2.0, 1], ["b", "a"])).tolist() == [2, 4]
    assert observed([0, 0], lambda f, p: f["left"], pd.DataFrame({"right": [1, 2], "left": [3, 4]})).tolist() == [3, 4]
    assert observed([0, 0] * units.nm, lambda f, p: 2 * f, [10, 20] * units.AA) == pytest.approx([2, 4])


def test_runs_with_their_labels_in_another_order_are_one_output():
    table = pd.DataFrame({"right": [1, 2], "left": [3, 4]})
    observer = rk.Problem(SLOW, rk.Dataset([0, 0], observe=lambda f, p: f["left"])).observer(as_raw(table))
    assert observer.flatten(as_raw(table[["left", "right"]])).tolist() == observer.flatten(as_raw(table)).tolist()
