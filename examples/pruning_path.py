"""Prune a network whose target depends on only three of its six inputs."""

import matplotlib.pyplot as plt
import numpy as np

from gpu_mlp import MLPRegressor, plot, prune

rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, size=(600, 6))
y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2 + 0.05 * rng.normal(size=600)
training, held = (X[:400], y[:400]), {"X_val": X[400:], "y_val": y[400:]}
model = MLPRegressor(10, random_state=0).fit(*training)

_, (paths, diagram) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for method in ("obs", "obd"):
    path = prune(model, *training, method, n_weights=5, **held).pruning_path_
    paths.semilogy(*zip(*path, strict=True), ".-", label=method.upper())
paths.set(xlabel="Weights left", ylabel="Held-out RMSE")
paths.legend()

small = prune(model, *training, max_error=0.065, **held)
print(f"{small.mask_.sum()} of {model.network_.n_weights} weights are left")
plot.network(small, ax=diagram)
plt.savefig("pruning_path.png", dpi=80)
