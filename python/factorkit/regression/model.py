"""What the pooled regressions share: their options, their rows and their result."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from factorkit._checks import some
from factorkit._typing import Bools, Floats, Table
from factorkit.errors import InputError, Note
from factorkit.inference import Covariance, ErrorOptions, Errors, RegressionResult, read_errors
from factorkit.inference.options import Call, check_keywords, spelled_out
from factorkit.regression.design.design import Design
from factorkit.regression.design.terms import Recipe
from factorkit.regression.design.variables import read_variables
from factorkit.regression.row_dates import calendar_of, find_dates, row_calendar
from factorkit.regression.source import ColumnSource
from factorkit.sample import Fills, Universe


class ModelOptions(ErrorOptions, total=False):
    """The keywords that `ols` documents, and that every pooled regression takes."""

    time: Hashable | None
    categorical: Sequence[Hashable] | Mapping[Hashable, Any] | str
    weights: Hashable | None
    lag: int
    universe: Universe | None
    fills: Fills
    allow_lookahead: bool


def takes_model_options(call: Call) -> Call:
    defaults = {"categorical": (), "lag": 0, "fills": "allow", "allow_lookahead": False}
    return spelled_out(ModelOptions, small_sample=True, **defaults)(call)


class Model:
    """A call's variables and choice of errors, before incomplete rows are dropped.

    Args:
        default: the errors if the options imply none.
        entity_effects: whether they are absorbed. "robust" then clusters, as in Stata's xtreg.
    """

    def __init__(
        self,
        data: Table,
        y: Hashable,
        x: Any,
        options: Mapping[str, Any],
        default: str,
        *,
        entity_effects: bool = False,
        **reading: Any,
    ) -> None:
        check_keywords(options, ModelOptions)
        reading = {"fills": "allow", "by_period": False, **reading, **options}
        asked = {
            name: reading.pop(name) for name in ErrorOptions.__annotations__ if name in reading
        }
        if entity_effects and str(asked.get("cov")).lower() == "robust":
            asked["cov"] = "clustered"
        errors, time = read_errors(asked, default, clusters=True), reading.pop("time", None)
        self.variables = read_variables(data, y, x, **reading)
        self.source = source = self.variables.source
        self.facts: dict[str, object] = {}

        names = errors.cluster_names
        if errors.kind == "clustered" and not names and source.panel is not None:
            names = (source.panel.entity,)
        if errors.kind == "clustered" and not 1 <= len(names) <= 2:
            raise InputError("Clustered errors need one or two columns. Name them with cluster=.")
        groups = [source.groups(self._key(name)) for name in names]
        self.errors = replace(errors, clusters={group.name: group.codes for group in groups})
        self.known = [group.codes >= 0 for group in groups]
        self.calendar = None if time is None else row_calendar(source, time)
        if errors.is_long_run:
            self._find_time()
        if self.calendar is not None:
            self.known.append(self.calendar[0].codes >= 0)

    def _key(self, name: Hashable) -> Hashable:
        if self.source.panel is None or self.source.has(name):
            return name
        return {"entity": self.source.panel.entity, "time": self.source.panel.time}.get(name, name)  # type: ignore[call-overload]

    def _find_time(self) -> None:
        source, found = self.source, self.calendar or row_calendar(self.source, None)
        if found is None and (dates := find_dates(source.table)) is not None:
            try:
                found = calendar_of(dates)
            except InputError as error:
                problem = f"{error} The errors follow it in time; time= names another column."
                raise InputError(problem, kind="dates", columns=[dates.name]) from None
        if found is None:
            ordinals, self.facts["Time"] = np.arange(len(source.index)), "the order of the rows"
        else:
            periods, numbers = found
            self.known.append(periods.codes >= 0)
            ordinals = np.append(numbers, 0).take(periods.codes)
            if source.panel is None:
                self.facts["Time"] = "the index" if periods.name is None else periods.name
        self.errors = replace(self.errors, ordinals=ordinals)

    def design(self, also: Sequence[Bools] = (), *, absorbed: bool = False) -> Design:
        design = self.variables.design([*self.known, *also], absorbed=absorbed)
        design.facts.update(self.facts)
        return design

    def errors_of(self, design: Design) -> Errors:
        """The errors, with the clusters and periods of the design's rows."""
        ordinals = self.errors.ordinals
        return replace(
            self.errors,
            clusters={name: design.select(codes) for name, codes in self.errors.clusters.items()},
            ordinals=None if ordinals is None else design.select(ordinals),
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelResult(RegressionResult):
    """A regression that can predict.

    Attributes:
        response: the name of what is explained.
        fitted: one per row of the input, missing for a row that was not used.
        dropped: rows of the input that were not used.
        nominal_errors: `std_errors` with none withheld, as other packages print them.
    """

    response: Hashable
    covariance: pd.DataFrame
    fitted: pd.Series
    dropped: int
    _variances: Floats
    _recipe: Recipe
    _sample: Mapping[str, object]

    @property
    def nominal_errors(self) -> pd.Series:
        return self._by_term(np.sqrt(np.abs(self._variances)), "std_error")

    def facts(self) -> Mapping[str, object]:
        return {**self._sample, **super().facts()}

    def predict(self, data: Table | None = None) -> pd.Series:
        """What `fitted` would be for other rows, which need no response.

        They go through the same formula, with the fit's categories and, for a plain table, its
        centring, scaling and splines. A Panel is lagged as in the fit. A row with a gap, or with a
        level that the fit never saw, gets no prediction.
        """
        if data is None:
            return self.fitted.copy()
        source = self._recipe.source(data)
        with np.errstate(all="ignore"):
            values = self._predicted(self._recipe.combine(self.params, source), source)
        return pd.Series(values, source.index, name="predicted")

    def _predicted(self, index: Floats, source: ColumnSource) -> Floats:
        return index


def term_index(names: Sequence[Hashable], dtype: type | None = None) -> pd.Index:
    return _cached_index(dtype, *names).view()


@lru_cache(maxsize=64, typed=True)
def _cached_index(dtype: type | None, *names: Hashable) -> pd.Index:
    """An index of text takes pandas as long as a small regression."""
    return pd.Index(names, dtype, tupleize_cols=False)


def model_fields(
    design: Design, params: Floats, covariance: Covariance, fitted: Floats
) -> dict[str, Any]:
    """The fields that every ModelResult has, labelled."""
    terms, aliased = term_index(design.names), np.isnan(params)
    matrix = np.where(aliased | aliased[:, None], np.nan, covariance.matrix)
    if np.isinf(variances := matrix.diagonal()).any():
        raise InputError("The standard errors overflow. Change the units of the data or weights.")
    if withheld := [design.names[j] for j in np.flatnonzero(np.isnan(variances) & ~aliased)]:
        text = (
            f"No standard error is given for {some(map(repr, withheld))}: the estimate rests on "
            "one cluster or row, or on groups whose residuals sum to zero, so the data cannot show "
            "its variance. Use finer clusters, or cov='classical'. `nominal_errors` has the "
            "formula's figure."
        )
        design.notes.append(Note(text, "errors-withheld", len(withheld), withheld))
    nominal = variances if covariance.variances is None else covariance.variances
    return {
        "_variances": np.where(aliased, np.nan, nominal),
        "params": pd.Series(params, terms, name="estimate"),
        "std_errors": pd.Series(np.sqrt(np.abs(variances)), terms, name="std_error"),
        "covariance": pd.DataFrame(matrix, terms, terms, copy=False),
        "fitted": design.per_row(fitted, "fitted"),
        "nobs": len(design.y),
        "dropped": len(design.index) - len(design.y),
        "df": covariance.df,
        "cov_type": covariance.description,
        "response": design.response,
        "notes": tuple(dict.fromkeys(design.notes)),
        "_recipe": design.recipe,
        "_sample": design.facts,
    }
