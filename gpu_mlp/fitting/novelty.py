"""What new rows hold that a fitted model did not expect."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpu_mlp.data.arrays import namespace
from gpu_mlp.data.data import Data
from gpu_mlp.fitting.fit import screened
from gpu_mlp.fitting.reduction import suits_components
from gpu_mlp.fitting.remembering import Overlap, joined, overlap_with
from gpu_mlp.fitting.replay import answered, imagined_rows, surmised_memory, together
from gpu_mlp.fitting.scaling import transforms_for_loss
from gpu_mlp.fitting.spec import FitSpec, TrainingSet
from gpu_mlp.fitting.tasks import scaled_rows
from gpu_mlp.model.committee import committee_outputs
from gpu_mlp.model.fitted import Fitted
from gpu_mlp.model.memory import Memory
from gpu_mlp.model.model import Model
from gpu_mlp.objective.evaluation import entry_losses
from gpu_mlp.objective.penalties import input_range
from gpu_mlp.objective.spec import ObjectiveSpec
from gpu_mlp.selection.splitting import canonical_rows, sample_of

JUDGED_ROWS = 1000
# Fewer rows, with a value so many deviations out, need company to be screened.
SCREENED_ROWS, FAR = 100, 8
MARGIN, MOST_OUTSIDE = 0.1, 0.2  # Of an input's range; and of the inputs.
LEAST_SPREAD = 0.25  # Of some input's range.
WIDER = 1.5  # A range so many times the old one is well outside it.
# Errors are a surprise at this ratio to those expected, plus so many standard errors.
SURPRISE, STANDARD_ERRORS = 1.15, 3
# So many rows are missed if their typical squared error is so many times the noise, and not close.
LEAST_MISSED, MISSED, CLOSE = 3, 3, 1e-4
MOST_RATIO = 25  # No one row is to decide.
LEAST_SURPRISAL = 0.1  # Twice the cross-entropy that even a sure classifier is allowed.


class News(NamedTuple):
    """New rows, and how they stand to a model."""

    rows: Data  # Raw and canonical.
    overlap: Overlap
    memory: Memory  # The model's, or else a surmised one.
    unseen: Data  # A raw sample, on the host.
    is_wider: bool
    is_contradicted: bool | None  # Inside its range. None if it has no error bars to say so.

    def memory_after(self, strength: float) -> Memory:
        """Of these rows, and of the earlier ones at that strength."""
        return joined(self.memory, strength, self.rows, self.overlap)


def news_of(spec: FitSpec, earlier: Fitted, given: Data) -> News:
    model, rows = earlier.model, canonical_rows(given, earlier.continuation.seed)
    overlap = overlap_with(earlier, rows)
    is_unseen, chosen = np.asarray(overlap.seen) < 0.5, rows
    if is_unseen.any() and not is_unseen.all():
        chosen = rows[namespace(rows.inputs).asarray(is_unseen)]
    sample = sample_of(chosen, JUDGED_ROWS).on_host()
    unseen, is_contradicted = sample if is_unseen.any() else sample[:0], None
    if can_take(spec, model, sample):
        inside = unseen[may_overrule(model, unseen)]
        is_contradicted = _is_surprised(spec, model, inside) if len(inside) else False
    memory = earlier.continuation.memory or surmised_memory(model, sample)
    return News(rows, overlap, memory, unseen, _is_wider(model, rows), is_contradicted)


def screened_beside(
    spec: FitSpec, data: TrainingSet, earlier: Fitted
) -> tuple[TrainingSet, tuple[int, ...]]:
    """`screened`; but a few rows cannot show which of them is wild, so imagined ones join them."""
    rows, model = data.rows, earlier.model
    if spec.wild_values == "keep" or len(rows) >= SCREENED_ROWS or rows.is_streamed:
        return screened(spec, data)
    if can_take(spec, model, rows):
        scaled = rows.scaled(
            model.inputs, transforms_for_loss(model.outputs, spec.loss), np.dtype(float)
        )
        if max(abs(scaled.inputs).max(), abs(scaled.targets).max()) < FAR:
            # They may be the same rows again, and must then lose the same ones.
            return screened(spec, data) if earlier.history.discounted_rows else (data, ())
    memory = earlier.continuation.memory or surmised_memory(model, rows.on_host())
    both = together(rows, imagined_rows(earlier, memory, min(memory.n_rows, JUDGED_ROWS)))
    wild = [row for row in screened(spec, replace(data, rows=both))[1] if row < len(rows)]
    is_kept = namespace(rows.inputs).asarray(~np.isin(np.arange(len(rows)), wild))
    return replace(data, rows=rows[is_kept]), tuple(wild)


def can_take(spec: FitSpec, model: Model, rows: Data) -> bool:
    """Whether the raw rows are positive where it takes logarithms, and suit any components."""
    pairs = (
        (model.inputs, rows.inputs),
        (transforms_for_loss(model.outputs, spec.loss), rows.targets),
    )
    return all(
        not transforms.logged.any() or (input_range(table)[0] > 0)[transforms.logged].all()
        for transforms, table in pairs
    ) and suits_components(spec, model, rows)


def falls_short(old: Model, new: Model, news: News) -> bool:
    """Whether training has left the model far from the new rows that lie outside its old range."""
    rows = news.unseen[~is_inside(old, news.unseen)]
    if old.uncertainty is None or not news.memory.is_learnt or len(rows) < LEAST_MISSED:
        return False
    predicted = new.of_features.predict(rows.inputs)
    misses = old.outputs.apply(predicted) - old.outputs.apply(rows.targets)
    squares = misses**2 * (1 if rows.target_weights is None else rows.target_weights)
    return bool((np.median(squares, axis=0) > MISSED * old.uncertainty.noise + CLOSE).any())


def _is_wider(model: Model, rows: Data) -> bool:
    """Whether the raw rows reach well outside the model's range."""
    if model.input_range is None:
        return False
    old = _levelled(model, model.input_range)
    both = np.vstack([old, _levelled(model, input_range(rows.inputs))])
    return bool((np.ptp(both, axis=0) > WIDER * np.ptp(old, axis=0)).any())


