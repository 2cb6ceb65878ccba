"""Names or a formula, to a response and regressors."""

import math
from collections.abc import Hashable, Mapping
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

from factorkit._checks import check_names, check_option
from factorkit._typing import Bools, Floats, Table
from factorkit.errors import InputError
from factorkit.inference import Category
from factorkit.inference.estimates import INTERCEPT
from factorkit.regression.design.design import Variables, check_labels, check_size
from factorkit.regression.design.expressions import Interpreter
from factorkit.regression.design.formula import Factor, parse_formula
from factorkit.regression.design.operations import Basis
from factorkit.regression.design.terms import Recipe, Term, Values, evaluate
from factorkit.regression.source import ColumnSource
from factorkit.sample import Computed, Fills, Sample, Universe
from factorkit.sample.universe import table_members


class _Model(NamedTuple):
    response: Hashable
    y: Floats
    response_sources: list[Hashable]
    terms: list[tuple[Hashable, ...]]  # each is a product of factors
    values: dict[Hashable, Any]  # of the factors: an array or a Category, in the input's row order
    learned: dict[Factor, list[Any]]
    intercept: bool


def declared_categories(categorical: Any) -> Mapping[Hashable, Any]:
    """The columns in `categorical=`, each with its base level or None."""
    if isinstance(categorical, Mapping):
        return categorical
    return dict.fromkeys(check_names("categorical", () if categorical is None else categorical))


def read_variables(
    data: Table,
    y: Hashable,
    x: Any = None,
    *,
    categorical: Any = (),
    weights: Hashable | None = None,
    intercept: bool = True,
    lag: int = 0,
    universe: Universe | None = None,
    fills: Fills = "ignore",
    contemporaneous: bool | Literal["exactly"] = "exactly",
    allow_lookahead: bool = False,
    by_period: bool = True,
) -> Variables:
    """Read `y` and the columns `x`, or else the formula `y`, from a table or a Panel.

    Args:
        categorical: columns that name groups, as a list or as {column: base level}. They join the
            regressors if they are not among them. Text columns need no declaring.
        lag: for a Panel, take everything but the response from this many periods earlier.
        universe, fills, contemporaneous, allow_lookahead: as for `Sample`, whose notes are
            included. The response is missing outside the universe.
        by_period: put a Panel's rows in its sorted order, so that `panel.offsets` applies.
    """
    check_option("intercept", intercept, (True, False))
    categorical = declared_categories(categorical)
    source = ColumnSource(data, lag, categorical, by_period=by_period)
    model = _read_model(source, y, x)
    if (model.response,) in model.terms and not lag:
        raise InputError(f"{model.response!r} is both the response and a regressor. Leave it out.")
    weighting = None if weights is None else source.arrange(source.numbers(weights, "weight"))
    exposures = list(source.used)
    if (panel := source.panel) is not None:
        numbers = {name: v for name, v in model.values.items() if not isinstance(v, Category)}
        source.sample = sample = Sample(
            panel,
            model.response,
            [name for name in exposures if panel.record(name).filled],
            lag=lag,
            universe=universe,
            weights=weights,
            others=exposures,
            fills=fills,
            rows="return",
            contemporaneous=contemporaneous,
            computed=Computed(model.y, model.response_sources, numbers),
            allow_lookahead=allow_lookahead,
        )
        source.notes[:] = dict.fromkeys([*source.notes, *sample.notes])
        source.members = None if sample.members is None else source.from_sorted(sample.members)
    elif universe is not None:
        source.members, source.universe = table_members(source.table, universe, source.notes)
    return _assemble(source, model, bool(intercept) and model.intercept, weighting, exposures)


