"""Burgers' equation steepens a sine into a shock. Find its viscosity from noisy readings."""

import matplotlib.pyplot as plt
import numpy as np
import sympy

from gpu_mlp import Equation, EquationRegressor

VISCOSITY = 0.03


def exact(points):
    """By Cole and Hopf's transformation."""
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    sources = points[:, :1] - np.sqrt(4 * VISCOSITY * points[:, 1:]) * nodes
    shares = weights * np.exp(-np.cos(np.pi * sources) / (2 * np.pi * VISCOSITY))
    return -(np.sin(np.pi * sources) * shares).sum(axis=1) / shares.sum(axis=1)


rng = np.random.default_rng(0)
X = rng.uniform([-1, 0], [1, 1], (300, 2))
y = exact(X) + 0.02 * rng.normal(size=len(X))

x, t, nu = sympy.symbols("x t nu")
u = sympy.Function("u")(x, t)
equations = [
    Equation(u.diff(t) + u * u.diff(x) - nu * u.diff(x, 2)),
    Equation(u + sympy.sin(sympy.pi * x), at={t: 0}),
    Equation(u, at={x: -1}),
    Equation(u, at={x: 1}),
]
model = EquationRegressor([u], {x: (-1, 1), t: (0, 1)}, equations, {nu: 0.1}, random_state=0)
print(model.fit(X, y).summary())

figure, (field, cuts) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
xs, ts = np.meshgrid(np.linspace(-1, 1, 300), np.linspace(0, 1, 101))
values = model.predict(np.column_stack([xs.ravel(), ts.ravel()])).reshape(xs.shape)
figure.colorbar(field.pcolormesh(xs, ts, values, cmap="RdBu_r"), label="u")
field.scatter(*X.T, s=3, color="black")
field.set(xlabel="x", ylabel="t", title="The solution, and where it was read")
for row in (0, 30, 100):
    cuts.plot(xs[row], values[row], label=f"t = {ts[row, 0]:g}")
    cuts.plot(xs[row, ::8], exact(np.column_stack([xs[row], ts[row]]))[::8], "k.", markersize=3)
found = f"{model.parameters_[nu]:.4f} ± {model.parameter_std_[nu]:.4f}"
cuts.set(xlabel="x", title=f"Viscosity {found}; dots are exact")
cuts.legend(frameon=False)
plt.savefig("burgers.png", dpi=80)
