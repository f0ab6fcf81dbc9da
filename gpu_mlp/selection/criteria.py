"""Rules of thumb for how large a network the data can carry."""

import math

from gpu_mlp.checks import check_count, check_fraction, check_number


def information_criteria(
    loss_sum: float, n_targets: int, n_parameters: float, *, cross_entropy: bool = False
) -> tuple[float, float]:
    """AIC and BIC, of which the least is best.

    `loss_sum` is the sum of squared errors over `n_targets`, or twice the cross-entropy summed over
    that many rows.
    """
    misfit = loss_sum if cross_entropy else n_targets * math.log(max(loss_sum / n_targets, 1e-300))
    return misfit + 2 * n_parameters, misfit + n_parameters * math.log(n_targets)


def rows_needed(n_weights: int, error: float) -> int:
    """W / error: the rows that W weights need to misjudge only that fraction of new ones.

    It is advice on the order of magnitude. The constant is unknown.
    """
    check_count("n_weights", n_weights)
    check_number("error", error, positive=True)
    check_fraction("error", error)
    return math.ceil(round(n_weights / error, 6))


def optimal_validation_share(n_weights: int) -> float:
    """1 - r_opt, of Amari, Murata, Mueller, Finke and Yang."""
    return 1 / (1 + math.sqrt(2 * n_weights - 1))
