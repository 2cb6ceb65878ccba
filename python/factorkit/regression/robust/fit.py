"""MM fits of cross-sections given as arrays."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from factorkit._checks import check_memory, check_option
from factorkit._kernels import backend, kernels
from factorkit._kernels.interrupt import run_stoppable
from factorkit._typing import Bools, Floats, Ints
from factorkit.errors import InputError
from factorkit.regression.blocks import StoredColumns
from factorkit.regression.robust.loss import Loss

Refinement: TypeAlias = Literal["stock", "converged", "quick"]

REFINEMENTS = get_args(Refinement)
MOST_TERMS = 500
WORK_COLUMNS = 24  # what the kernel and its caller hold beside the regressors
MOST_ROUGH_CELLS = 2**26  # of the kernel's copy in single precision
TWIN_COPIES = 5
TIED_SHARE_LIMIT = 0.25
RESCUE_NOTE = (
    "started from a half of the rows that lacks a category, since that lowers the starting scale "
    "by over 10%. RobStatTM skips such halves, and may give another answer."
)


class MMStatus(IntEnum):
    FITTED = 0
    TOO_FEW_ROWS = 1  # fewer than twice the independent terms; nothing is estimated
    EXACT_FIT = 2  # more than half of the rows lie on the fitted plane, so the scale is 0
    UNCONVERGED = 3


class MMFits(NamedTuple):
    """One entry, or one row, per cross-section. The constant, if any, is the first term."""

    params: Floats  # NaN for a term that earlier ones explain, or that only rejected rows determine
    roles: Ints  # see `identified`
    roots: Floats  # root @ root.T is the covariance
    weights: Floats  # per input row: NaN if it was not used; see `rejected`
    status: Ints
    nobs: Floats
    rank: Floats
    start_scale: Floats  # of the S-estimate; the weights refer to this
    scale: Floats
    explained: Floats  # see Loss.r_squared
    tied_share: Floats  # of the commonest response; exact where it is over a quarter
    rescued: Floats  # 1 where the start came from a half of the rows that lacks a category

    @property
    def std_errors(self) -> Floats:
        with np.errstate(over="ignore"):
            return np.hypot.reduce(self.roots, axis=2, initial=0.0)

    @property
    def rejected(self) -> Bools:
        """Per input row. A weight of -0 is that of Opt for a residual near 0, and no rejection."""
        return (self.weights == 0) & ~np.signbit(self.weights)

    @property
    def identified(self) -> Bools:
        """False also for a term that has taken up the effect of a later, dropped one."""
        return (self.roles == 0) & ~np.isnan(self.params)


def is_heavily_tied(share: Any, rows: Any) -> Any:
    """Whether so many responses are equal that they shrink the scale and the slopes."""
    return (share > TIED_SHARE_LIMIT) & (share * rows > 1.5)


def check_terms(terms: int) -> None:
    if not 0 < terms <= MOST_TERMS:
        raise InputError(
            f"MM regression takes 1 to {MOST_TERMS} terms, since its time grows with their cube; "
            f"this model has {terms:,}. Use fewer regressors or coarser categories."
        )


def mm_seconds(rows: float, terms: int, refinement: str = "stock") -> float:
    """Roughly how long one fit takes, for cutting work into tasks."""
    effort = 4 if refinement == "converged" else 1
    return effort * 3e-10 * rows * terms * (terms**2 + 20 * terms + 130)


def _check_room(rows: int, terms: int) -> None:
    """Refuse a single fit whose working copy of the design cannot be held."""
    size = 8.0 * rows * (terms + WORK_COLUMNS) + 4.0 * min(rows * terms, MOST_ROUGH_CELLS)
    size *= 1 if backend() == "native" else TWIN_COPIES
    remedy = "Use fewer rows or regressors, or fit each period by itself with fama_macbeth."
    check_memory(size, f"An MM fit of {rows:,} rows and {terms:,} terms", remedy)


def _loadable(x: Floats | StoredColumns) -> tuple[Floats, Callable[[int], None] | None]:
    """The kernel's `x` and `load`."""
    if not isinstance(x, StoredColumns):
        return np.ascontiguousarray(x, np.float64), None
    loaded = np.empty((1, x.count))
    return loaded, lambda term: x[term : term + 1].read(slice(None), loaded)


def mm_fit(
    x: Floats | StoredColumns,
    y: Floats,
    loss: Loss,
    *,
    offsets: Ints | None = None,
    prior: Floats | None = None,
    intercept: bool = True,
    refinement: str = "stock",
) -> MMFits:
    """Fit each cross-section between two `offsets`, or all rows as one, on one thread.

    `x` is regressors by rows, without the constant. Rows with a NaN or no prior weight are skipped.
    """
    check_option("refinement", refinement, REFINEMENTS)
    terms = len(x) + intercept
    check_terms(terms)
    if offsets is None:
        _check_room(len(y), terms)
    offsets = np.array([0, len(y)] if offsets is None else offsets, np.int64)
    count = len(offsets) - 1
    params, roles = np.empty((count, terms)), np.empty((count, terms), np.int8)
    roots = np.empty((count, terms, terms))
    weights, figures, status = np.empty(len(y)), np.empty((count, 7)), np.empty(count, np.int8)
    y = np.ascontiguousarray(y, np.float64)
    prior = np.empty(0) if prior is None else np.ascontiguousarray(prior, np.float64)
    options = (bool(intercept), loss.table, REFINEMENTS.index(refinement))
    inputs = (*_loadable(x), y, prior, offsets, *options)
    outputs = (params, roles, roots, weights, figures, status)
    seconds = mm_seconds(len(y), terms, refinement)
    run_stoppable(lambda stop: kernels.mm_fit(*inputs, stop, *outputs), seconds)
    return MMFits(params, roles, roots, weights, status, *figures.T)
