"""Numbers, text and tables, as C writes them."""

import re
import textwrap
from collections.abc import Iterable

import numpy as np

C_TYPES = {
    "float64": "double", "float32": "float",
    # The exact-width types are missing on processors whose byte has 16 bits.
    "uint8": "uint_least8_t", "uint16": "uint_least16_t", "uint32": "uint_least32_t",
}  # fmt: skip

# All but printable ASCII; and what could end a string, begin a trigraph, or bound a comment.
UNSAFE_BYTE = re.compile(rb'[^ -~]|["\\?]|(?<=/)\*|\*(?=/)')


def float_suffix(dtype: np.dtype) -> str:
    """What a literal, or the name of a function in libm, ends with."""
    return "f" if dtype == np.float32 else ""


def number(value: np.generic) -> str:
    """The shortest literal that reads back as the same value, in the same type."""
    return f"{value!s}{float_suffix(value.dtype)}"


def string(text: str) -> str:
    """An ASCII literal of the text's UTF-8. It is safe inside a comment too."""
    escaped = UNSAFE_BYTE.sub(lambda match: b"\\%03o" % match[0][0], text.encode())
    return f'"{escaped.decode()}"'


def table(name: str, values: np.ndarray) -> str:
    """The definition of a constant array."""
    items = textwrap.fill(", ".join(map(number, values.ravel())), 96, break_on_hyphens=False)
    return f"const {C_TYPES[values.dtype.name]} {name}[{values.size}] = {block([items])};"


def block(statements: Iterable[str]) -> str:
    return "{\n" + textwrap.indent("\n".join(statements), "    ") + "\n}"


def loop(count: int | str, *statements: str, index: str = "i") -> str:
    body = statements[0] if len(statements) == 1 else block(statements)
    return f"for (size_t {index} = 0; {index} < {count}; {index}++) {body}"


def function(signature: str, statements: Iterable[str]) -> str:
    return f"{signature}\n{block(statements)}"
