"""Draw six solvers' paths over the error surface of a network with two free weights.

It needs the `plot` extra, and writes error_surface.png.
"""

import matplotlib.pyplot as plt
import numpy as np

from gpu_mlp import Network, train

# The output is v tanh(w x): the mask holds both biases at zero.
network, free = Network([1, 1, 1], device="cpu"), [True, False, True, False]
x = np.linspace(-2, 2, 21)
y = 1.5 * np.tanh(0.8 * x)
w, v = np.meshgrid(np.linspace(-0.5, 5.5, 200), np.linspace(-1.5, 2.5, 200))
surface = np.mean((v[..., None] * np.tanh(w[..., None] * x) - y) ** 2, axis=-1) / 2

figure, panels = plt.subplots(
    2, 3, figsize=(10, 6.5), sharex=True, sharey=True, layout="constrained"
)
for panel, solver in zip(
    panels.flat, ["sgd", "rprop", "steepest_descent", "cg", "bfgs", "lm"], strict=True
):
    network.weights = [2.5, 0, -0.5, 0]
    path = [network.weights]
    result = train(
        network,
        x,
        y,
        solver,
        mask=free,
        loss_goal=1e-6,
        callback=lambda step, path=path: path.append(step.get_weights()),
    )
    panel.contourf(w, v, np.log10(surface), levels=20, cmap="Blues_r")
    panel.plot(*np.array(path)[:, free].T, ".-", color="darkorange")
    panel.set(
        title=f"{solver}: {result.n_iter} steps", xlim=(w.min(), w.max()), ylim=(v.min(), v.max())
    )
figure.supxlabel("Hidden weight w")
figure.supylabel("Output weight v")
figure.savefig("error_surface.png", dpi=90)
