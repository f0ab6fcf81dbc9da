"""A noisy curve with a gap in its data. The error bars widen there a little, and outside a lot."""

import matplotlib.pyplot as plt
import numpy as np

from gpu_mlp import MLPRegressor, plot

rng = np.random.default_rng(0)
x = np.concatenate([rng.uniform(-4, -1, 40), rng.uniform(1, 4, 40)])[:, None]
y = np.sin(2 * x[:, 0]) + 0.3 * x[:, 0] + 0.15 * rng.normal(size=80)

model = MLPRegressor(random_state=0).fit(x, y)
print(f"Noise: {model.noise_std_[0]:.3f}; the true value is 0.15")

ax = plot.error_bars(model, np.linspace(-5.5, 5.5, 300)[:, None])
ax.scatter(x, y, s=10, color="black")
plt.savefig("error_bars.png", dpi=80)
