"""Levenberg-Marquardt training of multilayer perceptrons, on CUDA and on the CPU."""

from gpu_mlp import io, plot, solvers
from gpu_mlp.backends.dispatch import DeviceError
from gpu_mlp.estimators.classifier import MLPClassifier
from gpu_mlp.estimators.cross_validated import MLPClassifierCV, MLPRegressorCV
from gpu_mlp.estimators.diagnosis import Diagnosis, diagnose
from gpu_mlp.estimators.equations import EquationRegressor
from gpu_mlp.estimators.loading import load
from gpu_mlp.estimators.narx import DivergenceError, NARXRegressor
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.estimators.resizing import grow, prune
from gpu_mlp.estimators.state_space import StateSpaceRegressor
from gpu_mlp.fitting.equations.statement import Equation
from gpu_mlp.fitting.wild_values import WildValueWarning
from gpu_mlp.formulas.activations import Activation
from gpu_mlp.formulas.losses import (
    Cauchy,
    CrossEntropy,
    Huber,
    Loss,
    Poisson,
    Quantile,
    SquaredError,
)
from gpu_mlp.network.network import Network
from gpu_mlp.objective.hints import Invariant, Monotonic, Odd, Range
from gpu_mlp.objective.penalties import Smoothness, WeightElimination
from gpu_mlp.objective.spec import EvidenceSettings
from gpu_mlp.selection.criteria import information_criteria, rows_needed
from gpu_mlp.storage import FormatError
from gpu_mlp.training.history import Iteration, TrainingResult
from gpu_mlp.training.train import train, train_together

__all__ = [
    "Activation",
    "Cauchy",
    "CrossEntropy",
    "DeviceError",
    "Diagnosis",
    "DivergenceError",
    "Equation",
    "EquationRegressor",
    "EvidenceSettings",
    "FormatError",
    "Huber",
    "Invariant",
    "Iteration",
    "Loss",
    "MLPClassifier",
    "MLPClassifierCV",
    "MLPRegressor",
    "MLPRegressorCV",
    "Monotonic",
    "NARXRegressor",
    "Network",
    "Odd",
    "Poisson",
    "Quantile",
    "Range",
    "Smoothness",
    "SquaredError",
    "StateSpaceRegressor",
    "TrainingResult",
    "WeightElimination",
    "WildValueWarning",
    "diagnose",
    "grow",
    "information_criteria",
    "io",
    "load",
    "plot",
    "prune",
    "rows_needed",
    "solvers",
    "train",
    "train_together",
]
