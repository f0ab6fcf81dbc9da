"""A model that a function cannot take is refused by name."""

import numpy as np
import pytest

from gpu_mlp import MLPRegressor, MLPRegressorCV, NARXRegressor, Network, diagnose, plot
from gpu_mlp.network.surgery import merge

X = np.arange(20.0)


@pytest.mark.parametrize(
    "call",
    [
        lambda: diagnose(Network([1, 1]), X, X),
        lambda: plot.network(NARXRegressor()),
        lambda: plot.free_run(MLPRegressor(), X, X),
        lambda: plot.residual_correlations(MLPRegressor(), X, X),
        lambda: NARXRegressor(estimator=MLPRegressorCV([2, 3])).fit(X, X),
    ],
)
def test_the_kind_that_is_wanted_is_named(call):
    with pytest.raises(TypeError, match="Regressor.*, not "):
        call()


def test_a_committee_too_large_to_merge_is_refused_before_it_takes_memory():
    with pytest.raises(MemoryError, match="networks_"):
        merge([Network([1, 32, 32, 1])] * 100_000)
