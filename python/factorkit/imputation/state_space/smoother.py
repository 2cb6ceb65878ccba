"""The way back through the filter's steps: smoothed fills, and random draws.

A gap's precision depends only on which cells were missing. Keeping it for every step would take
several times the panel's memory, so it is computed again, a stretch of steps at a time.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from factorkit._kernels import RandomStream, Scheduler, kernels
from factorkit._typing import Bools, Floats, Ints
from factorkit.imputation.options import RULES
from factorkit.imputation.sections import FilledCells, find_gaps
from factorkit.imputation.state_space.calibration import normal_width
from factorkit.imputation.state_space.dynamics import CLASSES, information_matrix
from factorkit.imputation.state_space.posterior import Posterior
from factorkit.imputation.state_space.scores import expected_ranks, to_ranks
from factorkit.imputation.state_space.shards import Shard, triangle
from factorkit.imputation.state_space.steps import FilterStep

STRETCH_NUMBERS = 4_000_000  # of precision held at once by one task
LEAST_STEPS = 16  # in a stretch: each begins with a copy of every precision, which is kept
DRAW_LEVEL = 0.9


class Stretch(NamedTuple):
    """Successive steps of one shard, and the precisions of its slots before them."""

    steps: list[FilterStep]
    pool: Floats
    places: Ints


class Backlog(NamedTuple):
    """What later periods say of each slot's gaps."""

    errors: Floats  # draws by slots by columns
    variances: Floats
    covariances: Floats  # packed lower triangles
    known: Bools  # False until the slot's stock has been met


def _replay(stretch: Stretch) -> tuple[Floats, list[tuple[Floats, Ints, Ints]]]:
    """A pool of every precision, and each step's information and its places before and after."""
    sizes = [triangle(step.gaps.sum(axis=1)) for step in stretch.steps]
    used, places, replayed = len(stretch.pool), stretch.places.copy(), []
    pool = np.empty(used + sum(step.numbers for step in stretch.steps), stretch.pool.dtype)
    nothing = [np.empty(0, bool), *5 * [np.empty((0, 0), pool.dtype)]]
    pool[:used] = stretch.pool
    for step, size in zip(stretch.steps, sizes, strict=True):
        information, reads = information_matrix(*step.parameters), places[step.slots]
        places[step.slots] = writes = used + np.cumsum(size) - size
        used += int(size.sum())
        residuals = np.where(step.gaps, np.nan, 0.0).astype(pool.dtype)
        kernels.condition_rows(information, residuals, step.classes, pool, reads, writes, *nothing)
        replayed.append((information, reads, writes))
    return pool, replayed


def _retreat(
    backlog: Backlog,
    step: FilterStep,
    information: Floats,
    pool: Floats,
    reads: Ints,
    noise: Floats,
) -> None:
    slots = step.slots
    errors, variances = backlog.errors.take(slots, axis=1), np.empty(step.marks.shape, pool.dtype)
    covariances, places = backlog.covariances.reshape(-1), slots * backlog.covariances.shape[1]
    kernels.smooth_rows(
        *(information, step.gaps, step.classes, pool, reads, covariances, places),
        *(noise, errors, variances),
    )
    errors.reshape(len(errors), -1)[:, np.flatnonzero(step.classes != 0)] += step.shifts
    backlog.errors[:, slots], backlog.variances[slots] = errors, variances


def _last_step(step: FilterStep, chosen: Bools) -> FilterStep:
    """A step beyond the last, which says nothing and so leads back to the filter's answer."""
    marks = 2 * (step.marks[chosen] & 1)
    shifts = np.zeros(np.count_nonzero(marks), step.shifts.dtype)
    return replace(step, slots=step.slots[chosen], marks=marks, shifts=shifts)


def _walk_back(
    stretch: Stretch, backlog: Backlog, smooth: bool, stream: RandomStream | None
) -> list[tuple[Floats, Floats]]:
    """For each step, from the last: what to add to its fills' means, and their variances."""
    draws, _, width = backlog.errors.shape

    def noise(step: FilterStep) -> Floats:
        shocks = np.zeros((draws if stream else 0, *step.marks.shape), step.shifts.dtype)
        if stream:
            shocks[:, step.classes != 0] = stream.normal((draws, len(step.shifts)))
        return shocks

    pool, replayed = _replay(stretch)
    silence, answers = np.zeros((2 * width, 2 * width), pool.dtype), []
    for step, (information, reads, writes) in zip(stretch.steps[::-1], replayed[::-1], strict=True):
        if (unmet := ~backlog.known[step.slots]).any():
            last = _last_step(step, unmet)
            _retreat(backlog, last, silence, pool, writes[unmet], noise(last))
        gaps = find_gaps(step.gaps.T)
        at = step.slots[gaps.stocks] * width + gaps.columns
        answers.append((backlog.errors.reshape(draws, -1)[:, at], backlog.variances.take(at)))
        backlog.known[step.slots] = linked = smooth and len(information) > width
        if linked:
            _retreat(backlog, step, information, pool, reads, noise(step))
    return answers


