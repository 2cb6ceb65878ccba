"""Twins of the imputation kernels, which cpp/kernels/imputation/kernels.hpp describes."""

import math

import numpy as np

from factorkit._kernels.twins.jit import jit
from factorkit._typing import Bools, Floats, Ints

__all__ = [
    "advance_states",
    "complete_products",
    "condition_rows",
    "exchange_latest",
    "invert_ranks",
    "masked_moments",
    "ridge_fits",
    "smooth_rows",
]

CENTRE_SAMPLE = 5
FEW_LEVELS, MASS_POINT = 20, 0.05
NEVER_SEEN = 127
LARGEST_SCORE = 3.0
VOLATILITY_WEIGHT, LARGEST_SQUARE = 0.75, 25.0


@jit
def masked_moments(
    table: Floats,
    by_column: bool,
    start: int,
    stop: int,
    centres: Floats,
    counts: Floats,
    sums: Floats,
    products: Floats,
) -> int:
    columns = centres.size
    sample = np.zeros(CENTRE_SAMPLE)
    for column in range(columns):
        found, i = 0, start
        while np.isnan(centres[column]) and i < stop and found < CENTRE_SAMPLE:
            value = table[column, i] if by_column else table[i, column]
            if np.isfinite(value):
                place = found
                while place > 0 and sample[place - 1] > value:
                    sample[place] = sample[place - 1]
                    place -= 1
                sample[place] = value
                found += 1
            i += 1
        if found:
            centres[column] = sample[found // 2]
    centred, observed = np.zeros(columns), np.zeros(columns)
    infinite = 0
    for i in range(start, stop):
        for column in range(columns):
            value = table[column, i] if by_column else table[i, column]
            infinite += np.isinf(value)
            observed[column] = np.isfinite(value)
            centred[column] = value - centres[column] if np.isfinite(value) else 0.0
        for column in range(columns):
            if observed[column]:
                own = centred[column]
                for other in range(columns):
                    counts[column, other] += observed[other]
                    sums[column, other] += centred[other]
                    products[column, other] += own * centred[other]
    return infinite


@jit
def packed(size: int, i: int, j: int) -> int:
    """The place of a symmetric matrix's cell in its packed upper triangle."""
    row, column = min(i, j), max(i, j)
    return row * size - row * (row + 1) // 2 + column


@jit
def load_joint(
    information: Floats,
    classes: Ints,
    gaps: Bools,
    pool: Floats,
    read: int,
    index: Ints,
    joint: Floats,
) -> tuple[int, int]:
    """The joint precision of the previous gaps and the new; returns how many are old, and all."""
    size = 0
    for column in range(gaps.size):
        if classes[column]:
            index[size] = classes[column] * gaps.size + column
            size += 1
    before = size
    for column in range(gaps.size):
        if gaps[column]:
            index[size] = column
            size += 1
    for i in range(size):
        for j in range(i + 1):
            prior = pool[read + packed(before, i, j)] if i < before else 0.0
            joint[i, j] = joint[j, i] = information[index[i], index[j]] + prior
    return before, size


@jit
def sweep(joint: Floats, size: int, k: int, pivot: Floats) -> None:
    for j in range(size):
        pivot[j] = joint[k, j]
    inverse = 1.0 / pivot[k]
    for i in range(size):
        factor = pivot[i] * inverse
        for j in range(size):
            joint[i, j] -= factor * pivot[j]
    for j in range(size):
        joint[k, j] = joint[j, k] = pivot[j] * inverse
    joint[k, k] = -inverse


@jit
def condition_rows(
    information: Floats,
    residuals: Floats,
    classes: Ints,
    pool: Floats,
    reads: Ints,
    writes: Ints,
    thorough: Bools,
    completed: Floats,
    scores: Floats,
    shifts: Floats,
    variances: Floats,
    spread: Floats,
) -> None:
    rows, columns = residuals.shape
    index, joint = np.zeros(2 * columns, np.int64), np.zeros((2 * columns, 2 * columns))
    gaps, certain = np.zeros(columns, np.bool_), np.zeros(columns, np.int8)
    gradient, work, precision = np.zeros(2 * columns), np.zeros(2 * columns), np.zeros(columns)
    for i in range(rows):
        for c in range(columns):
            gaps[c] = np.isnan(residuals[i, c])
        earlier, read = (classes[i], reads[i]) if classes.size else (certain, 0)
        before, size = load_joint(information, earlier, gaps, pool, read, index, joint)
        for k in range(before):
            sweep(joint, size, k, work)
        if writes.size:
            for j in range(size - before):
                for k in range(j + 1):
                    place = writes[i] + packed(size - before, j, k)
                    pool[place] = joint[before + j, before + k]
        if not completed.size:
            continue
        for k in range(before, size):
            sweep(joint, size, k, work)

        for c in range(columns):
            completed[i, c] = 0.0 if gaps[c] else residuals[i, c]
            scores[i, c] = 0.0
            if shifts.size:
                shifts[i, c] = 0.0
        for other in range(columns):
            known = completed[i, other]
            for c in range(columns):
                scores[i, c] += known * information[other, c]
        for j in range(size):
            gradient[j] = 0.0
            for c in range(columns):
                gradient[j] += information[index[j], c] * completed[i, c]
        for j in range(size):
            mean = 0.0
            for k in range(size):
                mean += joint[j, k] * gradient[k]
            for c in range(columns):
                scores[i, c] += mean * information[index[j], c]
            if j >= before:
                completed[i, index[j]] = mean
            elif shifts.size:
                shifts[i, index[j] % columns] = mean
        for j in range(before, size):
            scores[i, index[j]] = 0.0

        in_full = not thorough.size or thorough[i]
        if variances.size:
            for c in range(columns):
                precision[c] = information[c, c]
            for j in range(size if in_full else 0):
                for k in range(j + 1):
                    weight = joint[j, k] * (1 if j == k else 2)
                    left, right = index[j], index[k]
                    for c in range(columns):
                        precision[c] += weight * information[left, c] * information[right, c]
            for c in range(columns):
                variances[i, c] = 1.0 / precision[c] if in_full else 0.0
            for j in range(before, size):
                variances[i, index[j]] = -joint[j, j]
        if spread.size and in_full:
            for j in range(size):
                for k in range(j, size):
                    spread[index[j], index[k]] -= joint[j, k]


@jit
def smooth_rows(
    information: Floats,
    gaps: Bools,
    classes: Ints,
    pool: Floats,
    reads: Ints,
    covariances: Floats,
    places: Ints,
    noise: Floats,
    errors: Floats,
    variances: Floats,
) -> None:
    draws, rows, columns = errors.shape
    index, joint = np.zeros(2 * columns, np.int64), np.zeros((2 * columns, 2 * columns))
    weights, carried = np.zeros((draws, 2 * columns)), np.zeros((columns, columns))
    pivot = np.zeros(2 * columns)
    for i in range(rows):
        before, size = load_joint(information, classes[i], gaps[i], pool, reads[i], index, joint)
        for draw in range(draws):
            for j in range(size):
                weights[draw, j] = 0.0 if j < before else -errors[draw, i, index[j]]
            for c in range(columns):
                errors[draw, i, c] = 0.0
        for k in range(before):
            sweep(joint, size, k, pivot)
            for draw in range(draws if noise.size else 0):
                shock = noise[draw, i, index[k] % columns] / np.sqrt(pivot[k])
                for j in range(k, before):
                    weights[draw, j] += shock * pivot[j]
        for draw in range(draws):
            for j in range(before):
                for k in range(size):
                    errors[draw, i, index[j] % columns] += joint[j, k] * weights[draw, k]

        for j in range(size - before):
            for c in range(before):
                carried[j, c] = 0.0
            for k in range(size - before):
                later = covariances[places[i] + packed(size - before, j, k)]
                for c in range(before):
                    carried[j, c] += later * joint[before + k, c]
        for c in range(columns):
            variances[i, c] = 0.0
        for j in range(before):
            for c in range(j + 1):
                covariance = -joint[j, c]
                for k in range(size - before):
                    covariance += joint[j, before + k] * carried[k, c]
                covariances[places[i] + packed(before, j, c)] = covariance
            variances[i, index[j] % columns] = covariance


@jit
def advance_states(
    slots: Ints,
    first: bool,
    checked: Bools,
    gaps: Bools,
    classes: Ints,
    means: Floats,
    shifts: Floats,
    scores: Floats,
    variances: Floats,
    profiles: Floats,
    memories: Floats,
    optimism: Floats,
    gains: Floats,
    states: Floats,
    ages: Ints,
    volatilities: Floats,
    scales: Floats,
    errors: Floats,
) -> None:
    for i, slot in enumerate(slots):
        for c in range(gaps.shape[1]):
            kind, score = classes[i, c], min(max(means[i, c], -LARGEST_SCORE), LARGEST_SCORE)
            change = score - (states[slot, 0, c] + shifts[i, c] * profiles[kind, 0, c])
            states[slot, 0, c] = score
            for k in range(1, states.shape[1]):
                moved = memories[k - 1] * (states[slot, k, c] + shifts[i, c] * profiles[kind, k, c])
                states[slot, k, c] = profiles[-1, k, c] * score if first else moved - change
            age, volatility = (NEVER_SEEN, 1.0) if first else (ages[slot, c], volatilities[slot, c])
            ages[slot, c] = age + (age < NEVER_SEEN - 1) if gaps[i, c] else 0
            scales[i, c] = 1 + VOLATILITY_WEIGHT * (volatility - 1)
            if checked[i] and not gaps[i, c]:
                square = scores[i, c] ** 2 * variances[i, c]
                volatility += gains[c] * (min(square, LARGEST_SQUARE) - volatility)
                mantissa, exponent = math.frexp(max(square * optimism[c] / scales[i, c], 2.0**-9))
                errors[
                    kind, min(4 * (exponent + 7) + int(8 * mantissa), errors.shape[1] - 1), c
                ] += 1
            volatilities[slot, c] = volatility


def ridge_fits(
    precision: Floats,
    ridge: float,
    ranks: Floats,
    start: int,
    stop: int,
    fits: Floats,
    residuals: Floats,
) -> None:
    table = np.ascontiguousarray(ranks[:, start:stop].T)
    completed, scores, variances = np.empty((3, *table.shape))
    none, nowhere = np.empty((0, 0)), np.empty(0, np.int64)
    condition_rows(
        *(precision, table, np.empty((0, 0), np.int8), np.empty(0), nowhere, nowhere),
        *(np.empty(0, bool), completed, scores, none, variances, none),
    )
    fits[:, start:stop] = (completed - variances * scores).T
    residuals[:, start:stop] = ridge * scores.T


def complete_products(tables: list[Floats], products: Floats, counts: Ints) -> None:
    for c in range(len(counts)):
        design = np.array([table[c] for table in tables])
        design = design.compress(~np.isnan(design.sum(axis=0)), axis=1)
        products[c] += design @ design.T
        counts[c] += design.shape[1]


@jit
def exchange_latest(ids: Ints, ranks: Floats, values: Floats, latest: Floats, held: Floats) -> None:
    for c in range(len(ranks)):
        for i, stock in enumerate(ids):
            held[c, i] = latest[c, stock]
            if not np.isnan(ranks[c, i]):
                latest[c, stock] = values[c, i]


@jit
def invert_ranks(
    column: Floats, offsets: Ints, rows: Ints, ranks: Floats, ranked: bool, out: Floats
) -> None:
    values, discrete, cell = column[:0], False, 0
    for period in range(offsets.size - 1):
        own = column[offsets[period] : offsets[period + 1]]
        if not np.isnan(own).all():
            values, levels, whole = np.sort(own[~np.isnan(own)]), 1, True
            for i in range(values.size):
                levels += i > 0 and values[i] != values[i - 1]
                whole = whole and values[i] == np.floor(values[i])
            binary = whole and values[0] == 0 and values[-1] == 1
            discrete = binary or (2 * levels <= values.size and (whole or levels <= FEW_LEVELS))
        while cell < ranks.size and rows[cell] < offsets[period + 1]:
            rank = ranks[cell]
            out[cell] = rank if ranked else np.nan
            if values.size and not np.isnan(rank):
                place = (min(max(rank, -0.5), 0.5) + 0.5) * (values.size - 1.0)
                below = min(int(place), max(values.size - 2, 0))
                low, high = values[below], values[min(below + 1, values.size - 1)]
                share = place - below
                if ranked:
                    if low == high and (values == low).sum() > 1 + MASS_POINT * values.size:
                        out[cell] = low
                elif discrete or low == high:
                    out[cell] = high if share > 0.5 else low
                else:
                    out[cell] = (1 - share) * low + share * high
            cell += 1
