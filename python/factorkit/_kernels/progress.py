"""Progress bars: one for a call's tasks, or one for a whole job of many calls."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self, TypeVar

Answer = TypeVar("Answer")

DELAY_SECONDS = 1.0  # a bar appears only once a job has proved long, so short ones skip tqdm
JOB_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"

_job: ContextVar["JobProgress | None"] = ContextVar("job", default=None)


def _is_wanted(progress: bool | None) -> bool:
    if progress is not None:
        return progress
    # A service may have no standard error, or a logger in its place.
    return "ipykernel" in sys.modules or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())


class JobProgress:
    """One bar for all that runs inside `with`. `stages` gives each stage's share of the time.

    The bar moves through a stage with the loop of the same name, or with a job inside the stage,
    which shows nothing of its own.
    """

    def __init__(self, label: str, stages: Mapping[Any, float], progress: bool | None) -> None:
        self.label, self.stages, self.shown = label, stages, _is_wanted(progress)
        self.outer = _job.get()
        self.deadline = time.monotonic() + DELAY_SECONDS
        self.done, self.current = 0.0, ""
        self.bar: Any = None

    def __enter__(self) -> Self:
        self.token = _job.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _job.reset(self.token)
        if self.bar is not None:
            self.bar.close()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self.current = name
        self.show(name, 0)
        yield
        self.done += self.stages[name]

    def count(self, label: str, done: int, count: int) -> None:
        share = done / count if label.lower() == self.current else 0
        self.show(f"{label} {done:,}/{count:,}", share)

    def show(self, doing: str | None, share_of_stage: float) -> None:
        """Without `doing`, the words stay as they are and the clock goes on."""
        within = share_of_stage * self.stages.get(self.current, 0)
        share = (self.done + within) / sum(self.stages.values())
        if self.outer is not None:
            self.outer.show(doing, share)
        elif self.shown and time.monotonic() >= self.deadline:
            if self.bar is None:
                from tqdm.auto import tqdm

                self.bar = tqdm(
                    desc=self.label, total=100, leave=False, bar_format=JOB_FORMAT, miniters=0
                )
            if doing:
                self.bar.set_postfix_str(doing, refresh=False)
            self.bar.update(max(int(100 * share) - self.bar.n, 0))


def with_progress(
    answers: Iterator[Answer], count: int, label: str, progress: bool | None
) -> Iterator[Answer]:
    if job := _job.get():
        for done, answer in enumerate(answers, 1):
            if progress is False:  # an inner loop must not hide the count of the one around it
                job.show(None, 0)
            else:
                job.count(label, done, count)
            yield answer
        return
    deadline = time.monotonic() + DELAY_SECONDS
    for done, answer in enumerate(answers, 1):
        yield answer
        if done < count and time.monotonic() >= deadline and _is_wanted(progress):
            from tqdm.auto import tqdm

            yield from tqdm(answers, desc=label, total=count, initial=done, leave=False)
