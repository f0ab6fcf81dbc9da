"""Rows on the workers of a Dask cluster. Only this module imports Dask.

Every task is a pure function of stored rows, so Dask can redo whatever a lost worker held.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial, reduce
from itertools import accumulate, groupby, pairwise
from operator import add, call, itemgetter
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from distributed import Client, Future, KilledWorker, futures_of, get_client

from gpu_mlp.data.streaming.layout import Layout, Store, UserData, is_dask, on_host
from gpu_mlp.data.streaming.order import Order
from gpu_mlp.data.streaming.recipes import Pieces, Spans, divide

FAN_IN = 4  # Partial sums that one task adds up.


@contextmanager
def _explaining_lost_data() -> Iterator[None]:
    """Dask's own errors name only a task, which is one of ours."""
    try:
        yield
    except CancelledError as error:
        raise RuntimeError(
            "The Dask cluster has lost some of the data, and cannot compute it again: a worker "
            "that held scattered rows has gone, or the data was cancelled, or the cluster was "
            "restarted. Load the data again, best with a reader such as read_parquet or from_zarr, "
            "whose work Dask can repeat."
        ) from error
    except KilledWorker as error:
        raise RuntimeError(
            "The Dask cluster has lost some of the data: each worker that took it died, most "
            "often for lack of memory. Use smaller chunks, more workers, or more memory for each."
        ) from error


class Outline(NamedTuple):
    """What the client must know of a chunk."""

    n_rows: int
    empty: np.ndarray
    order: Order | None


class Chunks(NamedTuple):
    """A collection's chunks that have rows, in the workers' memory."""

    futures: list[Future]
    spans: Spans
    empty: np.ndarray
    order: Order | None  # Only a frame has one.

    @classmethod
    @_explaining_lost_data()
    def of(cls, client: Client, collection: UserData) -> "Chunks":
        futures = client.compute(row_chunks(collection))
        outlines = client.gather(client.map(_outline, futures, pure=False))
        kept = [k for k, outline in enumerate(outlines) if outline.n_rows]
        edges = accumulate((outlines[k].n_rows for k in kept), initial=0)
        return cls(
            [futures[k] for k in kept],
            [slice(*ends) for ends in pairwise(edges)],
            np.concatenate([outlines[k].empty for k in kept or [0]]),
            None if outlines[0].order is None else reduce(add, (each.order for each in outlines)),
        )

    @property
    def n_rows(self) -> int:
        return self.spans[-1].stop if self.spans else 0


class ClusterLayout(Layout):
    """Each thread of each worker has a share. The shares stay the same if a worker is lost."""

    def __init__(
        self,
        client: Client,
        shares: list[tuple[str, Spans]],
        inputs: Chunks,
        memory_limit: int | None,
    ) -> None:
        super().__init__(inputs.n_rows, memory_limit)
        self._order = inputs.order
        self._client, self._workers = client, [worker for worker, _ in shares]
        self.shares = [spans for _, spans in shares]

    def store(self, name: str, data: UserData) -> tuple[Store, np.ndarray]:
        if not is_dask(data):
            array = on_host(data)
            self.check_length(name, len(array) if array.ndim else 0)
            data = da.from_array(array, chunks=-1, name=False)
        chunks = Chunks.of(self._client, data)
        self.check_length(name, chunks.n_rows)
        if self._order and chunks.order and self._order.is_shuffle_of(chunks.order):
            raise ValueError(
                f"{name} has the inputs' index in another order, so its rows would be paired "
                "wrongly. Each is computed on its own, and a shuffle may differ from run to run: "
                "persist() the frame before taking its columns. To pair rows by position, pass "
                f"{name}.values."
            )
        return self.deal(chunks), chunks.empty

    @_explaining_lost_data()
    def deal(self, chunks: Chunks) -> Store:
        """Bring each share's rows to its worker, however they are chunked."""
        store = []
        for worker, spans in zip(self._workers, self.shares, strict=True):
            pieces = [
                self._client.submit(
                    partial(_piece, rows, chunks.spans[k].start, chunks.empty.dtype),
                    chunks.futures[k],
                    pure=False,
                )
                for k, rows in _overlaps(chunks.spans, spans)
            ]
            store.append(self._submit(worker, _gather_pieces, *pieces))
        return store

    @_explaining_lost_data()
    def run(self, job: Callable[..., object], stores: Sequence[Store]) -> Store:
        return [
            self._submit(worker, partial(job, spans), *held)
            for worker, spans, *held in zip(self._workers, self.shares, *stores, strict=True)
        ]

    @_explaining_lost_data()
    def combine[Result](self, results: Store, join: Callable[[Result, Result], Result]) -> Result:
        """Within each worker first, so that it sends one result; then up a fixed tree."""

        def joined(group: Sequence[tuple[str, Future]]) -> tuple[str, Future]:
            workers, futures = zip(*group, strict=True)
            if len(group) == 1:
                return group[0]
            return workers[0], self._submit(workers[0], partial(_join_all, join), *futures)

        placed = zip(self._workers, results, strict=True)
        level = [joined(list(group)) for _, group in groupby(placed, key=lambda each: each[0])]
        while len(level) > FAN_IN:
            level = [joined(level[k : k + FAN_IN]) for k in range(0, len(level), FAN_IN)]
        return reduce(join, self._client.gather([future for _, future in level]))

    def check_importable(self, what: str, code: Callable[..., object]) -> None:
        if code.__module__ == "__main__" or "<" in code.__qualname__:
            raise ValueError(
                f"Dask's workers compile {what} from its source, so they must be able to import "
                "it. Define it at the top level of a module."
            )

    def _submit(self, worker: str, function: Callable[..., object], *futures: Future) -> Future:
        return self._client.submit(
            function, *futures, workers=[worker], allow_other_workers=True, pure=False
        )


