"""What is to be minimised, apart from the network and the rows."""

from dataclasses import dataclass

import numpy as np

from gpu_mlp.backends.feedback import Feedback
from gpu_mlp.backends.protocol import Array
from gpu_mlp.checks import check_number
from gpu_mlp.formulas.losses import Loss
from gpu_mlp.objective.conditions import Condition
from gpu_mlp.objective.penalties import Penalty


@dataclass(frozen=True)
class EvidenceSettings:
    """Departures from MacKay's estimate of the weight decay, for `train`'s `evidence`.

    Parameters
    ----------
    factor : float, default=1
        Multiplies each estimate. Evidence takes the network for linear, and so tends to overfit.
    most_weight_decay : float, optional
    per_input : bool, default=False
        Estimate a decay for each input's weights, and for each later layer, so that inputs which
        explain nothing drop out. It is for "lm" on standardised data, and has bounds of its own in
        place of `most_weight_decay`.
    free_output_biases : bool, default=False
        Exempt them from a shared decay, so that the fit does not depend on how y was centred.
    most_change : float, default=10
        The factor by which one estimate may move a shared decay. With less, and a small decay to
        start from, fewer units are switched off before they have found a use.
    """

    factor: float = 1.0
    most_weight_decay: float = np.inf
    per_input: bool = False
    free_output_biases: bool = False
    most_change: float = 10.0

    def __post_init__(self) -> None:
        check_number("factor", self.factor, positive=True)
        check_number("most_weight_decay", min(self.most_weight_decay, 1), positive=True)
        check_number("most_change - 1", self.most_change - 1, positive=True)
        if self.per_input and self.most_weight_decay < np.inf:
            raise ValueError("per_input has bounds of its own. Leave most_weight_decay out.")


@dataclass(frozen=True, eq=False)
class ObjectiveSpec:
    """The rows' weighted losses, summed, plus alpha / 2 times the squared weights, plus penalties.

    In that unit `alpha` keeps its meaning on a part of the rows. It, the mask, and a penalty's
    strength may have a leading axis, with an entry for each network.
    """

    loss: Loss
    alpha: float | np.ndarray = 0.0  # Under evidence it is the start, with 0 for the usual one.
    decay_shares: np.ndarray | None = None  # Multiply alpha, for each of `Architecture.groups`.
    decay_biases: bool = False  # Evidence always does.
    evidence: EvidenceSettings | None = None
    penalties: tuple[Penalty, ...] = ()
    output_weights: np.ndarray | None = None  # (M,). They multiply the data's `target_weights`.
    slope_weight: float = 1.0  # Of any slopes among the rows, beside their targets.
    mask: Array | None = None  # (W,): weights marked False keep their values.
    feedback: Feedback | None = None  # Closes the loop: the errors are those of free runs.
    basis: np.ndarray | None = None  # (W, W): a closed loop runs on this times the weights.
    conditions: tuple[Condition, ...] = ()  # Their residuals take the place of the rows' errors.

    def unpenalised(self) -> "ObjectiveSpec":
        """Only the targets' losses, by which held-out rows are judged."""
        kept = {name: getattr(self, name) for name in ("output_weights", "feedback", "basis")}
        return ObjectiveSpec(self.loss, slope_weight=0, **kept)
