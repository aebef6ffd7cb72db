"""Twelve models from many fields, with the wide bounds of a user who does not know the answer.

field.json holds the posteriors of their data, so neither a formula nor its name, which seeds the noise, may change.
"""

import numpy as np
from numpy import exp, pi

from .synthetic import Range, by_name, experiment, runge_kutta

RAINFALL = np.random.default_rng(5).exponential(14, 150) * (np.random.default_rng(6).random(150) < 0.3)
CONDUCTIVITIES = exp(np.random.default_rng(2).normal(0, 0.6, 12))


@experiment(
    [0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12, 18, 24, 36, 48],
    0.06,
    ka=Range(0.05, 20, 1.4, log=True),
    cl=Range(0.1, 100, 4, log=True),
    v1=Range(1, 500, 30, log=True),
    q=Range(0.1, 100, 7, log=True),
    v2=Range(1, 500, 55, log=True),
)
def pharmacokinetics(p, t):
    """The log concentration after an oral dose, in a body of two compartments."""
    ka = p["ka"]
    k10 = p["cl"] / p["v1"]
    k12 = p["q"] / p["v1"]
    k21 = p["q"] / p["v2"]
    total = k10 + k12 + k21
    root = np.sqrt(total * total - 4 * k10 * k21)
    fast = (total + root) / 2
    slow = (total - root) / 2

    def term(rate, second, third):
        return (k21 - rate) / ((second - rate) * (third - rate)) * exp(-rate * t)

    curve = term(fast, ka, slow) + term(slow, ka, fast) + term(ka, fast, slow)
    return np.log(np.maximum(100 * ka / p["v1"] * curve, 0) + 1e-3)


@experiment(
    np.arange(2, 82, 2),
    lambda f: 3 + 0.05 * f,
    beta=Range(0.1, 1.5, 0.48),
    gamma=Range(0.05, 0.6, 0.21),
    seed=Range(1e-6, 1e-2, 2e-4, log=True),
    reported=Range(0.01, 1, 0.2, log=True),
)
def epidemic(p, t):
    """The new cases that are reported of an SIR epidemic among 50,000 people."""

    def rate(y):
        susceptible, infected = y
        return np.array([-p["beta"] * susceptible * infected, (p["beta"] * susceptible - p["gamma"]) * infected])

    susceptible, _ = runge_kutta(rate, [1 - p["seed"], p["seed"]], t, steps=2)
    return -np.diff(susceptible, prepend=1 - p["seed"]) * 5e4 * p["reported"]


@experiment(
    np.linspace(0, 4, 160),
    0.05,
    a=Range(0.1, 3, 1.1),
    f=Range(0.5, 10, 6.3),
    tau=Range(0.2, 10, 1.7, log=True),
    phase=Range(-pi, pi, 0.9),
    offset=Range(-1, 1, 0.1),
)
def ringdown(p, t):
    """A damped oscillation."""
    return p["a"] * exp(-t / p["tau"]) * np.cos(2 * pi * p["f"] * t + p["phase"]) + p["offset"]


@experiment(
    np.linspace(280, 294, 140),
    0.01,
    a1=Range(0, 2, 1),
    c1=Range(283, 286, 284.6),
    w1=Range(0.2, 2, 0.55),
    a2=Range(0, 2, 0.35),
    c2=Range(285, 288, 286.2),
    w2=Range(0.2, 2, 0.7),
    a3=Range(0, 2, 0.18),
    c3=Range(287, 291, 288.8),
    w3=Range(0.2, 2, 0.6),
    base=Range(0, 0.3, 0.05),
)
def photoemission(p, energy):
    """Three Lorentzian lines, whose ranges overlap."""
    return p["base"] + sum(p[f"a{i}"] / (1 + ((energy - p[f"c{i}"]) / p[f"w{i}"]) ** 2) for i in "123")


