"""Twelve simulated plants. Defaults may be tuned on `TUNED`, and never on `UNSEEN`.

Each function takes a number of samples and a generator, and gives the inputs and the true outputs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import butter, lfilter


def steps(rng, n_samples, hold, low=-1.0, high=1.0):
    """Random levels, each held for about `hold` samples."""
    lengths = rng.integers(max(hold // 2, 1), 3 * hold // 2 + 1, n_samples)
    return rng.uniform(low, high, n_samples).repeat(lengths)[:n_samples]


def smooth(rng, n_samples, band):
    """Noise of variance 1, up to that share of the Nyquist frequency."""
    noise = lfilter(*butter(3, band), rng.normal(size=n_samples + 500))[500:]
    return noise / noise.std()


def integrate(rates, state, u, period, n_substeps=4):
    """The state at each sample, by the midpoint rule, with each input held until the next."""
    states, state, h = [], np.array(state, float), period / n_substeps
    for now in u:
        states.append(state)
        for _ in range(n_substeps):
            state = state + h * np.array(rates(state + h / 2 * np.array(rates(state, now)), now))
    return np.array(states)


def stage(n_samples, rng):
    """A mass with viscous and dry friction, at 1 kHz. Its position integrates the force."""
    force = 3 * smooth(rng, n_samples, 0.006)

    def rates(x, u):
        return x[1], 10 * (u - 2 * x[1] - 1.5 * np.tanh(x[1] / 0.05))

    return force, integrate(rates, [0, 0], force, 1e-3, 1)[:, 0]


def heater(n_samples, rng):
    """Power is the square of the voltage, and reaches the sensor 30 samples later."""
    volts = steps(rng, n_samples + 30, 12, -0.4, 1)
    return volts[30:], lfilter([0.03], np.poly([0.9, 0.7]), volts**2)[:n_samples]


def structure(n_samples, rng):
    """A linear structure with three shakers, three sensors and ten modes of 1% to 2% damping."""
    fixed, u = np.random.default_rng(7), rng.normal(size=(n_samples + 1000, 3))
    y = np.zeros_like(u)
    for angle in np.geomspace(0.15, 2.2, 10):
        radius = np.exp(-fixed.uniform(0.01, 0.02) * angle)
        poles = [1, -2 * radius * np.cos(angle), radius**2]
        mode = lfilter([0, np.sin(angle)], poles, u @ fixed.normal(size=3))
        y += np.outer(mode, fixed.normal(size=3))
    return u[1000:], y[1000:]


def pendulum(n_samples, rng):
    """It swings to over a radian."""
    torque = steps(rng, n_samples, 6, -0.7, 0.7)

    def rates(x, u):
        return x[1], u - np.sin(x[0]) - 0.4 * x[1] - 0.3 * x[0] ** 3

    return torque, integrate(rates, [0, 0], torque, 0.3)[:, 0]


def hysteresis(n_samples, rng):
    """A mass on a Bouc-Wen spring."""
    force = 1.2 * smooth(rng, n_samples, 0.12)

    def rates(x, u):
        position, speed, z = x
        slip = 0.8 * abs(speed) * z + 0.4 * speed * abs(z)
        return speed, u - 0.2 * speed - 0.4 * position - z, speed - slip

    return force, integrate(rates, [0, 0, 0], force, 0.3)[:, 0]


def vessels(n_samples, rng):
    """A short record of a pump that fills one vessel, which drains into a conical one."""
    pump = steps(rng, n_samples, 30, 0.1, 1.3)

    def rates(x, u):
        upper, lower = np.sqrt(np.maximum(x, 0))
        return u**2 - upper, (upper - lower) / (0.3 + x[1])

    return pump, integrate(rates, [0.4, 0.4], pump, 0.08)[:, 1]


def linear(n_samples, rng):
    """Fourth order, with a zero outside the unit circle."""
    u = steps(rng, n_samples, 4)
    poles = np.poly([0.95, 0.6, 0.8 + 0.4j, 0.8 - 0.4j]).real
    return u, lfilter([0, -1, 1.3], poles, u)


def reactor(n_samples, rng):
    """An exothermic stirred tank, from the coolant to the concentration and the temperature."""
    coolant = steps(rng, n_samples, 20, -1.5, 1.5)

    def rates(x, u):
        reaction = 0.1 * (1 - x[0]) * np.exp(x[1] / (1 + x[1] / 20))
        return reaction - x[0], 6 * reaction - x[1] + 0.8 * (u - x[1])

    return coolant, integrate(rates, [0.13, 0.45], coolant, 0.15)


def backlash(n_samples, rng):
    """A motor that drives a sprung load through a gear with play."""
    demand = smooth(rng, n_samples, 0.08)

    def rates(x, u):
        twist = x[0] - x[1]
        torque = 2 * (twist - np.clip(twist, -0.5, 0.5))
        return 2 * (u - x[0]), x[2], torque - 0.8 * x[2] - 0.3 * x[1]

    return demand, integrate(rates, [0, 0, 0], demand, 0.25)[:, 1]


def four_tanks(n_samples, rng):
    """Two pumps, each of which feeds one lower tank, and the other through an upper one."""
    pumps = np.column_stack([steps(rng, n_samples, 40, 0.1, 1.5) for _ in range(2)])

    def rates(x, u):
        out = np.sqrt(np.maximum(x, 0))
        return np.array([0.4 * u[0] + out[2], 0.4 * u[1] + out[3], 0.6 * u[1], 0.6 * u[0]]) - out

    return pumps, integrate(rates, [0.6, 0.6, 0.2, 0.2], pumps, 0.12)[:, :2]


def ship(n_samples, rng):
    """Norrbin's model, from the rudder to the heading, which integrates the rate of turn."""
    rudder = steps(rng, n_samples, 25, -2, 2)

    def rates(x, u):
        return x[1], u - 0.3 * x[1] - x[1] ** 3

    return rudder, integrate(rates, [0, 0], rudder, 0.1)[:, 0]


def acidity(n_samples, rng):
    """Mixing, a pipe of 12 samples, and then a titration curve."""
    dose = steps(rng, n_samples + 12, 10)
    mixed = lfilter([0.06], np.poly([0.85, 0.6]), dose)[:n_samples]
    return dose[12:], 7 + np.arcsinh(15 * mixed)


class Plant(NamedTuple):
    respond: Callable
    n_samples: int
    noise: float  # As a share of each output's deviation in training.
    is_linear: bool = False

    def records(self, seed=0):
        """(u, measured y, true y) to train on, and the same to test on."""
        rng = np.random.default_rng([seed, self.n_samples])
        runs = [self.respond(self.n_samples, rng) for _ in range(2)]
        size = self.noise * runs[0][1].std(axis=0)
        return [(u, y + size * rng.normal(size=y.shape), y) for u, y in runs]


TUNED = {
    "stage": Plant(stage, 12_000, 1e-4),
    "heater": Plant(heater, 3000, 0.02),
    "structure": Plant(structure, 4000, 0.05, is_linear=True),
    "pendulum": Plant(pendulum, 4000, 0.3),
    "hysteresis": Plant(hysteresis, 4000, 0.01),
    "vessels": Plant(vessels, 1000, 0.03),
}
UNSEEN = {
    "linear": Plant(linear, 2000, 0.1, is_linear=True),
    "reactor": Plant(reactor, 3000, 0.02),
    "backlash": Plant(backlash, 4000, 0.02),
    "four_tanks": Plant(four_tanks, 3000, 0.02),
    "ship": Plant(ship, 4000, 1e-3),
    "acidity": Plant(acidity, 3000, 0.03),
}
