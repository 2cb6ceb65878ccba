"""Tasks in batches, as they go to a pool of threads or to a user's executor."""

import itertools
import pickle
import sys
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

Task = tuple[Any, ...]
Batches = Iterator[tuple[list[Task], int]]  # each with the bytes that it takes to send

MOST_ADDED_BYTES = 8e6  # a batch that has grown by this much takes longer to send than to submit


class Parcel:
    """What goes to a worker or comes back. Dask would search, hash and misalign bare arrays."""

    def __init__(self, contents: Any) -> None:
        self.contents = contents

    def __reduce__(self) -> tuple[Any, ...]:
        # Protocol 5 would hand arrays over as raw buffers, at any address.
        return _open_parcel, (pickle.dumps(self.contents, protocol=4),)

    def __dask_tokenize__(self) -> str:
        return uuid.uuid4().hex


def _open_parcel(packed: bytes) -> Parcel:
    return Parcel(pickle.loads(packed))


class _ByteCounter:
    """A file that keeps only its length."""

    length = 0

    def write(self, data: Any) -> None:
        self.length += memoryview(data).nbytes


def _measure(pickler: pickle.Pickler, task: Task) -> None:
    # An executor of threads needs no pickle, and any other reports the failure itself.
    with suppress(pickle.PicklingError, AttributeError, TypeError):
        pickler.dump(task)


def local_batches(tasks: Iterator[Task], size: int) -> Batches:
    while batch := list(itertools.islice(tasks, size)):
        yield batch, 0


def sent_batches(tasks: Iterator[Task], size: int) -> Batches:
    """At most `size` tasks each, and fewer where they bring much data of their own."""
    for first in tasks:
        batch, counter = [first], _ByteCounter()
        # It copies no contiguous array, and counts once what several tasks share.
        pickler = pickle.Pickler(counter, protocol=5)
        _measure(pickler, first)
        most = counter.length + MOST_ADDED_BYTES
        for task in itertools.islice(tasks, size - 1):
            batch.append(task)
            _measure(pickler, task)
            if counter.length > most:
                break
        yield batch, counter.length


def large_batches_allowed() -> AbstractContextManager[Any]:
    """Dask would warn of each batch over 10 MB, with advice that our caller cannot follow."""
    if dask := sys.modules.get("dask"):
        return dask.config.set({"distributed.admin.large-graph-warning-threshold": sys.maxsize})
    return nullcontext()
