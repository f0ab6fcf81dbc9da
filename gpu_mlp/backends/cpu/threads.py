"""The threads that kernels run on.

BLAS is held to one thread while we work, since its pool would fight with ours, and its results vary
with its size. We take as many threads as it was allowed, so `threadpoolctl`, joblib and
`OMP_NUM_THREADS` limit us too. Numba's own pools abort after a fork, or when two threads use them.
"""

import atexit
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpu_mlp.backends.cpu.allowance import allowed_threads, libraries
from gpu_mlp.backends.cpu.team import CLOSED, new_board, serve

WORTH_A_THREAD = 2e5  # Multiply-adds. Handing a job over costs about a tenth of this.
CALL_WORK = 5e9  # For each thread, in one compiled call, during which Ctrl-C must wait.


def _limit(library: Any, count: int) -> None:
    """threadpoolctl gives OpenBLAS to the first thread that limits it, and ignores the others."""
    release = getattr(library, "clear_controlling_thread", lambda force: None)
    release(force=True)
    library.set_num_threads(count)
    release(force=True)


class Threads:
    """The helpers of `team`, shared by all fits in the process."""

    def __init__(self) -> None:
        self.count = 1
        self._borrowed: list[tuple[Any, int]] = []
        self._start()
        atexit.register(self._close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        self.board = new_board()
        self._helpers: list[threading.Thread] = []
        self._alarms: list[threading.Event] = []
        self._lock = threading.Lock()
        self._n_users = 0
        self._restore_blas()

    def _restore_blas(self) -> None:
        while self._borrowed:
            _limit(*self._borrowed.pop())

    @contextmanager
    def borrowed_from_blas(self) -> Iterator[None]:
        """Nestable, and safe from several threads: the last one out restores BLAS."""
        with self._lock:
            if self._n_users == 0:
                allowed = [(library, library.get_num_threads()) for library in libraries("blas")]
                self.count = allowed_threads([count for _, count in allowed])
                self._hire()
                self._borrowed = [(library, count) for library, count in allowed if count > 1]
                for library, _ in self._borrowed:
                    _limit(library, 1)
            self._n_users += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_users -= 1
                if self._n_users == 0:
                    self._restore_blas()

    def for_work(self, multiply_adds: float) -> int:
        """How many threads this much work repays. Those helpers are woken."""
        if multiply_adds < 2 * WORTH_A_THREAD:
            return 1
        n_threads = min(self.count, int(multiply_adds / WORTH_A_THREAD))
        for alarm in self._alarms[: n_threads - 1]:
            if not alarm.is_set():
                alarm.set()
        return n_threads

    def calls(
        self, networks: np.ndarray, work: float, most_pieces: int
    ) -> list[tuple[np.ndarray, int, int]]:
        """Cut each network's `work` into calls short enough for Ctrl-C to be answered between.

        Each is a group of networks, and which of how many pieces of their work.
        """
        most = CALL_WORK * self.count
        if len(networks) * work <= most:
            return [(networks, 0, 1)] if len(networks) else []
        group_size = max(int(most // work), min(len(networks), self.count))  # Work for all.
        n_pieces = min(math.ceil(group_size * work / most), most_pieces)
        groups = (networks[k : k + group_size] for k in range(0, len(networks), group_size))
        return [(group, piece, n_pieces) for group in groups for piece in range(n_pieces)]

    def _hire(self) -> None:
        while len(self._helpers) < self.count - 1:
            serve(self.board, -1)  # Compile it here, where an error is seen.
            alarm, worker = threading.Event(), len(self._helpers) + 1
            helper = threading.Thread(target=self._help, args=(alarm, worker), daemon=True)
            helper.start()
            self._helpers.append(helper)
            self._alarms.append(alarm)

    def _help(self, alarm: threading.Event, worker: int) -> None:
        while alarm.wait():
            alarm.clear()  # First, or a call that came just as the helper gave up would be lost.
            if self.board[CLOSED]:
                return
            serve(self.board, worker)

    def _close(self) -> None:
        """Helpers must be out of compiled code before the interpreter frees it."""
        self.board[CLOSED] = 1
        for alarm, helper in zip(self._alarms, self._helpers, strict=True):
            alarm.set()
            helper.join()


THREADS = Threads()
