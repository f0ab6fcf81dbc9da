"""The threads that kernels run on.

BLAS is held to one thread while we work, since its pool would fight with ours, and its results vary
with its size. We take as many threads as it was allowed, so `threadpoolctl`, joblib and
`OMP_NUM_THREADS` limit us too. Numba's own pools abort after a fork, or when two threads use them.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

WORTH_A_THREAD = 4e6  # Multiply-adds. Waking a thread costs about a tenth of this.


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _let_other_threads_set_limits() -> None:
    """Once a thread sets a limit, threadpoolctl ignores the others until it leaves a `with`."""
    with _blas().limit():
        pass


class Threads:
    """A pool, shared by all fits in the process."""

    def __init__(self) -> None:
        self.count = 1
        self._blas_limit: Any = None
        self._start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        self._pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="gpu_mlp")
        self._lock = threading.Lock()
        self._n_users = 0
        self._restore_blas()

    def _restore_blas(self) -> None:
        if self._blas_limit is not None:
            self._blas_limit.restore_original_limits()
            self._blas_limit = None
            _let_other_threads_set_limits()

    @contextmanager
    def borrowed_from_blas(self) -> Iterator[None]:
        """Nestable, and safe from several threads: the last one out restores BLAS."""
        with self._lock:
            if self._n_users == 0:
                allowed = (library.num_threads for library in _blas().lib_controllers)
                self.count = min(allowed, default=os.cpu_count() or 1)
                self._blas_limit = _blas().limit(limits=1)
                _let_other_threads_set_limits()
            self._n_users += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_users -= 1
                if self._n_users == 0:
                    self._restore_blas()

    def for_work(self, multiply_adds: float) -> int:
        """How many threads this much work repays."""
        return max(1, min(self.count, int(multiply_adds / WORTH_A_THREAD)))

    def run(self, task: Callable[[int, int], None], n_tasks: int, n_threads: int) -> None:
        """Call task(index, worker) for each index, from workers numbered below `n_threads`."""
        indices = iter(range(n_tasks))

        def work(worker: int) -> None:
            for index in indices:
                task(index, worker)

        helpers = [self._pool.submit(work, worker) for worker in range(1, min(n_threads, n_tasks))]
        if not helpers:
            return work(0)
        try:
            work(0)
        finally:
            list(indices)  # After an error or Ctrl-C, leave the helpers nothing more to start.
            wait(helpers)
        for helper in helpers:
            helper.result()


THREADS = Threads()
