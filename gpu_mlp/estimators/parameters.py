"""What `help` says of the parameters and attributes that the estimators share."""

PARAMETERS = """
    Parameters
    ----------
    hidden_layer_sizes : int, sequence of int, or "auto", default="auto"
        "auto" lets held-out rows choose, from no hidden layer to three, and whether to take the
        logarithms of columns that span decades. Where other settings rule that out, it is (32,).
    activation : str or Activation, or a sequence with one for each hidden layer, default="auto"
        As for `Network`. "auto" is chosen with "auto" layers, and is "tanh" otherwise.
    solver : str or Solver, default="auto"
        A name in `gpu_mlp.solvers.SOLVERS`, or an object such as ``LM(geodesic=False)``. "auto" is
        LM while its step is affordable, and else "hessian_free" for a classifier of middling size,
        or Adam; under `partial_fit` with no `fit` first, it is Adam.
    loss : str or Loss, default="auto"
        For a regressor "squared_error" (the default), "huber" or "cauchy" against outliers,
        "poisson" for counts, "quantile" for the median, or an object such as ``Quantile(0.9)``.
        For a classifier "cross_entropy" (the default) or "squared_error".
    loss_scale : float, default=0.1
        Where "huber" and "cauchy" stop being quadratic, in units of the scaled target.
    alpha : float or "auto", default="auto"
        Weight decay, on the scaled data: alpha / 2 times the squared weights is added to the loss
        summed over rows. Biases are exempt. "auto" is estimated by Bayesian evidence under "lm" and
        "hessian_free", perhaps for each input; under others it is 1e-4 times the mean row weight.
    penalty : str, or one or more penalty objects, default="weight_decay"
        "weight_elimination", "smoothness_1" or "smoothness_2" takes the decay's place, with `alpha`
        as its strength. `WeightElimination` and `Smoothness` objects come on top of the decay.
    hints : one or more of `Invariant`, `Odd`, `Monotonic` and `Range`, optional
        What is known of the function, in your own units.
    n_networks : int or "auto", default="auto"
        Networks trained together, from different starting weights. "auto" is up to 8 with "auto"
        layers, and 1 otherwise.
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
        Make `fit` add its rows to those that the model has had, or resume if they are the same.
        The settings that made the networks and the scaling must then stay as they were.
    frozen_layers : sequence of int, default=()
        Layers whose weights stay as they are, from 0 for the first hidden layer to -1 for the
        outputs.
    tol : float, default=1e-6
        Stop when 5 steps running each change the loss by at most this fraction.
    early_stopping : bool or "auto", default="auto"
        True holds rows out, stops when their loss no longer falls, and keeps the best weights.
        "auto" learns from held-out rows how to train, and then trains on all the rows.
        `X_val`, if given, serves in place of held-out rows.
    validation_fraction : float or "optimal", default=0.15
        "optimal" is 1 / (1 + sqrt(2 W - 1)) for W weights.
    n_iter_no_change : int or "auto", default="auto"
        Steps to wait for a better validation loss; "auto" is 20 for LM, and more for the rest.
    scaling : bool or "whiten", default=True
        Standardise the inputs, and a regressor's targets. "whiten" decorrelates the inputs too.
    wild_values : {"discount", "keep"}, default="discount"
        Whether `fit` leaves out the few rows that have a value far from all the others.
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
        Called with an `Iteration` after each accepted step. A true result stops the fit. Its
        ``get_model()`` is the estimator so far.
    random_state : int or RandomState, optional
        Seeds the starting weights and the hold-out.
    verbose : bool or "auto", default="auto"
        Show one progress bar for the fit. "auto" does so after 3 s, on a terminal or in a notebook.
"""

ATTRIBUTES = """
    Attributes
    ----------
    network_ : Network
        It works in scaled units: see `input_scaling_` and `target_scaling_`.
    networks_ : list of Network
        A committee's members.
    hidden_layer_sizes_, activation_
        Those of each network.
    alpha_ : float
        The decay that was used; for a decay by input, the single one that would match it.
    input_relevance_ : ndarray of shape (n_features,)
        The typical change of the scaled outputs, for one standard deviation of each input, or
        across its categories.
    discounted_rows_ : ndarray of int
        The positions of the rows that were left out for a wild value.
    input_range_ : ndarray of shape (2, n_features)
        The least and the greatest value of each input in training; for categories, their indices.
    coefs_, intercepts_, shortcut_coef_
        Read-only copies of the weights, in scikit-learn's shapes and the user's units.
    loss_curve_, validation_curve_ : ndarray
        The loss after each accepted step, in scaled units; the second is None with no hold-out.
    n_iter_, stop_reason_, solver_, device_
"""

CV_PARAMETERS = """
    Parameters
    ----------
    hidden_layer_sizes : sequence, default=((8,), (32,))
        The candidates, such as ``[8, 32, (16, 16)]``.
    alphas : sequence of float or "auto", default=("auto", 1e-3, 1e-2, 0.1, 1, 10)
        The candidates for `alpha`, which is the strength of the named `penalty`.
    cv : int, "loo", a scikit-learn splitter, or pairs of row indices, default=5
        So many folds, or leave-one-out. Both keep rows with equal inputs, or of one group,
        together. A splitter, such as `TimeSeriesSplit`, sees the rows as you gave them.

    The other parameters are the plain estimator's, without `alpha` and those of early stopping.
    `max_time` covers the search and the last fit: each run gets an even share of what is left.

    Attributes
    ----------
    hidden_layer_sizes_, alpha_
        What was chosen. The model is fitted to all the rows with them.
    cv_results_ : dict of lists
        For each candidate: "hidden_layer_sizes", "alpha", "fold_losses" and their weighted mean,
        "loss". That is E on the held-out rows, in scaled units, and the least wins.
"""
