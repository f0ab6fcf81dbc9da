"""jax-sysid on one input and one output: its linear model, and then networks beside that."""

import contextlib
import io
import time

import jax.numpy as jnp
import numpy as np
from jax_sysid.models import LinearModel, Model

N_STATES, N_UNITS = 6, 12  # The first is the Wiener-Hammerstein circuit's true order.
N_SAMPLES = 20_000  # Its optimiser gains more from further steps than from further samples.
ADAM_STEPS, LBFGS_STEPS, LBFGS_MEMORY = 1000, 2000, 50
SETTLING = 1000  # These test samples are not counted, so that it need not estimate a state.


def next_state(x, u, parameters):
    A, B, _, inner, biases, outer, offset, _, _ = parameters
    return A @ x + B @ u + outer @ jnp.tanh(inner @ jnp.append(x, u) + biases) + offset


def output(x, u, parameters):
    _, _, C, inner, biases, _, _, outer, offset = parameters
    return C @ x + outer @ jnp.tanh(inner @ jnp.append(x, u) + biases) + offset


def jax_sysid_errors(training, test, limit):
    """The CPU-seconds so far and the test RMSE, after each round of training until past `limit`."""
    mean, scale = training.mean(axis=1, keepdims=True), training.std(axis=1, keepdims=True)
    (u, y), (u_test, y_test) = (((each - mean) / scale)[..., None] for each in (training, test))
    spent = 0.0

    def train(model, n_adam, n_lbfgs):
        nonlocal spent
        started = time.process_time()
        model.loss(rho_x0=1e-10, rho_th=1e-10)
        model.optimization(adam_epochs=n_adam, lbfgs_epochs=n_lbfgs, memory=LBFGS_MEMORY, iprint=-1)
        with contextlib.redirect_stdout(io.StringIO()):
            model.fit(y[:N_SAMPLES], u[:N_SAMPLES])
        spent += time.process_time() - started
        errors = (model.predict(np.zeros(N_STATES), u_test)[0] - y_test)[SETTLING:]
        return spent, scale[1, 0] * float(np.sqrt(np.mean(errors**2)))

    linear, rng = LinearModel(N_STATES, 1, 1), np.random.default_rng(0)
    yield train(linear, ADAM_STEPS // 4, LBFGS_STEPS // 6)
    sizes = np.append(np.std(linear.predict(linear.x0, u)[1], axis=0), 1)
    inner = [0.3 * rng.normal(size=(N_UNITS, N_STATES + 1)) / sizes, 0.3 * rng.normal(size=N_UNITS)]
    outer = map(np.zeros, [(N_STATES, N_UNITS), N_STATES, (1, N_UNITS), 1])
    model = Model(N_STATES, 1, 1, state_fcn=next_state, output_fcn=output)
    model.init(params=[*linear.ssdata()[:3], *inner, *outer], x0=linear.x0)
    yield train(model, ADAM_STEPS, LBFGS_STEPS)
    while spent < limit:
        yield train(model, 0, LBFGS_STEPS)
