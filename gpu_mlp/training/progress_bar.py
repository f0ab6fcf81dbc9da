"""One line of progress for a whole fit, however many runs of the loop it turns out to take."""

import multiprocessing
import shutil
import sys
import threading
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Self

import numpy as np
from tqdm import tqdm

from gpu_mlp.checks import check_choice

QUIET_SECONDS = 3.0  # Under "auto", a fit that ends sooner shows nothing.
FRAME_SECONDS = 0.1
WIDEST = 100  # Columns.
NO_STEPS = np.zeros(1)
FRAME = "{desc} |{bar}| {n}/{total} steps [{elapsed}{postfix}]"


class ProgressBar:
    """A context around a fit. The bar fills once for each run; the time is that of them all.

    Its last line gives `stop_reason`, which is the last run's unless the fit sets another.
    """

    def __init__(self, title: str, verbose: bool | str) -> None:
        if isinstance(verbose, str):
            check_choice("verbose", verbose, ("auto", True, False))
        self.stop_reason: str | None = None
        self._title, self._verbose, self._started = title, verbose, perf_counter()
        self._n_runs, self._n_iter, self._max_iter = 0, NO_STEPS, 0
        self._next_frame = self._started + (QUIET_SECONDS if verbose == "auto" else 0)
        self._print: Callable[[str], None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        if self._print is None:
            return
        if error is not None:
            self.stop_reason = "interrupted" if issubclass(error, KeyboardInterrupt) else "error"
        elapsed = tqdm.format_interval(perf_counter() - self._started)
        steps = f"{self._n_iter.max():.0f}/{self._max_iter} steps"
        self._print(f"{self._heading} {steps} [{elapsed}], stopped: {self.stop_reason}")
        print(file=sys.stderr, flush=True)

    def begin_run(self, max_iter: int) -> None:
        self._n_runs, self._n_iter, self._max_iter = self._n_runs + 1, NO_STEPS, max_iter

    def advance(self, n_iter: np.ndarray, losses: np.ndarray) -> None:
        """Take each network's count of steps and its loss, after a tick."""
        self._n_iter, now = n_iter, perf_counter()
        if now < self._next_frame:
            return
        if self._print is None and not self._is_wanted():
            self._next_frame = float("inf")
            return
        self._print = self._print or tqdm.status_printer(sys.stderr)
        self._next_frame = now + FRAME_SECONDS
        frame = tqdm.format_meter(
            int(n_iter.max()),
            self._max_iter,
            now - self._started,
            ncols=min(shutil.get_terminal_size().columns - 1, WIDEST),
            prefix=self._heading,
            ascii=" =",
            bar_format=FRAME,
            postfix=f"loss {losses.min():.3g}",
        )
        self._print(frame)

    def end_run(self, stop_reasons: Iterable[str]) -> None:
        self.stop_reason = ", ".join(dict.fromkeys(stop_reasons))

    @property
    def _heading(self) -> str:
        return f"{self._title}, run {self._n_runs}:" if self._n_runs > 1 else f"{self._title}:"

    def _is_wanted(self) -> bool:
        if sys.stderr is None:  # As under pythonw.
            return False
        return _is_watched() if self._verbose == "auto" else bool(self._verbose)


def _is_watched() -> bool:
    """Whether a person sees stderr. Parallel workers' bars would overwrite one another."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or multiprocessing.parent_process() is not None:
        return False
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel.")
    return in_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())
