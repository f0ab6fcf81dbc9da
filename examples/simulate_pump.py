"""Write pump.csv, the README's table: a centrifugal pump's head, from a one-dimensional model.

The head is Euler's, with slip, less the losses by friction and by shock at the blades' inlet.
"""

import numpy as np
import pandas as pd

GRAVITY, BLADE_ANGLE, SLIP, WIDTH = 9.81, np.radians(25), 0.82, 0.012
# The kinematic viscosity at 20 °C, in m²/s; and the degrees that lower it by a factor of e.
FLUIDS = {"water": (1e-6, 55), "glycol": (4e-6, 38), "oil": (6e-5, 26)}


def head(flow, speed, diameter, temperature, fluid):
    """In metres, from m³/h, rpm, mm and °C."""
    flow, diameter = flow / 3600, diameter / 1000
    thickness, thinning = np.transpose([FLUIDS[each] for each in fluid])
    viscosity = thickness * np.exp((20 - temperature) / thinning)
    tip, radial = np.pi * diameter * speed / 60, flow / (np.pi * diameter * WIDTH)
    relative = radial / np.sin(BLADE_ANGLE)
    reynolds = 2 * WIDTH * relative / viscosity
    friction = (-1.8 * np.log10(2e-4 + 6.9 / reynolds)) ** -2  # Haaland's formula.
    euler = tip * (SLIP * tip - radial / np.tan(BLADE_ANGLE))
    losses = 20 * friction * relative**2 + 0.25 * (0.5 * tip - 5 * radial) ** 2
    return (euler - losses) / GRAVITY


def simulate(n_rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "flow": rng.uniform(20, 80, n_rows).round(1),
            "speed": rng.integers(1800, 3000, n_rows),
            "diameter": rng.integers(190, 250, n_rows),
            "temperature": rng.uniform(10, 80, n_rows).round(1),
            "fluid": rng.choice(list(FLUIDS), n_rows),
        }
    )
    return table.assign(head=head(**table).round(5))


if __name__ == "__main__":
    simulate(400, seed=0).to_csv("pump.csv", index=False, lineterminator="\n")
