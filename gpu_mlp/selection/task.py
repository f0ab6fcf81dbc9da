"""A training job that can be run again on other rows, networks or decays."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpu_mlp.backends.dispatch import CPU, select_backend
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import move, namespace, sum_rows
from gpu_mlp.data.memory import available_bytes
from gpu_mlp.data.streaming.table import Table
from gpu_mlp.network.network import Network
from gpu_mlp.objective.penalties import Penalty
from gpu_mlp.objective.spec import EvidenceSettings
from gpu_mlp.selection.splitting import Sample
from gpu_mlp.solvers import Solver
from gpu_mlp.training.choice import gpu_work
from gpu_mlp.training.history import TrainingResult
from gpu_mlp.training.train import train_together

UPLOADED_SHARE = 0.25  # Of a GPU's available memory. Folds and errors take copies of the rows.


@dataclass(frozen=True)
class Task:
    """Scaled rows, and how to train on them.

    `alpha` / 2 times the squared weights is added to the loss summed over rows, so it keeps its
    meaning on a part of them. It may have an entry for each network. Under evidence it is where the
    decay starts, with 0 for the usual start. Given `alpha_penalty`, it is that one's strength.
    """

    sample: Sample
    solver: Solver
    alpha: Any
    evidence: EvidenceSettings | None = None
    alpha_penalty: Penalty | None = None
    output_weight: np.ndarray | None = None  # (M,)
    loss: dict[str, Any] = field(default_factory=dict)  # Other keywords of `LossKeywords`.
    run: dict[str, Any] = field(default_factory=dict)  # The rest of `train`'s.

    def with_loss(self, **keywords: Any) -> "Task":
        return replace(self, loss=self.loss | keywords)

    def with_run(self, **keywords: Any) -> "Task":
        return replace(self, run=self.run | keywords)

    def thinned(self, least_rows: int) -> "Task":
        """The task on that many evenly spaced rows or more, which carry the weight of all."""
        if isinstance(self.sample.inputs, Table):
            return self  # Its rows are in the user's order, in which no spacing is a fair sample.
        rows = self.sample[:: max(len(self.sample.weights) // least_rows, 1)]
        share = rows.weights.sum() / self.sample.weights.sum()
        return replace(self, sample=replace(rows, weights=rows.weights / share))

    @contextmanager
    def uploaded(self, networks: Sequence[Network]) -> Iterator["Task"]:
        """The task, with its rows on the GPU that will train these networks, if it has room.

        A fit trains and predicts several times, each of which would otherwise upload them.
        """
        inputs, columns, first = self.sample.inputs, vars(self.sample).values(), networks[0]
        backend, batch_size = CPU, self.run.get("batch_size", "auto")
        if isinstance(inputs, np.ndarray):
            work = gpu_work(self.solver, first.architecture, len(networks), len(inputs), batch_size)
            backend = select_backend(first.device, multiply_adds=work)
        if backend is CPU:
            yield self
            return
        with backend.activate():
            room = UPLOADED_SHARE * available_bytes(backend, self.run.get("memory_limit"))
            fits = sum(each.nbytes for each in columns if each is not None) <= room
            moved = (each if each is None or not fits else move(each, backend) for each in columns)
            yield replace(self, sample=Sample(*moved))

    def loss_keywords(self, row_weights: Array | None = None) -> dict[str, Any]:
        """Those of `LossKeywords`, for the sample's own row weights or for each network's."""
        weights = self.sample.weights if row_weights is None else row_weights
        strength = self.alpha / (2 * move(weights.sum(axis=-1), CPU))
        keywords = self.loss | {
            "sample_weight": weights,
            "output_weight": self.output_weights_of(self.sample),
        }
        if self.alpha_penalty is None:
            return keywords | {"weight_decay": strength}
        penalty = replace(self.alpha_penalty, strength=strength)
        return keywords | {"penalties": [penalty, *self.loss.get("penalties", ())]}

    def output_weights_of(self, sample: Sample) -> Array | None:
        if sample.known is None or self.output_weight is None:
            return self.output_weight if sample.known is None else sample.known
        return sample.known * namespace(sample.known).asarray(self.output_weight)

    def train(
        self,
        networks: Sequence[Network],
        *,
        row_weights: Array | None = None,
        held: Sample | None = None,
        **run: Any,
    ) -> list[TrainingResult]:
        """Train in place. The `held` rows, perhaps weighted by network, decide when to stop."""
        keywords = self.run | self.loss_keywords(row_weights) | run
        if held is not None:
            keywords |= {
                "X_val": held.inputs,
                "Y_val": held.targets,
                "sample_weight_val": held.weights,
                "output_weight_val": self.output_weights_of(held),
            }
        return train_together(
            networks, self.sample.inputs, self.sample.targets, self.solver,
            evidence=self.evidence or False, **keywords,
        )  # fmt: skip

    def data_loss(self, network: Network, sample: Sample) -> float:
        """E on these rows, without penalties."""
        return network.loss(
            sample.inputs,
            sample.targets,
            sample_weight=sample.weights,
            output_weight=self.output_weights_of(sample),
            **{name: self.loss[name] for name in ("loss", "loss_scale") if name in self.loss},
        )


def squared_errors(network: Network, sample: Sample) -> np.ndarray:
    """For each output, the weighted sum of its squared errors, and the sum of those weights."""

    def sums(inputs: Array, targets: Array, weights: Array, known: Array | None) -> Array:
        xp, errors = namespace(inputs), network.predict(inputs) - targets
        weights = weights[:, None] * (xp.ones(errors.shape) if known is None else known)
        return xp.stack([(weights * errors**2).sum(axis=0), weights.sum(axis=0)])

    return move(sum_rows(sums, sample.inputs, sample.targets, sample.weights, sample.known), CPU)


def mean_squares(sums: np.ndarray) -> np.ndarray:
    """From `squared_errors`; NaN for an output with no targets."""
    return sums[0] / np.where(sums[1] > 0, sums[1], np.nan)
