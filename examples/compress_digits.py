"""Squeeze scikit-learn's 8 x 8 digits through 5 units, and compare with 5 principal components."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split

from gpu_mlp import MLPRegressor

training, test = train_test_split(load_digits().data / 16, random_state=0)
# The pixels share one unit; standardising would magnify those that are nearly always blank.
model = MLPRegressor((48, 5, 48), solver="adam", scaling=False, dtype="float32", random_state=0)
model.set_params(early_stopping=False, max_iter=400, learning_rate_init=3e-3).fit(
    training, training
)
components = PCA(5).fit(training)

rebuilt = {
    "Network": model.predict(test),
    "PCA": components.inverse_transform(components.transform(test)),
}
errors = {name: np.sqrt(np.mean((images - test) ** 2)) for name, images in rebuilt.items()}
print(*(f"{name}: test RMSE {error:.3f}" for name, error in errors.items()), sep="\n")

_, panels = plt.subplots(3, figsize=(8, 3), layout="constrained")
for ax, (name, images) in zip(panels, ({"Original": test} | rebuilt).items(), strict=True):
    ax.imshow(np.hstack(images[:10].reshape(-1, 8, 8)), cmap="gray_r", vmin=0, vmax=1)
    ax.set(xticks=[], yticks=[], ylabel=name)
plt.savefig("compress_digits.png", dpi=80)
