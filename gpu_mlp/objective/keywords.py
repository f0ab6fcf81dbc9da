"""From the keywords that `train` and `Network`'s methods share to `Data` and an `ObjectiveSpec`."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import as_weights
from gpu_mlp.data.data import Data
from gpu_mlp.data.placement import Placement
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.formulas.losses import Loss, find_loss
from gpu_mlp.objective.penalties import Penalty, as_penalties, as_strengths
from gpu_mlp.objective.spec import ObjectiveSpec


class LossKeywords(TypedDict, total=False):
    """The keywords that define the loss E.

    E is the weighted mean of the rows' losses, plus ``weight_decay`` times the sum of the layers'
    squared weights, plus any ``penalties``. With several networks, ``sample_weight``,
    ``weight_decay``, ``mask`` and a penalty's strength may have a leading axis, an entry for each.

    Parameters
    ----------
    loss : str or Loss, default="auto"
        "squared_error", "cross_entropy", "huber", "cauchy", "poisson" or "quantile". "auto" is
        cross-entropy for logistic and softmax outputs, and else half the squared error.
    loss_scale : float, default=1
        The size of error beyond which "huber" and "cauchy" treat a row as an outlier.
    sample_weight : array of shape (n_rows,), optional
        An integer weight counts as that many copies of the row.
    output_weight : array of shape (n_outputs,) or (n_rows, n_outputs), optional
        Multiplies each output's loss; 0 leaves a target out. Not for softmax cross-entropy.
    weight_decay : float, default=0
        The shortcut is exempt, and so are the biases unless `decay_biases`.
    decay_biases : bool, default=False
    penalties : sequence, default=()
        `WeightElimination`, `Smoothness`, the hints `Invariant`, `Odd`, `Monotonic` and `Range`,
        or any other `Penalty`.
    mask : array of bool of shape (n_weights,), optional
        Weights marked False keep their values.
    """

    loss: str | Loss
    loss_scale: float
    sample_weight: ArrayLike | None
    output_weight: ArrayLike | None
    weight_decay: ArrayLike
    decay_biases: bool
    penalties: Penalty | Sequence[Penalty] | None
    mask: ArrayLike | None


def read_objective(
    architecture: Architecture,
    inputs: Array,
    Y: UserData,
    placement: Placement,
    keywords: LossKeywords,
    *,
    n_networks: int = 1,
    shares_output_weights: bool = True,
) -> tuple[Data, ObjectiveSpec]:
    """Check and place the rows. Unless it `shares_output_weights`, they weight these rows alone."""
    if unknown := keywords.keys() - LossKeywords.__optional_keys__:
        raise TypeError(f"Got an unexpected keyword argument {min(unknown)!r}. See help(train).")
    activation, by_target = architecture.output_activation, keywords.get("output_weight")
    loss = find_loss(keywords.get("loss", "auto"), activation, keywords.get("loss_scale", 1.0))
    by_output = None
    if shares_output_weights and by_target is not None and np.ndim(by_target) != 2:
        shapes = [(architecture.n_outputs,), (len(inputs), architecture.n_outputs)]
        (by_output,), by_target = as_weights("output_weight", by_target, shapes, CPU, float), None
    by_row = keywords.get("sample_weight")
    data = Data.read(architecture, inputs, Y, placement, by_row, by_target, n_networks=n_networks)
    with data.backend.activate():
        loss.check_targets("Y", data.targets, activation)
    alpha: Array = 0.0
    if "weight_decay" in keywords:
        decays = as_strengths("weight_decay", keywords["weight_decay"], n_networks)
        alpha = 2 * data.total_weight * decays
    return data, ObjectiveSpec(
        loss,
        alpha=alpha,
        decay_biases=keywords.get("decay_biases", False),
        penalties=tuple(as_penalties(keywords.get("penalties"))),
        output_weights=by_output,
        mask=keywords.get("mask"),
    )
