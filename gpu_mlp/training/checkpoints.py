"""A fit's progress on disk, from which the same call carries on after a crash.

A fit runs the training loop one or more times, always in the same order. The file has a snapshot of
each run so far. On a second attempt the finished runs end at once, and the last one carries on.
Beside them is the model so far, for `load`.

The snapshots of format 1 are of other runs than today's, so only their weights are of use. Such a
file is left as it is, and the new attempt's progress goes beside it.
"""

import errno
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from gpu_mlp import storage
from gpu_mlp.checks import check_number, warn
from gpu_mlp.files import remove_file
from gpu_mlp.network.network import Network

Snapshot = dict[str, Any]
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


class Checkpoints:
    """Writes to `path` at most every `interval` seconds. A failure warns, and the fit goes on."""

    def __init__(self, path: storage.FilePath, interval: float) -> None:
        check_number("checkpoint_interval", interval)
        self.path = self._given_path = Path(path)
        self._interval = interval
        self._content: dict[str, Any] = {"notes": {}, "runs": []}
        self._n_finished, self._failing = 0, False
        self._old_weights: list[np.ndarray] = []
        if self.path.exists() and storage.read_version(path, "checkpoint") == 1:
            old = storage.read(path, "checkpoint", {}, {1: {"SolverState": lambda *_: None}})
            self._content["notes"] = old["notes"]
            self._old_weights = [run["best_weights"] for run in old["runs"]]
            self.path = self.path.with_name(f"{self.path.name}.new")
        if self.path.exists():
            self._content = storage.read(self.path, "checkpoint", {})
            self._written = time.monotonic()
        else:
            self._write(None, path_is_untried=True)

    @property
    def has_old_weights(self) -> bool:
        return bool(self._old_weights)

    def hand_down(self, networks: Sequence[Network], *, required: bool = True) -> bool:
        """Give the networks the last weights of a format-1 file, and say whether there were any."""
        suitable = [each for each in self._old_weights if each.shape[1] == networks[0].n_weights]
        if not suitable:
            if self._old_weights and required:
                if not self._content["runs"]:
                    self.remove()  # The empty file that tried the path.
                raise self.mismatch()
            return False
        for network, weights in zip(networks, cycle(suitable[-1])):
            network.weights = weights
        warn(
            f"{self._given_path} is from an earlier gpu_mlp, so the fit starts again from its "
            "weights, and leaves it as it is. Delete it once the fit has ended.",
        )
        return True

    def recall(self, name: str, value: Any) -> Any:
        """The value that the first attempt had."""
        return self._content["notes"].setdefault(name, value)

    def earlier_run(self) -> Snapshot | None:
        """How far the run that is starting got in an earlier attempt."""
        runs = self._content["runs"]
        return runs[self._n_finished] if self._n_finished < len(runs) else None

    def note(
        self, snapshot: Callable[[], Snapshot], model: Callable[[], object], *, finished: bool
    ) -> None:
        due = time.monotonic() - self._written >= self._interval
        if due or finished:
            self._content["runs"][self._n_finished : self._n_finished + 1] = [snapshot()]
            self._n_finished += finished
        if due:
            so_far = model()  # A user's own subclass of an estimator cannot be stored.
            self._write(so_far if storage.can_store(so_far) else None)

    def mismatch(self) -> ValueError:
        return ValueError(
            f"{self._given_path} is the checkpoint of a fit with other data or settings. Restore "
            "those to resume it, or delete it, or choose another path."
        )

    def remove(self) -> None:
        try:
            remove_file(self.path)
        except OSError as error:
            warn(
                f"The fit has ended, but its checkpoint could not be removed ({error}). "
                "Delete it before another fit uses that path.",
                RuntimeWarning,
            )

    def _write(self, model: object, *, path_is_untried: bool = False) -> None:
        try:
            storage.write(self.path, "checkpoint", self._content, model)
            self._failing = False
        except OSError as error:
            if path_is_untried and error.errno not in DISK_FULL:
                raise  # A mistaken path is best heard of now, while no work can be lost.
            if not self._failing:
                warn(
                    f"The checkpoint could not be written ({error}). The fit goes on and keeps "
                    "trying, but until that is mended a crash would lose its progress from here.",
                    RuntimeWarning,
                )
            self._failing = True
        self._written = time.monotonic()


@contextmanager
def checkpointing(path: storage.FilePath | None, interval: float) -> Iterator[Checkpoints | None]:
    """Open a path, and remove the file if the fit ends well."""
    if path is None:
        yield None
        return
    checkpoints = Checkpoints(path, interval)
    yield checkpoints
    checkpoints.remove()
