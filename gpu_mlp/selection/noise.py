"""How the size of the errors varies from place to place, where held-out rows show that it does."""

from dataclasses import dataclass, replace
from math import exp, log, sqrt

from gpu_mlp.data.data import Data
from gpu_mlp.formulas.activations import Activation
from gpu_mlp.formulas.losses import Loss, LossFormula, LossParts
from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import merge
from gpu_mlp.objective.spec import ObjectiveSpec
from gpu_mlp.selection.candidates import Candidate, Decay, Starter
from gpu_mlp.selection.folds import Folds
from gpu_mlp.selection.task import Task
from gpu_mlp.selection.trials import Leg, Trial
from gpu_mlp.solvers import LM
from gpu_mlp.training.spec import RunSpec

LEAST_GROUPS = 100
MOST_WEIGHTS = 400
VARYING, EVEN = Candidate((6,), "tanh", Decay.SHARED), Candidate((), "tanh", Decay.TOTAL)
LEG = Leg(20, caution=2)
FRACTION, N_FOLDS = 0.25, 4
LEAST_LEAD = 1.5  # In standard errors.
RATIOS = 1e-4, 50  # Of a squared error to its variance. No one row is to set the shape.


def relative_deviance(
    v: float, y: float, slope: float, bend: float, target: float, weight: float
) -> LossParts:
    ratio, root = target * exp(-y if weight > 0 else 0.0), sqrt(weight / 2)
    return weight * (ratio - 1 - log(target) + y), root * (1 - ratio), root * slope, 0.0


@dataclass(frozen=True)
class VarianceLoss(Loss):
    """The normal likelihood of errors whose squares are the targets, by their log-variance."""

    name = "variance"
    link = "log"
    has_noise = allows_shift = False

    def formula(self, output_activation: Activation) -> LossFormula:
        return relative_deviance


def fit_log_variance(rows: Data, seed: int, deadline: float | None) -> Network | None:
    """A network for the logarithm of the targets' mean; or None, if a constant does as well.

    The targets are squared errors over their expected size, on the host.
    """
    sizes = [rows.inputs.shape[1], *VARYING.hidden, rows.targets.shape[1]]
    if rows.n_groups < LEAST_GROUPS or sizes[1] * (sizes[0] + sizes[-1]) > MOST_WEIGHTS:
        return None
    rows = replace(rows, targets=rows.targets.clip(*RATIOS))
    task = Task(
        rows, ObjectiveSpec(VarianceLoss()), RunSpec(LM(), max_iter=LEG.steps, deadline=deadline)
    )
    starter = Starter([Network(sizes, device="cpu", random_state=0)], seed)
    folds = Folds.of(rows, FRACTION, N_FOLDS)
    assert folds is not None
    varying, even = (Trial.begin(each, task, folds, starter).after(LEG) for each in (VARYING, EVEN))
    if not varying.lead_over(even) > LEAST_LEAD:
        return None
    return merge(varying.networks)
