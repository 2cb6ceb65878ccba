"""The mean of a response within bins of a regressor: a regression that assumes no shape."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from numbers import Number
from typing import Any, Unpack

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_memory
from factorkit._display import Axes, plots
from factorkit._typing import Floats, Ints, Notes, Table
from factorkit.errors import InputError, Note
from factorkit.inference import (
    ErrorOptions,
    Errors,
    RegressionResult,
    read_errors,
)
from factorkit.inference.means import factor_power
from factorkit.inference.sandwich import sandwich
from factorkit.panel import Panel
from factorkit.panel.quantiles import period_quantiles
from factorkit.regression.design.design import Variables
from factorkit.regression.model import (
    Model,
    ModelOptions,
    takes_model_options,
)

MOST_BINS = 10_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BinnedMeans(RegressionResult):
    """Conditional means, which are the `params`, by bin.

    Attributes:
        bins: each bin's `count` and, for a numeric regressor, its `min`, `mean` and `max`.
        response, regressor: the columns' names.
    """

    bins: pd.DataFrame
    response: Hashable
    regressor: Hashable
    _joint: Floats | None  # None where the bins are independent
    _sample: Mapping[str, object]

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """Of the means, bins by bins."""
        matrix = np.diag(self.std_errors**2) if self._joint is None else self._joint
        return pd.DataFrame(matrix, self.params.index, self.params.index)

    def facts(self) -> Mapping[str, object]:
        return {**self._sample, **super().facts()}

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row per bin: the response's mean with its error, and the regressor's range."""
        return pd.concat([super().tidy(level), self.bins], axis=1).rename_axis(self.bins.index.name)

    def plot(self, ax: Axes = None) -> Axes:
        """Each bin's mean with its 95% interval, at the regressor's mean in that bin."""
        table = self.tidy()
        if "mean" in table:
            table = table.set_index("mean").rename_axis([self.regressor])
        return plots.intervals(
            table["estimate"],
            table["lower"],
            table["upper"],
            title=self.title,
            ylabel=str(self.response),
            ax=ax,
        )


@takes_model_options
def binned_means(
    data: Table,
    y: Hashable,
    x: Any = None,
    *,
    bins: Any = 10,
    **options: Unpack[ModelOptions],
) -> BinnedMeans:
    """The mean of `y` in each bin of one regressor, or in each of its levels if it is categorical.

    Options not listed are those of `ols`.

    Args:
        bins: a number of bins with equal counts, formed within each period for a Panel; or
            ascending edges. Ties stay together, a bin includes its upper edge, and bins are
            numbered from 1.
        cluster: one or two columns to cluster the errors by; for a Panel, the period by default.
        fills: "allow" leaves the filled rows out, since they belong to no bin.
    """
    by_period = isinstance(data, Panel) and len(data.periods) > 1
    if by_period and options.get("cluster") is None and _is_clustered(options):
        options["cluster"] = (data.time,)
    if options.get("fills", "allow") == "allow":
        options["fills"] = "drop"
    model = Model(data, y, x, options, "hc1", by_period=True)
    variables = model.variables
    if len(variables.names) + len(variables.categories) != 1:
        raise InputError("binned_means takes one regressor. For several, use ols with dummies.")
    design = replace(variables, categories=[], positions=[]).design(model.known)
    if variables.categories:
        name, codes, labels = variables.categories[0][:3]
    else:
        name = variables.names[0]
        codes, labels = _bin_codes(variables, design.complete, bins)
    codes = design.select(codes).astype(np.intp) + 1  # 0 is for rows outside the edges
    size = len(labels) + 1
    counts = np.bincount(codes, minlength=size)
    if counts[0] == len(codes):
        raise InputError(f"No value of {name!r} lies between the edges given as bins=.")
    if counts[0]:
        text = f"{counts[0]:,} rows lie outside the edges and were left out."
        design.notes.append(Note(text, "rows-dropped", counts[0], [name]))
    if empty := int(np.sum(counts[1:] == 0)):
        text = f"{empty:,} bins are empty, through ties or gaps, and are not shown."
        design.notes.append(Note(text, "empty-bins", empty, [name]))

    with np.errstate(all="ignore"):
        shares = np.ones(len(codes)) if design.weights is None else design.weights
        shares = shares / np.bincount(codes, shares, size)[codes]
        means = np.bincount(codes, shares * design.y, size)
        scores, errors = shares * (design.y - means[codes]), model.errors_of(design)
        std_errors, joint, draws, words = _errors(scores, codes, size, errors, design.notes)
    table = {"count": counts}
    if not variables.categories:
        lowest, highest = np.full(size, np.inf), np.full(size, -np.inf)
        np.minimum.at(lowest, codes, design.x[0])
        np.maximum.at(highest, codes, design.x[0])
        centres = np.bincount(codes, shares * design.x[0], size)
        table |= {"min": lowest, "mean": centres, "max": highest}
    shown = np.flatnonzero(counts[1:]) + 1
    index = labels[shown - 1]
    return BinnedMeans(
        title=f"Mean of {design.response} by {name}",
        params=pd.Series(means[shown], index, name="estimate"),
        std_errors=pd.Series(std_errors[shown], index, name="std_error"),
        nobs=int(counts[1:].sum()),
        df=pd.Series(draws[shown] - 1, index),
        cov_type=words,
        _joint=None if joint is None else joint[np.ix_(shown, shown)],
        _sample=design.facts | model.facts,
        notes=tuple(dict.fromkeys(design.notes)),
        bins=pd.DataFrame({key: values[shown] for key, values in table.items()}, index),
        response=design.response,
        regressor=name,
    )


