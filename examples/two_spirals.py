"""Lang and Witbrock's two spirals. The labels have no noise, so the decay is light and fixed."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.inspection import DecisionBoundaryDisplay

from gpu_mlp import MLPClassifier

steps = np.arange(97)
angles, radii = steps * np.pi / 16, 6.5 * (104 - steps) / 104
arm = radii[:, None] * np.column_stack([np.sin(angles), np.cos(angles)])
X, y = np.vstack([arm, -arm]), np.repeat([0, 1], 97)

model = MLPClassifier((16, 16), alpha=0.003, early_stopping=False, n_networks=3, random_state=0)
print(f"Training accuracy: {model.fit(X, y).score(X, y):.1%}")

_, ax = plt.subplots(figsize=(5, 5), layout="constrained")
DecisionBoundaryDisplay.from_estimator(model, X, ax=ax, cmap="coolwarm", grid_resolution=200)
ax.scatter(*X.T, c=y, cmap="coolwarm", s=14, edgecolors="white", linewidths=0.5)
plt.savefig("two_spirals.png", dpi=80)
