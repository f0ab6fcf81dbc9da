"""Burgers' equation by DeepXDE, and one Gauss-Newton step on it by JAX."""

import os
from contextlib import redirect_stdout

import numpy as np

from bench.equation_cases import VISCOSITY
from gpu_mlp import Network
from gpu_mlp.data.data import Data
from gpu_mlp.fitting.equations.reading import SystemReader
from gpu_mlp.fitting.equations.statement import Statement
from gpu_mlp.formulas.losses import SquaredError
from gpu_mlp.network.surgery import layers_of
from gpu_mlp.objective.spec import ObjectiveSpec
from gpu_mlp.solvers import LM
from gpu_mlp.training.optimise import optimise
from gpu_mlp.training.spec import RunSpec

SIZES, COUNTS = [2, 20, 20, 20, 1], (2540, 160, 40, 40)  # Those of DeepXDE's example.
DAMPING, N_STEPS = 1e4, 20


def deepxde_burgers(case, clock):
    """The seconds and the error, under its example's settings: Adam, and then L-BFGS."""
    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde as dde

    def residual(points, u):
        u_x, u_t = (dde.grad.jacobian(u, points, j=axis) for axis in (0, 1))
        return u_t + u * u_x - VISCOSITY * dde.grad.hessian(u, points, i=0, j=0)

    dde.config.set_random_seed(0)
    box = dde.geometry.GeometryXTime(dde.geometry.Interval(-1, 1), dde.geometry.TimeDomain(0, 0.99))
    conditions = [
        dde.icbc.DirichletBC(box, lambda _: 0, lambda _, is_end: is_end),
        dde.icbc.IC(box, lambda at: -np.sin(np.pi * at[:, :1]), lambda _, is_start: is_start),
    ]
    problem = dde.data.TimePDE(box, residual, conditions, 2540, num_boundary=80, num_initial=160)
    model, started = dde.Model(problem, dde.nn.FNN(SIZES, "tanh", "Glorot normal")), clock()
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        model.compile("adam", lr=1e-3)
        model.train(iterations=15_000)
        model.compile("L-BFGS")
        model.train()
    return clock() - started, case.judge()(model.predict)


def step_seconds(case, clock):
    """Our accepted geodesic step, and JAX's plain one, once that is shown to be our plain one."""
    statement = Statement(case.unknowns, case.box, case.equations, {})
    system, rng = SystemReader(statement).system(None, None), np.random.default_rng(0)
    units = system.units(np.zeros(1), np.ones(1))
    points = [each.draw(count, rng) for each, count in zip(system.constraints, COUNTS, strict=True)]
    conditions = tuple(
        each.at(at, units) for each, at in zip(system.constraints, points, strict=True)
    )
    objective = ObjectiveSpec(SquaredError(), conditions=conditions)

    def train(solver, n_steps):
        network, started = Network(SIZES, device="cpu", random_state=0), clock()
        rows = Data(np.zeros((1, 2)), np.zeros((1, 1)))
        optimise([network], rows, objective, RunSpec(solver, max_iter=n_steps, tol=0))
        return network.weights, clock() - started

    step = _jax_step(Network(SIZES, random_state=0), points[0], np.vstack(points[1:]))
    np.testing.assert_allclose(step(), train(LM(geodesic=False, damping=DAMPING), 1)[0], atol=1e-9)
    started = clock()
    for _ in range(N_STEPS):
        step()
    theirs = (clock() - started) / N_STEPS
    return train(LM(), N_STEPS)[1] / N_STEPS, theirs


def _jax_step(network, inside, edges):
    """The Jacobian comes a row at a time in reverse mode, which is JAX's quickest way."""
    import jax
    from jax import numpy as jnp
    from jax.flatten_util import ravel_pytree

    jax.config.update("jax_enable_x64", True)
    start, unravel = ravel_pytree(layers_of(network))

    def u(weights, x, t):
        *hidden, (matrix, biases) = unravel(weights)
        values = jnp.array([x, 2 * t - 1])
        for layer_matrix, layer_biases in hidden:
            values = jnp.tanh(layer_matrix @ values + layer_biases)
        return (matrix @ values + biases)[0]

    def equation(weights, x, t):
        def with_slope(x):
            return jax.jvp(lambda x: u(weights, x, t), (x,), (1.0,))

        (value, u_x), (_, u_xx) = jax.jvp(with_slope, (x,), (1.0,))
        return jax.jvp(lambda t: u(weights, x, t), (t,), (1.0,))[1] + value * u_x - VISCOSITY * u_xx

    def condition(weights, x, t):
        return u(weights, x, t) + (t == 0) * jnp.sin(jnp.pi * x)

    @jax.jit
    def step(weights, inside, edges):
        parts = [
            jax.vmap(jax.value_and_grad(function), (None, 0, 0))(weights, *points.T)
            for function, points in ((equation, inside), (condition, edges))
        ]
        residuals, jacobian = (jnp.concatenate(each) for each in zip(*parts, strict=True))
        factor = jax.scipy.linalg.cho_factor(
            jacobian.T @ jacobian + DAMPING * jnp.eye(len(weights))
        )
        return weights - jax.scipy.linalg.cho_solve(factor, jacobian.T @ residuals)

    return lambda: np.asarray(step(start, inside, edges))