@experiment(
    np.geomspace(0.005, 0.3, 90),
    0.03,
    core=Range(10, 200, 62),
    shell=Range(2, 60, 17),
    contrast=Range(-2, 2, -0.6),
    spread=Range(0.02, 0.3, 0.08),
    scale=Range(1e-3, 10, 0.3, log=True),
    background=Range(1e-4, 1, 0.01, log=True),
)
def core_shell(p, q):
    """The log intensity of small-angle scattering by coated spheres, with a normal spread of the core's radius."""

    def ball(radius):
        phase = q * radius
        return radius**3 * 3 * (np.sin(phase) - phase * np.cos(phase)) / phase**3

    def intensity(core):
        return ((1 - p["contrast"]) * ball(core) + p["contrast"] * ball(core + p["shell"])) ** 2

    nodes = np.linspace(-2.5, 2.5, 13)
    density = exp(-nodes * nodes / 2)
    weights = density / density.sum()
    total = sum(weight * intensity(p["core"] * (1 + p["spread"] * node)) for node, weight in zip(nodes, weights))
    return np.log(p["scale"] * total / 1e7 + p["background"])


@experiment(
    np.linspace(-0.15, 0.15, 150),
    4e-4,
    t0=Range(-0.08, 0.08, 0.021),
    radius=Range(0.02, 0.25, 0.11),
    b=Range(0, 1, 0.45),
    speed=Range(5, 60, 19, log=True),
)
def transit(p, t):
    """The light of a limb-darkened star of radius 1, as a planet of radius k crosses it at a distance z."""
    z = np.hypot(p["speed"] * (t - p["t0"]), p["b"]) + 1e-12
    k = p["radius"]
    planet_angle = np.arccos(np.clip((k * k + z * z - 1) / (2 * k * z), -1, 1))
    star_angle = np.arccos(np.clip((1 - k * k + z * z) / (2 * z), -1, 1))
    kite = np.sqrt(np.maximum(4 * z * z - (1 + z * z - k * k) ** 2, 0)) / 2
    covered = (k * k * planet_angle + star_angle - kite) / pi
    brightness = 1 - 0.4 * (1 - np.sqrt(1 - np.minimum(z / (1 + k), 1) ** 2))
    return 1 - covered * brightness / (1 - 0.4 / 3)


@experiment(
    np.arange(120),
    lambda f: 0.1 + 0.08 * f,
    capacity=Range(10, 500, 140),
    shape=Range(0.1, 2, 0.6),
    quick=Range(0.1, 0.95, 0.55),
    slow_rate=Range(0.001, 0.1, 0.03, log=True),
    quick_rate=Range(0.1, 0.95, 0.5),
)
def catchment(p, days):
    """A river's daily flow after a month of warm-up: the soil spills into one slow tank and three quick ones."""
    capacity = p["capacity"]
    power = 1 + p["shape"]
    full = capacity / power
    soil = 0.4 * full
    slow_tank = 10.0
    quick_tanks = [0.0, 0.0, 0.0]
    flow = []
    for rain in RAINFALL:
        level = np.minimum(capacity * (1 - np.maximum(1 - soil / full, 0) ** (1 / power)) + rain, capacity)
        wet = full * (1 - (1 - level / capacity) ** power)
        excess = rain - (wet - soil)
        soil = wet * (1 - np.minimum(2.5 / full, 1))

        slow_tank = slow_tank + (1 - p["quick"]) * excess
        slow_flow = p["slow_rate"] * slow_tank
        slow_tank = slow_tank - slow_flow

        quick_flow = p["quick"] * excess
        for index, stored in enumerate(quick_tanks):
            filled = stored + quick_flow
            quick_flow = p["quick_rate"] * filled
            quick_tanks[index] = filled - quick_flow
        flow.append(slow_flow + quick_flow)
    return np.concatenate(flow[-len(days) :], -1)


@experiment(
    np.linspace(400, 900, 120),
    0.003,
    d=Range(100, 2500, 1370),
    A=Range(1.35, 2.3, 1.62),
    B=Range(0, 0.05, 0.012),
    k=Range(1e-4, 0.05, 0.004, log=True),
)
def thick_film(p, wavelength):
    """The reflectance of a Cauchy film on silicon, which has a false minimum for each fringe."""
    film = p["A"] + p["B"] * 1e6 / wavelength**2 + 1j * p["k"]
    substrate = 3.4 + 2.2e5 / wavelength**2 + 0.03j
    top = (1 - film) / (1 + film)
    bottom = (film - substrate) / (film + substrate)
    round_trip = exp(4j * pi * film * p["d"] / wavelength)
    return abs((top + bottom * round_trip) / (1 + top * bottom * round_trip)) ** 2


