"""A fitted network's weights in the user's units."""

import numpy as np

from gpu_mlp.model.fitted import Fitted
from gpu_mlp.model.model import Model
from gpu_mlp.model.transforms import Standardisation


def coefficients(model: Model) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Every link's matrix, (n_in, n_out), and every layer's biases, with the scaling absorbed.

    They lead from the inputs to the outputs, with the logarithm in place of any that has one.
    """
    network, inputs, targets = model.network, model.inputs, model.outputs.standardisation
    if model.columns.classes is not None:  # The last v are logits, which have no units.
        targets = Standardisation.identity(targets.n_in)
    architecture, weights = network.architecture, network.weights.astype(np.float64)
    biases = {layer.target: weights[layer.bias_slice] for layer in architecture.layers}
    widened = model.output_parts.values
    output, matrices = architecture.layers[-1].target, []
    for link in architecture.links:
        matrix = weights[link.matrix_slice].reshape(link.n_out, link.n_in).T
        if link.source == 0:
            matrix = matrix if inputs.rotation is None else inputs.rotation @ matrix
            matrix = matrix / inputs.scale[:, None]
            biases[link.target] -= inputs.offset @ matrix
        matrices.append(widened(matrix) * targets.scale if link.target == output else matrix)
    biases[output] = widened(biases[output]) * targets.scale + targets.offset
    for array in (*matrices, *biases.values()):
        array.flags.writeable = False
    return matrices, list(biases.values())


def caveat(fitted: Fitted) -> str | None:
    """In words, what the fit chose by itself and `coefficients` leave out, and the way round it."""
    if not fitted.model.columns.is_plain:
        return (
            "take features that stand for categories and gaps, which model_.columns.feature_names "
            "lists. For weights on the columns themselves, fit on numbers with no gaps."
        )
    return (logarithms := _unasked_logarithms(fitted)) and (
        f"{logarithms}. For weights that do, fit with the layers named, as in "
        "hidden_layer_sizes=(32,)."
    )


def _unasked_logarithms(fitted: Fitted) -> str | None:
    model, settings = fitted.model, fitted.continuation.settings
    inputs, outputs = (np.flatnonzero(each.logged) for each in (model.inputs, model.outputs))
    names, parts = model.columns.input_names, []
    if len(inputs):
        named = (inputs if names is None else names[inputs]).tolist()
        parts.append(f"take the logarithms of the inputs {named}")
    if len(outputs) and "log" not in (settings["target_transform"], settings["loss"]):
        parts.append(f"give the logarithms of the outputs {outputs.tolist()}")
    return " and ".join(parts) or None
