"""Panel regressions that remove what is constant within a firm or a period."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd

from factorkit._checks import check_option, some
from factorkit._typing import Bools, Floats, Ints
from factorkit.errors import InputError, Note
from factorkit.inference import Category, Errors
from factorkit.inference.estimates import INTERCEPT
from factorkit.panel import Panel, check_panel, take_codes
from factorkit.regression.blocks import Derived, held, is_large, row_blocks
from factorkit.regression.design.design import Design, check_labels
from factorkit.regression.linear.absorb import absorbed_regression
from factorkit.regression.linear.ols import LinearResult, linear_fields
from factorkit.regression.model import (
    Model,
    ModelOptions,
    ModelResult,
    model_fields,
    takes_model_options,
)
from factorkit.regression.solver import ROUNDING_NOISE
from factorkit.regression.source import ColumnSource


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FixedEffectsResult(LinearResult):
    """A fit with absorbed effects.

    Attributes:
        r_squared, adj_r_squared: within, that is, of what the effects leave unexplained.
        entity_effects, time_effects: for those in the rows used, or None if not absorbed. With
            both, the time effects have mean zero over the rows.
        fitted: includes the effects.
    """

    entity_effects: pd.Series | None = None
    time_effects: pd.Series | None = None
    _effects: tuple[pd.Series, ...] = ()  # by the panel's own labels

    def facts(self) -> Mapping[str, object]:
        sets = [found for found in (self.entity_effects, self.time_effects) if found is not None]
        return {
            **ModelResult.facts(self),
            "Within R²": self.r_squared,
            "Effects": some(f"{found.index.name} ({len(found):,})" for found in sets),
        }

    def _predicted(self, index: Floats, source: ColumnSource) -> Floats:
        for effects in self._effects:  # a firm or period that the fit never saw has none
            groups = source.groups(effects.index.name)
            index += np.append(effects.reindex(groups.levels), np.nan).take(groups.codes)
        return index


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FirstDifferenceResult(LinearResult):
    """A fit on changes, which `fitted`, `residuals` and `predict` also give."""

    def _predicted(self, index: Floats, source: ColumnSource) -> Floats:
        return index - source.take(index, _earlier_rows(source)) + self.params.get(INTERCEPT, 0.0)


def absorbed_fields(
    design: Design,
    groups: Mapping[str, Category],
    errors: Errors,
    dummies: Mapping[Hashable, Bools] | None = None,
) -> dict[str, Any]:
    """Fit the design with "entity" or "time" effects, and give a FixedEffectsResult's fields.

    `dummies` are further terms. They go first, so that a collinear control is the one dropped.
    """
    x = design.x.after(list((dummies or {}).values()))
    # An event study's many dummies are quicker to widen in the cache, whatever their size.
    columns = x if is_large(*x.shape) or len(dummies or ()) > 1 else list(x)
    check_labels(names := [*(dummies or {}), *design.names])
    design = replace(design, names=names)
    codes = {group.name: design.select(group.codes) for group in groups.values()}
    is_panel = design.dates is not None
    if is_panel:  # a key that also clusters is then seen to be nested
        codes = {name: errors.clusters.get(name, own) for name, own in codes.items()}
    fit = absorbed_regression(
        columns, design.y, names, codes, errors, design.notes, design.weights, distinct=is_panel
    )
    within_df = fit.df_resid + np.count_nonzero(~np.isnan(fit.params))
    fields: dict[str, Any] = model_fields(
        design, fit.params, fit.covariance, design.y - fit.residuals
    ) | {
        "r_squared": fit.r_squared,
        "adj_r_squared": 1 - (1 - fit.r_squared) * int(within_df) / fit.df_resid,
        "sigma": fit.sigma,
        "df_resid": fit.df_resid,
        "residuals": design.per_row(fit.residuals, "residual"),
        "_effects": (),
    }
    for (role, group), values in zip(groups.items(), fit.effects, strict=True):
        present = np.flatnonzero(~np.isnan(values))
        labels = group.levels[present].rename(group.name)
        fields[f"{role}_effects"] = found = pd.Series(values[present], labels, name="effect")
        fields["_effects"] += (found,)
        if role == "time" and design.dates is not None and design.dates is not group.levels:
            fields["time_effects"] = found.set_axis(design.dates[present].rename(group.name))
    return fields


@takes_model_options
def fixed_effects(
    panel: Panel,
    y: Hashable,
    x: Any = None,
    *,
    effects: Literal["entity", "time", "both"] = "entity",
    **options: Unpack[ModelOptions],
) -> FixedEffectsResult:
    """Least squares with a constant for each entity, each period or both.

    A regressor that the effects absorb is refused. Options not listed are those of `ols`.

    Args:
        effects: "entity", "time" or "both".
        cov: "clustered" (the default, by entity), "classical", "hc0", "hc1", or "newey-west",
            which sums each period's scores first, as Driscoll and Kraay do. With entity effects
            "robust" clusters by entity, as in Stata's `xtreg, fe`.
        cluster: one or two columns; "entity" and "time" stand for the panel's keys.

    Examples:
        >>> import factorkit as fk
        >>> frame = fk.simulate.characteristics(months=24, stocks=200, priced=1).frame
        >>> panel = fk.Panel(frame, entity="permno", time="date")
        >>> fit = fk.fixed_effects(panel, "ret ~ priced_1", effects="time", lag=1, cluster="time")
        >>> len(fit.time_effects)
        23
    """
    check_option("effects", effects, ("entity", "time", "both"))
    model = Model(check_panel(panel), y, x, options, "clustered", entity_effects=effects != "time")
    design = model.design(absorbed=True)
    groups = {
        role: model.source.groups(key)
        for role, key in (("entity", panel.entity), ("time", panel.time))
        if effects in (role, "both")
    }
    fields = absorbed_fields(design, groups, model.errors_of(design))
    return FixedEffectsResult(title=f"Fixed effects: {design.response}", **fields)


@takes_model_options
def first_difference(
    panel: Panel,
    y: Hashable,
    x: Any = None,
    *,
    intercept: bool = False,
    **options: Unpack[ModelOptions],
) -> FirstDifferenceResult:
    """Least squares on each entity's changes between periods that are adjacent by calendar.

    Errors cluster by entity by default. A change takes the weight and clusters of its later row,
    where its residual also stands. Options not listed are those of `ols`.

    Args:
        intercept: add a constant to the differenced model, which is a trend common to all. A
            formula describes the levels, so its own constant drops out.
    """
    check_option("intercept", intercept, (True, False))
    model = Model(check_panel(panel), y, x, options, "clustered")
    design = _differenced(model.design(absorbed=True), model.source)
    if intercept:
        design = design.with_intercept()
    fields = linear_fields(design, model.errors_of(design))
    return FirstDifferenceResult(title=f"First differences: {design.response}", **fields)


def _earlier_rows(source: ColumnSource) -> Ints:
    """For each row of the input, that of the same entity in the period before, or -1."""
    return source.from_sorted(source.need_panel("A change").input_rows(1))


def _differenced(levels: Design, source: ColumnSource) -> Design:
    positions = np.where(levels.complete, np.cumsum(levels.complete, dtype=np.int32) - 1, -1)
    before = take_codes(positions, _earlier_rows(source))
    paired = levels.complete & (before >= 0)
    later, earlier = positions[paired], before[paired]
    if not len(later):
        freq = source.need_panel("A change").freq
        raise InputError(
            f"No entity has complete rows in two adjacent periods at freq={freq!r}. For "
            "surveys some years apart, number the waves 1, 2, ... and use that as time=."
        )

    def read_changes(rows: slice, out: Floats) -> None:
        levels.x.read(later[rows], out)
        levels.x.read(earlier[rows], subtracted := np.empty_like(out))
        out -= subtracted

    with np.errstate(all="ignore"):
        changes = held(Derived((len(levels.x), len(later)), read_changes))
        y = levels.y.take(later) - levels.y.take(earlier)
        still = np.ones(len(changes), bool)
        for rows in row_blocks(changes):  # the first block usually shows that all change
            block = changes[:, rows]
            levels.x.read(later[rows], sizes := np.empty_like(block))
            still &= (np.abs(block) <= ROUNDING_NOISE * np.abs(sizes)).all(axis=1)
            if not still.any():
                break
    if constant := list(compress(levels.names, still)):
        raise InputError(
            f"Differencing absorbs {some(map(repr, constant))}, which never changes within an "
            "entity. Leave it out.",
            kind="absorbed",
            columns=constant,
        )
    unpaired = (
        f"{len(levels.y) - len(later):,} rows give no change, since the entity has no complete "
        "row in the period before."
    )
    return replace(
        levels,
        y=y,
        x=changes,
        weights=None if levels.weights is None else levels.weights[later],
        complete=paired,
        notes=[*levels.notes, Note(unpaired, "no-change", len(levels.y) - len(later))],
    )
