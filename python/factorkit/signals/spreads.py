"""Many signals' long-short returns, by the code that `portfolio_sort` runs."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from factorkit._kernels import Scheduler
from factorkit._typing import Floats
from factorkit.pricing.sorts.sorter import Sorter
from factorkit.sample import Sample

SECONDS_PER_ROW = 1e-8


class Spreads(NamedTuple):
    """Each is the sorter's timeline by signals. Those after the turnovers add up the two legs."""

    returns: Floats
    low_turnover: Floats
    high_turnover: Floats
    traded: Floats
    paid: Floats
    counts: Floats
    missing: Floats


def _spread(sorter: Sorter, sample: Sample, name: Hashable, limits: Floats | None) -> Floats:
    read = partial(sample.column, name)
    if limits is None:
        bins, count = sorter.assign(read).bins, len(sorter.cuts) + 1
    else:
        bins, count = sorter.assign_at(read, limits), 3
    held = sorter.allowing_for_fills(sample, name).hold_legs(bins, count)
    sums = [getattr(held, field).sum(axis=1) for field in Spreads._fields[3:]]
    return np.array([held.returns[:, 1] - held.returns[:, 0], *held.turnover.T, *sums])


def long_short(
    sorter: Sorter,
    sample: Sample,
    names: Sequence[Hashable],
    scheduler: Scheduler,
    limits: Floats | None = None,
) -> Spreads:
    """`limits`, if known, is periods by signals by the first and the last breakpoint."""
    # Sending the returns and weights to a cluster would take longer than sorting does.
    local = Scheduler(scheduler.threads, None, scheduler.progress)
    tasks = [
        (sorter, sample, n, None if limits is None else limits[:, j]) for j, n in enumerate(names)
    ]
    seconds = SECONDS_PER_ROW * len(sample.panel)
    answers = list(local.map(_spread, tasks, seconds_each=seconds, label="Sorts"))
    return Spreads(*np.stack(answers, axis=-1))
