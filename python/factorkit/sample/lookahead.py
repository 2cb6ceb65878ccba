"""Refusals of look-ahead: by what is recorded of a column, and by what its values give away."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from factorkit._checks import check_integer
from factorkit._typing import Bools, Floats, Ints, Notes
from factorkit.errors import InputError, Note
from factorkit.panel import Panel
from factorkit.panel.panel import LONGEST_LAG

# The share of pairs of stocks that a column may order unlike the return and still be its copy.
# Unrelated columns disagree on 50%, and the best real signals on about 47%. 3% is a correlation of
# 0.996: a return without its dividends, say. Where the two may rightly be of one period, 0.1%.
COPY, EXACT_COPY = 0.03, 0.001
# Market value also moves with issues and payouts, and may be taken a few days off the return's end:
# in StarMine's data the two disagree on 24% of pairs.
GROWS_WITH_RETURN = 0.3
CERTAINTY = 5.0  # standard errors from an even split, which luck reaches once in two million times
PLAINLY_NO_COPY = 0.25
QUICK_PAIRS, CAREFUL_PAIRS = 128, 8192

Reader = Callable[[Ints], Floats]  # gives the values of sorted rows


class Leak(NamedTuple):
    problem: str
    remedy: str
    column: Hashable


def settle(leaks: Iterable[Leak], allow_lookahead: bool) -> Notes:
    """Refuse the first leak, or else note them all."""
    notes: Notes = []
    for problem, remedy, column in leaks:
        if not allow_lookahead:
            raise InputError(
                f"{problem} That is look-ahead in a study of returns. {remedy}, or pass "
                "allow_lookahead=True.",
                kind="look-ahead",
                columns=[column],
            )
        notes.append(Note(f"Look-ahead was allowed. {problem}", "look-ahead", 1, [column]))
    return notes


def check_lookahead(
    panel: Panel, returns: Hashable, exposures: Iterable[Hashable], lag: int, allow_lookahead: bool
) -> Notes:
    """Refuse what the panel's record shows to know the future; otherwise give the panel's notes.

    A `Sample` does this and more. Call it alone only to refuse early, before a long job.
    """
    check_integer("lag", lag, 0, LONGEST_LAG)
    if lag and panel.record(returns).leading:
        raise InputError(
            f"{returns!r} is already the next period's return, so lag={lag} would lag it "
            "twice. Pass lag=0; for a longer gap, lag the signals with panel.lag().",
            kind="lagged-twice",
            columns=[returns],
        )
    return [*panel.notes, *settle(_recorded(panel, returns, exposures, lag), allow_lookahead)]


def _recorded(
    panel: Panel, returns: Hashable, exposures: Iterable[Hashable], lag: int
) -> Iterator[Leak]:
    refill = "Fill with a causal method and without the return column"
    if panel.record(returns).filled:
        yield Leak(f"The return column {returns!r} was itself filled in.", refill, returns)
    for name in dict.fromkeys(exposures):
        record = panel.record(name)
        if name == returns and lag == 0:
            problem = f"At lag=0, {returns!r} would explain itself, and nothing may predict itself."
            yield Leak(problem, "Leave it out, use an earlier period's return", name)
        elif record.leading:
            yield Leak(f"Column {name!r} holds the next period's values.", "Leave it out", name)
        elif lag == 0 and returns in record.inputs:
            yield Leak(f"Column {name!r} was filled with the help of {returns!r}.", refill, name)
        elif record.lookahead and record.judged:
            problem = f"Column {name!r} follows columns that were filled from later periods."
            remedy = "Fill those with a causal method, add this one before filling if it is honest"
            yield Leak(problem, remedy, name)
        elif record.lookahead or any(panel.record(each).leading for each in record.inputs):
            yield Leak(f"Column {name!r} was filled with data from later periods.", refill, name)


def count_orders(values: Floats, outcomes: Floats) -> tuple[int, int]:
    """How many pairs, given as two rows, these put in the same order, and how many in the other."""
    (a, b), (y, z) = values, outcomes
    higher, lower, better, worse = a > b, a < b, y > z, y < z
    alike, unlike = higher & better | lower & worse, higher & worse | lower & better
    return int(np.count_nonzero(alike)), int(np.count_nonzero(unlike))


def disagreement(values: Floats, outcomes: Floats) -> float:
    """The share of pairs, given as two rows, that these order unlike.

    It is 0.5 where luck could explain the rest, and NaN where there are too few to tell.
    """
    alike, unlike = count_orders(values, outcomes)
    if (count := alike + unlike) <= CERTAINTY**2:
        return np.nan
    return unlike / count if abs(alike - unlike) > CERTAINTY * count**0.5 else 0.5


def copied_series(predictors: Floats, response: Floats) -> Bools:
    """Which predictors (dates by series, lagged already) are monotone copies of the response."""
    dates = np.arange(len(response))
    pairs = np.hstack([[dates[:-step], dates[step:]] for step in (1, 2, 3, 5, 8)])

    def share(values: Floats) -> float:
        found = disagreement(values[pairs], response[pairs])
        return min(found, 1 - found)

    limit = np.fmin(COPY, share(np.append(np.nan, response[:-1])) / 10)
    return np.array([share(values) < limit for values in predictors.T], bool)


def values_at(column: np.ndarray, places: Ints) -> Floats:
    """Missing where the place is -1."""
    return np.where(places < 0, np.nan, column[places])


class CopyProbe:
    """Compares how a column and the returns order a sample of pairs of stocks in one period.

    Pairs that either ties are left out, so that no rounding, ranking, binning, clipping or change
    of units or of the period's mean can hide a copy.
    """

    def __init__(self, panel: Panel, returns: Hashable, outcomes: Reader, sources: Ints) -> None:
        """By sorted row: the return to be predicted, and the input row of its signals."""
        self.panel, self.returns, self.outcomes, self.sources = panel, returns, outcomes, sources

    def _reader(self, column: np.ndarray) -> Reader:
        return lambda rows: values_at(column, self.sources[rows])

    def _pairs(self, count: int) -> Ints:
        """Two rows of sorted rows: neighbours, at places that no regular panel is in step with."""
        last = len(self.panel) - 1
        golden = np.arange(count) * 0.6180339887498949 % 1
        first = np.arange(last) if last <= 4 * count else np.sort(golden * last).astype(np.int64)
        ends = self.panel.offsets[self.panel.offsets.searchsorted(first, "right")]
        first = first[first + 1 < ends]
        return np.array([first, first + 1])

    @cached_property
    def _quick(self) -> Ints:
        return self._pairs(QUICK_PAIRS)

    @cached_property
    def _quick_outcomes(self) -> Floats:
        return self.outcomes(self._quick)

    @cached_property
    def _careful(self) -> Ints:
        return self._pairs(CAREFUL_PAIRS)

    @cached_property
    def _earlier(self) -> Ints:
        return self.panel.lagged_rows(1)

    def _before(self, values: Reader, rows: Ints) -> Floats:
        earlier = self._earlier[rows]
        return np.where(earlier < 0, np.nan, values(earlier))

    def _disagreement(self, values: Reader) -> float:
        """The share of pairs in the returns' order or in the opposite one, whichever is less."""
        share = disagreement(values(self._careful), self.outcomes(self._careful))
        return 0.5 if np.isnan(share) else min(share, 1 - share)

    def _may_be_copy(self, values: Reader) -> bool:
        """A first look at a few pairs clears nearly every column."""
        alike, unlike = count_orders(values(self._quick), self._quick_outcomes)
        return alike + unlike < 40 or min(alike, unlike) < PLAINLY_NO_COPY * (alike + unlike)

    @cached_property
    def _persistence(self) -> float:
        return self._disagreement(lambda rows: self._before(self.outcomes, rows))

    def copies(self, columns: Mapping[Hashable, np.ndarray], limit: float) -> Iterator[Leak]:
        """Among numeric columns in input order."""
        for name, column in columns.items():
            values = self._reader(column)
            share = self._disagreement(values) if self._may_be_copy(values) else 0.5
            # The past of a persistent response orders it nearly as well as a copy would.
            if share <= limit and share < self._persistence / 10:
                yield Leak(
                    f"{name!r} puts {1 - share:.1%} of pairs of stocks in the same order as the "
                    f"{self.returns!r} that it should predict, or in the reverse: it is a copy of "
                    "that return.",
                    "Leave it out, check lag=",
                    name,
                )

    def _growth(self, size: Reader, rows: Ints) -> Floats:
        with np.errstate(all="ignore"):
            return size(rows) / self._before(size, rows)

    def growing(self, sizes: Mapping[Hashable, np.ndarray]) -> Iterator[Leak]:
        """Among weights and sizes in input order, those measured after the return was earned."""
        for name, column in sizes.items():
            share = self._disagreement(partial(self._growth, self._reader(column)))
            # A weight known in time grows with the last return, which may itself resemble this one.
            if share < GROWS_WITH_RETURN and share < 0.75 * self._persistence:
                yield Leak(
                    f"{name!r} moves with the {self.returns!r} that it is paired with, so it was "
                    "measured after that return and favours the winners.",
                    f"Use the period before's, as panel.lag({name!r}) or lag=1 gives it",
                    name,
                )
