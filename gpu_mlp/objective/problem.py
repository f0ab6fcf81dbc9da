"""An `ObjectiveSpec`, resolved for some networks and their `Data`."""

from dataclasses import dataclass, replace

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.protocol import Array, Backend, Rows
from gpu_mlp.data.arrays import as_weights, cast
from gpu_mlp.data.data import Data
from gpu_mlp.formulas.losses import Loss
from gpu_mlp.objective.closed_loop import ClosedLoopBlock, RebasedBlock
from gpu_mlp.objective.condition_block import ConditionBlock
from gpu_mlp.objective.data_block import DataBlock
from gpu_mlp.objective.penalties import Penalty, as_strengths
from gpu_mlp.objective.slope_block import MeasuredSlopes
from gpu_mlp.objective.spec import EvidenceSettings, ObjectiveSpec
from gpu_mlp.objective.streamed import StreamedBlock

FIRST_ALPHA = {True: 0.01, False: 1.0}  # Under evidence, by whether the loss has a noise level.


@dataclass(frozen=True)
class Problem:
    """What solvers look at before any working memory is allocated. K is the number of networks."""

    architecture: Architecture
    data_block: DataBlock
    loss: Loss
    total_weights: np.ndarray  # (K,): each network's N, the sum of its row weights.
    alphas: np.ndarray  # (K,)
    decay_shares: np.ndarray | None  # (n_groups,)
    decay_biases: bool
    masks: Array | None  # (K, W)
    penalties: tuple[Penalty, ...]  # Posed, with strengths of shape (K,).
    evidence: EvidenceSettings | None
    curvature_rows: Rows | None = None  # A weighted sample, from which LM takes its matrix.

    @classmethod
    def of(
        cls, architecture: Architecture, data: Data, spec: ObjectiveSpec, n_networks: int = 1
    ) -> "Problem":
        """Call it with the data's backend active."""
        _check_network(architecture, data, spec)
        backend, masks, shape = data.backend, None, (n_networks, architecture.n_weights)
        if spec.mask is not None:
            masks = as_weights("mask", spec.mask, [shape[1:], shape], backend, np.float64)
            masks = (masks != 0) * backend.xp.ones(shape)
        totals = np.full(n_networks, data.total_weight)
        alphas, shares = as_strengths("alpha", spec.alpha, n_networks), spec.decay_shares
        if spec.evidence is not None:  # From a large decay, the weights would collapse to zero.
            first = 2 * totals * (FIRST_ALPHA[spec.loss.has_noise] / (2 * len(data)))
            most = 2 * totals * spec.evidence.most_weight_decay
            alphas = np.minimum(np.where(alphas > 0, alphas, first), most)
            if spec.evidence.free_output_biases and not spec.evidence.per_input:
                output_biases = architecture.groups[architecture.layers[-1].biases]
                shares = 1.0 * (np.arange(architecture.n_groups) != output_biases)
        penalties = [each.posed(architecture, data.inputs, n_networks) for each in spec.penalties]
        if spec.slope_weight and data.n_slopes:
            by_output = spec.output_weights
            penalties.append(MeasuredSlopes.of(data, spec.slope_weight, by_output, n_networks))
        return cls(
            architecture,
            _data_block(architecture, data, spec),
            spec.loss,
            totals,
            alphas,
            shares,
            spec.decay_biases or spec.evidence is not None,
            masks,
            tuple(penalties),
            spec.evidence,
        )

    @property
    def backend(self) -> Backend:
        return self.data_block.backend

    @property
    def rows(self) -> Rows:
        return self.data_block.rows

    @property
    def n_networks(self) -> int:
        return len(self.total_weights)

    @property
    def weight_decays(self) -> np.ndarray:
        """The alphas as `train` reports them: on the mean loss, and without the half."""
        return self.alphas / (2 * self.total_weights)

    @property
    def balances_outputs(self) -> bool:
        """Whether evidence weights each output by its own noise."""
        return self.evidence is not None and self.loss.has_noise and self.architecture.n_outputs > 1

    def with_rows(self, rows: Rows) -> "Problem":
        return replace(self, data_block=replace(self.data_block, rows=rows))

    def with_curvature_from(self, sample: Rows) -> "Problem":
        """It is unchanged if evidence revises a weight for each target, which a copy would miss."""
        by_target = sample.output_weights is not None and sample.output_weights.shape[1] > 1
        return self if by_target and self.balances_outputs else replace(self, curvature_rows=sample)

    @property
    def curvature_block(self) -> DataBlock:
        if (rows := self.curvature_rows) is None:
            return self.data_block
        if self.balances_outputs:
            rows = replace(rows, output_weights=self.rows.output_weights)
        return DataBlock(self.backend, rows)

    def group(self, networks: slice) -> "Problem":
        """The same problem for some of the networks."""
        if networks.start == 0 and networks.stop >= self.n_networks:
            return self
        rows = self.rows
        if rows.row_weights is not None and len(rows.row_weights) > 1:
            rows = replace(rows, row_weights=rows.row_weights[networks])
        return replace(
            self.with_rows(rows),
            total_weights=self.total_weights[networks],
            alphas=self.alphas[networks],
            penalties=tuple(each.group(networks) for each in self.penalties),
            masks=None if self.masks is None else self.masks[networks],
        )


