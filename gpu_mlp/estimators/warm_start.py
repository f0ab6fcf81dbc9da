"""What must stay as it was for a fitted estimator to train on."""

from typing import Any

from gpu_mlp.network.network import check_dtype


def refuse_changes(model: Any, way_out: str = "call fit with warm_start=False") -> None:
    """Refuse settings that the fitted networks do not have, rather than ignore them."""
    shape, networks = model._wanted_shape(), model.networks_
    # The last entry has the other settings, but is missing from some files of format 1.
    earlier = dict(*model._shape[len(shape) :])
    changed = {
        name
        for name, value in model._starting_settings().items()
        if earlier.get(name, value) != value
    }
    if shape != model._shape[: len(shape)]:
        changed.add("the layers, activation, shortcut or kind of output")
    is_best_alone = model.combine == "best" and len(networks) == 1
    if len(networks) != model.n_networks and not is_best_alone:
        changed.add("n_networks" if earlier.get("n_networks") != model.n_networks else "combine")
    if str(model.dtype) != "auto" and check_dtype(model.dtype) != networks[0].architecture.dtype:
        changed.add("dtype")
    if changed:
        raise ValueError(
            f"The model cannot carry on, since {' and '.join(sorted(changed))} changed after the "
            f"last fit. Undo that, or {way_out}."
        )
