"""Recursive least squares on the linearised network: the decoupled extended Kalman filter."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from gpu_mlp.backends.architecture import Architecture, Link
from gpu_mlp.backends.optimiser import MEMBER, LeastSquares, Optimiser
from gpu_mlp.backends.tape import TapeLayout
from gpu_mlp.checks import check_choice, check_number
from gpu_mlp.objective.objective import Objective
from gpu_mlp.objective.problem import Problem
from gpu_mlp.solvers.momentum import SGD
from gpu_mlp.solvers.per_weight import EpochSolver

MOST_BATCH = 64  # A batch's rows must share one block of the kernels.
MOST_COVARIANCES = 2**31 - 1
LEFT_OUT = -1


@dataclass(eq=False, repr=False, kw_only=True)
class RecursiveSolver(EpochSolver):
    """After each batch, with one P for each block of weights::

        G = forgetting I + J P J^T;    dw = -P J^T G^-1 e
        P <- (P - P J^T G^-1 J P) / forgetting + noise I

    Parameters
    ----------
    variance : float, default=100
        P starts as this times the identity. Its inverse acts as a weight decay.
    forgetting : float, default=1
        Under 1, old rows fade. It never lifts a block's trace above its start.
    noise : float
        Keeps P from dying out, and so keeps the weights following noise: lower it on noisy data.
    """

    variance: float = 100.0
    forgetting: float = 1.0
    noise: float = 0.01
    takes_weight_decay = False
    fuses_full_batch = True

    @abstractmethod
    def block_of(self, architecture: Architecture, link: Link, units: np.ndarray) -> np.ndarray:
        """The block for the weights into each of these units, or LEFT_OUT."""

    def check(self) -> None:
        super().check()
        check_number("variance", self.variance, positive=True)
        check_number("noise", self.noise)
        if not 0 < self.forgetting <= 1:
            raise ValueError(f"forgetting must be above 0 and at most 1, not {self.forgetting!r}.")

    def objection(self, problem: Problem, batch_size: int) -> str | None:
        if not problem.loss.is_squares:
            return f"loss={problem.loss.name!r}"
        if batch_size > MOST_BATCH:
            return f"batches of over {MOST_BATCH} rows"
        if self._n_covariances(problem.architecture) > MOST_COVARIANCES:
            return "blocks of so many weights"
        return super().objection(problem, batch_size)

    def default_batch_size(self, n_rows: int) -> int:
        return 1

    def default_max_iter(self, n_batches: int) -> int:
        return min(max(20_000 // n_batches, 5), 200)

    def bytes_needed(self, problem: Problem) -> int:
        architecture = problem.architecture
        n_residuals = MOST_BATCH * architecture.n_outputs
        entries = 2 * self._n_covariances(architecture) + n_residuals * (
            2 * architecture.n_weights + n_residuals
        )
        return super().bytes_needed(problem) + 8 * entries

    def equip(self, optimiser: Optimiser, objective: Objective) -> Optimiser:
        backend, architecture = objective.backend, objective.problem.architecture
        members, blocks = self._candidates(architecture)
        chosen = blocks != LEFT_OUT
        if optimiser.masks is not None:
            chosen &= backend.download(optimiser.masks)[0, members["weight"]] != 0
        if not chosen.any():
            raise ValueError(
                f"The mask leaves {self.name!r} no weights to train. Free some of them."
            )
        order = np.flatnonzero(chosen)[np.argsort(blocks[chosen], kind="stable")]
        members, sizes = members[order], np.unique(blocks[order], return_counts=True)[1]
        members["first"] = np.repeat(np.cumsum(sizes) - sizes, sizes)
        members["size"] = np.repeat(sizes, sizes)
        members["row"] = np.cumsum(members["size"]) - members["size"]
        covariances = np.zeros(np.sum(sizes**2))
        covariances[members["row"] + np.arange(len(members)) - members["first"]] = self.variance
        numbers = np.array([self.variance, self.forgetting, self.noise], float)
        arrays = members.view(np.int32).reshape(len(members), -1), covariances, numbers
        return replace(optimiser, least_squares=LeastSquares(*map(backend.xp.asarray, arrays)))

    def _candidates(self, architecture: Architecture) -> tuple[np.ndarray, np.ndarray]:
        """Every weight as a `MEMBER`, and its block."""
        one = TapeLayout.of(architecture, curvature=True).one
        members = np.zeros(architecture.n_weights, MEMBER)
        blocks = np.empty(architecture.n_weights, int)
        members["weight"] = np.arange(architecture.n_weights)
        for link in architecture.links:
            units, inputs = link.target + np.arange(link.n_out), link.source + np.arange(link.n_in)
            n_biases = (link.fan_in - link.n_in) * link.n_out
            own = slice(link.weights, link.weights + link.n_out * link.fan_in)
            members["unit"][own] = np.r_[units.repeat(link.n_in), units[:n_biases]]
            members["input"][own] = np.r_[np.tile(inputs, link.n_out), np.full(n_biases, one)]
            blocks[own] = self.block_of(architecture, link, members["unit"][own])
        return members, blocks

    def _n_covariances(self, architecture: Architecture) -> int:
        blocks = self._candidates(architecture)[1]
        return int(np.sum(np.bincount(blocks[blocks != LEFT_OUT]) ** 2))


@dataclass(eq=False, repr=False, kw_only=True)
class LRLS(RecursiveSolver):
    """Linearised recursive least squares on all the weights. This is the project's definition.

    Parameters
    ----------
    blocks : {"layer", "network", "neuron"}, default="layer"
        Which weights share a P. Larger blocks learn in fewer rows, and cost their size squared per
        row.
    variance, forgetting, noise
        See `RecursiveSolver`.
    """

    blocks: str = "layer"
    name = "lrls"

    def check(self) -> None:
        super().check()
        check_choice("blocks", self.blocks, ("layer", "network", "neuron"))

    def block_of(self, architecture: Architecture, link: Link, units: np.ndarray) -> np.ndarray:
        return (
            units
            if self.blocks == "neuron"
            else np.full(len(units), link.target * (self.blocks == "layer"))
        )


@dataclass(eq=False, repr=False, kw_only=True)
class IGLS(RecursiveSolver):
    """Recursive least squares for each output unit, and `SGD` for the hidden layers.

    This is the project's definition. A non-linear output is linearised at each row. Least squares
    makes the output weights large, hence the small rate. See `RecursiveSolver` for the other
    settings.
    """

    learning_rate: float = 0.003
    momentum: float = 0.9
    noise: float = 0.001
    name, fractions = "igls", ("momentum",)

    def objection(self, problem: Problem, batch_size: int) -> str | None:
        if problem.architecture.output_activation.normalised:
            return "softmax outputs"
        return super().objection(problem, batch_size)

    def block_of(self, architecture: Architecture, link: Link, units: np.ndarray) -> np.ndarray:
        return np.where(link.target == architecture.layers[-1].target, units, LEFT_OUT)

    def equip(self, optimiser: Optimiser, objective: Objective) -> Optimiser:
        optimiser = super().equip(optimiser, objective)
        architecture = objective.problem.architecture
        hidden = np.arange(architecture.n_weights) < architecture.layers[-1].weights
        masks = objective.backend.xp.asarray(hidden[None].astype(architecture.dtype))
        optimiser = replace(
            optimiser, masks=masks if optimiser.masks is None else masks * optimiser.masks
        )
        return SGD(self.learning_rate, momentum=self.momentum).equip(optimiser, objective)
