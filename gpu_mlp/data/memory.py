"""Refusing work that cannot fit, before any of it is allocated."""

from gpu_mlp.backends.protocol import Backend

MOST_TAPE_BYTES = 2**30  # Longer blocks of rows are no faster.


def available_bytes(backend: Backend, memory_limit: int | None) -> int:
    free = backend.free_bytes()
    return free if memory_limit is None else min(free, int(memory_limit))


def tape_budget(available: int) -> int:
    """Bytes for one sweeper's tapes, of which a fit has three.

    It is a power of two, so that small changes in free memory do not change how sums are rounded.
    """
    return min(MOST_TAPE_BYTES, 2 ** (available // 8).bit_length() // 2)


def require_memory(needed: int, available: int, backend: Backend, what: str, way_out: str) -> None:
    if needed > available:
        raise MemoryError(
            f"{what} needs {_in_words(needed)}, but {_in_words(available)} are available "
            f"on {backend.name}. {way_out}"
        )


def _in_words(n_bytes: int) -> str:
    return f"{n_bytes / 2**30:,.1f} GiB" if n_bytes >= 2**30 else f"{n_bytes / 2**20:,.1f} MiB"
