import numpy as np
import pytest
from scipy import stats

from gpu_mlp import Network, solvers, train
from gpu_mlp.objective.objective import Objective
from gpu_mlp.steps.batching import epoch_order, permutation
from tests.posing import pose
from tests.reference import assert_close, make_data


def orders(backend, network, X, Y, shuffle, n_epochs):
    objective = Objective(pose(backend, network, X, Y), 2**20)
    weights, rng = backend.xp.asarray(network.weights[None]), np.random.default_rng(0)
    for _ in range(n_epochs):
        yield [
            None if each is None else backend.download(each)
            for each in epoch_order(objective, weights, shuffle, rng)
        ]


@pytest.mark.parametrize("n", [1, 2, 17, 64, 1000])
def test_a_permutation_holds_every_row_once_and_is_the_same_everywhere(backend, n):
    order = backend.download(permutation(backend.xp, n, np.random.default_rng(0)))
    assert sorted(order) == list(range(n))
    assert np.array_equal(order, permutation(np, n, np.random.default_rng(0)))


def test_permutations_favour_no_position_and_no_neighbour(rng):
    samples = np.array([permutation(np, 20, rng) for _ in range(4000)])
    assert stats.chisquare(np.bincount(samples[:, 0])).pvalue > 1e-3
    long = permutation(np, 100_000, rng)
    assert abs(np.corrcoef(long[1:], long[:-1])[0, 1]) < 0.02


def test_unlike_neighbours_alternate_between_classes(backend):
    Y = np.eye(3).repeat(10, axis=0)
    ((order, _),) = orders(backend, Network([1, 3]), np.zeros(30), Y, "unlike", 1)
    assert sorted(order) == list(range(30))
    assert np.all(np.diff(Y[order].argmax(axis=1)) != 0)


def test_emphasis_draws_by_loss_and_its_factors_undo_the_bias(backend):
    network, y = Network([1, 1]), np.array([0.0, 1, 2, 5])
    network.weights = [0, 0]
    drawn, factors = np.concatenate(
        list(orders(backend, network, np.zeros((4, 1)), y, "unbiased_emphasis", 150)), axis=1
    )
    chances = 0.5 / 4 + 0.5 * y**2 / 30
    assert_close(np.bincount(drawn.astype(int)) / 600, chances, 0.06)
    assert_close(factors * chances[drawn.astype(int)], np.full(600, 0.25), 1e-14)


@pytest.mark.parametrize("shuffle", [True, "unlike", "emphasis", "unbiased_emphasis"])
def test_every_order_trains_alike_on_both_devices(cuda, rng, shuffle):
    networks = [Network([2, 3, 1], device=each, random_state=0) for each in (cuda, "cpu")]
    X, Y = make_data(Network([2, 3, 1]), 30, rng)
    for network in networks:
        result = train(
            network, X, Y, "sgd", batch_size=4, shuffle=shuffle, max_iter=3, random_state=1
        )
    assert result.loss_curve[-1] < result.initial_loss
    assert_close(networks[0].weights, networks[1].weights, 1e-12)


def test_the_whole_gradient_is_the_mean_of_the_online_ones_and_ignores_duplication(rng):
    network = Network([2, 3, 1], random_state=0)
    X, Y = make_data(network, 10, rng)
    start, gradient = network.weights.copy(), network.loss_and_gradient(X, Y)[1]
    assert_close(
        network.loss_and_gradient(np.vstack([X, X]), np.vstack([Y, Y]))[1], gradient, 1e-14
    )
    train(network, X, Y, solvers.SGD(1e-8, momentum=0), batch_size=1, max_iter=1)
    assert_close((start - network.weights) / 1e-7, gradient, 1e-6)
