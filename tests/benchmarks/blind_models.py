"""Ten models that are kept out of tuning. Do not read on, or run them, while you work on the method.

Each is used once, with the truth of draw 1. `blind_reference` computes their posteriors.
"""

import numpy as np
from numpy import cos, exp, log, pi, sin
from scipy import special

from .synthetic import Range, by_name, experiment

NIGHTS = np.sort(np.random.default_rng(0).uniform(0, 200, 45))
GRADIENTS = np.random.default_rng(1).standard_normal((48, 3))
DOSES = [0, 0.01, 0.1, 0.3, 1, 3, 10, 100]


@experiment(
    NIGHTS,
    3.0,
    period=Range(10, 300, log=True),
    amplitude=Range(5, 200, log=True),
    eccentricity=Range(0, 0.7),
    periastron=Range(0, 2 * pi),
    anomaly=Range(0, 2 * pi),
    systemic=Range(-50, 50),
)
def orbit(p, day):
    """Astronomy: the radial velocity of a star with one companion on a Keplerian orbit."""
    e = p["eccentricity"]
    mean = p["anomaly"] + 2 * pi * (day - 100) / p["period"]
    eccentric = mean + e * sin(mean)
    for _ in range(4):  # Newton's method on Kepler's equation
        eccentric = eccentric - (eccentric - e * sin(eccentric) - mean) / (1 - e * cos(eccentric))
    along = (cos(eccentric) - e) * cos(p["periastron"]) - np.sqrt(1 - e**2) * sin(eccentric) * sin(p["periastron"])
    return p["systemic"] + p["amplitude"] * (along / (1 - e * cos(eccentric)) + e * cos(p["periastron"]))


@experiment(
    np.geomspace(1e-3, 10, 30),
    lambda f: 0.005 + 0.02 * f,
    transmissivity=Range(10, 1e4, log=True),
    storativity=Range(1e-5, 1e-1, log=True),
    image_distance=Range(50, 5000, log=True),
)
def pumping_test(p, day):
    """Hydrogeology: Theis's drawdown 30 m from a well, in an aquifer with an impermeable boundary."""
    spread = p["storativity"] / (4 * p["transmissivity"] * day)
    wells = special.exp1(30**2 * spread) + special.exp1(p["image_distance"] ** 2 * spread)
    return 1000 / (4 * pi * p["transmissivity"]) * wells


@experiment(
    np.geomspace(50, 1800, 28),
    0.4,
    carboxylation=Range(10, 250, log=True),
    electron_transport=Range(20, 400, log=True),
    phosphate_use=Range(2, 30, log=True),
    respiration=Range(0, 5),
    compensation=Range(25, 60),
)
def leaf(p, co2):
    """Plant physiology: net photosynthesis, which the slowest of three processes limits."""
    surplus = co2 - p["compensation"]
    by_enzyme = p["carboxylation"] * surplus / (co2 + 710)
    by_light = p["electron_transport"] * surplus / (4 * co2 + 8 * p["compensation"])
    return np.minimum(np.minimum(by_enzyme, by_light), 3 * p["phosphate_use"]) - p["respiration"]


@experiment(
    np.linspace(1.1, 4, 18),
    0.03,
    modulus1=Range(1e-3, 10, log=True),
    exponent1=Range(-4, 8),
    modulus2=Range(1e-3, 10, log=True),
    exponent2=Range(-4, 8),
)
def rubber(p, stretch):
    """Solid mechanics: the log stress of an Ogden material of two terms, in uniaxial and in equibiaxial tension."""

    def term(modulus, exponent, thinning):
        return 2 * modulus / exponent * (stretch ** (exponent - 1) - stretch ** (-thinning * exponent - 1))

    stresses = [sum(term(p[f"modulus{i}"], p[f"exponent{i}"], thinning) for i in "12") for thinning in (0.5, 2)]
    return log(np.concatenate(stresses, -1))


@experiment(
    np.linspace(-0.2, 0.8, 41),
    lambda f: 0.002 + 0.005 * abs(f),
    photocurrent=Range(0.1, 2),
    saturation=Range(1e-11, 1e-5, log=True),
    ideality=Range(1, 2.2),
    series=Range(5e-3, 1, log=True),
    shunt=Range(3, 3000, log=True),
)
def solar_cell(p, voltage):
    """Photovoltaics: the current of the single-diode circuit, solved by Wright's omega function."""
    thermal = 0.02585 * p["ideality"]
    divider = p["shunt"] / (p["shunt"] + p["series"])
    source = p["photocurrent"] + p["saturation"]
    drive = (
        log(divider * p["series"] * p["saturation"] / thermal) + divider * (p["series"] * source + voltage) / thermal
    )
    return divider * (source - voltage / p["shunt"]) - thermal / p["series"] * special.wrightomega(drive)


