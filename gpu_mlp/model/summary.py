"""A fit, in words."""

import numpy as np

from gpu_mlp.checks import MOST_LISTED, listed
from gpu_mlp.model.fitted import Assessment, Fitted, History
from gpu_mlp.model.model import Model

SHOWN_RELEVANCE = 1e-3  # Inputs with less are counted, and not named.


def summary(fitted: Fitted) -> str:
    model, _, history = fitted
    columns = model.columns
    inputs, outputs = np.array(columns.input_labels), np.array(columns.output_labels)
    logged = [*inputs[model.inputs.logged[: len(inputs)]], *outputs[model.outputs.logged]]
    described = list(zip(inputs, columns.inputs, strict=True))
    lines = {
        "Model": describe_networks(model),
        "Categories": listed(
            [f"{name} ({len(each.categories):,})" for name, each in described if each.categories]
        ),
        "Gaps": listed([name for name, each in described if each.has_gaps]),
        "Logarithms": listed(logged),
        "Training": describe_training(history),
        "Rows left out": listed(map(str, history.discounted_rows)),
    }
    if history.assessment is not None:
        lines["Relevance"] = _relevance(history.assessment.relevance, inputs)
    return "\n".join(labelled(lines) + _errors(model, history.assessment, outputs))


def labelled(lines: dict[str, str]) -> list[str]:
    return [f"{name + ':':<15}{line}" for name, line in lines.items() if line]


def describe_networks(model: Model) -> str:
    architecture, count = model.architecture, len(model.networks)
    sizes = "-".join(map(str, architecture.sizes))
    if len(architecture.sizes) == 2:
        return f"linear, {sizes}"
    kinds = dict.fromkeys(each.name for each in architecture.activations)
    networks = "one network" if count == 1 else f"a committee of {count:,} networks"
    shortcut = " and a shortcut" * architecture.shortcut
    return f"{networks}, {sizes}, with {' and '.join(kinds)} units{shortcut}"


def describe_training(history: History) -> str:
    if history.stop_reason is None:
        return ""
    decay = f", with {history.decay}" if history.decay else ""
    steps = f"{history.n_iter:,} steps of {history.solver} on {history.device}"
    return f"{steps}{decay}; stopped by {history.stop_reason}"


def _relevance(relevance: np.ndarray, names: np.ndarray) -> str:
    order = [k for k in np.argsort(-relevance) if relevance[k] >= SHOWN_RELEVANCE]
    idle = len(relevance) - len(order)
    named = listed([f"{names[k]} {relevance[k]:.2g}" for k in order])
    return "; ".join(filter(None, [named, f"{idle:,} with next to none" * (idle > 0)]))


def _errors(model: Model, assessment: Assessment | None, names: np.ndarray) -> list[str]:
    if assessment is None or assessment.typical is None:
        return ["No rows were held out, so the errors on new rows are not known."]
    heading = f"On {assessment.n_held:,} held-out rows:"
    if assessment.worst is None:
        return [f"{heading} {np.nanmean(assessment.typical):.1%} wrong"]
    width = max(map(len, names[:MOST_LISTED]))
    rows = [
        f"  {name:<{width}}  RMSE {typical:<10.3g}worst {worst:.3g}"
        for name, typical, worst in zip(names, assessment.typical, assessment.worst, strict=True)
    ]
    more = len(rows) - MOST_LISTED
    return [heading, *rows[:MOST_LISTED], *[f"  and {more:,} more outputs"] * (more > 0)]
