"""What a command says beside its result."""

import sys
from collections.abc import Iterable

MOST_LISTED = 12


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def say(text: str) -> None:
    """Print, whatever letters the output's encoding lacks, as that of a pipe on Windows may."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def listed(items: Iterable[object]) -> str:
    texts = list(map(repr, items))
    more = len(texts) - MOST_LISTED
    return ", ".join(texts[:MOST_LISTED]) + f", and {more:,} more" * (more > 0)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
