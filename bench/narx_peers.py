"""Closed-loop Levenberg-Marquardt by jitted JAX, with `scan` and `jacfwd`; and by pyrenn."""

import numpy as np

from bench.jax_peer import cho_factor, cho_solve, forward, jax, jnp, unflatten


def make_jax_trial(network, X, Y, n_lags, window, damping):
    """A function that takes one trial step, and returns the sum of squared errors after it.

    The first `n_lags` columns of X are the one output's lags. The windows run side by side.
    """
    sizes, shortcut = network.layer_sizes, network.architecture.shortcut

    def errors(weights, X, Y):
        layers = unflatten(sizes, weights)

        def step(state, inputs):
            x = jnp.concatenate([state, inputs])
            y = forward(layers, x) + (x @ weights[-sizes[0] :] if shortcut else 0)
            return jnp.concatenate([y, state[:-1]]), y

        def run(rows):
            return jax.lax.scan(step, rows[0, :n_lags], rows[:, n_lags:])[1]

        return jax.vmap(run)(X.reshape(-1, window, sizes[0])).ravel() - Y.ravel()

    @jax.jit
    def trial(weights, X, Y):
        J, e = jax.jacfwd(lambda w: (errors(w, X, Y),) * 2, has_aux=True)(weights)
        factor = cho_factor(J.T @ J + damping * jnp.eye(len(weights)), lower=True)
        return jnp.sum(errors(weights - cho_solve(factor, J.T @ e), X, Y) ** 2)

    device = jax.devices("gpu" if network.device == "cuda" else "cpu")[0]
    arguments = jax.device_put((network.weights, X, Y), device)
    return lambda: float(trial(*arguments))


def make_pyrenn_trial(pyrenn, network, u, y, n_lags):
    """The work of one trial in `pyrenn.train_LM`. It has neither windows nor a shortcut."""
    lags = list(range(1, n_lags + 1))
    net = pyrenn.CreateNN([1, *network.layer_sizes[1:]], dIn=lags, dOut=lags)
    assert net["N"] == network.n_weights
    data, net = pyrenn.prepare_data(u, y, net)
    start = net["w"]

    def trial():
        net["w"] = start
        J, _, errors = pyrenn.RTRL(net, data)
        net["w"] = start - np.linalg.inv(J.T @ J + 3 * np.eye(net["N"])) @ (J.T @ errors)
        return pyrenn.calc_error(net, data)

    return trial
