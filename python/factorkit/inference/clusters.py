"""The clustered variance: that of a sum whose terms may be correlated within groups."""

from collections.abc import Hashable, Iterable, Mapping

import numpy as np

from factorkit._checks import some
from factorkit._kernels import kernels
from factorkit._typing import Floats, Ints, Notes
from factorkit.errors import InputError, Note

FEW_CLUSTERS = 20
LANES = 8


def level_table(levels: int, columns: int) -> Floats:
    """Zeros for the kernels' sums: a row per level, with room for the columns and one more."""
    width = LANES * (columns // LANES + 1)
    memory = np.zeros(levels * width + LANES)
    start = -memory.ctypes.data % (8 * LANES) // 8  # a row then fills whole cache lines
    return memory[start : start + levels * width].reshape(levels, width)


def group_sums(
    columns: Floats | list[Floats],
    codes: Ints,
    groups: int,
    weights: Floats | None = None,
    *,
    constant: bool = False,
) -> Floats:
    """Columns by groups. `constant` puts a column of ones first."""
    return block_sums([(columns, slice(None))], len(columns), codes, groups, weights, constant)


def block_sums(
    blocks: Iterable[tuple[Floats | list[Floats], slice]],
    count: int,
    codes: Ints,
    groups: int,
    weights: Floats | None,
    constant: bool,
) -> Floats:
    """As `group_sums`, for `count` columns that come in blocks, each with its range of rows."""
    codes, table = np.ascontiguousarray(codes, np.int32), level_table(groups, count)
    weights = np.empty(0) if weights is None else np.ascontiguousarray(weights, np.float64)
    for columns, rows in blocks:
        kernels.sum_by_level(
            [np.ascontiguousarray(column, np.float64) for column in columns],
            np.zeros(count),
            weights[rows],
            codes[rows],
            codes[:0],
            table,
            table[:0],
            np.zeros(table.shape[1]),
            table[:0],
        )
    return table.T[[count] * constant + list(range(count))]


def _cluster_count(sums: Floats) -> int:
    """Where most clusters add nothing by construction, the few that are left are all there is."""
    sizes = np.abs(sums).max(axis=0, initial=0)
    active = int(np.count_nonzero(sizes > 1e-9 * sizes.max(initial=0)))
    return active if 2 <= active < min(FEW_CLUSTERS, len(sizes) / 2) else len(sizes)


def clustered_covariance(
    sums: Mapping[Hashable, Floats],
    notes: Notes,
    overlap: Floats | None = None,
    small_sample: bool = True,
) -> tuple[Floats, int, str]:
    """The covariance of the scores' total, its degrees of freedom and the convention in words.

    Args:
        sums: for one or two groupings, the scores' sums, as terms by clusters that have rows.
        overlap: with two, S @ S.T for the sums S over the cells that they share.
    """
    counts = {name: _cluster_count(each) for name, each in sums.items()}
    scarcest = min(counts, key=counts.__getitem__)
    fewest = counts[scarcest]
    if fewest < 2:
        raise InputError(
            f"Clustered errors need several clusters, and {scarcest!r} has one in the rows used. "
            "Cluster by another column or pass cov='hc1'.",
            kind="few-clusters",
            count=fewest,
            columns=[scarcest],
        )
    if fewest < FEW_CLUSTERS:
        text = f"{scarcest!r} has only {fewest} clusters, so the standard errors may be too small."
        notes.append(Note(text, "few-clusters", fewest, [scarcest]))
    meat = np.sum([each @ each.T for each in sums.values()], axis=0)
    if overlap is not None and np.isfinite(meat := meat - overlap).all():
        values, vectors = np.linalg.eigh(meat)
        if values.min(initial=0) < -1e-12 * values.max(initial=0):
            text = "Negative eigenvalues of the two-way covariance were set to zero."
            notes.append(Note(text, "covariance-repaired", int((values < 0).sum()), counts))
            meat = (vectors * np.maximum(values, 0)) @ vectors.T
    words = "clustered by " + some(f"{name} ({count:,} clusters)" for name, count in counts.items())
    if not small_sample:
        return meat, fewest - 1, f"{words}, no small-sample factor"
    return meat * (fewest / (fewest - 1)), fewest - 1, words
