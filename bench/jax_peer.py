"""Jitted JAX: Levenberg-Marquardt by `vmap(jacrev)`, a matrix product and Cholesky; and Adam."""

import os
from functools import partial
from itertools import pairwise

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Three libraries share the GPU.

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_factor, cho_solve

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_matmul_precision", "highest")  # Else float32 means 11-bit TF32.

NAME = "JAX"


def unflatten(sizes, weights):
    layers, offset = [], 0
    for n_in, n_out in pairwise(sizes):
        biases = offset + n_in * n_out
        layers.append(
            (weights[offset:biases].reshape(n_out, n_in), weights[biases : biases + n_out])
        )
        offset = biases + n_out
    return layers


def forward(layers, x):
    for matrix, biases in layers[:-1]:
        x = jnp.tanh(x @ matrix.T + biases)
    return x @ layers[-1][0].T + layers[-1][1]


def squared_errors(sizes, weights, X, Y):
    return jnp.sum((forward(unflatten(sizes, weights), X) - Y) ** 2)


def linearise(sizes, n_slices, weights, X, Y):
    """A function from the damping to the step."""
    layers = unflatten(sizes, weights)

    def jacobian_and_errors(X, Y):
        blocks = jax.tree.leaves(jax.vmap(jax.jacrev(forward), (None, 0))(layers, X))
        J = jnp.concatenate([block.reshape(Y.size, -1) for block in blocks], axis=1)
        return J, (forward(layers, X) - Y).ravel()

    def solve(matrix, side, damping):
        damped = matrix + damping * jnp.eye(len(side), dtype=side.dtype)
        return cho_solve(cho_factor(damped, lower=True), side)

    if Y.size < len(weights):
        J, errors = jacobian_and_errors(X, Y)
        gram = J @ J.T
        return lambda damping: J.T @ solve(gram, errors, damping)

    def add_slice(sums, rows):
        J, errors = jacobian_and_errors(*rows)
        return (sums[0] + J.T @ J, sums[1] + J.T @ errors), None

    sums = jnp.zeros(weights.shape * 2, X.dtype), jnp.zeros_like(weights)
    slices = tuple(table.reshape(n_slices, -1, table.shape[1]) for table in (X, Y))
    sums = add_slice(sums, (X, Y))[0] if n_slices == 1 else jax.lax.scan(add_slice, sums, slices)[0]
    return partial(solve, *sums)


def place(device, *arrays):
    return jax.device_put(arrays, jax.devices("gpu" if device == "cuda" else "cpu")[0])


def trial_step(sizes, n_slices, damping, weights, X, Y):
    trial = weights - linearise(sizes, n_slices, weights, X, Y)(damping)
    return squared_errors(sizes, trial, X, Y)


def make_trial(network, X, Y, damping, n_slices):
    """A function that takes one trial step from the network's weights, and returns its S."""
    step = jax.jit(partial(trial_step, network.layer_sizes, n_slices, damping))
    arguments = place(network.device, network.weights, X, Y)
    return lambda: float(step(*arguments))


def make_batched_trial(networks, X, Y, damping):
    """The same for many networks at once, by `vmap`."""
    step = jax.jit(
        jax.vmap(partial(trial_step, networks[0].layer_sizes, 1, damping), (0, None, None))
    )
    arguments = place(
        networks[0].device, jnp.stack([network.weights for network in networks]), X, Y
    )
    return lambda: step(*arguments).block_until_ready()


@partial(jax.jit, static_argnums=0)
def classic_lm(sizes, n_iter, weights, X, Y):
    def iterate(_, state):
        weights, loss, damping = state
        step = linearise(sizes, 1, weights, X, Y)

        def attempt(trial):
            damping = 10 * trial[2]
            moved = weights - step(damping)
            return moved, squared_errors(sizes, moved, X, Y), damping

        def rejected(trial):
            return ~(trial[1] < loss) & (trial[2] < 1e10)

        moved, new_loss, damping = jax.lax.while_loop(
            rejected, attempt, (weights, loss, damping / 10)
        )
        return jnp.where(new_loss < loss, moved, weights), jnp.fmin(new_loss, loss), damping / 10

    start = weights, squared_errors(sizes, weights, X, Y), jnp.asarray(1e-3, X.dtype)
    return jax.lax.fori_loop(0, n_iter, iterate, start)[1]


def fit(network, X, Y, n_iter):
    """S after `n_iter` iterations of the classic schedule, all in one compiled call."""
    return float(
        classic_lm(network.layer_sizes, n_iter, *place(network.device, network.weights, X, Y))
    )


def make_adam_epoch(network, X, Y, batch_size):
    """A function that runs one shuffled epoch as a `scan`, and returns its mean loss; and one that
    puts an order on the device."""
    sizes, n_batches = network.layer_sizes, len(X) // batch_size
    weights, X, Y = place(network.device, network.weights, X, Y)

    def step(state, batch):
        layers, m, v, t = state
        loss, g = jax.value_and_grad(
            lambda w: jnp.sum((forward(w, batch[0]) - batch[1]) ** 2) / (2 * batch_size)
        )(layers)
        m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, g)
        v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, g)
        rate, spread = 1e-3 / (1 - 0.9**t), jnp.sqrt(1 - 0.999**t)
        layers = jax.tree.map(
            lambda w, m, v: w - rate * m / (jnp.sqrt(v) / spread + 1e-8), layers, m, v
        )
        return (layers, m, v, t + 1), loss

    @jax.jit
    def run(state, order, X, Y):
        batches = tuple(table[order].reshape(n_batches, batch_size, -1) for table in (X, Y))
        state, losses = jax.lax.scan(step, state, batches)
        return state, losses.mean()

    layers = unflatten(sizes, weights)
    zeros = jax.tree.map(jnp.zeros_like, layers)
    state = layers, zeros, zeros, place(network.device, jnp.ones((), X.dtype))[0]

    def epoch(order):
        nonlocal state
        state, loss = run(state, order, X, Y)
        return float(loss)

    return epoch, lambda order: place(network.device, order)[0]


def make_input_jacobian(network, X):
    weights, X = place(network.device, network.weights, X)
    layers = unflatten(network.layer_sizes, weights)
    run = jax.jit(jax.vmap(jax.jacrev(forward, 1), (None, 0)))
    return lambda: run(layers, X).block_until_ready()