def _read_model(source: ColumnSource, y: Any, x: Any) -> _Model:
    names, intercept = [] if x is None else check_names("x", x), True
    if isinstance(y, str) and "~" in y and not source.has(y):
        if names:
            raise InputError(f"The formula {y!r} names the regressors already. Leave x out.")
        columns = [n for n in source.columns if isinstance(n, str)] if "." in y else []
        response, products, intercept = parse_formula(y, tuple(columns))
    else:
        response, products = Factor(y, False), tuple((Factor(name, False),) for name in names)
    values = Interpreter(source, response, "return").evaluate()
    if isinstance(values, Category | Basis):
        raise InputError(f"The response {response.text!r} must be one column of numbers.")
    if x is None and response.text is y and not source.declared:
        raise InputError(
            f"Name the regressors of {y!r} in a list, or give a formula such as 'y ~ a + b'."
        )
    model = _Model(response.text, values, list(source.used), [], {}, {}, intercept)
    source.used.clear()
    labels: dict[Factor, Values] = {}

    def add(factors: tuple[Factor, ...]) -> None:
        for factor in factors:
            if factor not in labels:
                labels[factor] = evaluate(source, factor, model.learned.setdefault(factor, []))
                model.values.update(labels[factor])
        model.terms.extend(product(*map(labels.__getitem__, factors)))

    for factors in products:
        add(factors)
    for name in [name for name in source.declared if name not in source.used]:
        add((Factor(name, False),))
    return model


def _assemble(
    source: ColumnSource,
    model: _Model,
    intercept: bool,
    weights: Floats | None,
    exposures: list[Any],
) -> Variables:
    y = source.arrange(model.y, lagged=False)
    if source.excluded is not None:
        y = np.where(source.excluded, np.nan, y)
    groups = {
        n: source.arrange_category(v) for n, v in model.values.items() if isinstance(v, Category)
    }
    complete = _complete(source, y, [v for n, v in model.values.items() if n not in groups])
    for category in groups.values():
        complete &= category.codes >= 0
    if weights is not None:
        complete &= weights > 0
    if complete.any():
        groups = {name: category.within(complete) for name, category in groups.items()}

    listed = {frozenset(term) for term in model.terms}
    if intercept or any((name,) in model.terms for name in groups):
        listed.add(frozenset())
    names: list[Hashable] = []
    terms: dict[Hashable, Term] = {}
    categories, positions = [], []
    for term in model.terms:
        if groups.keys().isdisjoint(term):
            names.append(":".join(map(str, term)) if term[1:] else term[0])
            terms[names[-1]] = Term(term)
            continue
        crossed = [groups[name] for name in term if name in groups]
        if len(term) == 1:
            categories += crossed
            positions.append(len(names))
            continue
        check_size(len(names) + math.prod(len(c.levels) for c in crossed), len(y), crossed)
        # As in R, a category loses its base wherever the rest of the term is in the model too.
        choices = [
            groups[name].dummies(frozenset(term) - {name} in listed).items()
            if name in groups
            else [(name, -1)]
            for name in term
        ]
        listed |= {frozenset(term) - {category.name} for category in crossed}  # now spanned
        for cell in product(*choices):
            names.append(":".join(str(label) for label, _ in cell))
            codes = (code for _, code in cell if code >= 0)
            terms[names[-1]] = Term(
                tuple(name for name in term if name not in groups),
                tuple((c.name, c.levels[code]) for c, code in zip(crossed, codes, strict=True)),
            )
    check_labels([INTERCEPT, *names] if intercept else names)
    recipe = Recipe(
        model.learned,
        {name: category.levels for name, category in groups.items()},
        {INTERCEPT: Term(), **terms},
        (*source.declared, *(f.text for f in model.learned if not f.is_code and f.text in groups)),
        source.panel_arguments(),
        source.lag,
    )
    columns = [term.column(model.values) for term in terms.values()]
    return Variables(
        response=model.response,
        y=np.where(complete, y, np.nan) if len(groups) > len(categories) else y,
        names=names,
        columns=columns,
        complete=complete,
        categories=categories,
        positions=positions,
        intercept=intercept,
        weights=weights,
        exposures=exposures,
        source=source,
        notes=source.notes,
        recipe=recipe,
    )


def _complete(source: ColumnSource, y: Floats, columns: list[np.ndarray]) -> Bools:
    known = np.ones(len(y), bool)
    for column in columns:
        known &= column == column
    rows = source.input_rows()
    return (y == y) & (known if rows is None else np.append(known, False).take(rows))
