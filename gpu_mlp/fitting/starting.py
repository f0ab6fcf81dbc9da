"""Where a fit starts: from new networks, or from a fitted model."""

from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike
from sklearn.utils import check_random_state

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.data.data import Data
from gpu_mlp.data.memory import require_memory
from gpu_mlp.fitting.reduction import reduced
from gpu_mlp.fitting.scaling import NO_LOGARITHMS, Logged, choose_transforms
from gpu_mlp.fitting.spec import FitSpec, is_auto
from gpu_mlp.formulas.activations import condensed, find_hidden_activations
from gpu_mlp.model.columns import Classes, Columns
from gpu_mlp.model.domain import Domain
from gpu_mlp.model.fitted import Continuation, Fitted, assemble
from gpu_mlp.network.network import Network, check_dtype
from gpu_mlp.network.surgery import layers_of
from gpu_mlp.objective.penalties import input_range
from gpu_mlp.selection.candidates import Starter
from gpu_mlp.training.checkpoints import Checkpoints


def choose_seed(
    spec: FitSpec, earlier: Fitted | None = None, checkpoints: Checkpoints | None = None
) -> int:
    """That of an earlier fit, or of an earlier attempt at this one, or else a new one."""
    if earlier is not None:
        return earlier.continuation.seed
    seed = int(check_random_state(spec.random_state).randint(2**31))
    if checkpoints is not None and spec.random_state is None:
        return checkpoints.recall("seed", seed)
    return seed


def start_afresh(
    spec: FitSpec, rows: Data, columns: Columns, seed: int, logged: Logged | None = None
) -> Fitted:
    """Untrained networks, between transforms that suit the raw `rows`.

    A fit that has chosen which columns are `logged` may also have fewer of them in its networks.
    """
    if columns.classes is not None:
        classes = replace(columns.classes, clipped=spec.loss.link != "logit")
        columns = replace(columns, classes=classes)
    inputs, outputs = choose_transforms(spec, rows, columns, logged or NO_LOGARITHMS)
    if logged is not None and columns.classes is None:
        inputs, outputs = reduced(spec, rows, inputs, outputs)
    natural = np.float32 if rows.inputs.dtype == np.float32 else np.float64
    dtype = natural if is_auto(spec.dtype) else spec.dtype
    ends = inputs.n_scaled, outputs.n_scaled
    networks = start_networks(spec, ends, columns.classes, dtype, seed)
    span = input_range(rows.inputs)
    # A constant input is then 0, so its weights keep the value they get.
    if spec.scaling is True and inputs.rotation is None:
        for network in networks:
            layers_of(network)[0][0][:, span[0] == span[1]] = 0
    continuation = Continuation(seed, fixed_settings(spec))
    domain = Domain.of(inputs, rows.inputs, columns.measured)
    return assemble(inputs, networks, outputs, columns, span, continuation, domain)


def start_networks(
    spec: FitSpec, ends: tuple[int, int], classes: Classes | None, dtype: DTypeLike, seed: int
) -> list[Network]:
    first = Network(
        [ends[0], *spec.hidden_layer_sizes, ends[1]],
        spec.activation,
        _output_activation(classes),
        shortcut=spec.shortcut,
        init="nguyen_widrow",
        dtype=dtype,
        device=spec.device,
        random_state=[seed, 0],
    )
    require_memory(
        40 * spec.n_networks * first.n_weights, CPU.free_bytes(), CPU,
        f"{spec.n_networks:,} x {first.n_weights:,} weights",
        "Use fewer networks, or narrower layers.",
    )  # fmt: skip
    starter = Starter([first], seed)
    return [starter.network(starter.given, member) for member in range(spec.n_networks)]


def carry_on(spec: FitSpec, earlier: Fitted, rows: Data) -> Fitted:
    """The same transforms and weights, in networks that may be trained on the raw `rows`."""
    refuse_changes(spec, earlier)
    model = earlier.model.with_own_networks(spec.device)
    return earlier._replace(model=model.having_seen(rows.inputs))


def is_free(spec: FitSpec, earlier: Fitted) -> bool:
    """Whether new networks may take the model's place: none of its weights is frozen or pruned."""
    return not len(spec.frozen_layers) and earlier.continuation.mask is None


def fixed_settings(spec: FitSpec) -> dict[str, object]:
    """The parameters that only a fresh fit reads."""
    search = spec.search
    layers = spec.hidden_layer_sizes if search is None else search.layers
    activation = condensed(find_hidden_activations(spec.activation, 1))
    return {
        "hidden_layer_sizes": "auto" if spec.open_layers else layers,
        "activation": "auto" if spec.open_layers and spec.open_activation else activation,
        "shortcut": spec.shortcut,
        "n_networks": "auto" if spec.open_layers and spec.open_committee else spec.n_networks,
        "scaling": spec.scaling,
        "target_transform": spec.target_transform,
        "loss": spec.loss.link,  # Losses with one link can take over from one another.
        "alphas": None if search is None else search.alphas,
    }


def refuse_changes(
    spec: FitSpec, earlier: Fitted, way_out: str = "call fit with warm_start=False"
) -> None:
    """Refuse settings that the fitted model does not have, rather than ignore them."""
    model, settings = earlier.model, earlier.continuation.settings
    changed = {name for name, value in fixed_settings(spec).items() if settings[name] != value}
    n_kept = len(model.networks)
    is_as_asked = n_kept == spec.n_networks or (spec.combine == "best" and n_kept == 1)
    if not is_as_asked and settings["n_networks"] != "auto":
        changed.add("n_networks" if "n_networks" in changed else "combine")
    if not is_auto(spec.dtype) and check_dtype(spec.dtype) != model.architecture.dtype:
        changed.add("dtype")
    if changed:
        raise ValueError(
            f"The model cannot carry on, since {' and '.join(sorted(changed))} changed after the "
            f"last fit. Undo that, or {way_out}."
        )


def _output_activation(classes: Classes | None) -> str:
    if classes is None:
        return "identity"
    return "softmax" if classes.is_exclusive and not classes.clipped else "logistic"
