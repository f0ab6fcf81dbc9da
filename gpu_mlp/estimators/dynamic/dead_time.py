"""What a long linear predictor shows: each input's dead time, and a bound on the noise."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import cholesky, solve_triangular

from gpu_mlp.estimators.dynamic.series import Experiment

SHORTEST, LONGEST = 3, 200  # Lags or states serve as well for a shorter one.
ONSET_SAMPLES, SHARP_SHARE = 3, 0.25
MOST_ROWS, MOST_COLUMNS, ROWS_PER_COLUMN = 10_000, 800, 6
OUTPUT_LAGS, INPUT_LAGS = 10, 10  # The second are those that follow the longest dead time.
LEAST_SHARE = 0.02  # Of what an input explains, which its first lags may and yet be left out.
RIDGE = 1e-11


def dead_time_choices(experiments: Sequence[Experiment]) -> list[np.ndarray]:
    """None at all; and then those that the data suggests, if it does."""
    found = dead_times(experiments)
    return [0 * found, found] if found.any() else [found]


def dead_times(experiments: Sequence[Experiment]) -> np.ndarray:
    """For each input, a lag just before the first that a long linear predictor needs."""
    n_inputs, n_outputs = experiments[0].u.shape[1], experiments[0].y.shape[1]
    n_rows, longest = sum(map(len, experiments)), max(map(len, experiments))
    n_columns = min(n_rows // ROWS_PER_COLUMN, MOST_COLUMNS) - OUTPUT_LAGS * n_outputs
    span = min(n_columns // max(n_inputs, 1), longest // 4, LONGEST + INPUT_LAGS)
    if n_inputs == 0 or span <= INPUT_LAGS:
        return np.zeros(n_inputs, int)
    table = _lagged(experiments, span)
    gram = table.T @ table / len(table) + RIDGE * np.eye(table.shape[1])
    columns, found = np.arange(len(gram) - n_outputs), []
    for own in columns[: n_inputs * span].reshape(n_inputs, span):
        # With this input's newest lags last, each row of `gains` is what one more of them adds.
        order = np.append(np.delete(columns, own), own)
        factor = cholesky(gram[np.ix_(order, order)], lower=True)
        gains = solve_triangular(factor, gram[order, -n_outputs:], lower=True) ** 2
        noise = np.maximum(gram.diagonal()[-n_outputs:] - gains.sum(axis=0), RIDGE)
        losses = np.log1p(gains[: -span - 1 : -1].cumsum(axis=0) / noise).sum(axis=1)
        chance = n_outputs * (2 * np.arange(span) + 12) / len(table)
        is_needed = losses > chance + LEAST_SHARE * min(losses[-1], 1)
        first = min(int(is_needed.argmax()), span - INPUT_LAGS)
        found.append(_onset(losses, first))
    return np.array(found)


def unpredictable_part(experiments: Sequence[Experiment]) -> float:
    """The RMSE of a long linear predictor, which bounds the noise; 0 if the samples are too few."""
    span, n_outputs = OUTPUT_LAGS + 1, experiments[0].y.shape[1]
    n_columns = span * (experiments[0].u.shape[1] + n_outputs)
    if sum(max(len(each) - span, 0) for each in experiments) < ROWS_PER_COLUMN * n_columns:
        return 0.0
    X, Y = np.hsplit(_lagged(experiments, span), [-n_outputs])
    return float(np.std(X @ np.linalg.lstsq(X, Y)[0] - Y))


def _onset(losses: np.ndarray, first: int) -> int:
    """`losses[k]` is the price of leaving out the lags up to k, which is first felt at `first`."""
    if losses[first + ONSET_SAMPLES] < SHARP_SHARE * losses[-1]:
        return 0  # The input is so smooth that its older lags foretell the newer ones.
    # A response that builds up slowly begins before it shows.
    onset = first - (1 if losses[first] >= SHARP_SHARE * losses[-1] else 2)
    return onset if onset >= SHORTEST else 0


def _lagged(experiments: Sequence[Experiment], span: int) -> np.ndarray:
    """Standard columns: each input's lags, the oldest first; the outputs' lags; and the outputs."""
    parts, n_left = [], MOST_ROWS
    for each in experiments:
        if len(each) >= span and n_left > 0:
            each = each[: n_left + span - 1]
            u, y = (sliding_window_view(table, span, axis=0) for table in (each.u, each.y))
            pieces = u, y[..., -OUTPUT_LAGS - 1 : -1], y[..., -1]
            parts.append(np.hstack([piece.reshape(len(u), -1) for piece in pieces]))
            n_left -= len(u)
    table = np.concatenate(parts)
    table -= table.mean(axis=0)
    return table / np.where(table.any(axis=0), table.std(axis=0), 1)
