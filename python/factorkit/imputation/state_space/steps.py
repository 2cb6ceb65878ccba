"""One period's work on a batch of stocks: weighing the evidence, and moving their states on."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from factorkit._kernels import kernels
from factorkit._typing import Bools, Floats, Ints
from factorkit.imputation.options import RULES
from factorkit.imputation.sections import FilledCells, find_gaps
from factorkit.imputation.state_space import calibration
from factorkit.imputation.state_space.dynamics import (
    AGE_CLASSES,
    CLASSES,
    MEMORIES,
    Evidence,
    StateModel,
)
from factorkit.imputation.state_space.posterior import Posterior
from factorkit.imputation.state_space.scores import expected_ranks
from factorkit.imputation.state_space.shards import Shard, triangle

NOWHERE = np.empty(0, np.int64)
VOLATILITY_GAIN = 0.1
FEW_GAPS = 5
BLOCK_LEANING, AMPLE_WORTH = 0.5, 0.3
WIDEST_FOR_BLOCKS = 40  # wider panels gain little from `_temper_blocks`, for a tenth of the time


class Batch(NamedTuple):
    """Stocks of one shard that take a step under one model."""

    regime: int
    slots: Ints
    scores: Floats  # stocks by columns
    checked: Bools  # the stocks that also give the costly figures: see `condition_rows`
    rows: Ints = NOWHERE  # in the sorted panel; none if no fills are wanted
    wanted: Bools | None = None  # columns by stocks: the cells to fit, if not just the gaps


@dataclass
class FilterStep:
    """What the smoother needs to retrace a batch."""

    parameters: tuple[Floats, Floats, Floats]  # of `information_matrix`, which is far larger
    slots: Ints
    marks: Ints  # one byte a cell: twice its age class in the period before, plus 1 for a gap
    numbers: int  # in the stocks' new precisions
    shifts: Floats  # in the previous gaps, stock after stock
    cells: FilledCells | None = None

    @property
    def classes(self) -> Ints:
        return self.marks >> 1

    @property
    def gaps(self) -> Bools:
        return (self.marks & 1).view(bool)


class Moved(NamedTuple):
    """A batch after its step. Tables are stocks by columns, in normal scores."""

    batch: Batch
    means: Floats  # an observed cell that is wanted has its fit from everything else
    variances: Floats
    scales: Floats  # of the variances, by the stock's volatility
    classes: Ints
    errors: Floats  # see `calibration`
    step: FilterStep | None


class Sizing(NamedTuple):
    """What sizes a regime's intervals in one period: see `calibration`."""

    quantiles: Floats
    least_scales: Floats
    companions: Floats
    untested: Floats


def _predict(shard: Shard, batch: Batch, model: StateModel) -> tuple[Floats, Floats, Ints]:
    shape, dtype = batch.scores.shape, batch.scores.dtype
    if not len(model.slopes):
        return np.empty((shape[0], 0), dtype), np.zeros(shape, dtype), np.zeros(shape, np.int8)
    states = shard.states.take(batch.slots, axis=0).reshape(shape[0], -1)
    return states, states @ model.slopes, AGE_CLASSES.take(shard.ages.take(batch.slots, axis=0))


def weigh(parts: list[tuple[Shard, Batch]], model: StateModel) -> Evidence:
    """The evidence of some batches about their model. No state changes."""
    spread = np.zeros_like(model.information)
    none, states, scores = spread[:0], [], []
    for shard, batch in parts:
        state, predicted, classes = _predict(shard, batch, model)
        completed, score = np.empty((2, *predicted.shape), predicted.dtype)
        kernels.condition_rows(
            *(model.information, batch.scores - predicted, classes, shard.pool),
            *(shard.starts[batch.slots], NOWHERE, batch.checked),
            *(completed, score, none, none, spread),
        )
        states.append(state)
        scores.append(score)
    state, noise = np.concatenate(states), np.concatenate(scores) @ model.noise.astype(spread.dtype)
    np.einsum("jj->j", spread)[:] /= 2
    half = model.effects.T @ spread @ model.effects
    # The checked stocks' gaps stand for all the gaps of their column.
    gaps = np.concatenate([np.isnan(batch.scores) for _, batch in parts])
    checked = np.concatenate([batch.checked for _, batch in parts])
    every, some = gaps.sum(0, np.int32), gaps[checked].sum(0, np.int32)
    weights = np.sqrt((every + FEW_GAPS) / (some + FEW_GAPS * checked.mean()))
    half, seen = half * np.outer(weights, weights), len(noise) - every
    products = noise.T @ noise + (half + half.T)
    return Evidence(len(noise), seen, state.T @ state, state.T @ noise, products)


def _temper(means: Floats, never_seen: Bools, precision: Floats) -> None:
    """Average the fills of series without any value with what the other columns imply.

    Nothing ever corrects such a series, so the errors of the slopes pile up in its state.
    """
    means -= never_seen * (means @ (precision / (2 * precision.diagonal())))


