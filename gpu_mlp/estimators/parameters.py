"""The parameters that both estimators take."""

from collections.abc import Callable, Collection
from copy import copy
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from gpu_mlp.backends.dispatch import select_backend
from gpu_mlp.checks import check_choice, check_count, check_fraction, check_number
from gpu_mlp.estimators.saving import StorableEstimator
from gpu_mlp.formulas.activations import HiddenActivations
from gpu_mlp.network.network import Network
from gpu_mlp.solvers import Solver
from gpu_mlp.training.history import Iteration

MOST_NETWORKS = 100_000

PARAMETERS = """
    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(32,)
    activation : str or Activation, or a sequence with one for each hidden layer, default="tanh"
        As for `Network`.
    solver : str or Solver, default="auto"
        A name in `gpu_mlp.solvers.SOLVERS`, or an object such as ``LM(geodesic=False)``. "auto" is
        LM while its step is affordable, and else "hessian_free" for a classifier of middling size,
        or Adam; under `partial_fit` it is Adam.
    loss : str, default="auto"
        For a regressor "squared_error" (the default), or "huber" or "cauchy" against outliers. For
        a classifier "cross_entropy" (the default) or "squared_error".
    loss_scale : float, default=0.1
        Where "huber" and "cauchy" stop being quadratic, in units of the scaled target.
    alpha : float or "auto", default="auto"
        Weight decay, on the scaled data: alpha / 2 times the squared weights is added to the loss
        summed over rows. Biases are exempt. "auto" is estimated by Bayesian evidence, biases
        included, under "lm" and "hessian_free"; under other solvers it is 1e-4.
    penalty : str, or one or more penalty objects, default="weight_decay"
        "weight_elimination", "smoothness_1" or "smoothness_2" takes the decay's place, with `alpha`
        as its strength. `WeightElimination` and `Smoothness` objects come on top of the decay.
    hints : one or more of `Invariant`, `Odd`, `Monotonic` and `Range`, optional
        What is known of the function, in your own units.
    n_networks : int, default=1
        Networks trained together, from different starting weights.
    combine : {"mean", "best"}, default="mean"
        Keep them all as a committee, or only the best. `partial_fit` keeps them all.
    output_weight : array of shape (n_outputs,), optional
        Multiplies each scaled output's loss.
    allow_missing : bool, default=False
        Take NaN in y to mean that this output was not measured in this row.
    max_iter : int or "auto", default="auto"
        Accepted steps, or epochs; "auto" is the solver's own limit.
    batch_size : int or "auto", default="auto"
    learning_rate_init : float or "auto", default="auto"
        For the solvers that have a `learning_rate`.
    shuffle : bool or str, default=True
        The order of an epoch, as for `train`.
    warm_start : bool, default=False
        Make `fit` carry on from the fitted weights, scaling and solver state. The settings that
        made the networks and the scaling must then stay as they were.
    frozen_layers : sequence of int, default=()
        Layers whose weights stay as they are, from 0 for the first hidden layer to -1 for the
        outputs.
    tol : float, default=1e-6
        Stop when 5 steps running each change the loss by at most this fraction.
    early_stopping : bool or "auto", default="auto"
        True holds rows out, stops when their loss no longer falls, and keeps the best weights.
        "auto" learns from held-out rows how long to train, and then trains on all the rows.
        `X_val`, if given, serves in place of held-out rows.
    validation_fraction : float or "optimal", default=0.15
        "optimal" is 1 / (1 + sqrt(2 W - 1)) for W weights.
    n_iter_no_change : int or "auto", default="auto"
        Steps to wait for a better validation loss; "auto" is 20 for LM, and more for the rest.
    scaling : bool or "whiten", default=True
        Standardise the inputs, and a regressor's targets. "whiten" decorrelates the inputs too.
    shortcut : bool, default=False
        Add a linear map from the inputs straight to the outputs.
    device : str, default="auto"
        "cpu", "cuda", "cuda:1", or "auto" for the GPU where there is one and the job repays it.
    dtype : {"auto", "float64", "float32"}, default="auto"
        "auto" is float64 unless X is float32.
    max_time : float, optional
        Seconds.
    memory_limit : int, optional
        Bytes of working memory for training.
    checkpoint : path, optional
        A file for the progress of `fit`. After a crash, the same call carries on from it, to the
        same weights. It is removed when the fit ends.
    checkpoint_interval : float, default=60
        Seconds between checkpoints.
    callback : callable, optional
        Called with an `Iteration` after each accepted step. A true result stops the fit.
    random_state : int or RandomState, optional
        Seeds the starting weights and the hold-out.
    verbose : bool, default=False
        Show a progress bar.
"""

