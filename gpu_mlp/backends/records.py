"""Per-network scalars that live on the device, so that decisions need no round trip."""

from collections.abc import Sequence

import numpy as np

from gpu_mlp.backends.protocol import Array, Backend


class Records:
    """One dataclass of floats per network, held as a table of (n_fields, n_networks)."""

    def __init__(self, backend: Backend, records: Sequence[object]) -> None:
        self._backend = backend
        self._names = list(vars(records[0]))
        values = np.array([list(vars(record).values()) for record in records], np.float64)
        self.table = backend.xp.asarray(values.T.copy())

    def __getitem__(self, name: str) -> Array:
        """A view of one field, as scalars."""
        return self.table[self._names.index(name)]

    def span(self, first: str, last: str) -> Array:
        """A view of neighbouring fields, for `Backend.sum` to fill."""
        return self.table[self._names.index(first) : self._names.index(last) + 1]

    def download(self) -> dict[str, np.ndarray]:
        """Copy every field to the host, in one transfer."""
        return dict(zip(self._names, self._backend.download(self.table), strict=True))
