"""Several data sets side by side, against SciPy's densities."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import stats

import recon_kit as rk
from recon_kit.problem.display import rounded_quantiles

quick = settings(derandomize=True, deadline=None, max_examples=30, database=None)
SLOW = {"a": (0, 5)}
LEVEL = rk.Parameter(0.01, 10, log=True)
X = np.linspace(1, 2, 12)
BARS = 0.1 * X
HALVES = np.where(X < 1.5, "low", "high")


def gain(f, p):
    return p["gain"] * f["line"]


def relative(f, c):
    return np.hypot(0.1, c["rel"] * f)


def mixed():
    datasets = {
        "line": rk.Dataset(np.where(X > 1.9, np.nan, X), rk.Gaussian(BARS, scale=(0.5, 5))),
        "gained": rk.Dataset(X, rk.LogNormal(LEVEL), observe=gain, parameters={"gain": (0.5, 2)}),
        "angle": rk.Dataset([359, 2, 180], rk.StudentT(LEVEL, dof=(1, 9)), period=360),
        "counts": rk.Dataset([2, 0, 3, 1], rk.Poisson()),
        "z": rk.Dataset([1 + 2j, 3j], rk.Gaussian(0.5)),
    }
    return rk.Problem(SLOW, datasets)


POINT = {"a": 1, "gain": 1.1, "sigma_scale_line": 2, "sigma_gained": 0.2, "sigma_angle": 3, "dof_angle": 5}
OUTPUT = {"line": X + 0.1, "angle": [1, 358, 900.5], "counts": [1.5, 0, 2, 4], "unused": np.ones(5), "z": [1, 2j]}


def test_log_likelihoods_add_and_the_problem_pickles():
    problem = mixed()
    expected = (
        stats.norm.logpdf(0.1, 0, 2 * BARS[X <= 1.9]).sum()
        + stats.lognorm.logpdf(X, 0.2, scale=1.1 * (X + 0.1)).sum()
        + stats.t.logpdf([-2, 4, -0.5], 5, 0, 3).sum()
        + stats.poisson.logpmf([2, 0, 3, 1], OUTPUT["counts"]).sum()
        + stats.norm.logpdf([0, 0, 2, 1], 0, 0.5).sum()
    )
    for same in (problem, pickle.loads(pickle.dumps(problem))):
        assert same.log_posterior(POINT, OUTPUT) == pytest.approx(expected)


def test_parts_say_where_each_data_set_lies():
    problem = mixed()
    parts = problem.likelihood.parts
    assert problem.noise_names == ("sigma_scale_line", "sigma_gained", "sigma_angle", "dof_angle")
    assert [(p.channels.start, p.rows.start, p.levels.tolist()) for p in parts.values()] == [
        (0, 0, [0]),
        (12, 10, [1]),
        (24, 22, [2, 3]),
        (27, 25, []),
        (31, 29, []),
    ]
    levels = problem.to_unit(POINT, problem.noise_names)
    sigma = problem.likelihood.sigma(problem.likelihood.target[None], levels)
    assert sigma[0] == pytest.approx([*(2 * BARS), *[0.2] * 12, *[3] * 3, *[0.5] * 8])
    with pytest.raises(AttributeError, match=r"datasets\[name\].data"):
        _ = problem.data


def test_a_name_declared_alike_is_one_parameter():
    def dataset():
        parameters = {"gain": rk.Parameter(0, 2, prior=stats.norm(1, 0.1))}
        return rk.Dataset(X, rk.Gaussian(BARS, scale={"k": (0.5, 5)}), observe=gain, parameters=parameters)

    problem = rk.Problem(SLOW, {"one": dataset(), "other": dataset()})
    assert tuple(problem.parameters) == ("a", "gain", "k")


def test_arrays_in_a_dict_share_the_arguments_but_get_a_level_each():
    problem = rk.Problem(SLOW, {"u": X, "v": 2 * X, "w": rk.Dataset(X, rk.Gaussian(1))}, rk.Gaussian(LEVEL), x=X)
    assert problem.noise_names == ("sigma_u", "sigma_v")
    assert all(np.array_equal(dataset.x, X) for dataset in problem.datasets.values())
    assert rk.Problem(SLOW, rk.Dataset(X)).noise_names == ("sigma",)


def cheap(**parameters):
    return rk.Dataset(X, observe=gain, parameters=parameters)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (lambda: {}, "names"),
        (lambda: {1: X}, "names"),
        (lambda: {"u": X, "v": ["1,5"]}, "data set 'v'.*decimal"),
        (lambda: {"u": np.ones(60_000), "v": np.ones(60_000)}, "120,000"),
        (lambda: {"u": cheap(gain=(0, 1)), "v": cheap(gain=(0, 2))}, "'gain'.*'u'.*'v'"),
        (lambda: {"u": cheap(gain=(0, 1)), "v": cheap(gain=0.5)}, "'gain'.*'u'.*'v'"),
        (lambda: {"u": cheap(g=(0, 1)), "v": cheap(g=rk.Parameter(0, 1, prior=stats.norm()))}, "'g'.*priors"),
        (lambda: cheap(a=(0, 5)), "'a' is used twice"),
        (lambda: {"u": cheap(sigma_u=(0, 5))}, "'sigma_u' is used twice"),
        (lambda: cheap(**{f"c{i}": (0, 1) for i in range(51)}), "50 cheap"),
        (lambda: rk.Dataset(X, parameters={"gain": (0, 1)}), "'gain'.*observe"),
        (lambda: rk.Dataset(X, observe="line"), r"observe\(f, p\)"),
        (lambda: rk.Dataset(X, observe=np.abs), r"observe\(f, p\)"),
        (lambda: rk.Dataset(X, observe=lambda f: f), r"observe\(f, p\)"),
        (lambda: rk.Dataset(X, period=0), "period"),
        (lambda: rk.Dataset(X, period=(0, 360)), "period"),
        (lambda: rk.Dataset(X * 1j, period=1), "period.*complex"),
        (lambda: rk.Dataset([1, 2.5], rk.Poisson()), "counts.*2.5"),
        (lambda: rk.Dataset([1, -2], rk.Poisson()), "counts.*-2"),
        (lambda: rk.Dataset(X, rk.Gaussian(BARS, scale=(-1, 1))), "positive"),
        (lambda: rk.Dataset(X, rk.Gaussian(BARS, scale={"j": LEVEL, "k": LEVEL})), "one factor"),
    ],
)
def test_a_bad_declaration_is_named_before_any_call(data, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        rk.Problem(SLOW, data())


def test_an_argument_without_effect_is_refused():
    with pytest.raises(ValueError, match="noise would have no effect"):
        rk.Problem(SLOW, rk.Dataset(X, rk.Gaussian(1)), rk.Gaussian(2))


def test_fifty_parameters_in_each_role():
    slow = {f"s{i}": (0, 1) for i in range(50)}
    assert rk.Problem(slow, {f"d{i}": cheap(**{f"c{i}": (0, 1)}) for i in range(50)}).space.size == 150


def test_parameters_of_any_role_can_be_swapped():
    problem = mixed()
    changed = problem.with_parameters({"a": (0, 2), "gain": 1.1, "sigma_angle": 3, "sigma_gained": (0.1, 1)})
    assert tuple(changed.parameters) == ("a", "sigma_scale_line", "sigma_gained", "dof_angle")
    assert changed.parameters["sigma_gained"] == rk.Parameter(0.1, 1)
    assert changed.log_posterior(POINT, OUTPUT) == pytest.approx(problem.log_posterior(POINT, OUTPUT))
    with pytest.raises(ValueError, match="positive"):
        problem.with_parameters({"sigma_angle": (-1, 1)})
    with pytest.raises(ValueError, match="'b'"):
        problem.with_parameters({"b": 1})


def test_a_scaled_error_model_is_a_copy():
    noise = rk.Gaussian(BARS)
    scaled = rk.Problem(SLOW, X, noise.scaled(2).scaled(LEVEL))
    assert scaled.log_posterior({"a": 1, "sigma_scale": 3}, X) == pytest.approx(stats.norm.logpdf(0, 0, 6 * BARS).sum())
    assert repr(noise) == "Gaussian(known sigma)"


def test_other_data_sets_and_cheap_parameters_need_no_other_model():
    plain = rk.Problem(SLOW, X)
    plain.check_same_model(mixed())
    plain.check_same_model(rk.Problem(SLOW, rk.Dataset(X[:3], observe=lambda f, p: f[:3])))
    with pytest.raises(ValueError, match=r"\(12,\).*\(3,\)"):
        plain.check_same_model(rk.Problem(SLOW, X[:3]))
    with pytest.raises(ValueError, match="adopt"):
        plain.check_same_model(rk.Problem({"b": (0, 5)}, X))


# The reduced residuals


def masks(f, c):
    return np.where(X < 1.5, np.exp(c["u"]), c["v"] * BARS)


REDUCIBLE = {
    "known": (rk.Gaussian(BARS), 3),
    "scaled": (rk.Gaussian(BARS, scale=LEVEL), 3),
    "logarithm": (rk.LogNormal(LEVEL), 3),
    "groups": (rk.Gaussian(LEVEL, groups=HALVES), 6),
    "masks": (rk.Gaussian(masks, {"u": (-1, 1), "v": LEVEL}), 6),
    "covariance": (rk.Gaussian(LEVEL, cov=np.eye(12) + 0.5), 3),
    "fixed correlation": (rk.Gaussian(LEVEL, correlation=0.2), 3),
    "correlated groups": (rk.Gaussian(LEVEL, groups=HALVES, correlation=0.2), 11),
    "free correlation": (rk.Gaussian(1, correlation=LEVEL), 11),
    "relative": (rk.Gaussian(relative, {"rel": LEVEL}), 11),
    "heavy tails": (rk.StudentT(LEVEL), 11),
}


@pytest.mark.parametrize(("noise", "width"), REDUCIBLE.values(), ids=REDUCIBLE)
def test_reduced_residuals_keep_the_density(noise, width):
    rng = np.random.default_rng(0)
    gappy = np.where(np.arange(12) == 2, np.nan, X)
    likelihood = rk.Problem(SLOW, {"u": rk.Dataset(gappy, noise, x=X), "v": X**2}).likelihood
    origin = likelihood.target + rng.normal(0, 0.1, 24)
    basis = rng.normal(0, 0.1, (2, 24))
    weights = rng.normal(size=(5, 2))
    levels = rng.random((5, len(noise.parameters) + 1))
    reduced = pickle.loads(pickle.dumps(likelihood.reduced(origin, basis)))
    z, rest = reduced(weights, levels)
    full_z, full_rest = likelihood.residuals(likelihood.misses(origin + weights @ basis), levels)
    assert z.shape[1] == reduced.width == width + 3
    assert (z**2).sum(axis=1) == pytest.approx((full_z**2).sum(axis=1))
    assert rest == pytest.approx(full_rest)


def test_residuals_that_wrap_are_not_reduced():
    likelihood = rk.Problem(SLOW, rk.Dataset(X, period=1)).likelihood
    assert likelihood.reduced(X, np.ones((1, 12))) is None


# Counts, and users' own densities


@quick
@given(st.floats(-2, 9), st.integers(0, 999))
def test_poisson_is_scipys(decade, seed):
    rng = np.random.default_rng(seed)
    rates = 10**decade * rng.uniform(0.5, 2, 6)
    counts = rng.poisson(rates)
    found = rk.Problem(SLOW, counts, rk.Poisson()).log_posterior({"a": 1}, rates)
    assert found == pytest.approx(stats.poisson.logpmf(counts, rates).sum(), abs=1e-4)


def test_poisson_at_rates_of_zero_and_below():
    problem = rk.Problem(SLOW, [0, 2], rk.Poisson())
    assert problem.log_posterior({"a": 1}, [0, 2]) == pytest.approx(stats.poisson.logpmf(2, 2))
    assert problem.log_posterior({"a": 1}, [1, 0]) == -np.inf
    likelihood = problem.datasets[""].likelihood
    assert "data[1]" in likelihood.flaw(np.array([1.0, -1]))
    assert likelihood.outputs(np.array([[-2.0, 3]])).tolist() == [[4, 9]]


@pytest.mark.parametrize("rate", [0.1, 1.3, 8, 200])
def test_poisson_replicates_and_their_deviance(rate):
    likelihood = rk.Dataset([1], rk.Poisson()).likelihood
    channels = np.full((40_000, 1), np.sqrt(rate))
    new = likelihood.outputs(likelihood.replicate(channels, np.empty((40_000, 0)), np.random.default_rng(0)))
    assert (new.mean(), new.var()) == pytest.approx((rate, rate), rel=0.05)

    counts = np.arange(400)
    deviance = 2 * (stats.poisson.logpmf(counts, counts) - stats.poisson.logpmf(counts, rate))
    chance = stats.poisson.pmf(counts, rate)
    mean = chance @ deviance
    moments = likelihood.deviance_moments(channels[0], np.empty(0))
    assert moments == pytest.approx((mean, chance @ (deviance - mean) ** 2), rel=0.01)


class Counts(rk.ErrorModel):
    def log_density(self, data, f, sigma, c):
        return stats.poisson.logpmf(data, f)


class Shifted(rk.ErrorModel):
    def log_density(self, data, f, sigma, c):
        return stats.norm.logpdf(data, c["gain"] * f + 5, sigma)


def test_a_rough_sigma_may_vanish_where_the_density_ignores_it():
    problem = rk.Problem(SLOW, [2, 0, 3, 1], Counts(lambda f, c: np.sqrt(f)))
    assert problem.log_posterior({"a": 1}, [1.5] * 4) == pytest.approx(stats.poisson.logpmf([2, 0, 3, 1], 1.5).sum())
    likelihood = problem.datasets[""].likelihood
    assert likelihood.sigma(np.array([[4.0, 0, -1, 9]]), np.empty((1, 0))).tolist() == [[2, 1, 1, 3]]
    assert not likelihood.uses_sigma
    assert rk.Dataset(X).likelihood.uses_sigma


def test_a_density_with_a_shifted_mean_shows_its_true_residuals():
    likelihood = rk.Dataset(X + 9, Shifted(0.01, {"gain": (1, 3)})).likelihood
    z = np.linspace(-6, 6, 12)
    output = (X + 9 - 0.01 * z - 5) / 2
    assert likelihood.deviance_residuals(output, np.array([0.5])) == pytest.approx(z, abs=0.01)


def test_an_undeclared_name_in_a_density_is_named():
    with pytest.raises(ValueError, match=r"log_density uses c\['gain'\]"):
        rk.Dataset(X, Shifted(0.01))


# Displays


def test_the_card_spells_out_each_data_set():
    card = mixed().card()
    assert card.headline == "Problem: 1 model parameter, 1 cheap parameter, 31 data (2 missing) in 5 data sets"
    line, gained, angle, counts = card.parts[:4]
    assert line.startswith("line: 10 data (2 missing)")
    assert "sigma_scale_line times the given error bars (0.1 to 0.182)" in line
    assert "gain(f, p)" in gained
    assert "normal in the logarithm" in gained
    assert "period of 360" in angle
    assert "Student's t with dof_angle degrees of freedom" in angle
    assert "Poisson counts" in counts


@pytest.mark.parametrize(
    ("noise", "words"),
    [
        (rk.Gaussian(0.1), "independent and normal, with standard deviation 0.1."),
        (REDUCIBLE["correlated groups"][0], "sigma_low, sigma_high by group, and correlate by exp(-|Δx| / 0.2)"),
        (REDUCIBLE["covariance"][0], "covariance matrix, its standard deviations multiplied by sigma"),
        (REDUCIBLE["relative"][0], "relative(f, rel)"),
        (Shifted(1, {"gain": 2}), "Shifted.log_density"),
    ],
)
def test_the_card_spells_out_the_errors(noise, words):
    assert words in rk.Problem(SLOW, X, noise).card().parts[0]


def test_quantiles_beside_a_long_tail_keep_their_digits():
    values = [1.2e-6, 2.3e-5, 1.1e-4, 3.4e-3, 41]
    assert [float(text) for text in rounded_quantiles(values, 300)] == pytest.approx(values)
    assert rounded_quantiles([0.031, 0.2, 0.674, 1.405, 2.241], 0.6) == ["0.031", "0.20", "0.67", "1.41", "2.24"]


def test_other_quantiles_have_the_digits_of_their_sd():
    assert rounded_quantiles([-0.51, 0.0001, 0.52], 0.5) == ["-0.51", "0.00", "0.52"]
    skewed = [0.0996, 0.1096, 0.1241, 0.1361, 0.1437]
    assert rounded_quantiles(skewed, 0.012) == ["0.100", "0.110", "0.124", "0.136", "0.144"]
