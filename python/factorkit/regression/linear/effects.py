"""One or two groupings of the rows, and the effects that they have on columns."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from factorkit._kernels import kernels
from factorkit._typing import Floats, Ints
from factorkit.errors import ConvergenceError
from factorkit.inference.clusters import level_table
from factorkit.regression.blocks import LazyMatrix, pieces

TOLERANCE = 1e-13  # of a column's range, for what one more round of demeaning would change
MOST_PRODUCTS = 500  # columns; a wider fit may be long, and the QR solver can be interrupted
Arguments = tuple[list[Floats], Floats, Floats, Ints, Ints, Floats, Floats]


class Effects:
    """The effects of one or two sets of codes on `columns`, which are read where they lie.

    `distinct` promises that no two rows share both codes.

    Attributes:
        origins, ranges: each column's first value, and its largest distance from that.
        totals: for each set, its levels' weights.
        values: for each set, a `level_table` of the effects on the columns less their origins.
        products, explained: the lower triangles of those columns' weighted cross products, and of
            the part that the effects explain; empty for a wide model.
    """

    def __init__(
        self,
        columns: Sequence[np.ndarray] | LazyMatrix,
        codes: Sequence[Ints],
        weights: Floats | None,
        *,
        distinct: bool = False,
    ) -> None:
        self.columns: Any = columns
        if not isinstance(columns, LazyMatrix):
            self.columns = [np.ascontiguousarray(column, np.float64) for column in columns]
        self.codes = [np.ascontiguousarray(each, np.int32) for each in codes]
        self.weights = np.empty(0) if weights is None else np.ascontiguousarray(weights, np.float64)
        first_piece, count = next(pieces(self.columns))[0], len(columns)
        self.origins = np.array([column[0] for column in first_piece])
        self.values = [level_table(int(each.max()) + 1, count) for each in self.codes]
        reach = np.zeros(self.values[0].shape[1])
        products = np.zeros((len(reach) * (count <= MOST_PRODUCTS), len(reach)))
        for arguments, _ in self.arguments():
            kernels.sum_by_level(*arguments, reach, products)
        sums = [values.copy() for values in self.values]
        self.ranges = np.where(reach[:count] > 0, reach[:count], 1.0)
        self.totals = [each[:, count].copy() for each in sums]
        self.inverses = [1 / np.where(total > 0, total, np.inf)[:, None] for total in self.totals]
        self.levels = [int(np.count_nonzero(total)) for total in self.totals]
        self.rank = sum(self.levels)
        # The set with more levels is eliminated exactly.
        self.major = int(np.argmax(self.levels))
        self.values[self.major] *= self.inverses[self.major]
        if len(codes) == 2:
            self.minor = 1 - self.major
            self._link()
            if distinct and weights is None and math.prod(self.levels) == len(codes[0]):
                means = sums[self.minor].sum(axis=0) / len(codes[0])  # balanced: one round does
                self.values[self.minor][:] = sums[self.minor] * self.inverses[self.minor] - means
            else:
                self._solve(np.where(reach > 0, reach, 1.0))
        self.products = self.explained = products[:count, :count]
        if len(products):
            parts = [each.T @ values for each, values in zip(sums, self.values, strict=True)]
            self.explained = np.sum(parts, axis=0)[:count, :count]

    def arguments(self) -> Iterator[tuple[Arguments, slice]]:
        """What the kernels take first, by ranges of rows. Without a second set, that is empty."""
        codes, values = [*self.codes, self.codes[0][:0]], [*self.values, self.values[0][:0]]
        for columns, rows in pieces(self.columns):
            by_row = self.weights[rows], codes[0][rows], codes[1][rows]
            yield (list(columns), self.origins, *by_row, values[0], values[1]), rows

    def _link(self) -> None:
        """Levels that no chain of rows connects have no common origin, which costs one rank."""
        major, minor = self.major, self.minor
        self.labels = np.empty(len(self.totals[minor]), np.int32)
        codes = self.codes[major], self.codes[minor]
        kernels.link_levels(*codes, len(self.totals[major]), self.levels[minor], self.labels)
        self.rank -= len(np.unique(self.labels[self.totals[minor] > 0]))

    def _carry(self, values: Floats, to: int) -> Floats:
        """For each level of one set, the weighted sum over its rows of the other set's `values`."""
        sums = level_table(len(self.totals[to]), len(self.columns))
        kernels.carry_levels(values, self.weights, self.codes[1 - to], self.codes[to], sums)
        return sums

    def _solve(self, ranges: Floats) -> None:
        """Alternating demeaning, sped up by conjugate gradients: short-lived firms stall it."""
        major, minor = self.major, self.minor
        totals, inverse = self.totals[minor][:, None], self.inverses[minor]
        averaging = self.inverses[major].repeat(len(ranges), axis=1)  # quicker than broadcasting
        left = (self.values[minor] - self._carry(self.values[major], minor)) / ranges
        effects, direction = np.zeros_like(left), np.zeros_like(left)
        previous, active = np.full(len(ranges), np.inf), np.ones(len(ranges), bool)
        for _ in range(1000 + 10 * len(left)):
            change = left * inverse
            active &= np.abs(change).max(axis=0) > TOLERANCE * (1 + np.abs(effects).max(axis=0))
            if not active.any():
                self.values[minor][:] = effects * ranges
                self.values[major] -= self._carry(self.values[minor], major) * averaging
                return
            size = np.where(active, (left * change).sum(axis=0), 1.0)
            direction = change + size / previous * direction * active
            shared = self._carry(direction, major)
            shared *= averaging
            image = totals * direction - self._carry(shared, minor)
            curvature = (direction * image).sum(axis=0)
            active &= curvature > 0  # otherwise only rounding error is left
            step = size / np.where(active, curvature, np.inf)
            effects += step * direction
            left, previous = left - step * image, size
        raise ConvergenceError(
            "The two-way effects did not converge. Check for weights of very different sizes, or "
            "absorb one set of effects only."
        )

    def within(self, out: Any = None) -> Any:
        """The columns less their effects. `out` may be the columns themselves."""
        out = np.empty((len(self.columns), len(self.codes[0]))) if out is None else out
        for number, (column, left) in enumerate(zip(self.columns, out, strict=True)):
            np.subtract(column, self.origins[number], out=left)
            for codes, values in zip(self.codes, self.values, strict=True):
                left -= values[:, number].take(codes)
        return out

    def remove(self, block: Floats, rows: slice) -> None:
        """Take the effects out of these rows of the first columns."""
        block -= self.origins[: len(block), None]
        for codes, values in zip(self.codes, self.values, strict=True):
            block -= values[codes[rows], : len(block)].T

    def of(self, mix: Floats) -> list[Floats]:
        """The effects on `mix` times the columns, by code; NaN for a level without rows.

        A second set has mean zero in each connected group.
        """
        effects = [values[:, : len(mix)] @ mix for values in self.values]
        effects[0] += self.origins @ mix
        if len(effects) == 2:
            labels = {self.minor: self.labels}
            labels[self.major] = np.full(
                len(effects[self.major]), self.labels[self.codes[self.minor][0]]
            )
            if self.rank < sum(self.levels) - 1:
                labels[self.major][self.codes[self.major]] = self.labels[self.codes[self.minor]]
            weight = np.bincount(labels[1], self.totals[1], len(self.labels))
            shift = np.bincount(labels[1], self.totals[1] * effects[1], len(self.labels)) / weight
            effects = [effects[0] + shift[labels[0]], effects[1] - shift[labels[1]]]
        return [np.where(t > 0, e, np.nan) for t, e in zip(self.totals, effects, strict=True)]

    def singletons(self) -> tuple[Ints, list[int]]:
        """The rows that an effect of their own fits exactly, or would once those are gone.

        Also how many levels of each set are left without them.
        """
        sizes: list[Any] = (
            [np.bincount(c) for c in self.codes] if len(self.weights) else self.totals
        )
        alone = np.empty(0, np.intp)
        while singles := [
            (size == 1).take(c) for size, c in zip(sizes, self.codes, strict=True) if 1 in size
        ]:
            found = singles[0] | singles[-1]
            found[alone] = False
            alone = np.append(alone, rows := np.flatnonzero(found))
            sizes = [
                size - np.bincount(codes[rows], minlength=len(size))
                for size, codes in zip(sizes, self.codes, strict=True)
            ]
        return alone, [int(np.count_nonzero(size)) for size in sizes]
