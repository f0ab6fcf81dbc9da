"""Keeping every launch short, and the queue of launches too.

Windows resets a display's card after 2 s in one kernel, and Python answers Ctrl-C only between its
waits for the GPU. So long work goes in slices, by estimates that err on the slow side. A slice
changes no sum's order, so a wrong estimate costs only time.
"""

from collections.abc import Callable, Iterator

SLICE_SECONDS = 0.25
ACCESS_SECONDS = 1e-6  # Of a load that must wait for the store before it, or of a barrier.

# Multiply-adds per second on one multiprocessor. Slow float64 has two lanes, and is given a third
# of their peak. The rest is limited, on a T4, by the shuffles that replace the tensor cores.
SLOW_RATE, FAST_RATE = 1e9, 8e9


class Pacer:
    """Counts the estimated seconds of queued work, and waits before they pass `SLICE_SECONDS`."""

    def __init__(self, wait: Callable[[], None]) -> None:
        self._wait = wait
        self._queued = 0.0
        self._total = 0.0

    def slices(self, n_items: int, item_seconds: float) -> Iterator[tuple[int, int]]:
        """Ranges of items, each to be launched before the next is asked for."""
        length = max(int(SLICE_SECONDS / item_seconds) if item_seconds else n_items, 1)
        for first in range(0, n_items, length):
            end = min(first + length, n_items)
            self.admit((end - first) * item_seconds)
            yield first, end

    def admit(self, seconds: float) -> None:
        """Call it before queueing work."""
        if self._queued and self._queued + seconds > SLICE_SECONDS:
            self._wait()
            self.note_idle()
        self._queued += seconds
        self._total += seconds

    def note_idle(self) -> None:
        self._queued = 0.0

    def time_of(self, work: Callable[[], None]) -> float:
        """Do `work`, and return the estimated seconds of what it queued."""
        before = self._total
        work()
        return self._total - before
