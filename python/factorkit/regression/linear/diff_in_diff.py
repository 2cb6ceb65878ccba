"""Difference-in-differences with one treatment date, and its check of parallel trends."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_memory
from factorkit._display import Axes, plots
from factorkit._typing import Bools, Floats, Ints, Table
from factorkit.errors import InputError, Note, warn
from factorkit.inference import (
    FEW_CLUSTERS,
    Category,
    Errors,
    WaldTest,
)
from factorkit.panel import Panel
from factorkit.regression.blocks import held
from factorkit.regression.design.design import Design, check_labels
from factorkit.regression.linear.fixed_effects import FixedEffectsResult, absorbed_fields
from factorkit.regression.linear.ols import LinearResult, linear_fields
from factorkit.regression.model import (
    Model,
    ModelOptions,
    takes_model_options,
)
from factorkit.regression.row_dates import row_calendar
from factorkit.regression.source import ColumnSource


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DiffInDiffResult(FixedEffectsResult):
    """A difference-in-differences estimate.

    Attributes:
        term: the name in `params` of the treatment's effect, whose value is `effect`.
        means: the four group means, without controls, and their differences.
        event_study: like `tidy()`, by event time; 0 is the first treated period. None unless
            there are more than two periods.
        pretrend: the joint test that the effects before treatment are zero, where there are any.
    """

    term: str
    means: pd.DataFrame
    event_study: pd.DataFrame | None
    pretrend: WaldTest | None
    _flags: Mapping[Hashable, tuple[Hashable, ...]]  # the columns behind the treatment's terms
    _flags_suffice: bool  # not if only their dates tell which controls come after

    @property
    def effect(self) -> float:
        return float(self.params[self.term])

    def _predicted(self, index: Floats, source: ColumnSource) -> Floats:
        if not self._flags_suffice:
            raise InputError("To predict, fit again with after= marking the controls' rows too.")
        for label, names in self._flags.items():
            index += self.params[label] * np.prod([_flag(source, name) for name in names], axis=0)
        return super()._predicted(index, source)

    def facts(self) -> Mapping[str, object]:
        facts = dict(LinearResult.facts(self) if self.time_effects is None else super().facts())
        if (test := self.pretrend) is not None:
            facts["Parallel trends before treatment"] = (
                f"F({test.df}, {test.df_denominator:,}) = {test.statistic:.3f}, "
                f"p = {test.pvalue:.4g}"
            )
        return facts

    def _tables(self) -> Mapping[str, pd.DataFrame]:
        events = {} if self.event_study is None else {"By event time": self.event_study}
        return {**super()._tables(), "Means": self.means, **events}

    def plot(self, ax: Axes = None) -> Axes:
        """The effects by event time if there are any, or else the terms, with 95% intervals."""
        if (events := self.event_study) is None:
            return super().plot(ax)
        return plots.intervals(
            events["estimate"],
            events["lower"].fillna(0),
            events["upper"].fillna(0),
            title="Treated less control, by event time",
            ylabel=str(self.response),
            marks={"treatment starts": -0.5},
            ax=ax,
        )


@takes_model_options
def diff_in_diff(
    data: Table,
    y: Hashable,
    x: Any = None,
    *,
    treated: Hashable,
    after: Hashable,
    window: int = 12,
    **options: Unpack[ModelOptions],
) -> DiffInDiffResult:
    """The effect of a treatment that reaches one group at one date.

    For a Panel the model has entity and time effects, and errors cluster by entity. For a plain
    table it has a constant, `treated` and `after`, and HC1 errors. Treatment dates that differ
    are refused. Options not listed are those of `ols`.

    Args:
        x: controls, if any; or give a formula of the controls as `y`.
        treated: a column that is 1 for the treated group in all periods, and otherwise 0.
        after: a column that is 1 from the first treated period on, and otherwise 0.
        time: for a plain table, the column of dates that the event-time check needs.
        window: event times further than this from 0 are pooled at its ends.

    Examples:
        >>> import numpy as np, factorkit as fk
        >>> rng = np.random.default_rng(0)
        >>> group, late = rng.integers(0, 2, (2, 5000))
        >>> y = group + late + 2 * group * late + rng.normal(0, 0.3, 5000)
        >>> data = {"y": y, "group": group, "late": late}
        >>> print(round(fk.diff_in_diff(data, "y", treated="group", after="late").effect, 1))
        2.0
    """
    window = check_integer("window", window, 2)
    panel = data if isinstance(data, Panel) else None
    default = "hc1" if panel is None else "clustered"
    model = Model(
        data, y, [] if x is None else x, options, default, entity_effects=panel is not None
    )
    source = model.source
    flags = [_flag(source, name) for name in (treated, after)]
    calendar = model.calendar or row_calendar(source, None)
    design = model.design([flag == flag for flag in flags], absorbed=True)
    errors = model.errors_of(design)
    group, later = (design.select(flag) == 1 for flag in flags)
    groups = {}
    if panel is not None:
        groups["entity"] = source.groups(panel.entity)
        _check_fixed_groups(design, groups["entity"], group, treated)
    if calendar is not None:
        groups["time"], ordinals = calendar
        event_times = _event_times(design, groups["time"], ordinals, group, later)
        later = event_times >= 0
    means = _four_means(design, group, later)
    _warn_of_few_clusters(design, errors, group)

    events, pretrend = None, None
    if calendar is not None:
        # Entity effects hold the groups' levels; without them a dummy must.
        level = design if panel is not None else _with_terms(design, {treated: group})
        events, pretrend = _event_study(level, groups, errors, group, event_times, window)
    term = f"{treated}:{after}"
    flagged = {treated: (treated,), after: (after,), term: (treated, after)}
    if panel is None:
        full = _with_terms(design, {treated: group, after: later, term: group & later})
        fields = linear_fields(replace(full, x=held(full.x)).with_intercept(), errors)
    else:
        fields = absorbed_fields(design, groups, errors, {term: group & later})
    return DiffInDiffResult(
        title=f"Difference-in-differences: {design.response}",
        term=term,
        _flags={label: names for label, names in flagged.items() if label in fields["params"]},
        _flags_suffice=panel is not None or np.array_equal(later, design.select(flags[1])),
        means=means,
        event_study=events,
        pretrend=pretrend,
        **fields,
    )


def _flag(source: ColumnSource, name: Hashable) -> Floats:
    values = source.arrange(source.numbers(name), lagged=False)
    if (other := (values == values) & (values != 0) & (values != 1)).any():
        raise InputError(f"Column {name!r} must be 0 or 1, but holds {values[other][0]:g}.")
    return values


def _check_fixed_groups(design: Design, entities: Category, group: Bools, name: Hashable) -> None:
    codes = design.select(entities.codes)
    if len(both := np.flatnonzero(np.logical_and(*_occurs(codes, group)))):
        raise InputError(
            f"{name!r} changes over time for {entities.name} {entities.levels[both[0]]}. It must "
            "mark the treated group in all periods, those before treatment included."
        )


def _occurs(codes: Ints, flag: Bools) -> tuple[Bools, Bools]:
    """For each code, whether it has a row without the flag, and one with it."""
    counts = np.bincount(2 * codes + flag, minlength=2 * int(codes.max()) + 2)
    return counts[::2] > 0, counts[1::2] > 0


def _event_times(
    design: Design, periods: Category, ordinals: Ints, group: Bools, later: Bools
) -> Ints:
    codes = design.select(periods.codes)
    start = codes[later].min() if later.any() else codes.max() + 1
    # Controls may be marked by date like the treated, or never marked.
    judged = group | later[~group].any()
    if (waiting := judged & ~later & (codes >= start)).any():
        raise InputError(
            f"Treatment dates differ: some rows are treated from {periods.levels[start]}, and "
            f"others are not in {periods.levels[codes[waiting].min()]}. Two-way effects are then "
            "biased; keep one cohort and the never-treated, or use an estimator for staggered "
            "treatment, such as pyfixest's."
        )
    return ordinals[codes] - (ordinals[start] if later.any() else ordinals[-1] + 1)


def _four_means(design: Design, group: Bools, later: Bools) -> pd.DataFrame:
    cells, weights = 2 * group + later, design.weights
    shares = np.ones(len(cells)) if weights is None else weights / weights.max()
    totals = np.bincount(cells, shares, 4)
    if not totals.all():
        empty = int(totals.argmin())
        raise InputError(
            f"No complete row is {'treated' if empty // 2 else 'a control'} "
            f"{'after' if empty % 2 else 'before'} treatment. Both groups are needed on both sides."
        )
    means = np.bincount(cells, design.y * (shares / totals[cells]), 4).reshape(2, 2)
    means = np.column_stack([means, means[:, 1] - means[:, 0]])
    return pd.DataFrame(
        [*means, means[1] - means[0]],
        index=["control", "treated", "difference"],
        columns=["before", "after", "difference"],
    )


def _warn_of_few_clusters(design: Design, errors: Errors, group: Bools) -> None:
    for name, codes in errors.clusters.items():
        controls, treated = (int(found.sum()) for found in _occurs(codes, group))
        if 2 * min(controls, treated) < FEW_CLUSTERS:
            text = (
                f"There are few clusters of {name!r} ({treated:,} treated, {controls:,} control), "
                "so the test may reject too often."
            )
            design.notes.append(Note(text, "few-clusters", min(controls, treated), [name]))
            warn(text)


def _with_terms(design: Design, terms: Mapping[Hashable, Bools]) -> Design:
    """The new terms go first, so that a collinear control is the one to be dropped."""
    names = [*terms, *design.names]
    check_labels(names)
    return replace(design, names=names, x=design.x.after(list(terms.values())))


def _event_study(
    design: Design,
    groups: Mapping[str, Category],
    errors: Errors,
    group: Bools,
    event_times: Ints,
    window: int,
) -> tuple[pd.DataFrame | None, WaldTest | None]:
    codes, distinct = pd.factorize(event_times, sort=True)
    compared = distinct[np.logical_and(*_occurs(codes, group))]
    if len(compared) <= 2 or compared[0] >= 0:
        return None, None
    reference = compared[compared < 0][-1]
    earliest = min(-window, reference - 1)
    steps = [int(step) for step in np.unique(np.clip(compared, earliest, window))]
    pooled = np.where(group, np.clip(event_times, earliest, window), reference)
    labels = {f"event time {step}": step for step in steps if step != reference}
    try:
        check_memory(len(labels) * len(pooled), "The event study", "Use a shorter window=.")
        terms: dict[Hashable, Bools] = {label: pooled == step for label, step in labels.items()}
        fit = FixedEffectsResult(
            **absorbed_fields(replace(design, notes=[]), groups, errors, terms)
        )
    except InputError as error:
        design.notes.append(
            Note(f"The event-time effects were not estimated. {error}", "not-tested")
        )
        return None, None
    if compared[0] < earliest or compared[-1] > window:
        text = f"Event times beyond {earliest} and {window} are pooled with those."
        design.notes.append(Note(text, "event-times-pooled"))
    table = fit.tidy().iloc[: len(labels)].set_axis(list(labels.values())).reindex(steps)
    table.loc[reference, "estimate"] = 0.0
    earlier = [label for label, step in labels.items() if step < reference]
    try:
        pretrend = fit.wald_test(earlier) if earlier else None
    except InputError as error:
        design.notes.append(Note(f"Parallel trends were not tested. {error}", "not-tested"))
        pretrend = None
    return table.rename_axis("event time"), pretrend