def lay_out(collection: UserData, memory_limit: int | None) -> tuple[Layout, Store, np.ndarray]:
    """A layout for a collection's rows, and what `Layout.store` would give for it.

    Persisted chunks stay where they are. Any others are shared out evenly.
    """
    try:
        client = get_client()
    except ValueError:
        raise RuntimeError(
            "Training on Dask data needs a running client. Start one first, with "
            "`client = distributed.Client()`, or pass the data's .compute()."
        ) from None
    if not client.nthreads():
        raise RuntimeError("The Dask cluster has no workers. Call client.wait_for_workers(1).")
    chunks, threads = Chunks.of(client, collection), dict(sorted(client.nthreads().items()))
    holders = _holders(client, chunks) if futures_of(collection) else {}
    if holders and holders.keys() <= threads.keys():
        shares = [
            (worker, share)
            for worker, spans in holders.items()
            for share in _split(spans, threads[worker])
        ]
    else:
        seats = [worker for worker, count in threads.items() for _ in range(count)]
        shares = list(zip(seats, _split([slice(0, chunks.n_rows)], len(seats)), strict=True))
    layout = ClusterLayout(client, [each for each in shares if each[1]], chunks, memory_limit)
    return layout, layout.deal(chunks), chunks.empty


@_explaining_lost_data()
def map_chunks(function: Callable[[Any, int], Any], collection: UserData) -> Any:
    """Lazy arrays of function(chunk, its first row), which gives an array or a tuple of them."""
    chunks = row_chunks(collection)
    lengths: Any = getattr(collection, "chunks", [[np.nan]])[0]
    if np.isnan(lengths).any():
        lengths = dask.compute(*map(dask.delayed(len), chunks))
    firsts = accumulate(lengths, initial=0)
    filled = [each for each in zip(chunks, firsts, lengths, strict=False) if each[2]]
    # One row shows the results' kind, and brings most mistakes to light at once.
    example = function(dask.delayed(_head)(filled[0][0] if filled else chunks[0]).compute(), 0)
    shared = dask.delayed(function, traverse=False)  # One task, so each worker fetches it once.
    results = [(dask.delayed(call)(shared, chunk, first), n) for chunk, first, n in filled]

    def assemble(like: np.ndarray, pick: Callable[[Any], Any]) -> da.Array:
        return da.concatenate(
            [da.from_delayed(pick(each), (n, *like.shape[1:]), meta=like) for each, n in results]
        )

    if isinstance(example, tuple):
        return tuple(assemble(like, itemgetter(k)) for k, like in enumerate(example))
    return assemble(example, lambda each: each)


def row_chunks(collection: UserData) -> list[Any]:
    """A delayed chunk of whole rows for each run of them."""
    if not isinstance(collection, da.Array):
        return collection.to_delayed()
    whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return whole_rows.to_delayed().ravel().tolist()


def _holders(client: Client, chunks: Chunks) -> dict[str, Spans]:
    places, spans = client.who_has(chunks.futures), defaultdict(list)
    for future, span in zip(chunks.futures, chunks.spans, strict=True):
        spans[min(places[future.key], default="")].append(span)
    return spans


def _split(spans: Spans, n_parts: int) -> list[Spans]:
    """Parts with equal numbers of the spans' rows. Neighbouring spans are merged."""
    edges = list(accumulate((span.stop - span.start for span in spans), initial=0))
    packed = [slice(*ends) for ends in pairwise(edges)]
    parts: list[Spans] = []
    for wanted in divide(slice(0, edges[-1]), n_parts):
        part: Spans = []
        for k, rows in _overlaps(packed, [wanted]):
            start, stop = (spans[k].start - edges[k] + end for end in (rows.start, rows.stop))
            part.append(slice(part.pop().start if part and part[-1].stop == start else start, stop))
        parts.append(part)
    return parts


def _overlaps(runs: Spans, wanted: Spans) -> Iterator[tuple[int, slice]]:
    """The number of each run that has wanted rows, and those rows. The runs leave no gaps."""
    stops = [run.stop for run in runs]
    for span in wanted:
        start = span.start
        while start < span.stop:
            k = bisect_right(stops, start)
            stop = min(stops[k], span.stop)
            yield k, slice(start, stop)
            start = stop


def _outline(chunk: UserData) -> Outline:
    return Outline(len(chunk), on_host(_head(chunk))[:0].copy(), Order.of(chunk))


def _by_position(chunk: UserData) -> UserData:
    return chunk.iloc if hasattr(chunk, "iloc") else chunk


def _head(chunk: UserData) -> UserData:
    return _by_position(chunk)[:1]


def _piece(rows: slice, first: int, dtype: np.dtype, chunk: UserData) -> Pieces:
    part = _by_position(chunk)[rows.start - first : rows.stop - first]
    # A view of some rows would keep the whole chunk in memory.
    return {rows.start: on_host(part).astype(dtype, copy=len(part) < len(chunk))}


def _gather_pieces(*pieces: Pieces) -> Pieces:
    return {first: piece for each in pieces for first, piece in each.items()}


def _join_all[Result](join: Callable[[Result, Result], Result], *results: Result) -> Result:
    return reduce(join, results)
