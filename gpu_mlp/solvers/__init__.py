"""Training methods. Each is written once, against the objective, with no word of the device."""

from gpu_mlp.solvers.adaptive_bp import AdaptiveBP
from gpu_mlp.solvers.base import Solver
from gpu_mlp.solvers.conjugate_gradient import CG, SCG, SteepestDescent
from gpu_mlp.solvers.gains import AdaptiveGain, ExtendedBP
from gpu_mlp.solvers.hessian_free import HessianFree
from gpu_mlp.solvers.least_squares import IGLS, LRLS
from gpu_mlp.solvers.levenberg_marquardt import LM
from gpu_mlp.solvers.local_rates import DeltaBarDelta, Quickprop, Rprop
from gpu_mlp.solvers.momentum import SGD, Adam, DecoupledMomentum, Nagata, Trinary
from gpu_mlp.solvers.newton import GaussNewton, Newton
from gpu_mlp.solvers.per_weight import PerWeightSolver
from gpu_mlp.solvers.quasi_newton import BFGS, LBFGS, OSS

__all__ = [
    "BFGS", "CG", "IGLS", "LBFGS", "LM", "LRLS", "OSS", "SCG", "SGD", "SOLVERS", "Adam",
    "AdaptiveBP", "AdaptiveGain", "DecoupledMomentum", "DeltaBarDelta", "ExtendedBP", "GaussNewton",
    "HessianFree", "Nagata", "Newton", "PerWeightSolver", "Quickprop", "Rprop", "Solver",
    "SteepestDescent", "Trinary",
]  # fmt: skip

_KINDS: tuple[type[Solver], ...] = (
    LM, GaussNewton, Newton, HessianFree, BFGS, LBFGS, OSS, CG, SCG, SteepestDescent, Quickprop,
    Rprop, DeltaBarDelta, SGD, Nagata, DecoupledMomentum, AdaptiveBP, Trinary, AdaptiveGain,
    ExtendedBP, Adam, LRLS, IGLS,
)  # fmt: skip
SOLVERS = {kind.name: kind for kind in _KINDS}
