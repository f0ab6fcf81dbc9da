"""The default fit's policy: what is tried, for how long, and what it takes to win.

Costs are in multiply-adds, and never in seconds, so a seed gives the same model on any machine.
"""

from dataclasses import dataclass, replace
from math import ceil, inf, sqrt

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.data.arrays import distinct
from gpu_mlp.data.data import Data
from gpu_mlp.formulas.losses import Loss, gives_probabilities
from gpu_mlp.selection.candidates import Candidate, Decay, Starter
from gpu_mlp.selection.task import Task
from gpu_mlp.solvers import LM

# The rows.
RACE_ROWS = 2500  # With more, the race is run on a sample, and one hold-out guards the fit.
LEAST_HELD_OUT, WANTED_HELD_OUT = 110, 900  # Independent rows. With fewer, there are more folds.
MOST_FOLDS = 7
FEW_GROUPS = 100  # With fewer, one hold-out would be too few, however many rows it had.
ROWS_PER_GROUP, LEAST_SAMPLE = 40, 600  # Of those, the race takes so many.
LEAST_GROUPS = 3  # With fewer, none can be held out.
# Fewer rows, or labels, cannot tell a hard function such as XOR from noise, and are fitted closely.
LEAST_ROWS, LEAST_LABELLED = 5, 13
LEAST_ROWS_TO_STOP = 50  # With fewer, the best step on held-out rows is mostly chance.

# The work.
RACE_BUDGET_PER_TARGET, RACE_BUDGETS = 1.1e8, (1e10, 1.2e11)
SAMPLED_ROWS, SAMPLED_RACE_BUDGET = 1700, 6e10
COMMITTEE_BUDGET = 1.2e11
SLOPE_ROWS = 2  # A measured slope costs as much as so many rows.
PASS_COST = 60  # Of all of a step but its matrix, for each row and weight.

# The race.
LEG_STEPS, CAUTION_STEPS, LINE_STEPS = 30, 15, 15
CAUTION = 2  # On MacKay's decay, in regression. He takes the network for linear, and overfits.
CAUTION_GROWTH, MOST_CAUTION = 2.5, 300  # Rows that repeat one another can need the most.
# After each leg, so many go on, if their loss is within so many times the leader's.
FIRST_CUT, SECOND_CUT, CAUTION_CUT = (4, 5.0), (3, 1.6), (2, 1.6)
STEPS_PER_ENTRANT = 90  # Which that comes to.
LARGE_GROUP = 4  # Rows. Such groups call for more from the start.
EXACT = 2e-3  # A loss this share of a constant's has no noise to be cautious of.
CONVERGING = 1.3  # A second leg that gains this factor calls for a long fit.
# A model beats a plainer one by this many standard errors, or by this factor in any case.
LEAD_OF_NETWORK, LEADS_OF_LINES, CLEAR_FACTOR = 1.0, {Decay.HEAVY: 0.0, Decay.SHARED: 0.5}, 1.6
# Likewise, a second leg stands unless the first leads it, and more caution must lead less.
LEAD_OF_FIRST_LEG, LEAD_OF_CAUTION = 1.5, 0.5
# From so many rows, a deep network with one decay is the best bet where the folds cannot tell:
# another network must lead it by much, and it need only lead a line, as any classifier need.
SHARED_FROM, LEAD_OVER_SHARED, LEAD_OF_TRUSTED = 400, 2.0, 0.0
N_RIVALS = 2  # Runners-up, whose disagreement widens the error bars.
RIVAL_STEPS = 20

# The model.
MOST_MEMBERS = 8
LEAST_COMMITTEE_GAIN = 0.005
LEAST_MEMBER_STEPS = 70
FAILED_FACTOR = 2  # A network whose loss is so many times the folds' takes their weights.
STRAGGLER = 10  # A member whose loss is so many times the better ones' is left out.
LONG_FIT = 150  # Steps, where no hold-out can tell when to stop.
POLISH_SHARE = 0.1  # Of the steps, taken on all the rows after a hold-out.
SPOILT = 1.05  # Those steps are dropped if they multiply the loss on the held rows by this.
AS_GOOD = 0.005  # A held-out loss within this share of the least. Longer training wins a tie.

# With no hold-out, folds still check the error bars of a network that has so few targets for each
# weight, unless it has left this share of their variance. They get a share of the race's budget.
ROOMY_BELOW, UNFITTED, CHECK_THRIFT = 4, 0.5, 10

# From so many noisy rows, a wide network under Adam may find detail that LM cannot afford.
WIDE_FROM, WIDE_IF_LOSS = 20_000, 0.05
WIDE = Candidate((64, 64, 64), "relu", Decay.SLIGHT)
WIDE_BATCH, WIDE_ROW_PASSES = 128, 4e6
WIDE_LEGS = (2e-3, 0.7), (5e-4, 0.2), (1e-4, 0.1)  # The rate, and its share of the passes.

