"""Where the rows are so many that overfitting is no risk, the default fit chooses more briefly."""

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.data.arrays import move
from gpu_mlp.data.data import Data
from gpu_mlp.data.streaming.table import largest_sample
from gpu_mlp.model.committee import committee_outputs
from gpu_mlp.selection import policy
from gpu_mlp.selection.folds import Folds
from gpu_mlp.selection.guard import Guard
from gpu_mlp.selection.levels import is_design
from gpu_mlp.selection.race import Race
from gpu_mlp.selection.recipe import Fit
from gpu_mlp.selection.splitting import sample_of
from gpu_mlp.selection.trials import Trial
from gpu_mlp.training.sampling import GROWTH, first_sample_size

MARGIN = 1.05  # A sample has only about the size that is asked for.


def is_ample(guard: Guard) -> bool:
    return guard.task.run.solver.samples_rows and guard.task.data.n_groups > policy.AMPLE_ROWS


def modest_sample(rows: Data, most: int) -> Data:
    """`sample_of`. Of streamed rows, a fit's three such samples share the room for one."""
    room = largest_sample(rows.inputs, rows.targets) // 3 if rows.is_streamed else most
    return sample_of(rows, min(most, max(room, policy.RACE_ROWS)))


def run_heat(guard: Guard, training: Data, held: Data) -> Race:
    """On just enough rows for each network to train on a sample of them."""
    judges = modest_sample(held, policy.HEAT_JUDGES)
    everyone = policy.candidates(guard.starter, guard.freedom)
    networks = [each for each in everyone if not each.is_plain]
    if not is_design(judges):
        networks = [each for each in networks if each != policy.SMOOTHEST]
    sizes = [first_sample_size(guard.starter.network(each, 0).n_weights) for each in networks]
    costs = [policy.HEAT_STEPS * cost for cost in map(guard.step_cost, networks, sizes)]
    count = policy.affordable(costs[: policy.HEAT_ENTRANTS], policy.HEAT_BUDGET)
    step = max(int(len(training) / (MARGIN * GROWTH * max(sizes[:count]))), 1)
    sample = modest_sample(training, -(-len(training) // step))
    entrants = [each for each in everyone if each.is_plain] + networks[:count]
    return guard.heat(entrants, Folds.single(sample, judges))


def second_chance(race: Race, n_rows: int) -> Trial | None:
    """A deep network that the heat's winner only just led, if all the rows may show it better."""
    winner, bet = race.best_network, race.bet
    if n_rows < policy.RETRIAL_FROM or winner is None or bet is None or bet is winner:
        return None
    return bet if bet.loss < policy.CLEAR_FACTOR * winner.loss else None


def misses_detail(fit: Fit, race: Race, held: Data) -> bool:
    """Whether the heat's networks can explain some of the fit's errors, which noise would defy."""
    rows = sample_of(held, policy.HEAT_JUDGES)
    own, *others = (
        move(committee_outputs(networks, rows.inputs), CPU).astype(np.float64)
        for networks in (fit.networks, *(each.networks for each in race.networks))
    )
    rows = rows.on_host()
    weights = rows.weights[:, None] * (1 if rows.target_weights is None else rows.target_weights)
    errors, *changes = (
        (np.sqrt(weights) * (each - own)).ravel() for each in (rows.targets, *others)
    )
    table = np.nan_to_num(np.column_stack(changes), posinf=0, neginf=0)
    explained = table @ np.linalg.lstsq(table, errors)[0]
    by_chance = 2 * len(changes) / len(errors)
    return bool(explained @ explained > (policy.WIDE_IF_BLEND_GAINS + by_chance) * errors @ errors)