@experiment(
    np.r_[1:30, 30:91:3],
    0.06,
    child_level=Range(1e-4, 0.05, log=True),
    child_shift=Range(1e-3, 1, log=True),
    child_decline=Range(0.05, 0.35),
    hump_level=Range(1e-4, 1e-2, log=True),
    hump_sharpness=Range(1, 30, log=True),
    hump_age=Range(15, 40),
    old_level=Range(1e-6, 1e-3, log=True),
    old_growth=Range(1.05, 1.15),
)
def mortality(p, age):
    """Demography: the log odds of dying within a year, by the law of Heligman and Pollard."""
    childhood = p["child_level"] ** ((age + p["child_shift"]) ** p["child_decline"])
    accidents = p["hump_level"] * exp(-p["hump_sharpness"] * log(age / p["hump_age"]) ** 2)
    return log(childhood + accidents + p["old_level"] * p["old_growth"] ** age)


@experiment(
    np.linspace(2, 8, 50),
    0.02,
    mixing=Range(0.1, 1),
    splitting=Range(1e-5, 3e-4, log=True),
    flux=Range(0.7, 1.3),
    energy_scale=Range(0.95, 1.05),
)
def neutrinos(p, energy):
    """Particle physics: the share of antineutrinos that survive the way from reactors at three distances."""
    reactors = ((0.2, 88e3), (0.55, 160e3), (0.25, 215e3))  # share of the flux, metres
    phase_per_metre = 1.267 * p["splitting"] / (p["energy_scale"] * energy)
    lost = sum(share * sin(phase_per_metre * metres) ** 2 for share, metres in reactors)
    return p["flux"] * (1 - p["mixing"] * lost)


@experiment(
    GRADIENTS / np.linalg.norm(GRADIENTS, axis=1, keepdims=True),
    0.015,
    signal=Range(0.5, 2),
    diffusivity=Range(0.3, 3),
    fraction1=Range(0, 0.5),
    polar1=Range(0, pi),
    azimuth1=Range(0, pi),
    fraction2=Range(0, 0.5),
    polar2=Range(0, pi),
    azimuth2=Range(0, pi),
)
def nerve_fibres(p, gradients):
    """Medical imaging: the diffusion MRI signal of a ball and two sticks, on two shells."""
    x, y, z = gradients.T
    attenuation = p["diffusivity"] * np.resize([1, 2.5], len(gradients))
    total = (1 - p["fraction1"] - p["fraction2"]) * exp(-attenuation)
    for i in "12":
        across = x * cos(p[f"azimuth{i}"]) + y * sin(p[f"azimuth{i}"])
        cosine = across * sin(p[f"polar{i}"]) + z * cos(p[f"polar{i}"])
        total = total + p[f"fraction{i}"] * exp(-attenuation * cosine**2)
    return p["signal"] * total


@experiment(
    np.r_[1:21, 25:151:5],
    0.12,
    forcing=Range(3, 12),
    feedback=Range(0.3, 3, log=True),
    upper_capacity=Range(2, 30, log=True),
    deep_capacity=Range(20, 1000, log=True),
    exchange=Range(0.1, 3, log=True),
)
def climate(p, year):
    """Climate science: the warming of an ocean of two layers after a step in the forcing."""
    upper_rate = (p["feedback"] + p["exchange"]) / p["upper_capacity"]
    deep_rate = p["exchange"] / p["deep_capacity"]
    mean = (upper_rate + deep_rate) / 2
    half_gap = np.sqrt(mean**2 - deep_rate * p["feedback"] / p["upper_capacity"])
    fast = mean + half_gap
    slow = mean - half_gap
    fast_share = (p["feedback"] / p["upper_capacity"] - slow) / (fast - slow)
    to_come = fast_share * exp(-fast * year) + (1 - fast_share) * exp(-slow * year)
    return p["forcing"] / p["feedback"] * (1 - to_come)


@experiment(
    np.reshape(np.meshgrid(DOSES, DOSES), (2, -1)),
    0.03,
    untreated=Range(0.8, 1.2),
    under_first=Range(0, 1),
    under_second=Range(0, 1),
    under_both=Range(0, 1),
    half_dose1=Range(0.01, 100, log=True),
    half_dose2=Range(0.01, 100, log=True),
    hill1=Range(0.4, 4, log=True),
    hill2=Range(0.4, 4, log=True),
    cooperativity=Range(0.01, 100, log=True),
)
def drug_pair(p, doses):
    """Toxicology: the viability of cells under two drugs, whose target is free, or bound by one or by both."""
    first = (doses[0] / p["half_dose1"]) ** p["hill1"]
    second = (doses[1] / p["half_dose2"]) ** p["hill2"]
    both = p["cooperativity"] * first * second
    effect = p["untreated"] + p["under_first"] * first + p["under_second"] * second + p["under_both"] * both
    return effect / (1 + first + second + both)


BLIND_EXPERIMENTS = by_name(
    orbit,
    pumping_test,
    leaf,
    rubber,
    solar_cell,
    mortality,
    neutrinos,
    nerve_fibres,
    climate,
    drug_pair,
)
BLIND_KEYS = [f"{name}.1" for name in BLIND_EXPERIMENTS]
