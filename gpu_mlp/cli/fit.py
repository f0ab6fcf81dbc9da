"""`gpu-mlp fit`."""

import warnings
from argparse import Namespace
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from gpu_mlp.cli.examples import Examples, choose_examples
from gpu_mlp.cli.notes import counted, note, quoted, say
from gpu_mlp.cli.paths import check_outputs, require_suffix
from gpu_mlp.cli.table import read_table
from gpu_mlp.estimators.classifier import MLPClassifier
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.files import write_files
from gpu_mlp.fitting.wild_values import WildValueWarning
from gpu_mlp.io.foreign import Estimator
from gpu_mlp.model.summary import summary


def fit(options: Namespace) -> None:
    """Fit a model to a table, print its summary, and save it. A target of text gives classes."""
    output = options.output or Path(f"{options.table.stem}.npz")
    check_outputs([options.table], [output, *filter(None, [options.report])])
    require_suffix("--output", output, ".npz")
    if options.report:
        require_suffix("--report", options.report, ".html", ".htm")
        # Now, so that a missing Matplotlib costs no fit.
        page = import_module("gpu_mlp.cli.report.page")
    examples = choose_examples(read_table(options), options)
    rows = counted(len(examples.inputs), "row")
    say(f"Predicting {quoted(examples.targets)} from {quoted(examples.inputs)}, on {rows}.")

    model = _estimator(examples, options)
    with warnings.catch_warnings(action="ignore", category=WildValueWarning):
        model.fit(examples.inputs, examples.y, groups=examples.groups)
    if len(model.discounted_rows_):
        note("Some rows have values far from all the others. If those are true, pass --keep-wild.")
    model.save(output)
    say(f"{(described := _summary(model, examples))}\nSaved {output}")
    if options.report:
        html = page.report(model, examples, options.table.name, described)
        write_files({options.report: html.encode()})
        say(f"Saved {options.report}")


def _estimator(examples: Examples, options: Namespace) -> Estimator:
    return (MLPClassifier if examples.has_classes else MLPRegressor)(
        tuple(options.hidden) if options.hidden else "auto",
        allow_missing=bool(examples.targets.isna().any(axis=None)),
        wild_values="keep" if options.keep_wild else "discount",
        max_time=options.max_time,
        device=options.device,
        random_state=options.seed,
    )


def _summary(model: Estimator, examples: Examples) -> str:
    """With rows numbered as in the file."""
    fitted, rows = model._fitted, examples.inputs.index[model.discounted_rows_]
    return summary(fitted._replace(history=replace(fitted.history, discounted_rows=tuple(rows))))
