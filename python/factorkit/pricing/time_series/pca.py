"""Principal components of a table of returns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_memory, some
from factorkit._display import Axes, Summary, plots, tidy_table
from factorkit._kernels.interrupt import run_stoppable
from factorkit._typing import Floats, Notes, Table
from factorkit.errors import InputError
from factorkit.panel import align_wide, indexed_frame, numeric_matrix
from factorkit.pricing.covariance import FactorStructure
from factorkit.pricing.ranges import check_range
from factorkit.pricing.time_series.eigen import leading_components

MOST_SHOWN = 20


@dataclass(frozen=True, eq=False, repr=False)
class PrincipalComponents(FactorStructure):
    """Components PC1, PC2, ... in order of variance.

    Attributes:
        loadings: series by components, of unit length, each with its largest entry positive.
        scores: dates by components.
        means, scales: what each series was centred on and divided by.
        residual_variances: what the kept components leave of each series, in its own units.
    """

    loadings: pd.DataFrame
    scores: pd.DataFrame
    means: pd.Series
    scales: pd.Series
    residual_variances: pd.Series
    notes: tuple[str, ...]
    _kept: Floats  # the eigenvalues of the kept components
    _total: float
    _centred: Floats | None  # only where the scree needs more components than were kept

    @cached_property
    def eigenvalues(self) -> pd.Series:
        """Each component's variance; for the scree, the first 20 even if fewer are kept."""
        values = self._kept
        if self._centred is not None:
            shown = min(MOST_SHOWN, len(self.scores) - 1, len(self.loadings))
            values = np.append(values, _decompose(self._centred, shown)[0][len(values) :])
        return pd.Series(values, _labels(len(values)), name="eigenvalue")

    @property
    def shares(self) -> pd.Series:
        """`eigenvalues` as shares of the total variance."""
        return (self.eigenvalues / self._total).rename("share")

    def _structure(self) -> tuple[pd.DataFrame, Floats, Floats]:
        exposures = self.loadings.mul(self.scales, axis=0)
        return exposures, np.diag(self._kept), self.residual_variances.to_numpy()

    def fitted(self) -> pd.DataFrame:
        """The table as the kept components rebuild it, in its own units."""
        return self.scores @ self._structure()[0].T + self.means

    def tidy(self) -> pd.DataFrame:
        """Each component's eigenvalue, share and cumulative share."""
        table = pd.concat([self.eigenvalues, self.shares], axis=1)
        return table.assign(cumulative=self.shares.cumsum()).pipe(tidy_table, label_columns=True)

    def summary(self) -> Summary:
        kept = self.scores.shape[1]
        facts = {"Dates": len(self.scores), "Series": len(self.loadings), "Components": kept}
        table = pd.DataFrame(
            {"eigenvalue": self._kept, "share": self._kept / self._total}, self.scores.columns
        )
        table = table.assign(cumulative=table["share"].cumsum()).head(MOST_SHOWN)
        return Summary("Principal components", facts, {"": table}, self.notes)

    def plot(self, ax: Axes = None) -> Axes:
        """The scree: each leading component's share of the variance, and the running total."""
        shares = self.shares.to_numpy()[:MOST_SHOWN]
        index = pd.RangeIndex(1, len(shares) + 1, name="component")
        return plots.lines(
            pd.DataFrame({"each": shares, "cumulative": shares.cumsum()}, index),
            points=pd.Series(shares, index, name="components")[: self.scores.shape[1]].rename(
                "kept"
            ),
            title="Scree",
            ylabel="share of variance",
            ax=ax,
        )


def _decompose(centred: Floats, count: int) -> tuple[Floats, Floats]:
    seconds = 1e-9 * centred.size * min(centred.shape)
    squares, vectors = run_stoppable(lambda _: leading_components(centred, count), seconds)
    return squares / (len(centred) - 1), vectors


def _labels(count: int) -> pd.Index:
    return pd.Index([f"PC{number + 1}" for number in range(count)], name="component")


def pca(
    returns: Table,
    *,
    components: int | None = None,
    standardize: bool = False,
    risk_free: Table | float | None = None,
) -> PrincipalComponents:
    """Principal components of a complete table of dates by series.

    Args:
        components: how many to keep; all by default.
        standardize: use correlations, so that every series counts alike whatever its units.
        risk_free: a series or a number to subtract first.

    Examples:
        >>> import numpy as np, factorkit as fk
        >>> rng = np.random.default_rng(0)
        >>> returns = rng.normal(0, 0.04, (600, 1)) + rng.normal(0, 0.02, (600, 30))
        >>> print(fk.pca(returns, components=2).shares["PC1"].round(1))  # one common factor
        0.8
    """
    notes: Notes = []
    if risk_free is None:  # nothing to join, so the rows keep their order and labels
        frame = indexed_frame(returns, "returns")
        values, index, names = numeric_matrix(frame, notes, "return"), frame.index, frame.columns
    else:
        wide = align_wide({"returns": returns}, notes, returns=["returns"], risk_free=risk_free)
        values, index, names = wide.values["returns"], wide.index, wide.columns["returns"]
    highest, lowest = values.max(axis=0), values.min(axis=0)
    if np.isnan(highest).any():
        row, column = np.argwhere(gaps := np.isnan(values))[0]
        raise InputError(
            f"returns has {gaps.sum():,} missing values, such as {names[column]!r} at "
            f"{index[row]}. PCA needs a complete table: drop those series or dates."
        )
    check_range(np.array([highest, lowest]), names)
    flat = highest == lowest
    if flat.all() or (standardize and flat.any()):
        raise InputError(
            f"{some(names[flat])} do not vary over the {len(index):,} dates. Leave them out, or "
            "give more dates."
        )
    degrees = len(values) - 1
    most = min(degrees, len(names))
    count = most if components is None else check_integer("components", components, 1, most)
    check_memory(24 * values.size + 40 * most**2, "This PCA", "Use fewer series or dates.")

    means = values.mean(axis=0)
    centred = values - means
    variances = np.einsum("ti,ti->i", centred, centred) / degrees
    scales = np.ones(len(names))
    if standardize:
        scales = np.sqrt(variances)
        centred /= scales
    eigenvalues, vectors = _decompose(centred, count)
    left = np.maximum(variances - scales**2 * (vectors**2 @ eigenvalues), 0)
    labels = _labels(count)
    return PrincipalComponents(
        loadings=pd.DataFrame(vectors, names, labels, copy=False),
        scores=pd.DataFrame(centred @ vectors, index, labels, copy=False),
        means=pd.Series(means, names),
        scales=pd.Series(scales, names),
        residual_variances=pd.Series(left, names),
        notes=tuple(notes),
        _kept=eigenvalues,
        _total=float((variances / scales**2).sum()),
        _centred=centred if count < min(MOST_SHOWN, most) else None,
    )
