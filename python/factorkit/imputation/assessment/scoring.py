"""Summing the errors of several methods on the same hidden cells, a column at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from factorkit._kernels import RandomStream, Scheduler, spans
from factorkit._typing import Bools, Floats, Ints
from factorkit.imputation.assessment import survey as surveys
from factorkit.imputation.assessment.survey import Survey
from factorkit.imputation.methods import fill
from factorkit.imputation.options import STATE_SPACE, FillOptions
from factorkit.imputation.state_space.posterior import Posterior
from factorkit.imputation.tables import Fills

IN_SAMPLE_CELLS = 1_000_000
METHODS_AT_ONCE = 6  # their fills are held together, to share the grouping of each column's cells

Grouping = tuple[Ints, Any]  # each row's group (-1 for none), and the groups' labels


class Attempt(NamedTuple):
    """One method's fills, and the ends of their intervals if it has any."""

    fills: Fills
    ends: Sequence[Fills]


def _attempt(
    survey: Survey,
    hidden: Bools,
    wanted: Bools,
    options: FillOptions,
    scheduler: Scheduler,
    level: float,
) -> Attempt:
    panel = survey.source.panel
    source = replace(
        survey.source,
        hidden=hidden,
        wanted=None if options.method == "kalman-smoother" else wanted,
        industries=None if options.industry is None else panel.categories(options.industry)[0],
    )
    parts = fill(source, options, scheduler)
    if options.method not in STATE_SPACE:
        return Attempt(Fills(parts), [])
    triples = [(p.with_ranks(p.ranks), *cast(Posterior, p).bounds(level)) for p in parts]
    fills, *ends = map(Fills, zip(*triples, strict=True))
    return Attempt(fills, ends)


@dataclass(frozen=True)
class Scoring:
    """How cells are grouped and weighted."""

    survey: Survey
    by_row: Mapping[str, Grouping]
    by_period: bool  # each period of each column weighs alike
    level: float

    @property
    def labels(self) -> dict[str, Any]:
        return {
            "sample": ["in", "out"],
            "column": range(len(self.survey.observed)),
            "frequency": ["every period", "at reports"],
            "gap": surveys.GAP_KINDS,
            "gap length": surveys.GAP_LENGTHS,
            "quintile": surveys.QUINTILES,
        } | {name: labels for name, (_, labels) in self.by_row.items()}

    def sums(
        self,
        hidden: Bools,
        methods: Sequence[FillOptions],
        stream: RandomStream,
        scheduler: Scheduler,
    ) -> dict[str, Floats]:
        """For each breakdown, methods by (cells, weight, squared error, covered) by groups."""
        survey, count = self.survey, hidden.shape[1]
        wanted = np.greater(survey.observed, survey.copies)
        if (chance := IN_SAMPLE_CELLS / max(int(np.count_nonzero(wanted)), 1)) < 1:
            chosen = stream.uniform(count) < chance
            for cells, gone in zip(wanted, hidden, strict=True):
                cells &= gone | chosen
        groups = [
            self._group_sums(hidden, wanted, methods[first:last], scheduler)
            for first, last in spans(len(methods), METHODS_AT_ONCE)
        ]
        return {name: np.concatenate([group[name] for group in groups]) for name in self.labels}

    def _group_sums(
        self, hidden: Bools, wanted: Bools, methods: Sequence[FillOptions], scheduler: Scheduler
    ) -> dict[str, Floats]:
        attempts = [
            _attempt(self.survey, hidden, wanted, each, scheduler, self.level) for each in methods
        ]
        tasks = [(k, hidden[k], wanted[k], attempts) for k in range(len(hidden))]
        local, totals = Scheduler(scheduler.threads, progress=False), dict[str, Any]()
        seconds = 1e-7 * hidden.shape[1]
        for sums in local.map(self._column_sums, tasks, seconds_each=seconds, label=""):
            totals = {name: totals.get(name, 0) + table for name, table in sums.items()}
        return totals

    def _column_sums(
        self, column: int, hidden: Bools, wanted: Bools, attempts: Sequence[Attempt]
    ) -> dict[str, Floats]:
        survey, rows = self.survey, np.flatnonzero(wanted)
        truth, outside = survey.source.column_ranks(column)[rows], hidden[rows]
        scored, weights = rows[outside], np.ones(len(rows))
        if self.by_period:
            keys = 2 * self.by_row["period"][0][rows] + outside
            weights /= np.bincount(keys)[keys]
        kinds, lengths = survey.gap_shapes(survey.observed[column] & ~hidden)
        groups = {
            "sample": outside,
            "column": np.full(len(scored), column),
            "frequency": np.full(len(scored), survey.reported[column]),
            "gap": kinds[scored],
            "gap length": surveys.length_classes(lengths[scored]),
            "quintile": surveys.quintiles(truth[outside]),
        } | {name: codes[scored] for name, (codes, _) in self.by_row.items()}

        def at_rows(fills: Fills) -> Floats:
            values = np.full(len(wanted), np.nan)
            values[fills.rows(column)] = fills.ranks(column)
            return values[rows]

        sums = {name: np.zeros((len(attempts), 4, len(each))) for name, each in self.labels.items()}
        rounded = truth.astype(survey.source.dtype)  # as the ends are
        for number, (fills, ends) in enumerate(attempts):
            covered = (
                (at_rows(ends[0]) <= rounded) & (rounded <= at_rows(ends[1])) if ends else np.nan
            )
            errors = (at_rows(fills) - truth) ** 2
            terms = np.array([np.ones(len(rows)), weights, weights * errors, weights * covered])
            hidden_terms = terms[:, outside]
            for name, codes in groups.items():
                own = terms if name == "sample" else hidden_terms
                for out, term in zip(sums[name][number], own, strict=True):
                    out[:] = np.bincount(codes + 1, term, len(out) + 1)[1:]
        return sums
