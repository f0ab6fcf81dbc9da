import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gpu_mlp import Network, train
from gpu_mlp.backends.dispatch import select_backend
from tests.reference import assert_close

TABLE = np.arange(12.0).reshape(4, 3)


@pytest.mark.parametrize(("activation", "variance"), [("tanh", 1), ("relu", 2)])
def test_fan_in_weights_keep_the_variance(activation, variance):
    weights = Network([400, 300, 1], activation, random_state=0).weights
    assert 400 * weights[:120_000].var() == pytest.approx(variance, rel=0.02)
    assert not weights[120_000:120_300].any()


def test_nguyen_widrow_weights_spread_the_units():
    weights = Network([2, 9, 1], init="nguyen_widrow", shortcut=True, random_state=0).weights
    assert_close(np.linalg.norm(weights[:18].reshape(9, 2), axis=1), np.full(9, 2.1), 1e-14)
    assert_close(weights[18:27], np.linspace(-2.1, 2.1, 9), 1e-14)
    assert not weights[-2:].any()


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "disguise",
    [
        np.ndarray.tolist,
        pd.DataFrame,
        np.asfortranarray,
        np.int16,
        np.float16,
        read_only,
        lambda a: a.repeat(2, 1)[:, ::2],
    ],
)
def test_any_kind_of_table_gives_the_same_result(device, disguise):
    network = Network([3, 4, 2], device=device, random_state=0)
    assert np.array_equal(network.predict(disguise(TABLE)), network.predict(TABLE))


def test_data_on_the_gpu_gives_results_on_the_gpu(cuda):
    xp, network = select_backend(cuda).xp, Network([3, 4, 1], random_state=0)
    X, y = xp.asarray(np.asfortranarray(TABLE)), xp.asarray(TABLE)[:, 0]
    assert_close(network.predict(X).get(), network.predict(TABLE), 1e-14)
    assert_close(network.jacobian(X).get(), network.jacobian(TABLE), 1e-14)
    assert_close(
        network.normal_equations(X, y)[0].get(),
        network.normal_equations(TABLE, TABLE[:, 0])[0],
        1e-14,
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layer_sizes": [3]}, "inputs and the outputs"),
        ({"layer_sizes": [3, 0, 1]}, "positive integer, not 0"),
        ({"layer_sizes": [3, 2.5, 1]}, "positive integer, not 2.5"),
        ({"activation": "tansig"}, "Unknown activation 'tansig'. Choose from: 'tanh'"),
        ({"activation": "softmax"}, "output layer only"),
        ({"init": "xavier"}, "Unknown init 'xavier'"),
        ({"dtype": "float16"}, "Unknown dtype 'float16'"),
        ({"device": "gpu"}, "Unknown device 'gpu'.*'cuda'"),
    ],
)
def test_bad_architectures_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        Network(**{"layer_sizes": [3, 2, 1]} | arguments)


def with_entry(value):
    table = TABLE.copy()
    table[2, 1] = value
    return table


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": with_entry(np.nan)}, r"X contains NaN at index \[2, 1\]. Drop or fill"),
        ({"X": with_entry(1e300)}, "X contains infinity, or a value too large for float32"),
        ({"Y": [0, np.inf, 0, 0]}, "Y contains infinity"),
        ({"X": TABLE.T}, r"X has shape \(3, 4\), but the network has 3 inputs"),
        ({"Y": [0, 1]}, "X has 4 rows, but Y has 2"),
        ({"Y": TABLE}, "the network has 1 outputs"),
        ({"X": TABLE[:0], "Y": []}, "X has no rows"),
        ({"X": TABLE + 1j}, "real numbers, not complex"),
        ({"X": TABLE.astype(str)}, "real numbers"),
        ({"X": [[1, 2, 3], [1]]}, "not a table of numbers"),
        ({"loss": "mse"}, "Unknown loss 'mse'"),
        ({"loss": "cross_entropy"}, "output_activation='logistic'"),
        ({"sample_weight": [1, -1, 1, 1]}, "sample_weight has negative"),
        ({"sample_weight": [0, 0, 0, 0]}, "zero for every row"),
        ({"mask": [True]}, r"mask has shape \(1,\), but must have \(11,\)"),
        ({"weight_decay": -1}, "weight_decay must be"),
        ({"X_val": with_entry(np.nan), "Y_val": [0] * 4}, "X_val contains NaN"),
        ({"X_val": TABLE}, "both inputs and targets"),
        ({"sample_weight_val": [1] * 4}, "Pass X_val and Y_val too"),
        ({"max_iter": 0}, "max_iter must be a positive integer"),
    ],
)
def test_bad_data_is_refused_and_the_weights_are_kept(device, arguments, message):
    network = Network([3, 2, 1], dtype="float32", device=device)
    before = network.weights.copy()
    with pytest.raises(ValueError, match=message):
        train(network, **{"X": TABLE, "Y": TABLE[:, 0]} | arguments)
    assert np.array_equal(network.weights, before)


@pytest.mark.parametrize(
    ("network", "Y", "options", "message"),
    [
        (Network([1, 2, 1], "step"), [0], {}, "can only predict"),
        (Network([1, 1], output_activation="logistic"), [-1], {}, "between 0 and 1"),
        (Network([1, 2], output_activation="softmax"), [[1, 1]], {}, "sum to 1"),
        (
            Network([1, 2], output_activation="softmax"),
            [[1, 0]],
            {"output_weight": [1, 2]},
            "sample_weight",
        ),
    ],
)
def test_a_loss_that_makes_no_sense_is_refused(network, Y, options, message):
    with pytest.raises(ValueError, match=message):
        train(network, [1], Y, **options)


def test_sparse_data_is_refused():
    with pytest.raises(TypeError, match="toarray"):
        Network([3, 1]).predict(sparse.csr_array(TABLE))


def test_what_cannot_fit_in_memory_is_refused_before_it_is_allocated(device):
    with pytest.raises(MemoryError, match="weights needs .* GiB.*narrower"):
        Network([10, 10**7, 10**7, 1], device=device)
    network, X = Network([1, 1000, 1000, 1], device=device), np.zeros(2_000_000)
    with pytest.raises(MemoryError, match="'lm' solver, for 1,004,001 weights .* GiB.*narrower"):
        train(network, X, X)
    with pytest.raises(MemoryError, match="narrower"):
        network.normal_equations(X[:1], X[:1])
    with pytest.raises(MemoryError, match="fewer rows"):
        network.jacobian(X)
