"""The state-space filter: period by period, learn from the cross-section and then fill it."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from factorkit._kernels import Scheduler
from factorkit._kernels.interrupt import wait_for
from factorkit._kernels.progress import with_progress
from factorkit._typing import Bools, Floats, Ints
from factorkit.imputation.cross_section.regressions import Estimates
from factorkit.imputation.options import FillOptions
from factorkit.imputation.reports import NEVER, Reports, Timing
from factorkit.imputation.sections import FilledCells, RankedPanel, Section, grown
from factorkit.imputation.state_space import calibration, steps
from factorkit.imputation.state_space.dynamics import (
    FIRST_APPEARANCE,
    WIDE,
    Dynamics,
    StateModel,
    working_type,
)
from factorkit.imputation.state_space.learning import SECONDS_PER_CELL, Lesson, Models
from factorkit.imputation.state_space.scores import to_scores
from factorkit.imputation.state_space.shards import Shard, shard_slots
from factorkit.imputation.state_space.smoother import Trail
from factorkit.imputation.state_space.steps import Batch, Moved, Sizing

LONGEST_ABSENCE = 24  # periods; a stock that is away for longer starts afresh
# In a wide panel, stocks take turns to be checked for the intervals: about so many in a period.
CHECKED_STOCKS, LONGEST_TURN = 600, 8


class Reading(NamedTuple):
    """One period's data. A stock is a position among the period's rows."""

    scores: Floats  # stocks by columns
    timing: Timing


def _values_and_scores(section: Section) -> tuple[Floats, Floats]:
    values, ranks = section.read()
    return values, to_scores(ranks.T, working_type(len(values)))


@dataclass
class Filter:
    """All that the filter keeps between periods."""

    reports: Reports
    homes: Ints  # by stock: its shard times the slots of a shard, plus its slot; or -1
    last_listed: Ints  # by stock
    slots: int  # in each shard
    shards: list[Shard] = field(default_factory=list)
    dynamics: dict[int, Dynamics] = field(default_factory=dict)  # by regime
    errors: dict[int, Floats] = field(default_factory=dict)  # by regime, see `calibration`

    @classmethod
    def start(cls, options: FillOptions, freq: str) -> "Filter":
        nobody, slots = np.empty(0, np.int64), shard_slots(len(options.columns))
        return cls(Reports.start(options, freq), nobody, nobody, slots)

    def run(
        self,
        source: RankedPanel,
        options: FillOptions,
        scheduler: Scheduler,
        estimates: Estimates,
        trail: Trail | None = None,
        intervals: bool = True,
    ) -> Iterator[FilledCells]:
        """Filter the source's periods, adding each step to `trail` if it is given.

        With `intervals`, each set of fills is a `Posterior`.
        """
        self.homes = grown(self.homes, source.id_count, -1)
        self.last_listed = grown(self.last_listed, source.id_count, NEVER)
        # Each step needs the one before, and the state is too large to send away every period.
        local = Scheduler(scheduler.threads, progress=False)
        readings = self._readings(source, options, scheduler)
        collect = partial(self._collect, source.dtype, intervals)

        def chores(*previous: Any) -> tuple[list[FilledCells], Reading | None]:
            """What a period does not need: the fills of the one before, and the next one's data."""
            return collect(*previous), next(readings, None)

        numbers = with_progress(
            iter(source.periods), len(source.periods), "Filtering", scheduler.progress
        )
        moves, models = list[Moved](), Models()
        with closing(readings), ThreadPoolExecutor(1, thread_name_prefix="factorkit") as helper:
            reading = next(readings, None)
            for number in numbers:
                assert reading is not None
                period = _Period(self, source, number, reading, local, trail)
                period.catch_up()
                lesson = period.weigh()
                # Estimating the model keeps one thread busy, so a second starts on the chores.
                previous = number - 1, moves, models
                doing = helper.submit(chores, *previous) if scheduler.threads > 1 else None
                self.dynamics, present = lesson.learn(local)
                if doing and number + 1 in source.periods:
                    # The next period starts from these cached models, and would wait for them.
                    for regime in present:
                        helper.submit(getattr, self.dynamics[regime], "model")
                # The smoother's corrections assume the plain means.
                models = period.prepare(present, tempered=options.method == "kalman")
                moves = period.fill(models)
                estimates.past_weights.append(_past_weights(models, period.regimes))
                filled, reading = wait_for(doing) if doing else chores(*previous)
                yield from filled
        yield from collect(source.periods[-1], moves, models)
        estimates.reported = tuple(np.flatnonzero(self.reports.groups(options) >= 0).tolist())

    def house(self, ids: Ints, now: int, width: int) -> Bools:
        """Give a slot to each stock that has none, in the emptiest shards; returns which."""
        self.homes[now - self.last_listed > LONGEST_ABSENCE + 1] = -1
        new, taken = self.homes[ids] < 0, self.homes[self.homes >= 0]
        while len(self.shards) * self.slots < len(taken) + new.sum():
            # Doubling keeps the shards even between 2, 4 or 8 threads.
            self.shards += [Shard.empty(self.slots, width) for _ in range(len(self.shards) or 1)]
        free = np.ones((len(self.shards), self.slots), bool)
        free.flat[taken] = False
        loads = (self.slots - free.sum(axis=1, keepdims=True) + free.cumsum(axis=1))[free]
        self.homes[ids[new]] = np.flatnonzero(free)[np.argsort(loads, kind="stable")[: new.sum()]]
        return new

    def _readings(
        self, source: RankedPanel, options: FillOptions, scheduler: Scheduler
    ) -> Generator[Reading, None, None]:
        """Ranking needs no other period, so that much can go to a user's executor."""
        ranked = Scheduler(1, scheduler.executor, progress=False).map(
            _values_and_scores,
            [(section,) for section in source.sections()],
            seconds_each=source.seconds_per_period(SECONDS_PER_CELL / 4),
            label="Ranking",
        )
        for number, (values, scores) in enumerate(ranked):
            timing = self.reports.step(source, number, values, options)
            if options.between_reports == "estimate":
                scores[timing.copies(values).T] = np.nan
                timing = timing._replace(
                    groups=np.full_like(timing.groups, -1), reporting=timing.reporting[:0]
                )
            yield Reading(scores, timing)

    def _sizing(self, regime: int, model: StateModel, moves: list[Moved]) -> Sizing:
        """Count a period's errors in one regime, and size its intervals."""
        errors = sum(move.errors for move in moves if move.batch.regime == regime)
        self.errors[regime] = calibration.DECAY * self.errors.get(regime, 0.0) + errors
        quantiles = calibration.quantiles(self.errors[regime], model.fresh)
        seen = sum(np.count_nonzero(move.batch.scores == move.batch.scores, 0) for move in moves)
        return Sizing(
            quantiles,
            calibration.least_scales(quantiles, np.asarray(seen)),
            calibration.companions(model.precision),
            calibration.untested(self.errors[regime]),
        )

    def _collect(
        self, dtype: np.dtype, intervals: bool, number: int, moves: list[Moved], models: Models
    ) -> list[FilledCells]:
        """Take a period's fills from the tables of its batches."""
        filled = []
        for regime, model in models.items():
            if own := [move for move in moves if move.batch.regime == regime]:
                sizing = self._sizing(regime, model, moves) if intervals else None
                filled += [steps.filled_cells(number, move, sizing, dtype) for move in own]
        return filled