def _bin_codes(variables: Variables, complete: Any, bins: Any) -> tuple[Ints, pd.Index]:
    values, panel = variables.x[0], variables.source.panel
    if not isinstance(bins, Number):
        edges = np.asarray(pd.to_numeric(np.ravel(bins), errors="coerce"), np.float64)
        if not (2 <= len(edges) <= MOST_BINS and (edges[1:] > edges[:-1]).all()):
            raise InputError(f"bins={bins!r} is neither a count nor a list of ascending edges.")
        codes = np.searchsorted(edges[1:], values)
        codes[(values < edges[0]) | (values > edges[-1])] = -1
        return codes, pd.RangeIndex(1, len(edges), name="bin")
    count = check_integer("bins", bins, 1, MOST_BINS)
    # In a panel the breakpoints must not depend on which firms go on to have a response.
    excluded = variables.source.excluded
    eligible = None if excluded is None else ~excluded
    known = complete if panel is None else eligible
    offsets = np.array([0, len(values)]) if panel is None else panel.offsets
    edges = period_quantiles(values, known, offsets, np.arange(1, count) / count)
    spans = zip(edges, pairwise(offsets), strict=True)
    codes = np.concatenate([_bins_of(values[a:b], cuts) for cuts, (a, b) in spans])
    return codes, pd.RangeIndex(1, count + 1, name="bin")


def _bins_of(values: Floats, cuts: Floats) -> Ints:
    if len(cuts) > 30:
        return np.searchsorted(cuts, values)
    return (values > cuts[:, None]).sum(axis=0, dtype=np.uint8)  # no branch to mispredict


def _is_clustered(options: ModelOptions) -> bool:
    asked = {name: value for name, value in options.items() if name in ErrorOptions.__annotations__}
    return read_errors(asked, "clustered", clusters=True).kind == "clustered"


def _errors(
    scores: Floats, codes: Ints, size: int, errors: Errors, notes: Notes
) -> tuple[Floats, Floats | None, Ints, str]:
    """The means' errors and covariance, the rows or clusters that each rests on, and the words.

    Each bin has the small-sample factor of a regression on its own rows.
    """
    scale, joint, words = np.abs(scores).max() or 1.0, None, "each bin's own"
    scores, draws = scores / scale, [np.bincount(codes, minlength=size)]

    def sums(groups: Ints, count: int) -> Any:
        check_memory(24.0 * size * (count + size), "These errors", "Ask for fewer bins.")
        cells = codes * count + groups
        draws.append(np.count_nonzero(np.bincount(cells, None, size * count).reshape(size, -1), 1))
        return np.bincount(cells, scores, size * count).reshape(size, -1)

    variances: Any = np.bincount(codes, scores**2, size)
    if errors.clusters or errors.is_long_run:
        joint, df, words, _ = sandwich(
            sums, lambda: np.diag(variances), len(codes), np.eye(size), errors, notes, 1
        )
        joint *= df / (df + 1) if errors.small_sample else 1  # the factor of all bins together
        variances = joint.diagonal()
    fewest = np.min(draws, axis=0)
    factors = np.where(
        fewest > 1, scale * (fewest / (fewest - 1)) ** (factor_power(errors) / 2), np.nan
    )
    joint = None if joint is None else joint * factors * factors[:, None]
    return factors * np.sqrt(variances), joint, fewest, words
