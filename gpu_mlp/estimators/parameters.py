"""The parameters that both estimators take."""

from collections.abc import Callable
from typing import Any

from sklearn.base import BaseEstimator

from gpu_mlp.checks import check_choice, check_count, check_fraction, check_number
from gpu_mlp.formulas.activations import Activation
from gpu_mlp.solvers import Solver
from gpu_mlp.training.history import Iteration

PARAMETERS = """
    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(32,)
    activation : str or Activation, default="tanh"
        As for `Network`.
    solver : str or Solver, default="auto"
        A name in `gpu_mlp.solvers.SOLVERS`, or an object such as ``LM(geodesic=False)``. "auto" is
        LM while its step is affordable, and else Adam; under `partial_fit` it is Adam.
    loss : str, default="auto"
        For a regressor "squared_error" (the default), or "huber" or "cauchy" against outliers. For
        a classifier "cross_entropy" (the default) or "squared_error".
    loss_scale : float, default=0.1
        Where "huber" and "cauchy" stop being quadratic, in units of the scaled target.
    alpha : float or "auto", default="auto"
        Weight decay, on the scaled data: alpha / 2 times the squared weights is added to the loss
        summed over rows. Biases are exempt.
    max_iter : int or "auto", default="auto"
        Accepted steps, or epochs; "auto" is the solver's own limit.
    batch_size : int or "auto", default="auto"
    learning_rate_init : float or "auto", default="auto"
        For the solvers that have a `learning_rate`.
    shuffle : bool or str, default=True
        The order of an epoch, as for `train`.
    warm_start : bool, default=False
        Make `fit` carry on from the fitted weights, scaling and solver state.
    frozen_layers : sequence of int, default=()
        Layers whose weights stay as they are, from 0 for the first hidden layer to -1 for the
        outputs.
    tol : float, default=1e-6
        Stop when 5 steps running each change the loss by at most this fraction.
    early_stopping : bool or "auto", default="auto"
        Hold rows out, stop when their loss no longer falls, and keep the best weights. "auto" does
        so from 50 distinct rows, or groups, on. `X_val`, if given, serves instead.
    validation_fraction : float, default=0.15
    n_iter_no_change : int or "auto", default="auto"
        Steps to wait for a better validation loss; "auto" is 15 for LM, and more for the rest.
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
    callback : callable, optional
        Called with an `Iteration` after each accepted step. A true result stops the fit.
    random_state : int or RandomState, optional
        Seeds the starting weights and the hold-out.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    network_ : Network
        It works in scaled units: see `input_scaling_` and `target_scaling_`.
    coefs_, intercepts_, shortcut_coef_
        Read-only copies of the weights, in scikit-learn's shapes and the user's units.
    loss_curve_, validation_curve_ : ndarray
        The loss after each accepted step, in scaled units; the second is None with no hold-out.
    n_iter_, stop_reason_, solver_, device_
"""


class MLPParameters(BaseEstimator):
    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.__doc__ = (cls.__doc__ or "").replace("{parameters}", PARAMETERS.strip())

    def __init__(
        self,
        hidden_layer_sizes: Any = (32,),
        activation: str | Activation = "tanh",
        *,
        solver: str | Solver = "auto",
        loss: str = "auto",
        loss_scale: float = 0.1,
        alpha: float | str = "auto",
        max_iter: int | str = "auto",
        batch_size: int | str = "auto",
        learning_rate_init: float | str = "auto",
        shuffle: bool | str = True,
        warm_start: bool = False,
        frozen_layers: Any = (),
        tol: float = 1e-6,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.15,
        n_iter_no_change: int | str = "auto",
        scaling: bool | str = True,
        shortcut: bool = False,
        device: str = "auto",
        dtype: Any = "auto",
        max_time: float | None = None,
        memory_limit: int | None = None,
        callback: Callable[[Iteration], Any] | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.loss = loss
        self.loss_scale = loss_scale
        self.alpha = alpha
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.learning_rate_init = learning_rate_init
        self.shuffle = shuffle
        self.warm_start = warm_start
        self.frozen_layers = frozen_layers
        self.tol = tol
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.scaling = scaling
        self.shortcut = shortcut
        self.device = device
        self.dtype = dtype
        self.max_time = max_time
        self.memory_limit = memory_limit
        self.callback = callback
        self.random_state = random_state
        self.verbose = verbose

    def _check_parameters(self) -> None:
        """Check what `Network` and `train` do not, or do too late."""
        if self.alpha != "auto":
            check_number("alpha", self.alpha)
        if self.batch_size != "auto":
            check_count("batch_size", self.batch_size)
        check_choice("early_stopping", self.early_stopping, ("auto", True, False))
        check_choice("scaling", self.scaling, (True, False, "whiten"))
        check_number("validation_fraction", self.validation_fraction, positive=True)
        check_fraction("validation_fraction", self.validation_fraction)
