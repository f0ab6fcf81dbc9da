"""A fit's progress on disk, from which the same call carries on after a crash.

A fit runs the training loop one or more times, always in the same order. The file has a snapshot of
each run so far. On a second attempt the finished runs end at once, and the last one carries on.
"""

import errno
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpu_mlp import storage
from gpu_mlp.checks import check_number
from gpu_mlp.files import remove_file

Snapshot = dict[str, Any]
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


class Checkpoints:
    """Writes to `path` at most every `interval` seconds. A failure warns, and the fit goes on."""

    def __init__(self, path: storage.FilePath, interval: float) -> None:
        check_number("checkpoint_interval", interval)
        self.path, self._interval = Path(path), interval
        self._content: dict[str, Any] = {"notes": {}, "runs": []}
        if resuming := self.path.exists():
            self._content = storage.read(path, "checkpoint", {}, {})
        self._n_finished, self._failing = 0, False
        self._write(path_is_untried=not resuming)

    def recall(self, name: str, value: Any) -> Any:
        """The value that the first attempt had."""
        return self._content["notes"].setdefault(name, value)

    def earlier_run(self) -> Snapshot | None:
        """How far the run that is starting got in an earlier attempt."""
        runs = self._content["runs"]
        return runs[self._n_finished] if self._n_finished < len(runs) else None

    def note(self, snapshot: Callable[[], Snapshot], *, finished: bool) -> None:
        due = time.monotonic() - self._written >= self._interval
        if due or finished:
            self._content["runs"][self._n_finished : self._n_finished + 1] = [snapshot()]
            self._n_finished += finished
        if due:
            self._write()

    def mismatch(self) -> ValueError:
        return ValueError(
            f"{self.path} is the checkpoint of a fit with other data or settings. Restore those to "
            "resume it, or delete it, or choose another path."
        )

    def remove(self) -> None:
        try:
            remove_file(self.path)
        except OSError as error:
            warnings.warn(
                f"The fit has ended, but its checkpoint could not be removed ({error}). "
                "Delete it before another fit uses that path.",
                RuntimeWarning,
                stacklevel=2,
            )

    def _write(self, *, path_is_untried: bool = False) -> None:
        try:
            storage.write(self.path, "checkpoint", self._content)
            self._failing = False
        except OSError as error:
            if path_is_untried and error.errno not in DISK_FULL:
                raise  # A mistaken path is best heard of now, while no work can be lost.
            if not self._failing:
                warnings.warn(
                    f"The checkpoint could not be written ({error}). The fit goes on and keeps "
                    "trying, but until that is mended a crash would lose its progress from here.",
                    RuntimeWarning,
                    stacklevel=2,
                )
            self._failing = True
        self._written = time.monotonic()


@contextmanager
def checkpointing(checkpoint: Any, interval: float) -> Iterator[Checkpoints | None]:
    """Open a path, and remove the file if the fit ends well. Anything else passes through."""
    if checkpoint is None or isinstance(checkpoint, Checkpoints):
        yield checkpoint
        return
    checkpoints = Checkpoints(checkpoint, interval)
    yield checkpoints
    checkpoints.remove()
