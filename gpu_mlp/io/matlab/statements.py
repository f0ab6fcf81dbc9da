"""The text of a .m file, as statements and literal numbers."""

import re
from collections.abc import Iterator

import numpy as np

BLOCK_COMMENT = re.compile(r"^[ \t]*%\{[ \t]*$.*?(^[ \t]*%\}[ \t]*$|\Z)", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf|nan)", re.IGNORECASE)


def statements(text: str) -> Iterator[str]:
    """Each statement, without its comments, on one line. Within brackets a line ends a row."""
    code = re.sub(r"%.*", "", BLOCK_COMMENT.sub("", text))
    code = re.sub(r"\.\.\..*\n", " ", code) + "\n"
    start = depth = 0
    for mark in re.finditer(r"[][(){};,\n]", code):
        depth += (mark[0] in "[({") - (mark[0] in "])}")
        if depth == 0 and mark[0] in ";,\n":
            if statement := code[start : mark.start()].strip():
                yield " ".join(statement.replace("\n", ";").split())
            start = mark.end()
    if depth:
        raise ValueError("A bracket is never closed, so the file may be truncated.")


def literal(expression: str) -> np.ndarray | None:
    """A number or a bracketed matrix of numbers, in two dimensions; or None for anything else."""
    match = re.fullmatch(r"\[(.*)\]|(\S+)", expression)
    if not match:
        return None
    inside = match[2] or match[1]
    rows = [cells for row in inside.split(";") if (cells := row.replace(",", " ").split())]
    if len(set(map(len, rows))) > 1 or not all(NUMBER.fullmatch(x) for row in rows for x in row):
        return None
    return np.array(rows, np.float64, ndmin=2)
