"""The commands and their flags."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

from gpu_mlp.cli.devices import check_devices
from gpu_mlp.cli.export import export
from gpu_mlp.cli.fit import fit
from gpu_mlp.cli.predict import predict

TABLE = "a .csv or other text file, an .xlsx workbook, or a .parquet file"
MODEL = "a saved model, or a MATLAB network's .mat or .m file"


def parser() -> ArgumentParser:
    top = ArgumentParser(
        "gpu-mlp",
        description="Fit a neural network to a table, predict with it, and export it. "
        "With no command, list the devices and check each GPU.",
    )
    top.set_defaults(run=lambda _: check_devices())
    commands = top.add_subparsers(title="commands")
    for run, add_flags, operands, summary in (
        (fit, _add_fit_flags, "table", "fit a model to a table, and save it"),
        (predict, _add_predict_flags, "model table", "add a model's predictions to a table"),
        (export, _add_export_flags, "model --to {c,onnx}", "write a model as C or ONNX"),
    ):
        # The files come first, since a flag that takes several names would take them too.
        usage = f"%(prog)s {operands} [options]"
        command = commands.add_parser(
            run.__name__, usage=usage, help=summary, description=run.__doc__
        )
        command.set_defaults(run=run)
        add_flags(command)
    return top


def _add_fit_flags(command: ArgumentParser) -> None:
    command.add_argument("table", type=Path, help=TABLE)
    command.add_argument(
        "-o", "--output", type=Path, metavar="FILE",
        help="the model's file (default: the table's name, as .npz in this folder)",
    )  # fmt: skip
    command.add_argument("--report", type=Path, metavar="FILE", help="also write an HTML report")

    columns = command.add_argument_group("columns")
    for flag, meaning in {
        "--target": "what to predict (default: the last column)",
        "--inputs": "what to predict it from (default: all other columns)",
        "--ignore": "columns to leave out",
        "--categorical": "columns whose numbers are only labels",
    }.items():
        columns.add_argument(
            flag, nargs="+", action="extend", default=[], metavar="NAME", help=meaning
        )
    columns.add_argument(
        "--groups", metavar="NAME", help="rows that agree in this column are held out together"
    )

    model = command.add_argument_group("the model")
    model.add_argument(
        "--hidden", nargs="+", type=int, metavar="UNITS",
        help="the size of each hidden layer (default: chosen on held-out rows)",
    )  # fmt: skip
    model.add_argument(
        "--keep-wild", action="store_true", help="keep rows with values far from all the others"
    )
    model.add_argument("--max-time", type=float, metavar="SECONDS", help="a limit for each fit")
    model.add_argument("--seed", type=int, default=0, help="(default: 0)")
    model.add_argument("--device", default="auto", help="cpu, cuda or cuda:N (default: auto)")
    _add_layout_flags(command)


def _add_predict_flags(command: ArgumentParser) -> None:
    command.add_argument("model", type=Path, help=MODEL)
    command.add_argument("table", type=Path, help=TABLE)
    command.add_argument(
        "-o", "--output", type=Path, metavar="FILE",
        help="a .csv, .xlsx or .parquet file (default: print the table)",
    )  # fmt: skip
    command.add_argument(
        "--level", type=float, default=0.95,
        help="the chance that an interval holds a new reading (default: 0.95)",
    )  # fmt: skip
    _add_layout_flags(command)


def _add_export_flags(command: ArgumentParser) -> None:
    command.add_argument("model", type=Path, help=MODEL)
    command.add_argument("--to", choices=("c", "onnx"), required=True)
    command.add_argument(
        "-o", "--output", type=Path, metavar="PATH",
        help="the folder for C, or the ONNX file (default: in this folder)",
    )  # fmt: skip
    command.add_argument("--name", help="for C: the files' name, and the prefix (default: model)")
    command.add_argument("--dtype", choices=("float64", "float32"), help="for C (default: float64)")


def _add_layout_flags(command: ArgumentParser) -> None:
    layout = command.add_argument_group("reading the table")
    layout.add_argument("--sheet", metavar="NAME", help="where a workbook has several")
    layout.add_argument(
        "--header-row", type=int, metavar="N", help="the row with the names, counted from 1"
    )
    layout.add_argument(
        "--separator", type=_separator, metavar="MARK", help="one character, or tab or space"
    )
    layout.add_argument(
        "--decimal", choices=("point", "comma"), help="settles whether 1,234 is near 1 or 1000"
    )
    layout.add_argument("--encoding", default="utf-8", help="(default: utf-8)")


def _separator(text: str) -> str:
    mark = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(mark) != 1 or mark in '"\r\n':
        raise ArgumentTypeError(f"{text!r} is not one character, tab or space")
    return mark