class Trail:
    """Every step of the filter, by shard and in stretches."""

    def __init__(self) -> None:
        self.stretches: list[list[Stretch]] = []
        self._held: list[float] = []

    def open(self, shards: list[Shard]) -> None:
        """Called before the shards move: each begins a new stretch if its last one is full."""
        for number, shard in enumerate(shards):
            if number == len(self.stretches):
                self.stretches.append([])
                self._held.append(STRETCH_NUMBERS)
            if self._held[number] >= STRETCH_NUMBERS:
                self.stretches[number].append(Stretch([], *shard.packed(shard.sizes())))
                self._held[number] = 0

    def close(self) -> None:
        """Called when precisions have changed in a way that no step records."""
        self._held = [STRETCH_NUMBERS] * len(self._held)

    def add(self, number: int, steps: list[FilterStep]) -> None:
        self.stretches[number][-1].steps.extend(steps)
        numbers = sum(s.numbers + (CLASSES * s.marks.shape[1]) ** 2 for s in steps)
        self._held[number] += min(numbers, STRETCH_NUMBERS / LEAST_STEPS)

    def _walk(
        self, scheduler: Scheduler, smooth: bool, draws: int, seed: int | None
    ) -> Iterator[tuple[FilledCells, Floats, Floats]]:
        """Uses the trail up, so that its memory is free for the answers."""
        backlogs: dict[int, Backlog] = {}
        # The backlogs are too large to send away for every stretch.
        local, tasks_begun = Scheduler(scheduler.threads, progress=scheduler.progress), 0
        self.stretches = [[each for each in own if each.steps] for own in self.stretches]
        while busy := [number for number, left in enumerate(self.stretches) if left]:
            tasks = []
            for number in busy:
                stretch = self.stretches[number].pop()
                slots, width = len(stretch.places), stretch.steps[0].marks.shape[1]
                dtype = stretch.pool.dtype
                backlogs[number] = backlog = backlogs.get(number) or Backlog(
                    np.zeros((draws, slots, width), dtype),
                    np.zeros((slots, width), dtype),
                    np.zeros((slots, int(triangle(width))), dtype),
                    np.zeros(slots, bool),
                )
                stream = None if seed is None else RandomStream(seed, tasks_begun << 24)
                tasks.append((stretch, backlog, smooth, stream))
                tasks_begun += 1
            answers = local.map(_walk_back, tasks, seconds_each=0.05, label="Smoothing")
            for task, answer in zip(tasks, answers, strict=True):
                for step, (errors, variances) in zip(task[0].steps[::-1], answer, strict=True):
                    if step.cells is not None:
                        yield step.cells, errors, variances

    def smooth(self, scheduler: Scheduler) -> None:
        """Turn the filter's fills into the smoother's."""
        for cells, errors, variances in self._walk(scheduler, True, 1, None):
            means = cells.means if isinstance(cells, Posterior) else cells.ranks
            means += errors[0]
            if isinstance(cells, Posterior):
                left, scales = variances / cells.ranks, cells.deviations**2 / cells.ranks
                # The allowance for a series without any value fades as later values pin it down.
                scales = np.where(cells.classes == CLASSES - 1, 1 + (scales - 1) * left**2, scales)
                cells.deviations[:] = np.sqrt(variances * scales)
            cells.ranks[:] = expected_ranks(means, variances)
            cells.rules = np.broadcast_to(np.int8(RULES.index("kalman-smoother")), len(variances))

    def draw(
        self, scheduler: Scheduler, smooth: bool, count: int, seed: int
    ) -> list[list[FilledCells]]:
        """Sets of fills drawn from the filter's distribution, or the smoother's."""
        drawn: list[list[FilledCells]] = [[] for _ in range(count)]
        for cells, errors, _ in self._walk(scheduler, smooth, count, seed):
            assert isinstance(cells, Posterior)
            scales = cells.half_widths(DRAW_LEVEL) / normal_width(DRAW_LEVEL) / np.sqrt(cells.ranks)
            for fills, ranks in zip(drawn, to_ranks(cells.means + scales * errors), strict=True):
                fills.append(cells.with_ranks(ranks))
        return [sorted(fills, key=lambda cells: cells.period) for fills in drawn]
