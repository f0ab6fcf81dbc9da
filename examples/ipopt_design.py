"""The lightest beam that is stiff enough, by IPOPT on a surrogate of 60 runs of a "simulator"."""

import casadi
import numpy as np
from scipy.stats import qmc

from gpu_mlp import MLPRegressor
from gpu_mlp.io import to_casadi

LOW, HIGH = [20, 60, 2], [80, 160, 8]  # A box section's width, height and wall, in millimetres.


def simulate(designs):
    """The mass in kilograms, and the tip's deflection in millimetres, of a steel cantilever."""
    width, height, wall = np.transpose(designs)
    inner_width, inner_height = width - 2 * wall, height - 2 * wall
    inertia = (width * height**3 - inner_width * inner_height**3) / 12
    return np.stack([0.0157 * (width * height - inner_width * inner_height), 1.3e7 / inertia], -1)


designs = qmc.scale(qmc.LatinHypercube(3, seed=0).random(60), LOW, HIGH)
model = MLPRegressor(12, target_transform="log", random_state=0).fit(designs, simulate(designs))

problem = casadi.Opti()
design = problem.variable(3)
results = to_casadi(model)(design)
problem.minimize(results[0])
problem.subject_to([results[1] <= 5, design[1] <= 3 * design[0], design[2] >= design[1] / 40])
problem.subject_to(problem.bounded(model.input_range_[0], design, model.input_range_[1]))
problem.set_initial(design, designs.mean(axis=0))
problem.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes"})
best = problem.solve().value(design)

print("Width, height and wall:", best.round(2))
print(
    "Mass and deflection:", model.predict([best])[0].round(3), "and truly", simulate(best).round(3)
)
