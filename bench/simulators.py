"""Standard test functions for surrogate models, each with its inputs' usual ranges."""

import numpy as np
from numpy import cos, pi, sin

RANGES = {}


def over(**ranges):
    def register(function):
        RANGES[function] = ranges
        return function

    return register


def evaluate(function, X):
    return function(**dict(zip(RANGES[function], X.T, strict=True)))


@over(
    well=(0.05, 0.15), reach=(100, 50_000), upper_flow=(63_070, 115_600), upper_head=(990, 1110),
    lower_flow=(63.1, 116), lower_head=(700, 820), length=(1120, 1680), conductivity=(9855, 12_045),
)  # fmt: skip
def borehole(well, reach, upper_flow, upper_head, lower_flow, lower_head, length, conductivity):
    aquifers = np.log(reach / well) * (1 / upper_flow + 1 / lower_flow)
    return 2 * pi * (upper_head - lower_head) / (aquifers + 2 * length / (well**2 * conductivity))


@over(b1=(50, 150), b2=(25, 70), feedback=(0.5, 3), c1=(1.2, 2.5), c2=(0.25, 1.2), gain=(50, 300))
def otl_circuit(b1, b2, feedback, c1, c2, gain):
    share = feedback / (feedback + gain * (c2 + 9))
    return (1 - share) * (12 * b2 / (b1 + b2) + 0.74 + 0.74 * feedback / c1) + 11.35 * share


@over(
    mass=(30, 60), area=(0.005, 0.02), volume=(0.002, 0.01), spring=(1000, 5000),
    pressure=(90_000, 110_000), ambient=(290, 296), filling=(340, 360),
)  # fmt: skip
def piston(mass, area, volume, spring, pressure, ambient, filling):
    force = pressure * area + 19.62 * mass - spring * volume / area
    energy = pressure * volume * ambient / filling
    stroke = (np.sqrt(force**2 + 4 * spring * energy) - force) / (2 * spring)
    return 2 * pi * np.sqrt(mass / (spring + energy / stroke**2))


@over(
    area=(150, 200), fuel=(220, 300), aspect=(6, 10), sweep=(-10, 10), pressure=(16, 45),
    taper=(0.5, 1), thickness=(0.08, 0.18), load=(2.5, 6), gross=(1700, 2500), paint=(0.025, 0.08),
)  # fmt: skip
def wing_weight(area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint):
    factors = area, fuel, aspect, cos(pi * sweep / 180), pressure, taper, 100 * thickness
    powers = 0.758, 0.0035, 0.6, -0.9, 0.006, 0.04, -0.3
    shape = np.prod([factor**power for factor, power in zip(factors, powers, strict=True)], axis=0)
    return 0.036 * shape * (load * gross) ** 0.49 + area * paint


@over(x=(-5, 10), y=(0, 15))
def branin(x, y):
    valley = y - 5.1 * (x / (2 * pi)) ** 2 + 5 * x / pi - 6
    return valley**2 + (10 - 1.25 / pi) * cos(x) + 10


@over(x=(-pi, pi), y=(-pi, pi), z=(-pi, pi))
def ishigami(x, y, z):
    return sin(x) + 7 * sin(y) ** 2 + z**4 * sin(x) / 10


HARTMANN_WELLS = (  # Each one's depth, steepness along each axis, and centre in ten-thousandths.
    (1.0, (10, 3, 17, 3.5, 1.7, 8), (1312, 1696, 5569, 124, 8283, 5886)),
    (1.2, (0.05, 10, 17, 0.1, 8, 14), (2329, 4135, 8307, 3736, 1004, 9991)),
    (3.0, (3, 3.5, 1.7, 10, 17, 8), (2348, 1451, 3522, 2883, 3047, 6650)),
    (3.2, (17, 8, 0.05, 10, 0.1, 14), (4047, 8828, 8732, 5743, 1091, 381)),
)


@over(**{f"x{k}": (0, 1) for k in range(6)})
def hartmann(**axes):
    points = np.column_stack(list(axes.values()))
    return -sum(
        depth * np.exp(-((points - np.divide(centre, 10_000)) ** 2) @ steepness)
        for depth, steepness, centre in HARTMANN_WELLS
    )


@over(**{f"x{k}": (0, 1) for k in range(10)})
def friedman(x0, x1, x2, x3, x4, **idle):
    return 10 * sin(pi * x0 * x1) + 5 * (2 * x2 - 1) ** 2 + 10 * x3 + 5 * x4
