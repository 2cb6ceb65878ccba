"""The one scheduler: threads, a user's executor, progress and Ctrl-C.

Callers cut their work into tasks by the data's shape alone, and results come back in order, so the
answer never depends on the threads or the executor.
"""

import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

from factorkit._checks import check_integer
from factorkit._kernels.batches import (
    Batches,
    Parcel,
    Task,
    large_batches_allowed,
    local_batches,
    sent_batches,
)
from factorkit._kernels.interrupt import wait_for
from factorkit._kernels.progress import with_progress
from factorkit._memory import memory_left
from factorkit.errors import InputError

Answer = TypeVar("Answer")

INLINE_SECONDS = 0.001  # below this, waking a thread costs more than it saves
THREAD_BATCH_SECONDS = 0.02
EXECUTOR_BATCH_SECONDS = 0.5  # a cluster spends about 13 ms on each submission
EXECUTOR_BATCHES_IN_FLIGHT = 256
MEMORY_SHARE_IN_FLIGHT = 1 / 8  # of what is free; a local cluster holds several copies of a batch
MOST_THREADS = 1024


class _ProcessState:
    """What a forked child must not inherit: its parent's threads do not exist there."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # the collector may close an abandoned map while it is held
        self.pools: dict[int, ThreadPoolExecutor] = {}
        self.blas_users = 0
        self.blas_limits = ExitStack()
        self.scipy_is_ready = False


_state = _ProcessState()
_worker = threading.local()


def _reset_after_fork() -> None:
    global _state
    _state = _ProcessState()
    available_cores.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


@cache
def available_cores() -> int:
    """Within the process's affinity and its container's quota."""
    from loky import cpu_count

    return cpu_count()


def spans(count: int, size: int) -> list[tuple[int, int]]:
    """(start, stop) pairs that cover range(count) in steps of `size`."""
    return [(start, min(start + size, count)) for start in range(0, count, size)]


@cache
def _blas_libraries(scipy_is_loaded: bool) -> Any:
    """Finding them takes milliseconds, so look again only once SciPy has brought its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _limit_blas(state: _ProcessState) -> None:
    limit = _blas_libraries("scipy.linalg" in sys.modules).limit(limits=1)
    state.blas_limits.callback(limit.restore_original_limits)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread until the last concurrent user has left."""
    state = _state
    with state.lock:
        if state.blas_users == 0:
            _limit_blas(state)
        state.blas_users += 1
    try:
        yield
    finally:
        with state.lock:
            state.blas_users -= 1
            if state.blas_users == 0:
                state.blas_limits.close()


def load_scipy_blas() -> None:
    """Call before using scipy.linalg, whose own BLAS would escape a limit that is held already."""
    state = _state
    if state.scipy_is_ready:
        return
    import_module("scipy.linalg")
    with state.lock:
        _blas_libraries.cache_clear()
        if state.blas_users:
            _limit_blas(state)
        state.scipy_is_ready = True


def _thread_pool(threads: int) -> ThreadPoolExecutor:
    with _state.lock:
        if threads not in _state.pools:
            _state.pools[threads] = ThreadPoolExecutor(threads, thread_name_prefix="factorkit")
        return _state.pools[threads]


def _run_batch(batch: Parcel) -> Parcel:
    function, tasks = batch.contents
    _worker.busy = True
    try:
        with single_threaded_blas():
            return Parcel([function(*task) for task in tasks])
    finally:
        _worker.busy = False


def _run_pooled(
    pool: Executor,
    function: Callable[..., Answer],
    batches: Batches,
    most_batches: int,
    most_bytes: float = math.inf,
) -> Generator[Answer, None, None]:
    pending: deque[Future[Parcel]] = deque()
    sizes: deque[int] = deque()
    try:
        for batch, size in batches:
            with large_batches_allowed() if size else nullcontext():
                pending.append(pool.submit(_run_batch, Parcel((function, batch))))
            sizes.append(size)
            # Finished answers leave at once, so that they do not pile up and a failure shows early.
            while pending and (
                len(pending) >= most_batches or sum(sizes) > most_bytes or pending[0].done()
            ):
                yield from wait_for(pending[0]).contents
                pending.popleft()
                sizes.popleft()
        while pending:
            yield from wait_for(pending[0]).contents
            pending.popleft()
    finally:
        # From the back, or the workers would start each batch just before it is cancelled.
        for future in reversed(pending):
            future.cancel()


class Scheduler:
    """Runs tasks as the `threads=`, `executor=` and `progress=` of a public call ask."""

    def __init__(
        self,
        threads: int | None = None,
        executor: Executor | None = None,
        progress: bool | None = None,
    ) -> None:
        self._threads = (
            None if threads is None else check_integer("threads", threads, 1, MOST_THREADS)
        )
        if hasattr(executor, "get_executor"):  # a Dask client
            executor = executor.get_executor()  # type: ignore[union-attr]
        if isinstance(executor, type) or not (executor is None or hasattr(executor, "submit")):
            raise InputError(
                f"executor={executor!r} cannot run tasks. Pass a concurrent.futures executor or a "
                "Dask client, or use threads= for local threads."
            )
        self.executor = executor
        self.progress = progress

    @property
    def threads(self) -> int:
        """One for a thread that outlives the main one, since Python has then closed every pool."""
        return (self._threads or available_cores()) if threading.main_thread().is_alive() else 1

    def map(
        self,
        function: Callable[..., Answer],
        tasks: Iterable[Task],
        *,
        seconds_each: float,
        label: str,
        count: int | None = None,
    ) -> Iterator[Answer]:
        """Yield `function(*task)` for each task, in order, with few tasks in memory at a time.

        `function` is module-level and returns its answer, since it may run in another process.
        `seconds_each` is a rough guess that only decides batching; keep a task under about 50 ms
        so that Ctrl-C is prompt. `count` is needed where `tasks` has no length.
        """
        if count is None:
            assert isinstance(tasks, Sized)
            count = len(tasks)
        answers = self._start(function, iter(tasks), count, max(seconds_each, 1e-7))
        with single_threaded_blas(), closing(answers):
            nested = getattr(_worker, "busy", False)
            yield from answers if nested else with_progress(answers, count, label, self.progress)

    def _start(
        self, function: Callable[..., Answer], tasks: Iterator[Task], count: int, seconds: float
    ) -> Generator[Answer, None, None]:
        # A task that waited on the pool that runs it would never end.
        nested = getattr(_worker, "busy", False)
        if self.executor is not None and not nested:
            size = max(1, min(int(EXECUTOR_BATCH_SECONDS / seconds), count // 8))
            batches, room = sent_batches(tasks, size), MEMORY_SHARE_IN_FLIGHT * memory_left()
            return _run_pooled(self.executor, function, batches, EXECUTOR_BATCHES_IN_FLIGHT, room)
        if (
            nested
            or count < 2
            or count * seconds < INLINE_SECONDS
            or (threads := self.threads) == 1
        ):
            return (function(*task) for task in tasks)
        size = max(1, min(int(THREAD_BATCH_SECONDS / seconds), count // (4 * threads)))
        return _run_pooled(_thread_pool(threads), function, local_batches(tasks, size), 3 * threads)
