"""Rows drawn from a model where its training rows lay, to stand in for them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpu_mlp.data.arrays import namespace
from gpu_mlp.data.data import Data
from gpu_mlp.fitting.spec import FitSpec
from gpu_mlp.model.committee import committee_outputs
from gpu_mlp.model.curvature import Curvature
from gpu_mlp.model.density import Density
from gpu_mlp.model.fitted import Fitted
from gpu_mlp.model.memory import Memory
from gpu_mlp.model.model import Model
from gpu_mlp.network.network import Network
from gpu_mlp.selection.curvature import inverse_root

LEAST_POINTS, MOST_POINTS = 500, 4000
POINTS_PER_WEIGHT = 2
SURMISED_ROWS = 500
MATCHING_ROUNDS, MATCHING_BUDGET = 10, 3e10  # Multiply-adds.


def surmised_memory(model: Model, sample: Data) -> Memory:
    """For a model that came without one. The `sample` of new rows is on the host."""
    rng = np.random.default_rng(0)
    shape, scaling = (SURMISED_ROWS, model.columns.n_features), model.inputs
    if model.input_range is not None:
        points = rng.uniform(model.input_range[0], model.input_range[1], shape)
    elif scaling.offset.any():  # It was set by the rows.
        points = scaling.invert(rng.normal(size=shape))
    else:
        points = rng.normal(sample.inputs.mean(axis=0), sample.inputs.std(axis=0), shape)
    weights = np.full(SURMISED_ROWS, sample.weights.mean())
    return Memory(SURMISED_ROWS, SURMISED_ROWS, np.zeros(0, np.uint64), Density.of(points, weights))


def replayed_rows(spec: FitSpec, fitted: Fitted, memory: Memory, decays: np.ndarray) -> Data:
    """Scaled rows on the host, with the model's outputs for targets. `decays` are by weight."""
    model = fitted.model
    count = np.clip(POINTS_PER_WEIGHT * model.architecture.n_weights, LEAST_POINTS, MOST_POINTS)
    points, weights = _points(fitted, memory, int(count))
    inputs = model.inputs.apply(points, model.architecture.dtype)
    curvature = model.uncertainty and model.uncertainty.curvature
    if isinstance(curvature, Curvature):
        weights = _matched(curvature, model.networks[0], inputs, weights, decays)
    return answered(
        spec, Data(inputs, inputs, weights, groups=np.arange(len(inputs))), model.networks
    )


def answered(spec: FitSpec, rows: Data, networks: Sequence[Network]) -> Data:
    """Scaled rows, with the targets that those networks fit best."""
    outputs = committee_outputs(networks, rows.inputs)
    is_logged = spec.loss.link == "log"
    return replace(rows, targets=namespace(outputs).exp(outputs) if is_logged else outputs)


def imagined_rows(fitted: Fitted, memory: Memory, count: float) -> Data:
    """Raw rows on the host, with the noise of the earlier ones, so that a fit can take them."""
    model, rng = fitted.model, np.random.default_rng([fitted.continuation.seed, 1])
    points, weights = _points(fitted, memory, int(min(count, MOST_POINTS)) + 1)
    targets, classes = model.of_features.predict(points), model.columns.classes
    if classes is not None and classes.multilabel:
        return Data(points, rng.random(targets.shape) < targets, weights)
    if classes is not None:
        codes = (targets.cumsum(axis=1)[:, :-1] < rng.random((len(points), 1))).sum(axis=1)
        table = codes[:, None] == np.arange(int(classes.is_binary), len(classes.labels))
        return Data(points, table, weights, classes=codes)
    if model.uncertainty is not None:
        noise = model.noise_deviations / model.outputs.scale * rng.normal(size=targets.shape)
        columnwise = model.output_parts.columnwise
        targets = columnwise.invert(columnwise.apply(targets) + noise)
    return Data(points, targets, weights)


def together(rows: Data, drawn: Data, share: float = 1) -> Data:
    """Rows in memory, and after them the `drawn` ones, at that share of their weight."""
    xp, count = namespace(rows.inputs), len(drawn)
    weights = np.broadcast_to(share * drawn.weights, (*rows.weights.shape[:-1], count))

    def extended(column: np.ndarray | None, more: np.ndarray | None) -> np.ndarray | None:
        if column is None or more is None:
            return None
        return xp.concatenate([column, xp.asarray(more.astype(column.dtype))])

    return replace(
        rows,
        inputs=extended(rows.inputs, drawn.inputs),
        targets=extended(rows.targets, drawn.targets),
        row_weights=xp.concatenate([rows.weights, xp.asarray(weights.copy())], axis=-1),
        target_weights=extended(rows.target_weights, np.ones(drawn.targets.shape)),
        groups=extended(rows.groups, rows.n_groups + np.arange(count)),
        positions=xp.arange(len(rows) + count),
        classes=extended(rows.classes, drawn.classes),
    )


def _points(fitted: Fitted, memory: Memory, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Raw points and their weights, which are less where the rows had left the model free."""
    model, seed = fitted.model, [fitted.continuation.seed, int(memory.n_rows)]
    points, weights = memory.density.draw(count, np.random.default_rng(seed))
    curvature = model.uncertainty and model.uncertainty.curvature
    if isinstance(curvature, Curvature):
        # The true rows' weighted leverages add up to the effective number of weights.
        freedom = curvature.quadratic(model.networks[0], model.inputs.apply(points)).sum(axis=1)
        usual = max(curvature.effective_weights, 1) / memory.density.weight
        weights = weights / np.maximum(freedom / (2 * usual), 1)
    return points, weights


def _matched(
    curvature: Curvature,
    network: Network,
    inputs: np.ndarray,
    weights: np.ndarray,
    decays: np.ndarray,
) -> np.ndarray:
    """Weights under which the points leave the network as free as the true rows did.

    Each round is a step of expectation-maximisation on the divergence between the two posteriors.
    """
    cost = 2 * len(inputs) * network.architecture.n_outputs * len(curvature.root) ** 2
    if (n_rounds := min(MATCHING_ROUNDS, int(MATCHING_BUDGET / cost))) == 0:
        return weights
    images = curvature.images(network, inputs)  # In these axes the true curvature is the identity.
    wanted, prior = (images**2).sum(axis=(1, 2)), (curvature.root * decays) @ curvature.root.T
    flat = images.reshape(-1, len(prior))
    for _ in range(n_rounds):
        weighted = (images * np.sqrt(weights)[:, None, None]).reshape(flat.shape)
        root = inverse_root(prior + weighted.T @ weighted)[0]
        found = ((flat @ root.T) ** 2).reshape(len(inputs), -1).sum(axis=1)
        weights = weights * np.clip(found / (wanted + 1e-300), 0.1, 2)
    return weights
