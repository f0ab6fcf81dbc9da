"""The emulated GPU: its card, its order of execution, its memory, and counts of its work."""

import ctypes
import mmap
from collections import Counter

import numpy as np

from tests.emulator.cards import USUAL

GUARD_BYTES = 64 * mmap.PAGESIZE
LIBC = ctypes.CDLL(None)


class Machine:
    def __init__(self):
        self.card = USUAL
        self.managed = False  # Whether CuPy allocates managed memory, as under cudf.pandas.
        self.reversed = False  # The order of blocks, warps and lanes, and which end is guarded.
        self.counts = Counter()
        self.captured = None  # The launches of a graph being captured.
        self.stream = None  # The current one, unless that is the default.
        self.n_activations = 0  # With none, CuPy works on GPU 0, wherever the arrays are.

    def note(self, event, amount=1):
        """Count something that CUDA does not allow in a graph."""
        if self.captured is not None:
            raise RuntimeError(f"{event} during stream capture")
        self.counts[event] += amount

    def enqueue(self, work):
        """Run a kernel, or keep it for the graph that is being captured."""

        def launch():
            self.counts["launches"] += 1
            work()

        if self.captured is not None:
            return self.captured.append(launch)
        self.counts["launches outside a graph"] += 1
        launch()

    def allocate(self, shape, dtype):
        """An array full of NaN, with one end against pages that fault."""
        self.note("allocations")
        if not self.n_activations:
            self.note("allocations with no device chosen")
        n_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
        span = (n_bytes // mmap.PAGESIZE + 1) * mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, span + 2 * GUARD_BYTES), np.uint8)
        pages[GUARD_BYTES:-GUARD_BYTES] = 0xFF
        for guard in (pages[:GUARD_BYTES], pages[-GUARD_BYTES:]):
            if LIBC.mprotect(ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(GUARD_BYTES), 0):
                raise OSError("mprotect failed")
        start = GUARD_BYTES + (0 if self.reversed else (span - n_bytes) // 16 * 16)
        return pages[start : start + n_bytes].view(dtype).reshape(shape)


MACHINE = Machine()
