"""Seven runs of a "simulator", fitted without and with the slope that each run also gives."""

import matplotlib.pyplot as plt
import numpy as np

from gpu_mlp import MLPRegressor, plot


def simulate(x):
    y = np.sin(3 * x) / (1 + x**2)
    return y, (3 * np.cos(3 * x) - 2 * x * y) / (1 + x**2)


x, grid = np.array([-2.5, -1.8, -0.9, -0.1, 0.8, 1.7, 2.5]), np.linspace(-2.5, 2.5, 200)
(y, slopes), truth = simulate(x), simulate(grid)[0]

figure, panels = plt.subplots(1, 2, figsize=(9, 3.2), sharey=True, layout="constrained")
errors = []
for ax, given, title in zip(panels, (None, slopes), ("Values", "With slopes"), strict=True):
    model = MLPRegressor(random_state=0).fit(x[:, None], y, slopes=given)
    errors.append(np.sqrt(np.mean((model.predict(grid[:, None]) - truth) ** 2)))
    plot.error_bars(model, grid[:, None], ax=ax)
    ax.plot(grid, truth, "k:")
    ax.scatter(x, y, color="black")
    ax.set(title=f"{title}: RMSE {errors[-1]:.2g}", ylim=(-1.5, 1.5))
plt.savefig("measured_slopes.png", dpi=80)