@experiment(
    np.geomspace(1e-1, 1e7, 45),
    0.04,
    high=Range(1, 10, 3.1),
    d1=Range(0.1, 100, 12, log=True),
    t1=Range(1e-8, 1, 2e-3, log=True),
    a1=Range(0.3, 1, 0.8),
    d2=Range(0.1, 100, 3, log=True),
    t2=Range(1e-8, 1, 4e-6, log=True),
    a2=Range(0.3, 1, 0.6),
)
def dielectric(p, frequency):
    """The permittivity and the loss of two Cole-Cole relaxations, which may be swapped."""
    relaxations = (p[f"d{i}"] / (1 + (2j * pi * frequency * p[f"t{i}"]) ** p[f"a{i}"]) for i in "12")
    permittivity = p["high"] + sum(relaxations)
    return np.concatenate([permittivity.real, -permittivity.imag], -1)


@experiment(
    np.arange(100),
    0.02,
    x=Range(0, 1000, 310),
    y=Range(0, 1000, 720),
    depth=Range(20, 400, 90, log=True),
    mass=Range(1e2, 1e6, 9e3, log=True),
    regional=Range(-1, 1, 0.2),
)
def buried_body(p, station):
    """The gravity anomaly of a point mass, on a grid of 10 by 10 stations."""
    east = station % 10 * 111 - p["x"]
    north = station // 10 * 111 - p["y"]
    return p["regional"] + p["mass"] * p["depth"] / (east**2 + north**2 + p["depth"] ** 2) ** 1.5


@experiment(
    np.arange(15),
    0.004,
    **{f"k{i}": Range(0.1, 10, float(truth), log=True) for i, truth in enumerate(CONDUCTIVITIES)},
)
def conduction(p, _):
    """Steady temperatures at 15 places in a rod of 12 conductivities with cold ends, heated in three ways."""
    cells = (np.arange(48) + 0.5) / 48
    resistance = np.concatenate([1 / p[f"k{int(cell * 12)}"] for cell in cells], -1) / 48
    profiles = []
    for heat_so_far in (cells, 1.0 * (cells > 0.3), 1.0 * (cells > 0.7)):
        flux_at_end = (resistance * heat_so_far).sum(-1, keepdims=True) / resistance.sum(-1, keepdims=True)
        temperature = np.cumsum(resistance * (flux_at_end - heat_so_far), -1)
        profiles.append(temperature[..., 2:-1:3])
    return np.concatenate(profiles, -1)


@experiment(
    np.linspace(1, 60, 150),
    0.05,
    k1=Range(2e3, 1e5, 3.1e4, log=True),
    k2=Range(2e3, 1e5, 1.7e4, log=True),
    k3=Range(2e3, 1e5, 9e3, log=True),
    damping=Range(2e-4, 2e-2, 1.5e-3, log=True),
)
def shear_building(p, frequency):
    """The log response of the roof of three storeys to a shaking of the ground."""
    omega = 2 * pi * frequency
    inertia = omega * omega
    k1, k2, k3 = (p[name] * (1 + 1j * omega * p["damping"]) for name in ("k1", "k2", "k3"))
    upper_storeys = (k2 + k3 - inertia) * (k3 - inertia) - k3 * k3
    determinant = (k1 + k2 - inertia) * upper_storeys - k2 * k2 * (k3 - inertia)
    return np.log(abs(k1 * k2 * k3 / determinant))


EXPERIMENTS = by_name(
    pharmacokinetics,
    epidemic,
    ringdown,
    photoemission,
    core_shell,
    transit,
    catchment,
    thick_film,
    dielectric,
    buried_body,
    conduction,
    shear_building,
)