def _past_weights(models: Models, stocks: Ints) -> Floats:
    """Of the variance that is explained in a new gap, the share that the past explains alone."""
    total = models[FIRST_APPEARANCE].noise.diagonal()
    weights = np.zeros(len(total))
    for regime, model in models.items():
        past = np.maximum(total - model.noise.diagonal(), 0)
        present = np.maximum(model.noise.diagonal() - 1 / model.precision.diagonal(), 1e-12)
        weights += np.mean(stocks == regime) * past / (past + present)
    return weights


class _Period:
    """One period's work on a filter."""

    def __init__(
        self,
        state: Filter,
        source: RankedPanel,
        number: int,
        reading: Reading,
        scheduler: Scheduler,
        trail: Trail | None,
    ) -> None:
        self.state, self.scheduler, self.trail = state, scheduler, trail
        self.scores, self.timing = reading
        self.rows, self.now = source.rows(number), int(source.ordinals[number])
        self.ids, self.width = source.ids[self.rows], len(source.columns)
        self.wanted = source.section(number).wanted
        self.new = state.house(self.ids, self.now, self.width)
        self.shard_of, self.slot_of = np.divmod(state.homes[self.ids], state.slots)
        self.away = np.where(self.new, 0, self.now - 1 - state.last_listed[self.ids])
        state.last_listed[self.ids] = self.now
        self.regimes = np.where(self.new, FIRST_APPEARANCE, self.timing.regimes)

    def _groups(self, stocks: Ints, regimes: Ints) -> Iterator[tuple[int, int, Ints]]:
        """The stocks of each regime in each shard."""
        for regime in np.unique(regimes).tolist():
            members = stocks[regimes == regime]
            for shard in np.unique(self.shard_of[members]).tolist():
                yield regime, shard, members[self.shard_of[members] == shard]

    def _advance(self, work: list[tuple[int, Batch]], models: Models) -> list[Moved]:
        """`work` pairs a shard's number with a batch."""
        shards, trail, moves = self.state.shards, self.trail, []
        busy = sorted({number for number, _ in work})
        tasks = [
            (shards[number], [batch for at, batch in work if at == number], models, bool(trail))
            for number in busy
        ]
        cells = sum(batch.scores.size for _, batch in work)
        if trail:
            trail.open(shards)
        answers = self.scheduler.map(
            steps.advance, tasks, seconds_each=SECONDS_PER_CELL * cells / len(busy), label="Filling"
        )
        for number, moved in zip(busy, answers, strict=True):
            moves += moved
            if trail:
                trail.add(number, [move.step for move in moved if move.step is not None])
        return moves

    def catch_up(self) -> None:
        """Take stocks that return through the periods that they missed, with nothing observed."""
        state, work = self.state, []
        in_use = np.isin(np.arange(len(state.reports.latest)), self.timing.groups)
        for missed in range(self.away.max(), 0, -1):
            stocks = np.flatnonzero(self.away >= missed)
            due = state.reports.expected(self.ids[stocks], self.now - missed)
            regimes = self.timing._replace(reporting=due & in_use[:, None]).regimes
            for regime, shard, own in self._groups(stocks, regimes):
                nothing = np.full((len(own), self.width), np.nan, self.scores.dtype)
                batch = Batch(regime, self.slot_of[own], nothing, np.zeros(len(own), bool))
                work.append((shard, batch))
        if work:
            used = {batch.regime for _, batch in work}
            known = {r: Dynamics.of(state.dynamics, r, self.width) for r in used}
            self._advance(work, {regime: each.model for regime, each in known.items()})

    def weigh(self) -> Lesson:
        """The evidence of this period, under the estimates of the period before."""
        state = self.state
        lesson = Lesson(
            state.dynamics, self.scores, self.regimes, state.shards, state.homes[self.ids], self.now
        )
        if (late := lesson.late_columns()).any() and not self.new.all():
            covariance = lesson.cross_section(self.scheduler)
            for shard in state.shards:
                shard.introduce(late, covariance)
            if self.trail:
                self.trail.close()
        lesson.weigh(self.scheduler)
        return lesson

    def prepare(self, models: Models, *, tempered: bool) -> dict[int, StateModel]:
        across = models[FIRST_APPEARANCE] if tempered else None
        return {
            regime: model._replace(fresh=self.timing.fresh(regime), across=across)
            for regime, model in models.items()
        }

    def fill(self, models: Models) -> list[Moved]:
        """Move every stock on."""
        work, counts = [], np.bincount(self.regimes - FIRST_APPEARANCE)
        turns = np.clip(counts // CHECKED_STOCKS, 1, LONGEST_TURN if self.width > WIDE else 1)
        for regime, shard, own in self._groups(np.arange(len(self.ids)), self.regimes):
            slots, rows = self.slot_of[own], (self.rows.start + own).astype(np.int32)
            checked = (slots + self.now) % turns[regime - FIRST_APPEARANCE] == 0
            wanted = None if self.wanted is None else self.wanted[:, own]
            scores = self.scores.take(own, axis=0)
            work.append((shard, Batch(regime, slots, scores, checked, rows, wanted)))
        return self._advance(work, models)
