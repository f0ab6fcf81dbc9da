"""A committee between two standardisations, by the CPU's kernel for whole predictions."""

from collections.abc import Sequence

import numpy as np

from gpu_mlp.backends.dispatch import ScaledNetwork
from gpu_mlp.model.committee import head_of, is_plain_mean, without_head
from gpu_mlp.model.transforms import Standardisation
from gpu_mlp.network.network import Network

Results = tuple[np.ndarray, np.ndarray]  # The values; and their slopes, which may have no rows.


class TwoPasses:
    """The members' mean, and then the output activation, with `ScaledNetwork`'s methods."""

    def __init__(self, members: ScaledNetwork, head: ScaledNetwork) -> None:
        self._members, self._head = members, head

    def at_row(self, row: np.ndarray) -> Results:
        mean, slopes = self._members.at_row(row)
        return _chained(self._head.at_row(mean), slopes)

    def at_rows(self, rows: np.ndarray) -> Results | None:
        inner = self._members.at_rows(rows)
        outer = None if inner is None else self._head.at_rows(inner[0])
        return None if inner is None or outer is None else _chained(outer, inner[1])


Pass = ScaledNetwork | TwoPasses


def committee_pass(
    networks: Sequence[Network], first: Standardisation, last: Standardisation, *, with_slopes: bool
) -> Pass:
    """last.invert(networks(first.apply(x)))."""
    architecture, inward, outward = (
        networks[0].architecture, (first.offset, first.scale), (last.offset, last.scale),
    )  # fmt: skip
    weights = np.array([each.weights for each in networks]) if networks[1:] else networks[0].weights
    if is_plain_mean(networks):
        return ScaledNetwork(architecture, weights, inward, outward, with_slopes=with_slopes)
    same = np.zeros(last.n_in), np.ones(last.n_in)
    return TwoPasses(
        ScaledNetwork(without_head(architecture), weights, inward, same, with_slopes=with_slopes),
        ScaledNetwork(*head_of(architecture), same, outward, with_slopes=with_slopes),
    )


def _chained(outer: Results, inner_slopes: np.ndarray) -> Results:
    values, slopes = outer
    return values, slopes @ inner_slopes if len(slopes) else inner_slopes
