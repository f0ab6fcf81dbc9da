"""The report's sections. All that comes from the user's table is escaped where it enters."""

from collections.abc import Iterable, Sequence
from functools import partial
from html import escape
from importlib.resources import files
from string import Template

import numpy as np
import pandas as pd

from gpu_mlp.cli.examples import Examples
from gpu_mlp.cli.notes import counted
from gpu_mlp.cli.report.held_out import LEVEL, HeldOut, hold_out
from gpu_mlp.cli.report.pictures import (
    MOST_CATEGORIES,
    MOST_POINTS,
    draw_residuals,
    draw_slice,
    image,
    slice_through,
)
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.io.foreign import Estimator
from gpu_mlp.plot.regression import TWO_DEVIATIONS, draw_parity, is_logarithmic, residuals_of

MOST_SLICES = 100  # In all. Past that, only the most relevant inputs get pictures.
MOST_CLASSES = 30


def report(model: Estimator, examples: Examples, source: str, summary: str) -> str:
    is_sound = ~np.isin(np.arange(len(examples.inputs)), model.discounted_rows_)
    examples = examples[np.flatnonzero(is_sound)]
    held = hold_out(model, examples)
    relevance = pd.Series(model.input_relevance_, examples.inputs.columns)
    relevance = relevance.sort_values(ascending=False, kind="stable")
    sections = [
        f"<h2>The model</h2><pre>{escape(summary)}</pre>",
        _method(held),
        _confusion(held) if examples.has_classes else _errors(held),
        _relevance(relevance),
    ]
    if isinstance(model, MLPRegressor):
        varying = [name for name in relevance.index if examples.inputs[name].nunique() > 1]
        shown = varying[: max(MOST_SLICES // model.n_outputs_, 1)]
        if len(shown) < len(varying):
            sections.append(f"<p>The pictures show the {len(shown)} most relevant inputs.</p>")
        for output in range(model.n_outputs_):
            sections += [
                _agreement(model, held, shown, output),
                _slices(model, examples, shown, output),
            ]
    title = f"{', '.join(examples.targets)}, from {source}"
    page = Template(files(__package__).joinpath("page.html").read_text("utf-8"))
    return page.substitute(title=escape(title), body="\n".join(sections))


def _method(held: HeldOut) -> str:
    some = "each" if held.n_fits == held.n_folds else held.n_fits
    return (
        f"<h2>Errors on held-out rows</h2><p>The table was cut into {held.n_folds} folds, and the "
        f"whole fit was repeated without {some} of them in turn. "
        f"That gave predictions for {counted(len(held.predicted), 'row')} by models that never saw "
        "them, not even to choose a network. The summary's figures come from the saved fit's own "
        "checks, and so differ somewhat.</p>"
    )


def _errors(held: HeldOut) -> str:
    rows = []
    for output, (name, column) in enumerate(held.examples.targets.items()):
        measured = column.to_numpy()
        errors = abs(column - held.predicted[:, output]).dropna()
        if errors.empty:
            continue
        is_inside = (held.low[:, output] <= measured) & (measured <= held.high[:, output])
        sizes = np.sqrt(np.mean(errors**2)), errors.median(), errors.max(), column.std(ddof=0)
        coverage = f"{is_inside.sum() / len(errors):.0%}"
        rows.append([name, *map(_rounded, sizes), errors.idxmax(), coverage])
    heads = "Target", "RMSE", "Median error", "Worst error", "RMSE of the mean", "Worst row"
    return _table([*heads, f"Inside the {LEVEL:.0%} interval"], rows)


def _confusion(held: HeldOut) -> str:
    measured, predicted = held.examples.y.to_numpy(), held.predicted[:, 0]
    commonest = held.examples.y.value_counts(normalize=True).max()
    verdict = (
        f"<p>{np.mean(measured != predicted):.1%} are wrong, where the commonest class would be "
        f"wrong for {1 - commonest:.1%}.</p>"
    )
    counts = pd.crosstab(measured, predicted)
    if len(counts) > MOST_CLASSES:
        return verdict
    heads = ["True class", *(f"Taken for {each}" for each in counts.columns)]
    return verdict + _table(heads, counts.itertuples())


def _relevance(relevance: pd.Series) -> str:
    rows = "".join(
        f'<tr><td>{escape(str(name))}</td><td>{value:.2g}</td><td class="bar">'
        f'<div style="width: {value / (relevance.max() or 1):.1%}"></div></td></tr>'
        for name, value in relevance.items()
    )
    return (
        "<h2>Relevance</h2><p>The typical change of the scaled output, for one standard deviation "
        f"of each input.</p><table>{rows}</table>"
    )


def _agreement(model: MLPRegressor, held: HeldOut, inputs: list[str], output: int) -> str:
    name, targets = held.examples.targets.columns[output], held.examples.targets.iloc[:, output]
    if not len(rows := np.flatnonzero(targets.notna())):
        return ""
    rows = np.random.default_rng(0).permutation(rows)[:MOST_POINTS]
    measured, predicted = targets.to_numpy()[rows], held.predicted[rows, output]
    logged = is_logarithmic(model, output, np.append(measured, predicted))
    residuals, label = residuals_of(measured, predicted, logged)
    parity = partial(draw_parity, measured=measured, predicted=predicted, name=name, logged=logged)
    pictures = [image(f"Predicted against measured {name}", parity)]
    for along in (
        pd.Series(predicted, name=f"Predicted {name}"),
        *(held.examples.inputs[each].iloc[rows] for each in inputs),
    ):
        draw = partial(draw_residuals, along=along, residuals=residuals, label=label)
        pictures.append(image(f"Residuals against {along.name}", draw))
    text = "A trend or a bend in the residuals is something that the model has missed."
    return _gallery(f"Held-out predictions of {name}", text, pictures)


def _slices(model: MLPRegressor, examples: Examples, inputs: list[str], output: int) -> str:
    if not inputs:
        return ""
    target = examples.targets.columns[output]
    slices = {name: slice_through(examples.inputs, name) for name in inputs}
    interval = model.predict_interval(pd.concat(slices.values()), TWO_DEVIATIONS)
    ends = np.reshape(interval, (-1, model.n_outputs_))[:, output]
    limits = np.array([ends.min(), ends.max()])
    pictures = [
        image(
            f"{target} along {name}",
            partial(draw_slice, model=model, rows=rows, name=name, output=output, limits=limits),
        )
        for name, rows in slices.items()
    ]
    text = (
        "Each input varies by itself, with the others at their medians or commonest categories. "
        "The pale band holds 95% of new readings, and the darker one the curve itself."
    )
    if any(examples.inputs[inputs].select_dtypes("category").nunique() > MOST_CATEGORIES):
        text += f" A column shows only its {MOST_CATEGORIES} commonest categories."
    return _gallery(f"Slices of {target}", text, pictures)


def _gallery(heading: str, text: str, pictures: list[str]) -> str:
    return f'<h2>{escape(heading)}</h2><p>{text}</p><div class="gallery">{"".join(pictures)}</div>'


def _table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{line('th', heads)}{''.join(line('td', row) for row in rows)}</table>"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= value < 1e9 else f"{value:.3g}"
