"""`gpu-mlp export`."""

from argparse import Namespace
from pathlib import Path
from typing import cast

from gpu_mlp.cli.notes import say
from gpu_mlp.cli.paths import check_outputs, open_model, require_suffix
from gpu_mlp.estimators.dynamic.base import DynamicRegressor
from gpu_mlp.io import to_c, to_onnx
from gpu_mlp.io.chain import Exportable


def export(options: Namespace) -> None:
    """Write a model, with its scaling and its categories, as C99 or as ONNX."""
    model = cast(Exportable, open_model(options.model))  # The exporters refuse anything else.
    if options.to == "c":
        name, dtype = options.name or "model", options.dtype or "float64"
        written = to_c(model, options.output or Path(), name, dtype=dtype)
        say(f"Saved {written.header} and {written.source}")
        say(
            f"The tables take {written.table_bytes:,} bytes, and a prediction "
            f"{written.stack_bytes:,} of stack. It rounds by up to about "
            f"{written.rounding_error.max():.1g}."
        )
        return
    if isinstance(model, DynamicRegressor):
        raise TypeError(f"{options.model} holds a model with delays, which only --to c can take.")
    if options.name or options.dtype:
        raise ValueError("--name and --dtype are for C. Leave them out for ONNX.")
    output = options.output or Path(f"{options.model.stem}.onnx")
    check_outputs([options.model], [output])
    require_suffix("--output", output, ".onnx")
    to_onnx(model, output)
    say(f"Saved {output}")
