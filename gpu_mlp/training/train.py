"""`train` and `train_together`, which turn keywords into the engine's types."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from numpy.typing import ArrayLike

from gpu_mlp.checks import check_choice, check_count
from gpu_mlp.data.data import Data
from gpu_mlp.data.placement import read_inputs
from gpu_mlp.data.streaming.layout import UserData, is_dask
from gpu_mlp.network.initial_weights import Seed
from gpu_mlp.network.network import Network
from gpu_mlp.objective.keywords import LossKeywords, read_objective
from gpu_mlp.objective.spec import EvidenceSettings
from gpu_mlp.solvers import Solver
from gpu_mlp.storage import FilePath
from gpu_mlp.training.checkpoints import checkpointing
from gpu_mlp.training.choice import find_solver
from gpu_mlp.training.history import Iteration, TrainingResult
from gpu_mlp.training.optimise import choose_device, optimise
from gpu_mlp.training.progress_bar import ProgressBar
from gpu_mlp.training.resuming import SolverState
from gpu_mlp.training.spec import RunSpec, deadline_after


def train(
    network: Network, X: UserData, Y: UserData, solver: str | Solver = "lm", **settings: Any
) -> TrainingResult:
    """Train a network in place. If it is interrupted, the network keeps its best weights so far.

    Parameters
    ----------
    network : Network
    X : array of shape (n_rows, n_inputs)
        A large `numpy.memmap` is streamed. A Dask array or DataFrame stays on its workers.
    Y : array of shape (n_rows, n_outputs)
    solver : str or Solver, default="lm"
        A name in `gpu_mlp.solvers.SOLVERS`, "auto", or an object with that method's own settings.
    loss, loss_scale, sample_weight, output_weight, weight_decay, decay_biases, penalties, mask
        These define E. See `gpu_mlp.objective.keywords.LossKeywords`.
    max_iter : int or "auto", default="auto"
        Accepted steps, or epochs. "auto" is the solver's own limit: 200 for LM.
    evidence : bool or EvidenceSettings, default=False
        Bayesian regularisation, for "lm" and "hessian_free": estimate the weight decay, and each
        output's noise, as training goes. The biases decay too. `weight_decay` is where it starts.
    batch_size : int or "auto", default="auto"
        Rows per update: 1 is online, and the number of rows or more is full batch.
    shuffle : bool or str, default=True
        The order of each epoch: a new random one, or if False the given one. "unlike" spreads each
        class, or band of the target, evenly through it. "emphasis" draws rows with high loss more
        often, and "unbiased_emphasis" also weights them down to match.
    random_state : int, optional
        Seeds the order.
    resume : SolverState, or a list with one for each network, optional
        An earlier result's ``state``. The run carries on as if it had never stopped. If it ended of
        itself, or the weights, mask or solver have changed since, the solver starts afresh instead.
    tol, absolute_tol : float, default=1e-6 and 0
        Stop when 5 steps running each change E by at most ``tol * E + absolute_tol``.
    gradient_tol : float or "auto", default="auto"
        Stop when the gradient is no longer than this. "auto" is 1e-8, or 1e-5 in float32.
    loss_goal : float, default=0
        Stop when E is at most this.
    max_time : float, optional
        Seconds, checked after each trial step.
    X_val, Y_val, sample_weight_val, output_weight_val : arrays, optional
        Rows that only decide when to stop. The weights with their least loss are restored.
    n_iter_no_change : int or "auto", default="auto"
        Steps to wait for a new least validation loss. "auto" is the solver's own: 6 for LM.
    checkpoint : path, optional
        A file for the run's progress, written every `checkpoint_interval` seconds (default 60).
        After a crash, the same call carries on from it. It is removed when the run ends.
    callback : callable, optional
        Called with an `Iteration` after each accepted step. A true result stops that network.
    verbose : bool, default=False
        Show a progress bar.
    memory_limit : int, optional
        Bytes of working memory, beyond the data. By default, what the device has free.
    """
    return train_together([network], X, Y, solver, **settings)[0]


def train_together(
    networks: Sequence[Network],
    X: UserData,
    Y: UserData,
    solver: str | Solver = "lm",
    *,
    max_iter: int | str = "auto",
    evidence: bool | EvidenceSettings = False,
    batch_size: int | str = "auto",
    shuffle: bool | str = True,
    random_state: Seed = None,
    resume: SolverState | Sequence[SolverState | None] | None = None,
    tol: float = 1e-6,
    absolute_tol: float = 0.0,
    gradient_tol: float | str = "auto",
    loss_goal: float = 0.0,
    max_time: float | None = None,
    X_val: ArrayLike | None = None,
    Y_val: ArrayLike | None = None,
    sample_weight_val: ArrayLike | None = None,
    output_weight_val: ArrayLike | None = None,
    n_iter_no_change: int | str = "auto",
    checkpoint: FilePath | None = None,
    checkpoint_interval: float = 60.0,
    callback: Callable[[Iteration], object] | None = None,
    verbose: bool = False,
    memory_limit: int | None = None,
    **loss_keywords: Unpack[LossKeywords],
) -> list[TrainingResult]:
    """Train networks of one architecture side by side, each as `train` would, but far faster.

    ``sample_weight``, ``sample_weight_val``, ``weight_decay`` and ``mask`` may have a leading axis,
    with an entry for each network. That makes restarts, folds and searches one call.
    """
    started = time.perf_counter()
    if len({(network.architecture, network.device) for network in networks}) != 1:
        raise ValueError(
            "Pass at least one network, all with the same layers, activations, dtype and device. "
            "Train others in a call of their own."
        )
    _check_validation(X_val, Y_val, sample_weight_val, output_weight_val)
    if not isinstance(evidence, EvidenceSettings):
        check_choice("evidence", evidence, (True, False))
    if batch_size != "auto":
        check_count("batch_size", batch_size)
    architecture, n_networks = networks[0].architecture, len(networks)
    inputs = read_inputs("X", X, architecture.n_inputs, memory_limit)
    choose_solver = partial(find_solver, solver, architecture, len(inputs), batch_size)
    run = RunSpec(
        choose_solver(streamed=is_dask(X)), max_iter=max_iter, tol=tol,
        absolute_tol=absolute_tol, gradient_tol=gradient_tol, loss_goal=loss_goal,
        n_iter_no_change=n_iter_no_change, batch_size=batch_size, shuffle=shuffle,
        seed=random_state, deadline=deadline_after(started, max_time), started=started,
        callback=callback, memory_limit=memory_limit,
    )  # fmt: skip
    placement, held = choose_device(networks, inputs, run), None
    data, objective = read_objective(
        architecture, inputs, Y, placement, loss_keywords,
        n_networks=n_networks, shares_output_weights=output_weight_val is None,
    )  # fmt: skip
    if evidence:
        settings = evidence if isinstance(evidence, EvidenceSettings) else EvidenceSettings()
        objective = replace(objective, evidence=settings)
    if X_val is not None and Y_val is not None:
        held = Data.read(
            architecture, read_inputs("X_val", X_val, architecture.n_inputs, memory_limit), Y_val,
            replace(placement, full_batch=True), sample_weight_val, output_weight_val,
            n_networks=n_networks, suffix="_val",
        )  # fmt: skip
        with held.backend.activate():
            objective.loss.check_targets("Y_val", held.targets, architecture.output_activation)
    solver = choose_solver(streamed=data.is_streamed)  # A device with no room limits the solvers.
    with (
        checkpointing(checkpoint, checkpoint_interval) as checkpoints,
        ProgressBar(solver.name, verbose) as bar,
    ):
        if checkpoints is not None:
            checkpoints.hand_down(networks)
        run = replace(run, solver=solver, checkpoints=checkpoints, progress_bar=bar)
        return optimise(networks, data, objective, run, held=held, resume=resume)


def _check_validation(X: object, Y: object, by_row: object, by_output: object) -> None:
    if (X is None) != (Y is None):
        raise ValueError("Validation needs both inputs and targets, but only one was given.")
    for name, weights in (("sample_weight_val", by_row), ("output_weight_val", by_output)):
        if X is None and weights is not None:
            raise ValueError(f"{name} weights the validation rows. Pass X_val and Y_val too.")
