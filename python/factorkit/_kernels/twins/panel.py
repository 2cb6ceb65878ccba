"""Twins of the panel kernels."""

import numpy as np
import pandas as pd

from factorkit._kernels.twins.jit import jit
from factorkit._typing import Bools, Floats, Ints

__all__ = [
    "centre_ranks",
    "clip_rows",
    "count_own_days",
    "factorize",
    "fold_groups",
    "match_ordinals",
    "match_rows",
    "order_rows",
    "order_tails",
    "put_rows",
    "put_single_rows",
    "recode",
    "sort_rows",
    "standardize_rows",
    "take_rows",
    "take_single_rows",
    "unsort_rows",
]


def factorize(values: Ints, codes: Ints, distinct: Ints) -> int:
    codes[:], found = pd.factorize(values)
    distinct[: len(found)] = found
    return len(found)


def recode(lookup: Ints, codes: Ints) -> None:
    codes[:] = np.append(lookup, -1)[codes]


@jit
def distribute(codes: Ints, rows: Ints, starts: Ints, out: Ints) -> None:
    """One stable pass of a counting sort."""
    starts[:] = 0
    for code in codes:
        starts[code + 1] += 1
    for code in range(1, starts.size):
        starts[code] += starts[code - 1]
    slots = starts.copy()
    for row in rows:
        out[slots[codes[row]]] = row
        slots[codes[row]] += 1


@jit
def sort_rows(
    periods: Ints,
    entities: Ints,
    entity_count: int,
    order: Ints,
    offsets: Ints,
    sorted_entities: Ints,
) -> int:
    for i in range(order.size):
        order[i] = i
    by_entity = np.empty_like(order)
    distribute(entities, order, np.empty(entity_count + 1, np.int64), by_entity)
    distribute(periods, by_entity, offsets, order)
    repeats = 0
    for period in range(offsets.size - 1):
        for i in range(offsets[period], offsets[period + 1]):
            sorted_entities[i] = entities[order[i]]
            if i > offsets[period] and sorted_entities[i] == sorted_entities[i - 1]:
                repeats += 1
    return repeats


@jit
def match_rows(offsets: Ints, entities: Ints, partners: Ints, rows: Ints) -> None:
    rows[:] = -1
    for period, partner in enumerate(partners):
        if partner < 0:
            continue
        other, other_end = offsets[partner], offsets[partner + 1]
        for row in range(offsets[period], offsets[period + 1]):
            while other < other_end and entities[other] < entities[row]:
                other += 1
            if other < other_end and entities[other] == entities[row]:
                rows[row] = other


@jit
def count_own_days(
    offsets: Ints, entities: Ints, markets: Ints, closed: Bools, open_days: Ints, own: Ints
) -> None:
    extra = np.zeros(markets.size, np.int64)
    for period in range(offsets.size - 1):
        for row in range(offsets[period], offsets[period + 1]):
            entity = entities[row]
            extra[entity] += closed[markets[entity], period]
            own[row] = open_days[markets[entity], period] + extra[entity]


@jit
def match_ordinals(ordinals: Ints, entities: Ints, entity_count: int, lag: int, rows: Ints) -> None:
    following, trailing = np.empty_like(rows), np.full(entity_count, -1)
    for row in range(rows.size - 1, -1, -1):
        following[row], trailing[entities[row]] = trailing[entities[row]], row
    for row, entity in enumerate(entities):
        wanted, other = ordinals[row] - lag, trailing[entity]
        while other >= 0 and ordinals[other] < wanted:
            other = following[other]
        trailing[entity] = other
        rows[row] = other if other >= 0 and ordinals[other] == wanted else -1


def unsort_rows(order: Ints, rows: Ints, out: Ints) -> None:
    out[order] = np.append(order, -1)[rows]


@jit
def take_rows(values: Floats, rows: Ints, out: Floats) -> None:
    for i, row in enumerate(rows):
        out[i] = values[row] if 0 <= row < values.size else np.nan


@jit
def take_single_rows(values: np.ndarray, rows: Ints, out: Floats) -> None:
    take_rows(values, rows, out)


@jit
def put_rows(values: Floats, rows: Ints, out: np.ndarray) -> None:
    for i, row in enumerate(rows):
        if 0 <= row < out.size:
            out[row] = values[i]


@jit
def put_single_rows(values: Floats, rows: Ints, out: np.ndarray) -> None:
    put_rows(values, rows, out)


@jit
def fold_groups(values: Floats, groups: Ints, how: int, out: Floats, counts: Ints) -> None:
    for i, value in enumerate(values):
        if np.isnan(value):
            continue
        held = out[groups[i]]
        folds = (
            held + value,
            held + value + held * value,
            min(held, value),
            max(held, value),
            held,
            value,
        )
        out[groups[i]] = folds[how] if counts[groups[i]] else value
        counts[groups[i]] += 1


def order_rows(values: Floats, order: Ints) -> None:
    order[:] = np.argsort(values, axis=1, kind="stable")


def order_tails(values: Floats, lower: float, upper: float, pool: Floats, counts: Ints) -> None:
    pool[:] = np.sort(values, axis=1)
    counts[:] = np.count_nonzero(~np.isnan(values), axis=1)


def clip_rows(values: Floats, limits: Floats, out: Floats) -> None:
    np.clip(values, limits[:, :1], limits[:, 1:], out=out)


def standardize_rows(values: Floats, scores: Floats) -> None:
    observed, halves = ~np.isnan(values), values / 2
    count = np.count_nonzero(observed, axis=1)[:, None]
    low = np.fmin.reduce(halves, axis=1, keepdims=True, initial=np.inf)
    shifted = np.where(observed, halves - low, 0.0)
    shifted /= shifted.max(axis=1, keepdims=True, initial=np.finfo(float).tiny)
    centred = (shifted - shifted.sum(axis=1, keepdims=True) / np.maximum(count, 1)) * observed
    spread = np.sqrt((centred**2).sum(axis=1, keepdims=True) / np.maximum(count - 1, 1))
    scores[:] = np.where(observed, centred / np.where(spread > 0, spread, 1.0), np.nan)


@jit
def centre_ranks(values: Floats, order: Ints, ranks: Floats) -> None:
    for column in range(values.shape[0]):
        value, ascending, rank = values[column], order[column], ranks[column]
        observed = value.size
        while observed > 0 and np.isnan(value[ascending[observed - 1]]):
            observed -= 1
            rank[ascending[observed]] = np.nan
        first = 0
        while first < observed:
            last = first
            while last + 1 < observed and value[ascending[last + 1]] == value[ascending[first]]:
                last += 1
            centred = (first + last) / (2.0 * (observed - 1)) - 0.5 if observed > 1 else 0.0
            for i in range(first, last + 1):
                rank[ascending[i]] = centred
            first = last + 1
