"""Filling a whole panel at once."""

from collections.abc import Hashable
from concurrent.futures import Executor
from typing import Any

import numpy as np

from factorkit._kernels import Scheduler
from factorkit._typing import Notes
from factorkit.imputation.cross_section.regressions import Estimates
from factorkit.imputation.methods import fill
from factorkit.imputation.options import (
    BetweenReports,
    Method,
    Reported,
    Scope,
    check_options,
    without_leads,
)
from factorkit.imputation.reports import Carrier
from factorkit.imputation.result import Imputation
from factorkit.imputation.sections import read_source
from factorkit.imputation.tables import Fills
from factorkit.panel import Panel, check_panel

# Beyond this, what intervals need would outweigh float32 data, so it is computed again on request.
MOST_DETAILED_CELLS = 20_000_000


def impute(
    panel: Panel,
    columns: Any,
    *,
    method: Method = "kalman",
    ranked: bool = False,
    scope: Scope = "local",
    factors: int | None = None,
    ridge: float | None = None,
    industry: Hashable | None = None,
    reported: Reported = None,
    between_reports: BetweenReports = "carry",
    allow_lookahead: bool = False,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Imputation:
    """Fill the gaps in some columns of a panel, from each other and from each stock's history.

    Methods work on centred ranks within each period. Observed cells never change, and by default
    no later period is used. Leave out the return that the columns are meant to predict.

    Args:
        method: "kalman", a state-space filter, or "kalman-smoother", which looks ahead; "xs",
            "b-xs", "f-xs" and "bf-xs", the factor model of Bryzgalova, Lerner, Lettau and Pelger
            with the past (b) and the future (f); "similarity" and "b-similarity", its early form;
            or the baselines "b", "previous", "median" and "industry-median".
        ranked: the columns are centred ranks already, from -0.5 to 0.5.
        scope: "local" fits factor models and regressions period by period; "global" pools all
            periods, and so looks ahead.
        factors: how many; by default 20, or 6 for the similarity methods, or all columns if fewer.
        ridge: the penalty on each stock's factor values; 0.01 by default.
        industry: the column of industries, for "industry-median".
        reported: the columns that change only at reports. By default the filter sees them from
            their repeated values. A list names them, and False says that there are none. A dict
            also says when: `{"roe": 3}` every three periods, `{"roe": "filed"}` where that column
            is true. Blanks between such declared reports take the latest report.
        between_reports: "estimate" replaces the carried copies of a report with the filter's
            estimate of the current value, and marks them as filled.
        allow_lookahead: let the panel's leading columns help. By default they are left out.
        executor: takes the periods. The state-space methods send it only the ranking, since each
            of their steps needs the one before.

    Examples:
        >>> import factorkit as fk
        >>> simulated = fk.simulate.characteristics(months=12, stocks=200)
        >>> imputed = fk.impute(simulated.panel, simulated.signals)
        >>> int(imputed.data.isna().sum().sum())
        0
    """
    notes: Notes = []
    check_panel(panel)
    options = check_options(
        columns,
        notes,
        method=method,
        ranked=ranked,
        scope=scope,
        factors=factors,
        ridge=ridge,
        industry=industry,
        reported=reported,
        between_reports=between_reports,
    )
    if not allow_lookahead:
        options = without_leads(options, panel.leading, notes)
    scheduler = Scheduler(threads, executor, progress)
    source = Carrier.start(options).carry(read_source(panel, options, notes), options)
    estimates = Estimates()
    huge = source.dtype == np.float32 and len(panel) * len(source.columns) > MOST_DETAILED_CELLS
    parts = fill(source, options, scheduler, estimates, intervals=not huge)
    return Imputation(options, tuple(notes), source, Fills(parts), estimates, scheduler.threads)
