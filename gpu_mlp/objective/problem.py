"""What is to be minimised, checked and placed on one device."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.optimiser import Optimiser, Trainer
from gpu_mlp.backends.protocol import Array, Backend, Rows, Sweeper, SweepSetup
from gpu_mlp.checks import check_number
from gpu_mlp.data.arrays import as_array, as_table, as_weights, move, place
from gpu_mlp.formulas.losses import Loss, find_loss
from gpu_mlp.objective.penalties import (
    OutputPenalty,
    Penalty,
    Smoothness,
    Stencil,
    WeightElimination,
    as_penalties,
)


@dataclass(frozen=True, kw_only=True)
class LossSettings:
    """The keywords that define the loss E.

    E is the weighted mean of the rows' losses, plus ``weight_decay`` times the sum of the layers'
    squared weights, plus any ``penalties``. With several networks, ``sample_weight``,
    ``weight_decay``, ``mask`` and a penalty's strength may have a leading axis, an entry for each.

    Parameters
    ----------
    loss : {"auto", "squared_error", "cross_entropy", "huber", "cauchy"}, default="auto"
        "auto" is cross-entropy for logistic and softmax outputs, and else half the squared error.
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
        `WeightElimination`, `Smoothness`, and the hints `Invariant`, `Odd`, `Monotonic`, `Range`.
    mask : array of bool of shape (n_weights,), optional
        Weights marked False keep their values.
    """

    loss: str = "auto"
    loss_scale: float = 1.0
    sample_weight: Any = None
    output_weight: Any = None
    weight_decay: Any = 0.0
    decay_biases: bool = False
    penalties: Any = ()
    mask: Any = None


@dataclass(frozen=True)
class EvidenceSettings:
    """Departures from MacKay's estimate of the weight decay, for `train`'s `evidence`.

    Parameters
    ----------
    factor : float, default=1
        Multiplies each estimate. Evidence takes the network for linear, and so tends to overfit.
    most_weight_decay : float, optional
    """

    factor: float = 1.0
    most_weight_decay: float = np.inf

    def __post_init__(self) -> None:
        check_number("factor", self.factor, positive=True)
        check_number("most_weight_decay", min(self.most_weight_decay, 1), positive=True)


@dataclass(frozen=True)
class Problem:
    """K networks of one architecture, and their data."""

    backend: Backend
    architecture: Architecture
    rows: Rows
    loss: Loss
    total_weights: np.ndarray  # (K,): each network's N, the sum of its row weights.
    weight_decays: np.ndarray  # (K,)
    masks: Array | None  # (K, W)
    decay_biases: bool = False
    penalties: tuple[Stencil | WeightElimination, ...] = ()  # Their strengths are (K,).
    evidence: EvidenceSettings | None = None

    # Whether the sweeper offers only the loss, the gradient, and J^T J or its diagonal.
    sums_only: ClassVar[bool] = False
    # Whether the rows pass through in blocks, which rules out batches and the dual form.
    in_blocks: ClassVar[bool] = False

    @property
    def n_networks(self) -> int:
        return len(self.total_weights)

    @property
    def balances_outputs(self) -> bool:
        """Whether evidence weights each output by its own noise."""
        return (
            self.evidence is not None
            and self.loss.name != "cross_entropy"
            and self.architecture.n_outputs > 1
        )

    def new_sweeper(self, setup: SweepSetup) -> Sweeper:
        """What sums over the rows. A problem with other residuals than y - target has its own."""
        return self.backend.sweeper(setup)

    def new_trainer(self, setup: SweepSetup, optimiser: Optimiser) -> Trainer:
        return self.backend.trainer(setup, optimiser)

    def new_entry_losses(self) -> Array:
        """Zeros for a sweep's `outputs`, (K, N, M). In blocks, one row takes the sum of all."""
        shape = self.n_networks, len(self.rows.inputs), self.architecture.n_outputs
        return self.backend.xp.zeros(shape, self.architecture.dtype)

    def sum_over_rows(self, function: Callable[[Rows], Array]) -> Array:
        """The result of a function that adds up over any division of the rows."""
        return function(self.rows)

    def group(self, networks: slice) -> "Problem":
        """The same problem for some of the networks."""
        rows = self.rows
        if rows.row_weights is not None and len(rows.row_weights) > 1:
            rows = replace(rows, row_weights=rows.row_weights[networks])
        return replace(
            self,
            rows=rows,
            total_weights=self.total_weights[networks],
            weight_decays=self.weight_decays[networks],
            penalties=tuple(
                replace(each, strength=each.strength[networks]) for each in self.penalties
            ),
            masks=None if self.masks is None else self.masks[networks],
        )