def _data_block(architecture: Architecture, data: Data, spec: ObjectiveSpec) -> DataBlock:
    backend, dtype = data.backend, architecture.dtype
    inputs, targets, by_row, by_target = (
        cast(column, dtype)
        for column in (data.inputs, data.targets, data.row_weights, data.target_weights)
    )
    if by_row is not None and by_row.ndim == 1:
        by_row = by_row[None]
    by_target, by_output = None if by_target is None else by_target[None], None
    if spec.output_weights is not None:
        by_output = backend.xp.asarray(spec.output_weights[None, None].astype(dtype))
    if data.is_streamed:
        rows = Rows(inputs, targets, by_row, by_output)
        return StreamedBlock(backend, rows, by_target, data.placement)
    if by_target is not None:
        by_output = by_target if by_output is None else by_target * by_output
    rows = Rows(inputs, targets, by_row, by_output)
    if spec.conditions:
        return ConditionBlock(backend, rows, spec.conditions)
    if spec.feedback is None:
        return DataBlock(backend, rows)
    if spec.basis is not None:
        return RebasedBlock(backend, rows, spec.feedback, spec.basis)
    return ClosedLoopBlock(backend, rows, spec.feedback)


def _check_network(architecture: Architecture, data: Data, spec: ObjectiveSpec) -> None:
    """Refuse a network that cannot be trained in this way. It reads no rows."""
    for activation in architecture.layer_activations:
        if not activation.trainable:
            raise ValueError(
                f"The {activation.name!r} activation has no useful derivative, so it can only "
                "predict. Train with 'tanh' or 'logistic'."
            )
    output = architecture.output_activation
    weighs_outputs = spec.output_weights is not None or data.target_weights is not None
    if output.normalised and spec.loss.link == "logit" and weighs_outputs:
        raise ValueError(
            "Softmax cross-entropy has one loss per row, so it takes no output_weight. "
            "To weight a class, give its rows a sample_weight."
        )
    if spec.feedback is not None and (data.is_streamed or output.name != "identity"):
        raise ValueError(
            "A closed loop needs linear outputs, and its rows in memory. "
            "Use output_activation='identity', and pass NumPy or CuPy arrays."
        )
    if data.is_streamed:
        layout = data.inputs.rows.layout
        layout.check_importable(f"the {spec.loss.name!r} loss", type(spec.loss))
        for activation in architecture.layer_activations:
            layout.check_importable(f"the {activation.name!r} activation", activation.formula)
