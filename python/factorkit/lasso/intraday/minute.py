"""One minute's fits: the design that all targets share, and a batch of targets solved on it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from factorkit._kernels import kernels
from factorkit._kernels.interrupt import run_stoppable
from factorkit._typing import Bools, Floats, Ints
from factorkit.lasso.buffers import aligned_zeros
from factorkit.lasso.conventions import (
    FLAT_CURVE,
    choose_penalties,
    grid_ratios,
    least_error,
    scored_by_row,
)
from factorkit.lasso.intraday.results import Predictors, Status
from factorkit.lasso.intraday.settings import Settings

CHUNK = 32  # the kernels read rows in chunks of this many
GROUP = 64  # and columns in groups of this many
MOST_STEPS_PER_ROW = 200  # a path takes about two
SKIP = -1.0  # the ceiling of a path that is not to be followed
# Ceilings, as multiples of a guess at the best error. A lower one prunes more, but is more often
# wrong and tried again: on simulated and real bars 1.05 is too low for one target in 20 to 100.
HEADROOMS = (1.05, 1.25, np.inf)


class Fold(NamedTuple):
    """How one fit standardises the predictors, and which of them are copies of each other."""

    training: Bools
    moments: Floats
    reach: Ints
    copies: Ints


class LagColumns(NamedTuple):
    """The predictors that vary: where each starts in `series`, and rounded copies to screen."""

    series: Floats
    starts: Ints
    fine: Ints
    coarse: Ints
    rounding: float


class MinuteDesign(NamedTuple):
    columns: LagColumns
    whole: Fold
    folds: Sequence[Fold]
    ratios: Floats  # the grid of penalties, as shares of the least that keeps no predictor

    def run(self, kernel: Callable[..., None], fold: Fold, targets: Ints, *rest: object) -> None:
        """Call one of the solving kernels. On a long window, a single path outlasts a Ctrl-C."""
        window = len(fold.training)
        inputs = (*self.columns, *fold, int(MOST_STEPS_PER_ROW * window))
        # The guess runs low for long windows, which fall out of the caches.
        seconds = len(targets) * seconds_per_path(window, len(self.columns.starts)) * window / 30
        run_stoppable(lambda stop: kernel(*inputs, stop, targets, *rest), seconds)


class TargetFits(NamedTuple):
    """A row per target. `support` and `weights` stand for whole groups of copies."""

    forecasts: Floats
    intercepts: Floats
    penalties: Floats
    status: Ints
    support: Ints
    weights: Floats


def padded_width(window: int) -> int:
    return -(-window // CHUNK) * CHUNK


def seconds_per_path(window: int, predictors: int) -> float:
    """A rough guess, which only decides how work is batched."""
    steps, rows = min(window, predictors) / 30, padded_width(window) / 32
    return 4e-6 * steps * rows**0.5 * (steps + rows * predictors / 6600) + 1e-6


@cache
def _training_rows(settings: Settings) -> list[Bools]:
    codes = np.array(settings.folds)
    return [np.ones(settings.window, bool), *(codes != k for k in range(settings.fold_count))]


@cache
def _grid(is_wide: bool) -> Floats:
    return grid_ratios(1, 1 + is_wide)


def build_design(series: Floats, starts: Ints, settings: Settings) -> MinuteDesign:
    """Prepare the predictors at `starts`. Only the `window` values of each are read."""
    window, offered = settings.window, len(starts)
    starts, lengths = starts.astype(np.int64), np.empty(offered)
    fine = aligned_zeros((offered, padded_width(window)), np.int16)
    coarse = aligned_zeros((-(-offered // GROUP), (window + 1) // 2, GROUP), np.uint16)
    count, rounding = kernels.homotopy_pack(series, starts, window, lengths, fine, coarse)
    starts, lengths = starts[:count], lengths[:count]
    folds = []
    for training in _training_rows(settings):
        reach = np.empty(-(-count // GROUP) * GROUP, np.uint16)
        folds.append(Fold(training, np.empty((count, 2)), reach, np.empty(count, np.int32)))
        kernels.homotopy_fold(series, starts, lengths, *folds[-1])
    columns = LagColumns(series, starts, fine, coarse, rounding)
    return MinuteDesign(columns, folds[0], folds[1:], _grid(window < offered))


def solve(
    design: MinuteDesign, targets: Ints, penalties: Floats, relative: bool, status: Ints
) -> TargetFits:
    """Fit on all rows. `penalties` and `status` are updated in place."""
    shape = (len(targets), min(len(design.whole.training) - 1, len(design.columns.starts)))
    fits, support, weights = np.empty((len(targets), 2)), np.empty(shape, np.int32), np.empty(shape)
    outputs = (fits, support, weights, status)
    design.run(kernels.homotopy_solve, design.whole, targets, penalties, relative, *outputs)
    if (failed := (status == Status.FAILED.value) | ~np.isfinite(fits[:, 0])).any():
        status[failed], fits[failed], support[failed] = Status.FAILED, np.nan, -1
    return TargetFits(fits[:, 0], fits[:, 1], penalties, status, support, weights)


def _null_errors(design: MinuteDesign, targets: Ints, tops: Floats) -> Floats:
    """Targets by folds: the squared errors of the training mean, in units of the top squared."""
    held_out = ~np.array([fold.training for fold in design.folds])
    sizes, rows = held_out.sum(axis=1), held_out.shape[1]
    firsts = np.cumsum(sizes) - sizes
    values = design.columns.series[targets[:, None] + np.nonzero(held_out)[1]]
    values = (values - values.mean(axis=1, keepdims=True)) / tops[:, None]
    values += np.repeat(np.add.reduceat(values, firsts, axis=1) / (rows - sizes), sizes, axis=1)
    return np.add.reduceat(values**2, firsts, axis=1)


def _add_errors(
    design: MinuteDesign, targets: Ints, tops: Floats, ceilings: Floats, sums: Floats, status: Ints
) -> None:
    """`ceilings` is targets by folds. Paths end where all later `sums` are above theirs."""
    by_row = scored_by_row(len(design.whole.training), len(design.folds))
    for k in np.flatnonzero((ceilings != SKIP).any(axis=0)).tolist():
        rest = (tops, ceilings[:, k].copy(), design.ratios, by_row, sums, status)
        design.run(kernels.homotopy_errors, design.folds[k], targets, *rest)


@np.errstate(over="ignore", invalid="ignore")  # a held-out value may dwarf the rest
def error_sums(design: MinuteDesign, targets: Ints, tops: Floats, status: Ints) -> Floats:
    """Sums of errors that are whole down to the best penalty, and further on at least too large.

    The first layer is targets by penalties, in units of the top squared; the second has the second
    moments. Errors only add up. A penalty whose errors on some folds exceed the best one's on all
    of them has lost, and the other folds' paths need not reach it. The half of the folds that are
    hardest to predict go first, since they rule out the most.
    """
    nulls = _null_errors(design, targets, tops)
    ranks = np.argsort(np.argsort(-nulls, axis=1, kind="stable"), axis=1)
    later = 2 * ranks >= len(design.folds)
    sums = np.zeros((2, len(targets), len(design.ratios)))
    _add_errors(design, targets, tops, np.where(later, SKIP, np.inf), sums, status)
    # The best penalty's error is at most the top one's, which is near that of the training mean.
    guesses = sums[0, :, 0] + (nulls * later).sum(axis=1)
    halfway, unsure = sums.copy(), np.ones(len(targets), bool)
    for headroom in HEADROOMS:
        ceilings = guesses * headroom
        by_fold = np.where(later & unsure[:, None], ceilings[:, None], SKIP)
        _add_errors(design, targets, tops, by_fold, sums, status)
        # A sum that ends under the ceiling was never above it, so it is whole.
        unsure &= ~(sums[0].min(axis=1) * (1 + FLAT_CURVE) <= ceilings)
        if headroom == np.inf or not unsure.any():
            break
        sums[:, unsure] = halfway[:, unsure]
    return sums


@np.errstate(over="ignore", invalid="ignore")
def cv_curves(design: MinuteDesign, sums: Floats) -> tuple[Floats, Floats]:
    """The CV errors that `error_sums` add up to, and their standard errors."""
    rows, folds = len(design.whole.training), len(design.folds)
    errors, second_moments = sums / rows
    count = rows if scored_by_row(rows, folds) else folds
    return np.fmin(errors, np.inf), np.sqrt(np.fmax(second_moments - errors**2, 0) / (count - 1))


def fit_targets(design: MinuteDesign, targets: Ints, settings: Settings) -> TargetFits:
    """Choose each target's penalty and solve there. No target's answer depends on the others."""
    status = np.zeros(len(targets), np.int8)
    if not isinstance(settings.penalty, str):
        penalties = np.full(len(targets), settings.penalty)
        return solve(design, targets, penalties, settings.relative, status)
    penalties = solve(design, targets, np.ones(len(targets)), True, status).penalties
    live = np.flatnonzero(penalties > 0)
    outcomes = status[live]
    sums = error_sums(design, targets[live], penalties[live], outcomes)
    if settings.penalty == "min":
        places = least_error(np.fmin(sums[0], np.inf))
    else:
        _, places = choose_penalties(*cv_curves(design, sums))
    penalties[live] *= design.ratios[places]
    status[live] = outcomes
    return solve(design, targets, penalties, False, status)


@dataclass(frozen=True)
class MinuteSlopes:
    """The non-zero slopes of a minute, in the compact form that the solver gives them."""

    support: Ints
    weights: Floats
    starts: Ints
    fold: Fold

    def _members(self, columns: Ints) -> Iterator[tuple[Ints, Ints]]:
        """The second copy of each column that has one, then the third..., with whose they are."""
        owners = np.arange(len(columns))
        while len(more := np.flatnonzero((columns := self.fold.copies[columns]) >= 0)):
            owners, columns = owners[more], columns[more]
            yield owners, columns

    def counts(self) -> Ints:
        sizes = np.ones(len(self.starts) + 1, np.int32)
        sizes[-1] = 0  # for the padding
        for owners, _ in self._members(np.arange(len(self.starts))):
            sizes[owners] += 1
        return sizes[self.support].sum(axis=1)

    def spelled_out(self, settings: Settings) -> tuple[Predictors, Ints]:
        """Every copy's slope, target by target, and a number that copies share."""
        used = self.support >= 0
        columns, weights = self.support[used], self.weights[used]
        groups = np.arange(len(columns))
        if later := list(self._members(columns)):
            groups, columns = map(np.concatenate, zip((groups, columns), *later, strict=True))
            order = np.argsort(groups, kind="stable")
            groups, columns, weights = groups[order], columns[order], weights[groups[order]]
        assets, offsets = np.divmod(self.starts, settings.span)
        lags = (settings.lags - offsets).astype(np.int16)
        coefs = weights * self.fold.moments[columns, 1]
        return Predictors(assets.astype(np.int32)[columns], lags[columns], coefs), groups
