"""torch-levenberg-marquardt, with its Cholesky solver."""

from itertools import pairwise

import torch
from torch_levenberg_marquardt import damping as damping_strategies
from torch_levenberg_marquardt import training

NAME = "torch-lm"


def build_model(network, X, Y):
    layers = []
    for n_in, n_out in pairwise(network.layer_sizes):
        layers += [torch.nn.Linear(n_in, n_out), torch.nn.Tanh()]
    X, Y, weights = (
        torch.tensor(array, device=network.device) for array in (X, Y, network.weights)
    )
    model = torch.nn.Sequential(*layers[:-1]).to(weights)
    torch.nn.utils.vector_to_parameters(weights, model.parameters())
    return model, X, Y


def prepare(network, X, Y, **options):
    model, X, Y = build_model(network, X, Y)
    return training.LevenbergMarquardtModule(model, solve_method="cholesky", **options), X, Y


def make_trial(network, X, Y, damping, n_slices):
    """A function that takes one trial step from the network's weights, and returns its S."""
    strategy = damping_strategies.StandardDampingStrategy(damping / len(X))  # It works in means.
    module, X, Y = prepare(
        network,
        X,
        Y,
        damping_strategy=strategy,
        attempts_per_step=1,
        max_batch_size=len(X) // n_slices,
    )
    start = module.flat_params.clone()

    def trial():
        module.flat_params.copy_(start)
        strategy.reset()
        return float(module.training_step(X, Y)[1]) * Y.numel()

    return trial


def fit(network, X, Y, n_iter):
    """S after `n_iter` iterations of its default schedule."""
    module, X, Y = prepare(network, X, Y)
    for _ in range(n_iter):
        _, loss, stop, _ = module.training_step(X, Y)
        if stop:
            break
    return float(loss) * Y.numel()
