"""Labels, masks and units of pandas, xarray, astropy and pint are honoured, or the ambiguity is named."""

import json

import numpy as np
import pandas as pd
import pint
import pytest
import xarray as xr
from astropy import units
from astropy.table import MaskedColumn
from astropy.utils.masked import Masked
from hypothesis import given, settings, strategies as st
from scipy import stats

import recon_kit as rk
from recon_kit.problem import Labelled, as_raw

SLOW = {"a": (0, 5)}
REGISTRY = pint.UnitRegistry()
both_libraries = pytest.mark.parametrize("quantity", [units.Quantity, REGISTRY.Quantity], ids=["astropy", "pint"])


def stored(output):
    """An output as it comes back from a journal."""
    (labelled,) = as_raw(output).values()
    return {"": Labelled.described(labelled.values.tolist(), json.loads(json.dumps(labelled.description())))}


def read(data, output):
    return rk.Problem(SLOW, data).read_output(stored(output))


def sigma_of(data, noise, **options):
    likelihood = rk.Dataset(data, noise, **options).likelihood
    sigma = likelihood.sigma(likelihood.target[None], likelihood.middle)
    return np.broadcast_to(sigma, (1, len(likelihood.target)))[0]


# Labels


@pytest.mark.parametrize(
    "index",
    [
        ["x", "y", "z"],
        [0.5, 0.25, 1.0],
        [7, 3, 5],
        pd.date_range("2020", periods=3, tz="UTC"),
        pd.MultiIndex.from_tuples([("s", 1), ("p", 1), ("s", 2)]),
        pd.CategoricalIndex(["b", "a", "c"]),
    ],
)
def test_a_stored_table_serves_data_in_any_order(index):
    output = pd.DataFrame({"left": [1, 2, 3], "right": [4, 5, 6]}, index)
    for data in (output[["right", "left"]], output.iloc[[2, 0, 1], ::-1], output.T):
        np.testing.assert_array_equal(read(data, output), data)


@settings(derandomize=True, deadline=None, max_examples=20, database=None)
@given(st.integers(0, 999), st.permutations("uvw"))
def test_xarray_by_names_and_coordinates(seed, dims):
    rng = np.random.default_rng(seed)
    output = xr.DataArray(rng.random((3, 3, 3)), {"u": rng.permutation([0.1, 0.2, 0.4]), "v": list("bca")}, list("uvw"))
    data = output.sortby(["u", "v"]).transpose(*dims)
    np.testing.assert_array_equal(read(data, output), data)
    by_v = xr.DataArray([2, 3, 1], {"v": list("bca")})
    assert (
        sigma_of(data, rk.Gaussian(by_v)).tolist()
        == (by_v + 0 * data).sortby("v").transpose(*dims).values.ravel().tolist()
    )


def test_coordinates_match_despite_rounding_and_an_xarray_dataset_is_a_dict():
    t = np.linspace(0, 1, 7)
    output = xr.Dataset({"y": ("t", t**2)}, {"t": t})
    problem = rk.Problem(SLOW, output.assign_coords(t=t.round(4)).sortby("t", ascending=False))
    assert problem.predicted({}, output)["y"].tolist() == (t[::-1] ** 2).tolist()


def test_sigma_and_x_follow_the_rows_of_a_table():
    table = pd.DataFrame({"t": [3.0, 1, 2], "y": [30, 10, 20], "v": 0, "dy": [0.3, 0.1, 0.2]})
    data = table.sort_values("t")
    assert rk.Dataset(data.y, x=table.t).x.tolist() == [1, 2, 3]
    assert sigma_of(data[["y"]], rk.Gaussian(table.dy)).tolist() == [0.1, 0.2, 0.3]
    assert sigma_of(data[["y", "v"]], rk.Gaussian(table.dy)).tolist() == [0.1, 0.1, 0.2, 0.2, 0.3, 0.3]


def test_default_labels_beside_sorted_data_are_an_ambiguity():
    table = pd.DataFrame({"t": [3.0, 2, 1], "y": [30, 20, 10]})
    data = table.sort_values("t").y
    with pytest.raises(ValueError, match="by label or by position"):
        read(data, pd.Series([10, 20, 30]))
    with pytest.raises(ValueError, match="sigma has pandas' default labels"):
        rk.Dataset(data, rk.Gaussian(pd.Series([1, 2, 3])))
    for output in ([10, 20, 30], (10 * table.t).loc[data.index]):  # the two remedies
        assert read(data, output).tolist() == [10, 20, 30]


@pytest.mark.parametrize("index", [[0, 2, 5], ["x", "y", "z"], [0.0, 0.5, 1.0]])
def test_labels_that_say_nothing_go_by_position(index):
    assert read(pd.Series(0.0, index), pd.Series([1, 2, 3])).tolist() == [1, 2, 3]
    assert read(pd.Series(0.0, index), pd.Series([1, 2, 3], list("pqr"))).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("wanted", "own"),
    [("abc", "abd"), ("aab", "aba"), ([1.0, 2.0, 3.0], [2.0, 3.0, 4.0]), ([1.0, 2.0, 3.0], [30.0, 20.0, 10.0])],
)
def test_labels_that_contradict_are_named(wanted, own):
    with pytest.raises(ValueError, match="has the label"):
        read(pd.Series(0.0, list(wanted)), pd.Series(0.0, list(own)))


