"""A NARX model's untrained networks, and the rows as they take them."""

from collections.abc import Sequence

import numpy as np

from gpu_mlp.data.data import Data
from gpu_mlp.estimators.dynamic.lags import Lags
from gpu_mlp.estimators.dynamic.record import Record
from gpu_mlp.estimators.dynamic.series import Experiment
from gpu_mlp.estimators.dynamic.template import Scales, hidden_layers, new_network, static_model
from gpu_mlp.fitting.spec import FitSpec
from gpu_mlp.fitting.tasks import scaled_penalties, scaled_rows
from gpu_mlp.model.fitted import Fitted
from gpu_mlp.model.model import Model
from gpu_mlp.objective.spec import ObjectiveSpec


def start_model(
    spec: FitSpec, lags: Lags, scales: Scales, n_samples: int, flat: bool, seed: int
) -> Fitted:
    ends = len(lags.outputs) + len(lags.inputs), scales.outputs.n_in
    sizes = ends[0], *hidden_layers(spec, *ends, n_samples * ends[1]), ends[1]
    rng = np.random.default_rng(seed)
    networks = [new_network(spec, sizes, rng) for _ in range(spec.n_networks)]
    return static_model(spec, lags, networks, scales, flat, seed)


def scaled_record(
    spec: FitSpec, model: Model, lags: Lags, experiments: Sequence[Experiment]
) -> tuple[Record, ObjectiveSpec]:
    """The regressors and targets as the networks take them, and the objective but for its decay.

    A gap is filled where it is a regressor.
    """
    gaps = np.concatenate([np.isnan(each.y[lags.longest :]) for each in experiments])
    filled = [each.filled() for each in experiments] if gaps.any() else experiments
    raw = Data(*lags.rows(filled))
    data = scaled_rows(spec, model, raw)
    lengths = [len(each) - lags.longest for each in experiments]
    objective = ObjectiveSpec(spec.loss, penalties=scaled_penalties(spec, model, raw.inputs))
    return Record(data.inputs, np.where(gaps, np.nan, data.targets), lengths), objective
