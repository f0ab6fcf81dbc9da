"""Oracles in plain NumPy and SciPy, which share no code with the package."""

from itertools import pairwise

import numpy as np
from scipy import special

ACTIVATIONS = {
    "tanh": np.tanh,
    "logistic": special.expit,
    "lecun_tanh": lambda v: 1.7159 * np.tanh(2 * v / 3),
    "identity": lambda v: v,
    "relu": lambda v: np.maximum(v, 0),
    "softplus": lambda v: np.logaddexp(0, v),
    "gelu": lambda v: v * special.ndtr(v),
    "silu": lambda v: v * special.expit(v),
    "sine": np.sin,
    "softmax": lambda v: special.softmax(v, axis=1),
}


def logits(network, weights, X):
    architecture, values, offset = network.architecture, X, 0
    for layer, (n_in, n_out) in enumerate(pairwise(network.layer_sizes)):
        if layer:
            values = ACTIVATIONS[architecture.activations[layer - 1].name](values)
        matrix = weights[offset : offset + n_in * n_out].reshape(n_out, n_in)
        offset += (n_in + 1) * n_out
        values = values @ matrix.T + weights[offset - n_out : offset]
    return (
        values + X @ weights[offset:].reshape(-1, X.shape[1]).T if architecture.shortcut else values
    )


def outputs(network, weights, X):
    return ACTIVATIONS[network.architecture.output_activation.name](logits(network, weights, X))


def decayed(network):
    """1 for each weight that decay applies to."""
    layers = [[1] * (n_in * n_out) + [0] * n_out for n_in, n_out in pairwise(network.layer_sizes)]
    flags = np.concatenate(layers)
    return np.pad(flags, (0, network.n_weights - len(flags)))


def entry_weights(Y, sample_weight, output_weight):
    row_weights = np.ones(len(Y)) if sample_weight is None else sample_weight
    return row_weights[:, None] * np.broadcast_to(
        1 if output_weight is None else output_weight, Y.shape
    )


def loss(
    network,
    weights,
    X,
    Y,
    loss="squared_error",
    sample_weight=None,
    output_weight=None,
    weight_decay=0,
    loss_scale=1,
):
    v, errors = logits(network, weights, X), outputs(network, weights, X) - Y
    if loss == "squared_error":
        terms = errors**2 / 2
    elif loss == "huber":
        terms = special.huber(loss_scale, errors)
    elif loss == "cauchy":
        terms = loss_scale**2 * np.log1p((errors / loss_scale) ** 2) / 2
    elif network.architecture.output_activation.name == "softmax":
        terms = -Y * special.log_softmax(v, axis=1)
    else:
        terms = np.logaddexp(0, v) - Y * v
    total = len(X) if sample_weight is None else sample_weight.sum()
    data_term = np.sum(entry_weights(Y, sample_weight, output_weight) * terms) / total
    return data_term + weight_decay * decayed(network) @ weights**2


def derivative(function, weights, step=1e-5):
    """Central differences, with the weights along the last axis."""
    nudges = step * np.eye(len(weights))
    return np.stack([function(weights + d) - function(weights - d) for d in nudges], axis=-1) / (
        2 * step
    )


def curvature(
    network,
    weights,
    X,
    Y,
    loss="squared_error",
    sample_weight=None,
    output_weight=None,
    weight_decay=0,
):
    """The (generalised) Gauss-Newton matrix, summed over rows."""
    y, identity = outputs(network, weights, X), np.eye(Y.shape[1])
    if loss == "squared_error":
        jacobians, hessians = derivative(lambda w: outputs(network, w, X), weights), identity
    else:
        jacobians = derivative(lambda w: logits(network, w, X), weights)
        coupling = 1 if network.architecture.output_activation.name == "softmax" else identity
        hessians = y[:, :, None] * (identity - coupling * y[:, None, :])
    hessians = hessians * entry_weights(Y, sample_weight, output_weight)[:, :, None]
    total = len(X) if sample_weight is None else sample_weight.sum()
    matrix = np.einsum("nmi,nmk,nkj->ij", jacobians, hessians, jacobians, optimize=True)
    return matrix + np.diag(2 * total * weight_decay * decayed(network))


def make_data(network, n_rows, rng):
    """Inputs, and targets that suit the outputs under any loss. It also randomises every weight."""
    network.weights = network.weights + 0.2 * rng.normal(size=network.n_weights)
    n_inputs, *_, n_outputs = network.layer_sizes
    X = rng.normal(size=(n_rows, n_inputs))
    if network.architecture.output_activation.name == "softmax":
        return X, rng.dirichlet(np.ones(n_outputs), n_rows)
    return X, rng.uniform(size=(n_rows, n_outputs))


def assert_close(actual, expected, tolerance):
    """Agreement relative to the largest entry, which is what sums of many terms can promise."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(), equal_nan=False
    )
