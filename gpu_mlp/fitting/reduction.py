"""Transforms that keep a network small between very many inputs or outputs."""

import numpy as np

from gpu_mlp.data.data import Data
from gpu_mlp.fitting import few_inputs, few_outputs
from gpu_mlp.fitting.spec import FitSpec
from gpu_mlp.model.components import Components
from gpu_mlp.model.model import Model
from gpu_mlp.model.transforms import Rotation, Transforms
from gpu_mlp.selection.splitting import sample_of

CHECKED_ROWS = 500
MOST_LOST = 4  # Times the variance of the noise.


def reduced(
    spec: FitSpec, rows: Data, inputs: Transforms, outputs: Transforms
) -> tuple[Transforms, Transforms]:
    """The chains, each with a last step to fewer columns if the raw `rows` allow one."""
    if not suits_least_squares(spec, rows):
        return inputs, outputs
    if (components := _components(rows, inputs, outputs)) is not None:
        outputs = Transforms((*outputs.steps, components))
    if (directions := _directions(rows, inputs, outputs)) is not None:
        inputs = Transforms((*inputs.steps, Rotation(directions)))
    return inputs, outputs


def suits_least_squares(spec: FitSpec, rows: Data) -> bool:
    """Whether every target counts alike, by its square, as the reductions assume."""
    is_even = rows.target_weights is None and spec.output_weight is None and spec.hints is None
    is_squared = spec.has_error_bars and spec.loss.outlier_pull == "growing"
    return is_even and is_squared and rows.slopes is None


def suits_components(spec: FitSpec, model: Model, rows: Data) -> bool:
    """Whether the model's components, if it has any, would lose little of the raw `rows`."""
    parts, components = model.output_parts, model.output_parts.components
    if components is None or not suits_least_squares(spec, rows):
        return components is None
    targets = parts.columnwise.apply(sample_of(rows, CHECKED_ROWS).on_host().targets)
    lost = np.mean((targets - components.invert(components.apply(targets))) ** 2)
    noise = np.zeros(components.n_out) if model.uncertainty is None else model.uncertainty.noise
    return bool(lost <= MOST_LOST * parts.variances(noise, include_noise=True).mean())


def _components(rows: Data, inputs: Transforms, outputs: Transforms) -> Components | None:
    if outputs.n_raw <= few_outputs.MANY_OUTPUTS or rows.n_groups < few_outputs.LEAST_ROWS:
        return None
    most = np.clip(few_outputs.READ_ENTRIES // outputs.n_raw, 200, few_outputs.READ_ROWS)
    sample = _scaled(sample_of(rows, int(most)), inputs, outputs)
    return few_outputs.choose_components(sample, len(rows))


def _directions(rows: Data, inputs: Transforms, outputs: Transforms) -> np.ndarray | None:
    n_inputs = inputs.n_scaled
    is_wide = n_inputs > max(few_inputs.MANY_INPUTS, len(rows) / few_inputs.ROWS_PER_INPUT)
    is_small = len(rows) * n_inputs <= few_inputs.MOST_ENTRIES
    if not (is_wide and is_small and rows.n_groups >= few_inputs.LEAST_GROUPS):
        return None
    if inputs.rotation is not None:
        return None
    return few_inputs.choose_directions(_scaled(rows, inputs, outputs))


def _scaled(rows: Data, inputs: Transforms, outputs: Transforms) -> Data:
    return rows.on_host().scaled(inputs, outputs, np.dtype(np.float64))