# Masks


@pytest.mark.parametrize(
    "data",
    [
        Masked(np.array([1.0, -999, 5]), mask=[0, 1, 0]),
        Masked([1, -999, 5] * units.m, mask=[0, 1, 0]),
        [Masked(np.array([1.0, -999, 5]), mask=[0, 1, 0])],
        MaskedColumn([1, -999, 5], mask=[0, 1, 0], unit="m"),
        REGISTRY.Quantity(np.ma.masked_equal([1, -999, 5], -999), "m"),
        [1 * units.m, None, 500 * units.cm],
    ],
)
def test_masks_of_other_libraries(data):
    np.testing.assert_array_equal(rk.Dataset(data).data.ravel(), [1, np.nan, 5])


@pytest.mark.parametrize(
    ("data", "output"),
    [
        (pd.Series([1, 2], ["u", "v"]), pd.Series([2, 1], ["v", "u"])),
        (xr.DataArray([1, 2], {"t": ["u", "v"]}), xr.DataArray([2, 1], {"t": ["v", "u"]})),
        ([1, 2] * units.m, [100, 200] * units.cm),
    ],
)
def test_further_gaps_keep_labels_and_unit(data, output):
    masked = rk.Dataset(data).masked(np.array([True, False]))
    np.testing.assert_array_equal(masked.data, [np.nan, 2])
    assert read(masked, output) == pytest.approx([1, 2])


# Units


@both_libraries
def test_output_sigma_cov_and_period_are_converted_to_the_datas_unit(quantity):
    data = quantity([1.0, 2], "V")
    bars = quantity(np.array([100.0, 200]), "mV")
    expected = pytest.approx(stats.norm.logpdf([1, 2], [1.1, 2.1], [0.1, 0.2]).sum())
    cov = quantity(np.diag([1e4, 4e4]), "mV**2")
    for noise in (rk.Gaussian(bars), rk.Gaussian(lambda f, c: bars), rk.Gaussian(cov=cov)):
        problem = rk.Problem(SLOW, data, noise)
        assert problem.log_posterior({"a": 1}, stored(quantity([1100, 2100], "mV"))) == expected
        assert problem.log_posterior({"a": 1}, [1.1, 2.1]) == expected
    assert sigma_of(data, rk.LogNormal(quantity(5, "percent"))) == pytest.approx(0.05)
    assert rk.Dataset(quantity([1.0], "rad"), period=quantity(360, "deg")).period == pytest.approx(2 * np.pi)
    assert read(quantity([5.0], "percent"), quantity([0.05], "")) == pytest.approx([5])


@both_libraries
def test_units_that_do_not_fit_are_both_named(quantity):
    data = quantity([1.0, 2], "V")
    with pytest.raises(ValueError, match=r"output is in '(s|second)'.*'(V|volt)'"):
        read(data, quantity([1, 2], "s"))
    with pytest.raises(ValueError, match=r"sigma is in '(s|second)'.*'(V|volt)'"):
        rk.Dataset(data, rk.Gaussian(quantity(1, "s")))
    with pytest.raises(ValueError, match=r"'(V|volt)'.*'(mV|millivolt)'"):
        rk.Problem(SLOW, [1, 2], rk.Gaussian(quantity(1, "mV"))).read_output(data)


def test_an_offset_moves_outputs_but_not_differences():
    data = REGISTRY.Quantity([20.0, 30], "degC")
    output = as_raw(REGISTRY.Quantity([293.15, 303.15], "K"))
    observer = rk.Problem(SLOW, data).observer(output)
    assert observer.flatten(output) == pytest.approx([20, 30])
    assert observer.flatten_slope(output, as_raw([1, 2])) == pytest.approx([1, 2])
    assert sigma_of(data, rk.Gaussian(REGISTRY.Quantity(0.5, "K"))) == pytest.approx(0.5)


def test_a_logarithmic_unit_is_refused():
    with pytest.raises(ValueError, match="milliwatt"):
        read(REGISTRY.Quantity([1.0], "mW"), REGISTRY.Quantity([1.0], "dBm"))


@both_libraries
def test_x_keeps_its_unit(quantity):
    x = quantity([1.0, 2], "um")
    dataset = rk.Dataset([1, 2], x=x)
    assert dataset.x.tolist() == [1, 2]
    assert dataset.x_label in ("um", "micrometer")
    with pytest.raises(TypeError, match="'correlation' must be"):
        rk.Gaussian(1, correlation=quantity(500, "nm"))
    with pytest.raises(ValueError, match="bounds must be finite numbers"):
        rk.Parameter(*x)


def test_quantities_inside_xarray():
    data = xr.DataArray(REGISTRY.Quantity([1.0, 2], "nm"), {"t": [0, 1]})
    output = xr.DataArray(REGISTRY.Quantity([20.0, 10], "angstrom"), {"t": [1, 0]})
    assert read(data, output) == pytest.approx([1, 2])
    assert read(data[0], output[1]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("output", "cause"),
    [(None, "return statement"), ({}, "empty"), ({1: [1]}, "strings"), ({"R": "ok"}, "'R' must be numbers")],
)
def test_what_is_no_output_is_named(output, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        as_raw(output)