ATTRIBUTES = """
    Attributes
    ----------
    network_ : Network
        It works in scaled units: see `input_scaling_` and `target_scaling_`.
    networks_ : list of Network
        A committee's members.
    alpha_ : float
        The decay that was used.
    input_range_ : ndarray of shape (2, n_features)
        The least and the greatest value of each input in training.
    coefs_, intercepts_, shortcut_coef_
        Read-only copies of the weights, in scikit-learn's shapes and the user's units.
    loss_curve_, validation_curve_ : ndarray
        The loss after each accepted step, in scaled units; the second is None with no hold-out.
    n_iter_, stop_reason_, solver_, device_
"""


@dataclass(eq=False, repr=False)
class MLPParameters(StorableEstimator):
    hidden_layer_sizes: Any = (32,)
    activation: HiddenActivations = "tanh"
    _: KW_ONLY
    solver: str | Solver = "auto"
    loss: str = "auto"
    loss_scale: float = 0.1
    alpha: float | str = "auto"
    penalty: Any = "weight_decay"
    hints: Any = None
    n_networks: int = 1
    combine: str = "mean"
    output_weight: Any = None
    allow_missing: bool = False
    max_iter: int | str = "auto"
    batch_size: int | str = "auto"
    learning_rate_init: float | str = "auto"
    shuffle: bool | str = True
    warm_start: bool = False
    frozen_layers: Any = ()
    tol: float = 1e-6
    early_stopping: bool | str = "auto"
    validation_fraction: float | str = 0.15
    n_iter_no_change: int | str = "auto"
    scaling: bool | str = True
    shortcut: bool = False
    device: str = "auto"
    dtype: Any = "auto"
    max_time: float | None = None
    memory_limit: int | None = None
    checkpoint: Any = None
    checkpoint_interval: float = 60.0
    callback: Callable[[Iteration], Any] | None = None
    random_state: Any = None
    verbose: bool = False

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.__doc__ = (cls.__doc__ or "").replace("{parameters}", PARAMETERS.strip())
        cls.__doc__ = cls.__doc__.replace("{attributes}", ATTRIBUTES.strip())

    def set_params(self, **parameters: Any) -> Self:
        """As in scikit-learn. A new `device` also applies to a fitted model's predictions."""
        if "device" in parameters and hasattr(self, "networks_"):
            select_backend(parameters["device"])
            self.networks_: list[Network] = list(map(copy, self.networks_))
            for network in self.networks_:
                network.device = parameters["device"]
        return super().set_params(**parameters)

    def _starting_settings(self) -> dict[str, Any]:
        """Those that only a fresh fit reads, beyond the networks' shape."""
        return {"n_networks": self.n_networks, "scaling": self.scaling}

    def _check_parameters(self) -> None:
        """Check what `Network` and `train` do not, or do too late."""
        if not is_auto(self.alpha):
            check_number("alpha", self.alpha)
        for name in ("batch_size", "max_iter"):
            if not is_auto(getattr(self, name)):
                check_count(name, getattr(self, name))
        for name in ("max_time", "memory_limit"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), positive=True)
        for name in ("allow_missing", "shortcut", "warm_start"):
            check_choice(name, getattr(self, name), (True, False))
        if self.penalty is None:
            raise ValueError(
                "penalty=None would still leave the weight decay. For none, set alpha=0."
            )
        if not isinstance(self.frozen_layers, Collection):
            raise ValueError(
                f"frozen_layers must be a list of layers, such as [0], not {self.frozen_layers!r}."
            )
        check_count("n_networks", self.n_networks)
        if self.n_networks > MOST_NETWORKS:
            raise ValueError(f"n_networks is over the limit of {MOST_NETWORKS:,}. Use fewer.")
        check_choice("combine", self.combine, ("mean", "best"))
        check_choice("early_stopping", self.early_stopping, ("auto", True, False))
        check_choice("scaling", self.scaling, (True, False, "whiten"))
        if self.validation_fraction != "optimal":
            check_number("validation_fraction", self.validation_fraction, positive=True)
            check_fraction("validation_fraction", self.validation_fraction)


def is_auto(value: Any) -> bool:
    """Unlike `==`, it takes an array for one value."""
    return isinstance(value, str) and value == "auto"


def as_layers(sizes: Any) -> tuple[int, ...]:
    """`hidden_layer_sizes` as a tuple."""
    return tuple(sizes) if np.iterable(sizes) else (sizes,)
