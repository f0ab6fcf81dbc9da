"""Which past samples the network sees, and in what order."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.feedback import TAP, Feedback
from gpu_mlp.data.memory import require_memory
from gpu_mlp.estimators.dynamic.series import Experiment
from gpu_mlp.model.transforms import Standardisation
from gpu_mlp.storage import Storable

MOST_LAGS = 100_000

LagChoice = int | Sequence[int] | Sequence[Sequence[int]] | str


@dataclass(frozen=True)
class Lags(Storable):
    """Tables with a row (channel, lag) for each regressor. The outputs' regressors come first."""

    outputs: np.ndarray
    inputs: np.ndarray

    @classmethod
    def parse(
        cls, output_lags: LagChoice, input_lags: LagChoice, n_inputs: int, n_outputs: int
    ) -> "Lags":
        lags = cls(
            _table("output_lags", output_lags, n_outputs, least=1),
            _table("input_lags", input_lags, n_inputs, least=0),
        )
        if len(lags.outputs) + len(lags.inputs) == 0:
            raise ValueError("These lags leave the model nothing to see. Try output_lags=2.")
        return lags

    @property
    def longest(self) -> int:
        """The samples that make up an initial state."""
        return int(max(self.outputs[:, 1].max(initial=0), self.inputs[:, 1].max(initial=0)))

    def regressors(self, experiment: Experiment) -> np.ndarray:
        """A row for each sample after the initial state."""
        start, end = self.longest, len(experiment)
        n_rows, n_columns = end - start, len(self.outputs) + len(self.inputs)
        require_memory(
            24 * n_rows * n_columns, CPU.free_bytes(), CPU,
            f"A table of {n_rows:,} samples by {n_columns:,} lags",
            "List only the lags that matter, or pass fewer samples.",
        )  # fmt: skip
        columns = [
            series[start - lag : end - lag, channel]
            for series, table in ((experiment.y, self.outputs), (experiment.u, self.inputs))
            for channel, lag in table.tolist()
        ]
        return np.stack(columns, axis=1)

    def rows(self, experiments: Sequence[Experiment]) -> tuple[np.ndarray, np.ndarray]:
        """The regressors and targets of one experiment after another."""
        return (
            np.concatenate([self.regressors(each) for each in experiments]),
            np.concatenate([each.y[self.longest :] for each in experiments]),
        )

    def per_regressor(self, of_inputs: np.ndarray, of_outputs: np.ndarray) -> np.ndarray:
        """Spread the channels' values, along the last axis, over their regressors."""
        parts = of_outputs[..., self.outputs[:, 0]], of_inputs[..., self.inputs[:, 0]]
        return np.concatenate(parts, axis=-1)

    def scaling(self, of_inputs: Standardisation, of_outputs: Standardisation) -> Standardisation:
        """Each lag is scaled as its channel is, so that scaled outputs feed straight back."""
        return Standardisation(
            self.per_regressor(of_inputs.offset, of_outputs.offset),
            self.per_regressor(of_inputs.scale, of_outputs.scale),
        )

    def feedback(self, lengths: Sequence[int]) -> Feedback:
        """For free runs of so many rows, one after another."""
        taps = np.empty(len(self.outputs), TAP)
        taps["input"], (taps["output"], taps["lag"]) = np.arange(len(taps)), self.outputs.T
        return Feedback(taps, np.cumsum([0, *lengths]))


def _table(name: str, lags: Any, n_channels: int, least: int) -> np.ndarray:
    by_channel = _is_list(lags) and any(map(_is_list, lags))
    if by_channel and len(lags) != n_channels:
        raise ValueError(
            f"{name} lists lags for {len(lags)} channels, but the data has {n_channels}. "
            "Give one list for each channel, or a single list for all."
        )
    rows = [
        (channel, lag)
        for channel in range(n_channels)
        for lag in _channel_lags(name, lags[channel] if by_channel else lags, least)
    ]
    return np.array(rows, np.int64).reshape(-1, 2)


def _channel_lags(name: str, lags: Any, least: int) -> Sequence[int]:
    if _is_integer(lags) and lags > MOST_LAGS:
        raise ValueError(f"{name} reach past the limit of {MOST_LAGS:,}. List those that matter.")
    if _is_integer(lags) and lags >= 0:
        return range(1, lags + 1)
    if not _is_list(lags) or not all(map(_is_integer, lags)):
        raise ValueError(
            f"{name} cannot take {lags!r}. Give 'auto', a count n for the lags 1 to n, a list of "
            "integer lags, or a list of such lists, one for each channel."
        )
    if len(set(lags)) < len(lags) or min(lags, default=least) < least:
        reason = "an output cannot depend on itself or" if least else "no output can depend on"
        raise ValueError(
            f"{name} must be distinct and at least {least}, as {reason} the future, "
            f"but they are {list(map(int, lags))}."
        )
    return sorted(lags)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or np.ndim(value) > 0


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