def pose_problem(
    backend: Backend,
    architecture: Architecture,
    X: Any,
    Y: Any,
    settings: LossSettings,
    *,
    n_networks: int = 1,
    suffix: str = "",
) -> Problem:
    """Check the data, and upload it once. Messages call it X and Y, with `suffix` appended."""
    dtype, n_outputs = architecture.dtype, architecture.n_outputs
    _check_trainable(architecture)
    loss = find_loss(settings.loss, architecture.output_activation, settings.loss_scale)
    inputs = as_table(f"X{suffix}", X, architecture.n_inputs, "inputs")
    targets = as_table(f"Y{suffix}", Y, n_outputs, "outputs")
    n_rows = len(inputs)
    if len(targets) != n_rows:
        raise ValueError(
            f"X{suffix} has {n_rows:,} rows, but Y{suffix} has {len(targets):,}. "
            "Pass one row of targets for each row of inputs."
        )

    def weights(name: str, data: Any, shape: tuple[int, int], dtype: np.typing.DTypeLike) -> Array:
        return None if data is None else as_weights(name, data, [shape[1:], shape], backend, dtype)

    by_output = weights(
        f"output_weight{suffix}", settings.output_weight, (n_rows, n_outputs), dtype
    )
    rows = Rows(
        place(f"X{suffix}", inputs, backend, dtype),
        place(f"Y{suffix}", targets, backend, dtype),
        weights(f"sample_weight{suffix}", settings.sample_weight, (n_networks, n_rows), dtype),
        None if by_output is None else by_output[None],
    )
    if loss.name == "cross_entropy":
        _check_probabilities(f"Y{suffix}", rows, architecture.output_activation.normalised)

    totals = np.full(n_networks, float(n_rows))
    if rows.row_weights is not None:
        totals[:] = move(rows.row_weights.sum(axis=1, dtype=np.float64), CPU)
    if not totals.all():
        raise ValueError(f"sample_weight{suffix} is zero for every row. Give some row a weight.")

    shape = n_networks, architecture.n_weights
    masks = weights("mask", settings.mask, shape, np.float64)
    if masks is not None:
        masks = (masks != 0) * backend.xp.ones(shape)
    decays = _strengths("weight_decay", settings.weight_decay, n_networks)
    penalties = tuple(
        _resolve(each, rows.inputs, architecture, n_networks)
        for each in as_penalties(settings.penalties)
    )
    return Problem(
        backend, architecture, rows, loss, totals, decays, masks, settings.decay_biases, penalties
    )


def _resolve(
    penalty: Penalty, inputs: Array, architecture: Architecture, n_networks: int
) -> Stencil | WeightElimination:
    kinked = any(activation.name == "relu" for activation in architecture.activations)
    if kinked and isinstance(penalty, Smoothness) and penalty.order == 2:
        raise ValueError("ReLU has no second derivative to smooth. Use order=1, or 'softplus'.")
    posed: Any = (
        penalty.stencil(inputs, architecture.n_outputs)
        if isinstance(penalty, OutputPenalty)
        else penalty
    )
    return replace(posed, strength=_strengths("strength", penalty.strength, n_networks))


def _check_trainable(architecture: Architecture) -> None:
    for activation in architecture.layer_activations:
        if not activation.trainable:
            raise ValueError(
                f"The {activation.name!r} activation has no useful derivative, so it can only "
                "predict. Train with 'tanh' or 'logistic'."
            )


def _check_probabilities(name: str, rows: Rows, softmax: bool) -> None:
    targets: Array = rows.targets
    if targets.min() < 0 or targets.max() > 1:
        raise ValueError(
            f"Cross-entropy needs {name} between 0 and 1. Encode classes as 0 and 1, "
            "or use loss='squared_error'."
        )
    if softmax and abs(targets.sum(axis=1) - 1).max() > 1e-5:
        raise ValueError(
            f"Softmax cross-entropy needs each row of {name} to sum to 1. Encode classes one-hot, "
            "or use output_activation='logistic' for labels that are not exclusive."
        )
    if softmax and rows.output_weights is not None:
        raise ValueError(
            "Softmax cross-entropy has one loss per row, so it takes no output_weight. "
            "To weight a class, give its rows a sample_weight."
        )


def _strengths(name: str, given: Any, n_networks: int) -> np.ndarray:
    decays = as_array(name, given)
    if decays.shape not in ((), (n_networks,)) or not 0 <= decays.min() <= decays.max() < np.inf:
        raise ValueError(
            f"{name} must be a finite number of at least 0, or one for each network, not {given!r}."
        )
    return np.full(n_networks, decays, np.float64)