def _temper_blocks(means: Floats, variances: Floats, never_seen: Bools, across: StateModel) -> None:
    """Several such series confirm each other's errors, so they also lean on the rest together.

    They lean the less, the more their history is worth beside the cross-section.
    """
    stocks = np.flatnonzero(np.count_nonzero(never_seen, axis=1) > 1)
    own, never_seen = means[stocks], never_seen[stocks]
    implied, scores, spread = np.empty((3, *own.shape), own.dtype)
    given: list[Any] = [np.where(never_seen, np.nan, own), np.empty((0, 0), np.int8)]
    given += [np.empty(0, own.dtype), NOWHERE, NOWHERE, np.zeros(len(stocks), bool)]
    given += [implied, scores, own[:0], spread, own[:0]]
    kernels.condition_rows(across.information, *given)
    worth = 1 - variances[stocks] / np.where(never_seen, spread, 1)
    means[stocks] += BLOCK_LEANING * np.clip(1 - worth / AMPLE_WORTH, 0, 1) * (implied - own)


def _advance(shard: Shard, batch: Batch, model: StateModel, traced: bool) -> Moved:
    slots, (count, width), dtype = batch.slots, batch.scores.shape, batch.scores.dtype
    means, classes = _predict(shard, batch, model)[1:]
    missing, thorough = np.isnan(batch.scores), batch.checked
    if batch.wanted is not None:
        thorough = thorough | (batch.wanted.T & ~missing).any(axis=1)
    gap_counts = np.count_nonzero(missing, axis=1)
    reads, writes = shard.make_room(slots, gap_counts)
    completed, scores, shifts, variances = np.empty((4, count, width), dtype)
    kernels.condition_rows(
        *(model.information, batch.scores - means, classes, shard.pool, reads, writes, thorough),
        *(completed, scores, shifts, variances, variances[:0]),
    )
    means += completed
    scales = completed  # which is not needed again
    errors = np.zeros((CLASSES, calibration.BINS, width))
    observations: tuple[Any, ...] = (missing, classes, means, shifts, scores, variances)
    settings = (model.profiles, MEMORIES, model.optimism, VOLATILITY_GAIN * model.fresh)
    arguments: tuple[Any, ...] = (
        *(slots, not len(model.slopes), batch.checked, *observations),
        *(setting.astype(dtype) for setting in settings),
        *(shard.states, shard.ages, shard.volatilities, scales, errors),
    )
    kernels.advance_states(*arguments)
    if model.across is not None and (never_seen := missing & (classes == CLASSES - 1)).any():
        _temper(means, never_seen, model.across.precision.astype(dtype))
        if width <= WIDEST_FOR_BLOCKS:
            _temper_blocks(means, variances, never_seen, model.across)
    if batch.wanted is not None:
        means -= scores * variances
    step = None
    if traced:
        retraced = model.slopes, model.profiles, model.precision
        numbers, shifts = int(triangle(gap_counts).sum()), shifts.take(np.flatnonzero(classes != 0))
        step = FilterStep(retraced, slots, 2 * classes + missing, numbers, shifts)
    return Moved(batch, means, variances, scales, classes, errors, step)


def advance(
    shard: Shard, batches: list[Batch], models: dict[int, StateModel], traced: bool
) -> list[Moved]:
    """Move each batch on by one period."""
    return [_advance(shard, batch, models[batch.regime], traced) for batch in batches]


def filled_cells(period: int, move: Moved, sizing: Sizing | None, dtype: np.dtype) -> FilledCells:
    """The fills of a batch that has moved, with ranks of that type. `sizing` adds intervals."""
    batch, missing, working = move.batch, np.isnan(move.batch.scores), move.means.dtype
    gaps = find_gaps(missing.T if batch.wanted is None else batch.wanted)
    at = gaps.stocks * missing.shape[1] + gaps.columns
    means, variances = move.means.take(at), move.variances.take(at)
    if move.step is None:
        ranks = expected_ranks(means, variances)
    else:  # until the smoother has the ranks, their place holds what else it needs
        ranks = variances if sizing else means
    rules = np.broadcast_to(np.int8(RULES.index("kalman")), len(at))
    fields = period, batch.rows, gaps.bits, gaps.starts, ranks.astype(dtype, copy=False), rules
    cells = FilledCells(*fields)
    if sizing:
        scales, classes = move.scales.take(at), move.classes.take(at)
        unchecked = (missing.astype(working) @ sizing.companions.astype(working)).take(at)
        untested = (classes == CLASSES - 1) * sizing.untested[gaps.columns]
        least = sizing.least_scales.T.astype(working, order="C")
        shortfall = np.maximum(least.take(gaps.columns * CLASSES + classes) - scales, 0)
        scales += np.minimum(unchecked + untested, 1) * shortfall
        cells = Posterior(*fields, means, np.sqrt(variances * scales), classes, sizing.quantiles)
    if move.step:
        move.step.cells = cells
    return cells
