"""Fit a surrogate to 150 runs of a "simulator", and find the simulator's minimum on it."""

import numpy as np
from scipy.optimize import minimize
from scipy.stats import qmc

from gpu_mlp import MLPRegressor


def drag(designs):
    """Least, at 1, for a length of 2 m and an angle of 30 degrees."""
    length, angle = np.transpose(designs)
    return 1 + np.log(length / 2) ** 2 + np.sin(np.radians(angle - 15 * length)) ** 2


designs = qmc.scale(qmc.LatinHypercube(2, seed=0).random(150), [0.5, 0], [4, 80])
model = MLPRegressor(16, random_state=0).fit(designs, drag(designs))

surrogate, bounds = model.as_function(), model.input_range_.T
best = minimize(surrogate.value_and_jacobian, [1, 60], jac=True, bounds=bounds, tol=1e-12)
(value,), (std,) = model.predict([best.x], return_std=True)
print(f"Length {best.x[0]:.3f} m, angle {best.x[1]:.2f} degrees, after {best.nfev} evaluations")
print(f"Drag {value:.5f} ± {std:.5f} by the surrogate, and {drag(best.x):.5f} in truth")
print("Slopes there:", model.input_jacobian([best.x])[0, 0])
