"""What the stages of one guarded fit share."""

from gpu_mlp.data.data import Data
from gpu_mlp.network.network import Network
from gpu_mlp.selection import policy
from gpu_mlp.selection.candidates import Candidate, Starter
from gpu_mlp.selection.folds import Folds
from gpu_mlp.selection.race import Race
from gpu_mlp.selection.splitting import sample_of
from gpu_mlp.selection.task import Task
from gpu_mlp.selection.trials import Trial


class Guard:
    """It hands out folds, races and networks within the policy's budgets, and remembers them."""

    def __init__(
        self, task: Task, starter: Starter, freedom: policy.Freedom, fraction: float
    ) -> None:
        self.task, self.starter, self.freedom, self.fraction = task, starter, freedom, fraction
        self._thrift = policy.thrift(freedom, len(task.data))
        self._race: Race | None = None
        self._watched: list[tuple[list[Network], bytes]] = []  # With the first's starting weights.

    @property
    def so_far(self) -> list[Network]:
        """The best networks yet, for Ctrl-C; or none, if none has been trained."""
        committees = [each for each, start in self._watched if each[0].weights.tobytes() != start]
        if self._race is not None and (leader := self._race.best_network) is not None:
            committees.append(leader.networks[:1])
        rows = sample_of(self.task.data, policy.RACE_ROWS)
        return min(committees, key=lambda each: self.task.data_loss(each[0], rows), default=[])

    def watch(self, networks: list[Network]) -> list[Network]:
        self._watched.append((networks, networks[0].weights.tobytes()))
        return networks

    def members(self, candidate: Candidate, size: int | None = None) -> list[Network]:
        """New networks that may be kept; by default, as many as the settings give."""
        count = size or len(self.starter.networks)
        return self.watch([self.starter.network(candidate, k) for k in range(count)])

    def step_cost(self, candidate: Candidate, n_rows: int) -> float:
        return policy.step_cost(self.task, self.starter.network(candidate, 0).architecture, n_rows)

    def entrants(self, n_rows: int, budget: float) -> tuple[list[Candidate], float]:
        """The candidates that one fold can afford, and its cost."""
        everyone = policy.candidates(self.starter, self.freedom)
        networks = [each for each in everyone if not each.is_plain]
        n_steps = min(policy.STEPS_PER_ENTRANT, 2 * self.task.most_steps)
        costs = [n_steps * self.step_cost(each, n_rows) for each in networks]
        if self.freedom.solver and costs[0] > policy.MOST_OVERRUN * policy.RACE_BUDGETS[1]:
            return [*everyone[: -len(networks)], policy.iterative_entrant(self.task)], budget
        count = policy.affordable(costs, budget)
        return [each for each in everyone if each not in networks[count:]], sum(costs[:count])

    def groups_in_fold(self, rows: Data) -> int:
        return max(round(self.fraction * rows.n_groups), 1)

    def folds(self, rows: Data, cost_of_fold: float, least: int = 1) -> Folds | None:
        n_affordable = policy.race_budget(self.task.data.n_targets) / cost_of_fold
        n_affordable /= self._thrift
        count = policy.fold_count(max(n_affordable, least), self.groups_in_fold(rows))
        if self.freedom.has_many_curves:
            count = min(count, -(-policy.HELD_CURVES // self.groups_in_fold(rows)))
        if self.freedom.has_slopes and rows.n_groups >= policy.FEW_WITH_SLOPES:
            fraction = max(self.fraction, policy.FRACTION_WITH_SLOPES)
            return Folds.of(rows, fraction, min(count, policy.MOST_FOLDS_WITH_SLOPES))
        return Folds.of(rows, self.fraction, count)

    def race(self, candidates: list[Candidate], folds: Folds) -> Race:
        self._race = Race(self.task, folds, self.starter, self.freedom)
        self._race.run(candidates)
        return self._race

    def heat(self, candidates: list[Candidate], folds: Folds) -> Race:
        self._race = Race(self.task, folds, self.starter, self.freedom)
        self._race.run_heat(candidates)
        return self._race

    def committee_size(self, trial: Trial, n_steps: int) -> int:
        if not self.freedom.committee:
            return len(self.starter.networks)
        cost = n_steps * self.step_cost(trial.candidate, len(self.task.data))
        return policy.committee_size(trial.committee_gain, self._thrift * cost)