def is_inside(model: Model, rows: Data) -> np.ndarray:
    """For each raw row on the host. Of many inputs, a few may be just outside their range."""
    if model.input_range is None:
        return np.ones(len(rows), bool)
    (low, high), inputs = _levelled(model, model.input_range), _levelled(model, rows.inputs)
    beyond = np.maximum(low - inputs, inputs - high)
    is_near = (beyond <= MARGIN * (high - low)).all(axis=1)
    return is_near & ((beyond > 0).mean(axis=1) <= MOST_OUTSIDE)


def may_overrule(model: Model, rows: Data) -> np.ndarray:
    """Those inside; but none if they all lie in one corner, which says nothing of the rest."""
    inside = is_inside(model, rows)
    if model.input_range is None or not inside.any():
        return inside
    new, old = (
        np.ptp(_levelled(model, each), axis=0) for each in (rows.inputs[inside], model.input_range)
    )
    return inside & (new > LEAST_SPREAD * old).any()


def _is_surprised(spec: FitSpec, model: Model, rows: Data) -> bool | None:
    """Whether it errs on raw host rows by more than it expects to; None if it cannot say."""
    rows = scaled_rows(replace(spec, class_weight=None), model, rows)
    known = np.ones(rows.targets.shape) if rows.target_weights is None else rows.target_weights
    if spec.loss.link == "logit":
        plain = Data(rows.inputs, rows.targets, None, rows.target_weights)
        found, expected = (
            entry_losses([model.network], each, ObjectiveSpec(spec.loss))[0].sum(axis=1)
            for each in (plain, answered(spec, plain, model.networks))
        )
        return _is_excess(found.sum() / (expected + LEAST_SURPRISAL).sum(), len(rows) / 2)
    if (variances := expected_squares(model, rows.inputs)) is None:
        return None
    ratios = (committee_outputs(model.networks, rows.inputs) - rows.targets) ** 2 / variances
    counts = np.maximum(known.sum(axis=0), 1)
    means = (known * ratios.clip(max=MOST_RATIO)).sum(axis=0) / counts
    return any(map(_is_excess, means, counts))


def expected_squares(model: Model, inputs: np.ndarray) -> np.ndarray | None:
    """Of the errors at scaled inputs, by the error bars, or by what is left of them."""
    if (bars := model.uncertainty) is None:
        return None
    if bars.curvature is None and len(model.networks) == 1:
        return np.tile(bars.noise + 1e-300, (len(inputs), 1))
    return bars.variances(model.networks, inputs, include_noise=True) + 1e-300


def _is_excess(ratio: float, count: float) -> bool:
    return bool(ratio > SURPRISE + STANDARD_ERRORS * np.sqrt(2 / count))


def _levelled(model: Model, table: np.ndarray) -> np.ndarray:
    """With the model's logarithms taken."""
    return np.where(model.inputs.logged, np.log(np.maximum(table, 1e-300, dtype=float)), table)
