"""A fit's progress on disk, from which the same call carries on after a crash.

A fit runs the training loop one or more times, always in the same order. The file has a snapshot of
each run so far. On a second attempt the finished runs end at once, and the last one carries on.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpu_mlp import storage
from gpu_mlp.checks import check_number

Snapshot = dict[str, Any]


class Checkpoints:
    """Writes to `path` at most every `interval` seconds."""

    def __init__(self, path: storage.Source, interval: float) -> None:
        check_number("checkpoint_interval", interval)
        self.path, self._interval = Path(path), interval
        self._content: dict[str, Any] = {"notes": {}, "runs": []}
        if self.path.exists():
            self._content = storage.read(path, "checkpoint", {})
        self._n_finished = 0
        self._write()  # A path that cannot be written must fail now, not an hour in.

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

    def _write(self) -> None:
        storage.write(self.path, "checkpoint", self._content)
        self._written = time.monotonic()


@contextmanager
def checkpointing(checkpoint: Any, interval: float) -> Iterator[Checkpoints | None]:
    """Open a path, and remove the file if the fit ends well. Anything else passes through."""
    if checkpoint is None or isinstance(checkpoint, Checkpoints):
        yield checkpoint
        return
    checkpoints = Checkpoints(checkpoint, interval)
    yield checkpoints
    checkpoints.path.unlink(missing_ok=True)