# Past so many rows, LM works on samples. If they are independent they need neither caution nor a
# committee, and one leg, the heat, can tell the networks apart. Its winner trains on.
AMPLE_ROWS = 50_000
HEAT_STEPS, HEAT_ENTRANTS, HEAT_BUDGET, HEAT_JUDGES = 24, 3, 6e10, 8000
# Chance costs such a fit about weights / rows of its loss. It stops once so many steps have gained
# under this share of that, and then takes so many on all the rows.
AMPLE_PATIENCE, WORTHWHILE, AMPLE_POLISH = 6, 0.1, 2
MOST_JUDGES = 40_000  # Held rows. More would cost as much as the steps that they judge.
# So many rows can show detail that a deep network had no use for in the heat.
RETRIAL_FROM = 300_000
WIDE_IF_BLEND_GAINS = 0.003  # A share of the loss, from blending the heat's networks with it.

# No held-out row lies between a design's levels. This one is the soundest there, so it wins if its
# loss is this share of a constant's.
SMOOTHEST, CLOSE = Candidate((12, 12, 12), "silu", Decay.PER_INPUT), 1e-4
SOUND = 1e-2  # Beside named layers it is a witness, whom the error bars believe at this share.

# The most useful first, since a budget cuts the list short.
REGRESSORS = (
    Candidate((24,), "silu", Decay.PER_INPUT),
    Candidate((12, 12, 12), "tanh", Decay.SHARED, gentle=True),
    SMOOTHEST,
    Candidate((24,), "sine", Decay.PER_INPUT),
    Candidate((16, 16), "tanh", Decay.SHARED),
    Candidate((32,), "tanh", Decay.LIGHT),
)
# Slopes make a step dear, and leave less to chance. So there are fewer entrants and folds.
WITH_SLOPES = REGRESSORS[0], Candidate((10, 10, 10), "silu", Decay.PER_INPUT), REGRESSORS[3]
MOST_FOLDS_WITH_SLOPES, FRACTION_WITH_SLOPES = 2, 0.25
# Fewer rows keep the usual folds. Each says so much that none can be predicted from the rest, so a
# plain model wins only if it leads the network by this many standard errors.
FEW_WITH_SLOPES, LEAD_OVER_SLOPES = 13, 2.0
# Up to so many values and slopes, evidence chooses among these, with no folds. Narrow layers after
# the first cost little, and suit a simulator's products and ratios.
MOST_FOR_EVIDENCE, EVIDENCE_BUDGET, N_FINALISTS, CHECK_STEPS = 1000, 3e10, 3, 45
BY_EVIDENCE = (
    Candidate((20,), "silu", Decay.PER_INPUT),
    Candidate((12, 6, 6, 6), "softplus", Decay.PER_INPUT),
    Candidate((12, 5, 5), ("sine", "softplus", "softplus"), Decay.PER_INPUT),
    Candidate((12, 5, 5, 5), "silu", Decay.PER_INPUT),
    Candidate((20,), "sine", Decay.PER_INPUT),
)
# Slopes mostly come from simulators, yet evidence takes a handful of hard rows for noise. So a
# closer fit gains as if by so many more targets, down to this loss; and with under so many targets,
# the last of those enters again, with so little caution that it does fit them.
TRUSTED_TARGETS, TRUSTED_LOSS = 3, 1e-4
BOLD_BELOW, BOLD_CAUTION = 30, 0.5
# Outputs that need components make a step dear too, and each row a whole curve. From so many rows
# there is no committee, and the folds hold only so many.
MANY_CURVES, HELD_CURVES = 100, 50
CLASSIFIERS = (
    Candidate((24,), "silu", Decay.PER_INPUT),
    Candidate((32,), "tanh", Decay.SHARED),
    Candidate((16, 16), "tanh", Decay.SHARED),
    Candidate((32,), "tanh", Decay.LIGHT),
    Candidate((24,), "sine", Decay.PER_INPUT),
)
# The one entrant where any other would cost so many times the whole budget, and its share of a leg.
ITERATIVE = Candidate((32,), "tanh", Decay.SHARED, iterative=True)
MOST_OVERRUN, ITERATIVE_SHARE = 2, 1 / 5
# With under so many rows for each input, one noisy target can pin down only a few units.
NARROW, NARROW_BELOW, NARROW_SHARE = replace(ITERATIVE, hidden=(4,)), 4, 1 / 2
# Categories make many inputs that each say little, and one wide layer would take the whole budget.
# Such tables are mostly noise, so more folds and more members count so many times their cost.
FIRST_WEIGHTS, LEAST_WIDTH, THRIFT = 600, 8, 2
MOST_WIDTH = 32  # Layers widen towards it with the outputs, so as to be no bottleneck.


