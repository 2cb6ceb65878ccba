"""What portfolios earn, trade and pay while they are held."""

from collections.abc import Hashable
from numbers import Real
from typing import NamedTuple, TypeAlias

import numpy as np

from factorkit._checks import check_memory, check_number
from factorkit._kernels import kernels
from factorkit._typing import Floats, Ints, Notes
from factorkit.errors import InputError, Note
from factorkit.panel import Panel, period_quantiles
from factorkit.pricing.ranges import LARGEST
from factorkit.pricing.sorts.schedule import Listings, Schedule

Cost: TypeAlias = float | Hashable  # one way, as a share of the value traded; or a column of them

LOWEST_DECIMAL_RETURN = -1.5  # an excess return can be a little below -1


class Holdings(NamedTuple):
    """Each is periods by portfolios."""

    returns: Floats
    counts: Ints
    missing: Ints
    turnover: Floats
    traded: Floats  # purchases plus sales; 1 where a portfolio is first bought
    paid: Floats


def hold(
    listings: Listings,
    schedule: Schedule,
    returns: Floats,
    bins: Ints,
    count: int,
    skipped: int,
    weights: Floats | None,
    costs: Floats | float,
    percent: bool,
) -> Holdings:
    """Hold `count` portfolios, given each sorted row's return, bin, weight and cost.

    Each bin is a portfolio, but for the `skipped` ones that follow the first.
    """
    shape, cohorts = (len(listings.ordinals), count), schedule.formed.shape[1]
    by_row = isinstance(costs, np.ndarray)
    ledger = 32 * count * (by_row or cohorts > 1) + 70 * cohorts
    size = 100.0 * shape[0] * count + listings.entity_count * ledger
    check_memory(size, "This sort", "Ask for fewer bins, or hold for fewer periods.")
    earned, carried, paid = np.empty(shape), np.empty(shape), np.empty(shape)
    counts, missing = np.empty(shape, np.int64), np.empty(shape, np.int64)
    kernels.hold_portfolios(
        listings.own,
        listings.waiting,
        listings.waiting_rows,
        listings.entities,
        listings.entity_count,
        returns,
        100.0 if percent else 1.0,
        bins,
        skipped,
        np.empty(0) if weights is None else weights,
        schedule.formed,
        schedule.weighed,
        costs if isinstance(costs, np.ndarray) else np.empty(0),
        schedule.known,
        earned,
        counts,
        missing,
        carried,
        paid,
    )
    if not (np.abs(earned[counts > missing]) < LARGEST).all():
        raise InputError(
            "Returns or weights are too large or small to average. Correct or rescale them."
        )
    continues = counts > 0
    continues[1:] &= counts[:-1] > 0
    continues[0] = False
    replaced = np.maximum(1 - carried, 0)
    adjacent = np.diff(listings.ordinals, prepend=0)[:, None] == 1
    traded = np.where(continues, 2 * replaced, np.where(counts > 0, 1.0, np.nan))
    turnover = np.where(continues & adjacent, replaced, np.nan)
    paid = np.where(counts > 0, paid, np.nan) if by_row else costs * traded
    return Holdings(earned, counts, missing, turnover, traded, paid)


def returns_in_percent(panel: Panel, returns: Hashable, percent: bool | None = None) -> bool:
    """Unless the user says: as decimals, next to no returns fall below -1."""
    if percent is not None:
        return bool(percent)
    values = panel.stored(returns, [], "return")
    return bool(np.count_nonzero(values < -1) > 0.01 * np.count_nonzero(~np.isnan(values)))


def cost_columns(cost: Cost | None) -> list[Hashable]:
    """The column that `cost=` names, if it is not a number."""
    if not isinstance(cost, Hashable):
        raise InputError(
            f"cost= takes one number or a column's name, not a {type(cost).__name__}. Add the "
            "costs to the panel with with_columns().",
            kind="option",
        )
    return [] if cost is None or isinstance(cost, Real) else [cost]


def read_costs(panel: Panel, cost: Cost | None, percent: bool, notes: Notes) -> Floats | float:
    """One number, or one by sorted row with each period's median in the gaps."""
    if cost is None:
        return 0.0
    costs: Floats | float
    if not cost_columns(cost):
        costs = typical = check_number("cost", cost, 0)
    else:
        costs = panel.column(cost, notes)
        if (lowest := np.fmin.reduce(costs)) < 0 or np.isnan(lowest):
            raise InputError(
                f"Column {cost!r} holds {lowest:g}, which is no cost. Give costs of 0 or more.",
                kind="cost",
                columns=[cost],
            )
        medians = period_quantiles(costs, None, panel.offsets, [0.5])[:, 0]
        typical = np.nanmedian(medians)
        if gaps := int(np.count_nonzero(unknown := np.isnan(costs))):
            costs[unknown] = medians.repeat(np.diff(panel.offsets))[unknown]
            text = f"{gaps:,} rows lack {cost!r} and pay their period's median."
            notes.append(Note(text, "costs-filled", gaps, [cost]))
    if typical >= (100 if percent else 1):
        raise InputError(
            f"A cost of {typical:g} would take all that is traded. Give costs in the returns' "
            "units: 10 basis points are 0.001, or 0.1 with percent=True.",
            kind="cost",
            columns=cost_columns(cost),
        )
    return costs


def can_compound(returns: Floats, name: Hashable, needed: bool, notes: Notes) -> bool:
    """Whether the returns can be decimals. If not, a sort that needs drifted weights is refused."""
    if not (lowest := np.fmin.reduce(returns)) < LOWEST_DECIMAL_RETURN:
        return True
    problem = (
        f"{name!r} holds {lowest:g}, which is no simple return in decimals. Correct it, or pass "
        "percent=True for returns in percent."
    )
    if needed:
        raise InputError(f"Weights drift with returns, but {problem}", kind="units", columns=[name])
    notes.append(Note(f"Turnover is not given: {problem}", "units", columns=[name]))
    return False


def note_missing_returns(counts: Ints, missing: Ints, notes: Notes) -> None:
    if lost := missing.sum():
        text = (
            f"{lost:,} of {counts.sum():,} holdings had no return, and earned the average of the "
            "rest of their portfolio. Include delisting returns to avoid survivorship bias."
        )
        notes.append(Note(text, "no-return", lost))
