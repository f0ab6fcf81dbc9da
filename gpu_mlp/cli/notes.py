"""What a command says beside its result."""

import sys
from collections.abc import Iterable

from gpu_mlp.checks import listed


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def say(text: str) -> None:
    """Print, whatever letters the output's encoding lacks, as that of a pipe on Windows may."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def quoted(items: Iterable[object]) -> str:
    return listed(map(repr, items))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
