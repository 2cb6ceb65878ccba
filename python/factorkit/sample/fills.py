"""The allowance for filled cells.

A fill is a guess, and guesses huddle near the middle of a column. Where stocks without data earn
more or less than the others, a filled column therefore predicts returns merely by telling the two
kinds apart. Every study gives the filled stocks a mean return of their own in each period.
"""

from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Literal, TypeAlias

import numpy as np

from factorkit._checks import check_option, some
from factorkit._typing import Bools, Floats, Ints
from factorkit.errors import Note

# Allow for the fills, leave them out, or take them for observations.
Fills: TypeAlias = Literal["allow", "drop", "ignore"]


def check_fills(fills: Fills) -> Fills:
    check_option("fills", fills, ("allow", "drop", "ignore"))
    return fills


def fills_note(names: Sequence[Hashable], count: int, fills: Fills) -> Note:
    treatment = {
        "allow": "Filled stocks have a mean return of their own in each period, so that having no "
        "data cannot pass for a signal.",
        "drop": "They were left out.",
        "ignore": "They were taken for observations, so having no data can pass for a signal.",
    }[fills]
    return Note(f"{count:,} values of {some(names)} are fills. {treatment}", "fills", count, names)


def without_gap_returns(
    y: Floats, filled: Bools, offsets: Ints, weights: Floats | None = None
) -> Floats:
    """The returns with filled and observed stocks moved to one mean: their period's.

    Set `y` to NaN for the stocks that are not in the study.
    """
    moved = y.astype(np.float64)
    for start, stop in pairwise(offsets.tolist()):
        returns, dummy = moved[start:stop], filled[start:stop].astype(np.float64)
        mass = np.ones(stop - start) if weights is None else np.fmax(weights[start:stop], 0.0)
        known, absent = returns.copy(), np.flatnonzero(np.isnan(returns))
        known[absent] = mass[absent] = 0.0
        in_fills = mass * dummy
        in_rest = mass - in_fills
        if (fills := in_fills.sum()) > 0 and (rest := in_rest.sum()) > 0:
            gap = in_fills @ known / fills - in_rest @ known / rest
            returns -= (dummy - fills / (fills + rest)) * gap
    return moved
