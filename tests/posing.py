"""The engine's own types, from the keywords of `train`."""

from dataclasses import replace

from gpu_mlp.data.placement import Placement
from gpu_mlp.objective.keywords import read_objective
from gpu_mlp.objective.problem import Problem


def read(backend, network, X, Y, n_networks=1, feedback=None, **keywords):
    """The `Data`, and the `ObjectiveSpec`."""
    data, spec = read_objective(
        network.architecture, X, Y, Placement(backend), keywords, n_networks=n_networks
    )
    return data, replace(spec, feedback=feedback)


def pose(backend, network, X, Y, n_networks=1, **keywords):
    data, spec = read(backend, network, X, Y, n_networks, **keywords)
    return Problem.of(network.architecture, data, spec, n_networks)
