"""Which rows a sampled run works on: few at first, and more as they prove to be needed.

Every few steps, a review compares the sample with all the rows. It grows if they no longer follow
it, or if the run would stop, so a run that ends of itself ends on all the rows. The matrix keeps to
a smaller sample, which grows if it misses much of the curvature along a step.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import ceil

import numpy as np

from gpu_mlp.backends.protocol import Array
from gpu_mlp.backends.records import Records
from gpu_mlp.objective.data_block import DataBlock
from gpu_mlp.objective.objective import Objective
from gpu_mlp.objective.problem import Problem
from gpu_mlp.objective.row_sampler import RowSampler
from gpu_mlp.solvers.base import Memory, Run
from gpu_mlp.training.stopping import CONVERGED, NO_DESCENT, STALLED

Report = dict[str, np.ndarray]

ROWS_PER_WEIGHT, LEAST_ROWS = 10, 4000  # In the first sample.
GROWTH, MATRIX_GROWTH = 4, 1.5
MOST_SHARE = 0.5  # Of the rows. A larger sample would save too little.
LEAST_FOLLOWING = 0.5  # The gain on all the rows, as a share of that on the sample.
LEAST_GAIN = 1e-3  # Of a step on a sample, as a share of its loss.
MOST_MISSED = 0.3  # Of the curvature along a step.
CLOSING_STEPS = 3  # The last that `max_iter` allows take all the rows.
PERIODS = 3, 10  # The least and the most steps from one review to the next.
REVIEW_SHARE = 0.15  # Of the work, as far as those allow.
# In forward passes over a row: a gradient with a trial, and the matrix for each weight.
GRADIENT_PASSES, MATRIX_PASSES = 3, 1 / 20


def first_sample_size(n_weights: int) -> int:
    return max(ROWS_PER_WEIGHT * n_weights, LEAST_ROWS)


def repays_sampling(problem: Problem) -> bool:
    size = first_sample_size(problem.architecture.n_weights)
    return GROWTH * size <= len(problem.rows.inputs) and size <= problem.data_block.largest_sample


class Sampling:
    """One sample serves all the networks, and grows when any of them needs it to.

    `problem` is the one to work on now. The `weights` are those that the run changes in place.
    Given every network's entry of `memories` from an earlier run, it starts with that run's sample.
    """

    def __init__(
        self,
        whole: Problem,
        weights: Array,
        memories: Sequence[Memory | None],
        *,
        n_iter: np.ndarray,
        max_iter: int,
        tape_bytes: int,
        seed: int,
    ) -> None:
        self._whole, self._weights, self._backend = whole, weights, whole.backend
        self._max_iter, self._tape_bytes = max_iter, tape_bytes
        self._seed, self._n_all = seed, len(whole.rows.inputs)
        self._on_all = self._judge(whole.data_block)
        self._reviewed, self._before = weights.copy(), weights.copy()  # Before the last tick.
        self._n_rows = self._n_matrix_rows = first_sample_size(weights.shape[1])
        start = self._backend.download(weights)
        self._heeded = [np.array([start, 0 * start])]  # The arguments of each `RowSampler.heed`.
        given = [each for each in memories if each is not None]
        if len(given) == len(memories) and len({len(each["heeded"]) for each in given}) == 1:
            self._heeded = list(np.stack([each["heeded"] for each in given], axis=2))
            self._n_rows = self._capped(given[0]["n_rows"])
            self._n_matrix_rows, self._seed = given[0]["n_matrix_rows"], given[0]["seed"]
        self._sampler = RowSampler(whole, self._seed)
        for each in self._heeded:
            self._sampler.heed(*each)
        self._is_measured = False
        self._draw(n_iter)

    def memories(self) -> list[Memory]:
        shared = {"seed": self._seed, "n_rows": self._n_rows, "n_matrix_rows": self._n_matrix_rows}
        return [shared | {"heeded": each} for each in np.stack(self._heeded).transpose(2, 0, 1, 3)]

    def last_review(self) -> list[np.ndarray]:
        """For a checkpoint."""
        return [self._backend.download(self._reviewed), self._losses, self._reviewed_at]

    def restore_review(self, review: list[np.ndarray]) -> None:
        weights, self._losses, self._reviewed_at = review
        self._reviewed[...] = self._backend.xp.asarray(weights)

    def tick(self, tick: Callable[[], None], run: Run, progress: Records, last: Report) -> None:
        """Make the tick; and if a review is due, add what that needs to the tick's own report."""
        self._before[...] = self._weights
        tick()
        n_steps = (last["n_iter"] - self._reviewed_at)[last["running"] > 0].min() + 1
        self._is_measured = n_steps >= self._period
        if self._is_measured and self._is_partial:
            self._on_all.evaluate(self._weights, loss=progress["whole_sum"])
            self._on_sample.evaluate(self._weights, loss=progress["sample_sum"])
        if self._is_measured and self._is_split:
            run.measure_missed_curvature(self._before)

    def review(self, run: Run, progress: Records, last: Report, now: Report) -> np.ndarray | None:
        """If `problem` has changed, return which networks go on to it, stopped though they are."""
        running, n_iter = now["running"] > 0, now["n_iter"]
        reasons = CONVERGED if self._is_partial else (STALLED, NO_DESCENT)
        stopped = np.isin(now["stop_reason"], reasons) & (last["running"] > 0)
        going = running | (stopped & (n_iter < self._max_iter))
        if not going.any():
            return None
        missed = now["missed_curvature"] if self._is_measured and self._is_split else 0 * n_iter
        if stopped.any() and self._is_split and not self._is_partial:
            run.measure_missed_curvature(self._before)
            missed = self._backend.download(progress["missed_curvature"])
        n_rows, n_matrix_rows = self._n_rows, self._n_matrix_rows
        if (has_missed := going & (missed > MOST_MISSED)).any():
            n_matrix_rows = int(MATRIX_GROWTH * n_matrix_rows)
        if self._is_partial and (stopped.any() or self._is_spent(now)[going].any()):
            n_rows = self._capped(GROWTH * n_rows)
        has_grown = (n_rows, n_matrix_rows) != (self._n_rows, self._n_matrix_rows)
        if has_grown or (self._is_partial and self._is_closing(n_iter)):
            self._learn_from_all_rows(run, going, has_missed)
            self._n_rows, self._n_matrix_rows = n_rows, n_matrix_rows
            self._draw(n_iter)
            return going
        if self._is_measured:
            self._note_review(np.array([now["whole_sum"], now["sample_sum"]]), n_iter)
        return None

    def _is_spent(self, now: Report) -> np.ndarray:
        """For each network, whether a review has found the sample to have little more to teach."""
        if not self._is_measured:
            return np.zeros(len(self._weights), bool)
        on_all, on_sample = 1 - np.array([now["whole_sum"], now["sample_sum"]]) / self._losses
        least_gain = LEAST_GAIN * (now["n_iter"] - self._reviewed_at)
        return ~((on_all > LEAST_FOLLOWING * on_sample) & (on_sample > least_gain))

    def _learn_from_all_rows(self, run: Run, going: np.ndarray, has_missed: np.ndarray) -> None:
        """Note the rows that the sample has failed; then undo any steps that did net harm."""
        weights, steps = map(self._backend.download, (self._before, run.last_step))
        self._heeded.append(np.array([weights, np.where(has_missed[:, None], steps, 0)]))
        self._sampler.heed(*self._heeded[-1])
        if self._is_partial:
            is_worse = going & ~(self._losses_on(self._on_all) <= self._losses[0])
            for network in np.flatnonzero(is_worse).tolist():
                self._weights[network] = self._reviewed[network]

    def _draw(self, n_iter: np.ndarray) -> None:
        whole, draw = self._whole, self._sampler.draw
        n_rows = self._n_all if self._is_closing(n_iter) else self._n_rows
        self._is_partial = n_rows < self._n_all
        block = draw(n_rows) if self._is_partial else whole.data_block
        self.problem = replace(whole, data_block=block)
        most = min(MOST_SHARE * n_rows, whole.data_block.largest_sample)
        if self._n_matrix_rows <= most:
            self.problem = self.problem.with_curvature_from(draw(self._n_matrix_rows).rows)
        self._is_split = self.problem.curvature_rows is not None
        losses = np.zeros((2, len(n_iter)))
        if self._is_partial:
            self._on_sample = self._judge(block)
            losses = np.array([self._losses_on(each) for each in (self._on_all, self._on_sample)])
        self._note_review(losses, n_iter)

    def _note_review(self, losses: np.ndarray, n_iter: np.ndarray) -> None:
        self._reviewed[...] = self._weights
        self._losses, self._reviewed_at = losses, n_iter

    @property
    def _period(self) -> int:
        n_rows = len(self.problem.rows.inputs)
        n_matrix_rows = self._n_matrix_rows if self._is_split else n_rows
        gradient = GRADIENT_PASSES * n_rows
        step = gradient + MATRIX_PASSES * self._weights.shape[1] * n_matrix_rows
        review = self._n_all * self._is_partial + gradient * self._is_split
        return min(max(ceil(review / (REVIEW_SHARE * step)), PERIODS[0]), PERIODS[1])

    def _is_closing(self, n_iter: np.ndarray) -> bool:
        return n_iter.max() >= self._max_iter - CLOSING_STEPS

    def _capped(self, n_rows: int) -> int:
        most = min(MOST_SHARE * self._n_all, self._whole.data_block.largest_sample)
        return n_rows if n_rows <= most else self._n_all

    def _judge(self, block: DataBlock) -> Objective:
        """Only those rows' losses."""
        whole = self._whole
        bare = replace(
            whole, data_block=block, alphas=0 * whole.alphas, penalties=(), evidence=None
        )
        return Objective(bare, self._tape_bytes)

    def _losses_on(self, objective: Objective) -> np.ndarray:
        losses = self._backend.xp.empty(len(self._weights))
        objective.evaluate(self._weights, loss=losses)
        return self._backend.download(losses)