@dataclass(frozen=True)
class Freedom:
    """What the settings leave to the fit."""

    decay: bool = False  # Its kind. The rest need this.
    layers: bool = False
    activation: bool = False
    committee: bool = False
    solver: bool = False  # With its limits.
    thrifty: bool = False  # The inputs have categories.
    has_slopes: bool = False
    has_many_curves: bool = False


def thrift(freedom: Freedom, n_rows: int) -> float:
    """Only a race on all the rows is dear enough to call for any."""
    return THRIFT if freedom.thrifty and n_rows <= RACE_ROWS else 1


def first_caution(loss: Loss) -> float:
    return CAUTION if loss.has_noise else 1


def steps_of(candidate: Candidate, steps: int) -> int:
    """In a leg of so many. An iterative step makes dozens of passes."""
    if not candidate.iterative:
        return steps
    return round((NARROW_SHARE if candidate == NARROW else ITERATIVE_SHARE) * steps)


def iterative_entrant(task: Task) -> Candidate:
    rows = task.data
    is_one_reading = task.objective.loss.has_noise and rows.targets.shape[1] == 1
    is_wide = rows.n_groups < NARROW_BELOW * rows.inputs.shape[1]
    return NARROW if is_one_reading and is_wide else ITERATIVE


def likeness(rows: Data) -> float:
    """A first guess at how many of the rows are worth one: half way, on a log scale, to a group."""
    size = len(rows) / len(distinct(rows.groups))
    return sqrt(size) if size >= LARGE_GROUP else 1.0


def candidates(
    starter: Starter, freedom: Freedom, with_slopes: tuple[Candidate, ...] = WITH_SLOPES
) -> list[Candidate]:
    """The plain ones, and then the networks."""
    given, architecture = starter.given, starter.networks[0].architecture
    if not freedom.layers:
        decays = Decay.TOTAL, Decay.PER_INPUT, Decay.SHARED, Decay.LIGHT
        return [replace(given, decay=each) for each in decays]
    least = min(2 * architecture.n_outputs, MOST_WIDTH)
    most = max(FIRST_WEIGHTS // architecture.n_inputs, LEAST_WIDTH) if freedom.thrifty else inf
    usual = with_slopes if freedom.has_slopes else REGRESSORS
    networks = (
        replace(
            each,
            hidden=tuple(
                max(width, least) for width in (int(min(each.hidden[0], most)), *each.hidden[1:])
            ),
            activation=each.activation if freedom.activation else given.activation[0],  # type: ignore[index]
        )
        for each in (CLASSIFIERS if gives_probabilities(architecture.output_activation) else usual)
    )
    plain = (Candidate((), "tanh", decay) for decay in (Decay.TOTAL, Decay.HEAVY, Decay.SHARED))
    return [*plain, *dict.fromkeys(networks)]


def exact_steps(n_rows: int) -> int:
    """After a heat that left no noise. Such a loss falls for ever, so the rows set a budget."""
    return 55 + n_rows // 15_000


def race_rows(n_groups: int) -> int:
    if n_groups >= FEW_GROUPS:
        return RACE_ROWS
    return min(max(ROWS_PER_GROUP * n_groups, LEAST_SAMPLE), RACE_ROWS)


def step_cost(task: Task, architecture: Architecture, n_rows: int) -> float:
    """Of one network. Hints, masks and slopes rule out the dual form."""
    if n_slopes := task.data.n_slopes:
        n_rows += SLOPE_ROWS * n_slopes * n_rows // len(task.data) + architecture.n_weights
    if task.objective.penalties or task.objective.mask is not None:
        n_rows += 4000 * len(task.objective.penalties) + architecture.n_weights
    solver = task.run.solver
    passes = PASS_COST * n_rows * architecture.n_weights * isinstance(solver, LM)
    return solver.iteration_cost(architecture, n_rows) + passes


def affordable(costs: list[float], budget: float) -> int:
    """How many of the first of these fit the budget; at least one."""
    return max(sum(sum(costs[: k + 1]) <= budget for k in range(len(costs))), 1)


def race_budget(n_targets: int) -> float:
    return min(max(RACE_BUDGET_PER_TARGET * n_targets, RACE_BUDGETS[0]), RACE_BUDGETS[1])


def least_folds(n_held: int) -> int:
    """With so many groups in each. Fewer candidates are better than fewer held rows than this."""
    return min(ceil(LEAST_HELD_OUT / n_held), MOST_FOLDS)


def fold_count(affordable_folds: float, n_held: int) -> int:
    return max(min(MOST_FOLDS, ceil(WANTED_HELD_OUT / n_held), int(affordable_folds)), 1)


def committee_size(gain: float, cost_of_member: float) -> int:
    if gain < LEAST_COMMITTEE_GAIN:
        return 1
    return max(min(int(COMMITTEE_BUDGET / cost_of_member), MOST_MEMBERS), 1)
