"""lasso_path and lasso_cv."""

from concurrent.futures import Executor
from dataclasses import replace
from itertools import chain
from typing import Any, Literal

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_memory, check_number, check_option, some
from factorkit._kernels import Scheduler, single_threaded_blas
from factorkit._typing import Floats, Ints, Notes, Table
from factorkit.errors import ConvergenceError, InputError, Note, warn
from factorkit.lasso.conventions import (
    GRID_POINTS,
    choose_penalties,
    cv_curve,
    fold_codes,
    scored_by_row,
)
from factorkit.lasso.general.dual import OPTIMALITY
from factorkit.lasso.general.inputs import LassoInput, in_row_order, read_lambdas, read_sample
from factorkit.lasso.general.path import USABLE, Fit, Grid, fit_path, held_out_errors
from factorkit.lasso.general.results import LassoCV, LassoPath
from factorkit.lasso.general.training import Folds, Training, room_for, take


def lasso_path(
    X: Table,
    y: Table,
    *,
    l1_ratio: float = 1.0,
    lambdas: Any = None,
    n_lambdas: int = GRID_POINTS,
    lambda_min_ratio: float | None = None,
    grid: Literal["common", "glmnet"] = "common",
) -> LassoPath:
    """Exact LASSO (`l1_ratio=1`), ridge (0) or elastic-net fits along a grid of penalties.

    The objective is glmnet's: there is an unpenalised intercept, columns are standardised for the
    fit, and coefficients come back in the data's units. Rows with a missing value are dropped and
    counted. Constant columns get 0, and copies of a column share its coefficient equally.

    `lambdas` are sorted in descending order. Without them, `n_lambdas` log-spaced penalties run
    from the null model down to `lambda_min_ratio` of its penalty: by default 0.01 with more columns
    than rows, else 0.0001. `grid="glmnet"` ends that grid where R² stops rising, as glmnet does.

    Examples:
        >>> import numpy as np, factorkit as fk
        >>> X = np.random.default_rng(0).normal(size=(200, 5))
        >>> y = 2 * X[:, 0] + np.sin(np.arange(200))
        >>> fk.lasso_path(X, y, lambdas=[0.5]).coefs.round(1).to_numpy().tolist()
        [[1.5, 0.0, 0.0, 0.0, 0.0]]
    """
    notes: Notes = []
    sample = read_sample(X, y, notes)
    plan = _read_grid(l1_ratio, lambdas, n_lambdas, lambda_min_ratio, grid)
    _check_size(sample, plan)
    with single_threaded_blas():
        training = Folds(sample, [], Scheduler(1, progress=False)).training(None)
        return _path_result(fit_path(training, plan), training, sample, plan, notes)


def lasso_cv(
    X: Table,
    y: Table,
    *,
    l1_ratio: float = 1.0,
    folds: Any = 10,
    lambdas: Any = None,
    n_lambdas: int = GRID_POINTS,
    lambda_min_ratio: float | None = None,
    grid: Literal["common", "glmnet"] = "common",
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> LassoCV:
    """Choose the penalty of `lasso_path` by cross-validation.

    `folds` is a number of blocks of adjacent rows, or a label for each row. Every fold is centred,
    scaled and solved on its own training rows. By default all are solved at the full sample's
    penalties; with `grid="glmnet"` each has its own grid and early stop and is interpolated onto
    the full sample's, which reproduces `cv.glmnet`. The other arguments are those of `lasso_path`.

    Examples:
        >>> import numpy as np, factorkit as fk
        >>> X = np.random.default_rng(0).normal(size=(200, 5))
        >>> y = 2 * X[:, 0] + np.sin(np.arange(200))
        >>> fk.lasso_cv(X, y).coefs.abs().round().tolist()
        [2.0, 0.0, 0.0, 0.0, 0.0]
    """
    notes: Notes = []
    sample = read_sample(X, y, notes)
    plan = _read_grid(l1_ratio, lambdas, n_lambdas, lambda_min_ratio, grid)
    held_out = _held_out_rows(in_row_order(folds, X, "folds"), sample)
    scheduler = Scheduler(threads, executor, progress)
    _check_size(
        sample, plan, min(scheduler.threads, len(held_out) + 1), pd.api.types.is_list_like(folds)
    )
    rows, columns = sample.x.shape
    by_row = scored_by_row(rows, len(held_out))
    with single_threaded_blas():
        maker = Folds(sample, held_out, scheduler)
        whole = maker.training(None)
        every = plan.lambdas(whole)
        if not plan.stops_early:
            plan = replace(plan, shared=every)
        fold_tasks = (
            (maker.training(fold), plan, every, take(sample.x, own), take(sample.y, own), by_row)
            for fold, own in enumerate(held_out)
        )
        fit, *squares = scheduler.map(
            _fit_or_score,
            chain([(whole, plan)], fold_tasks),
            count=1 + len(held_out),
            seconds_each=1e-8 * columns * min(rows, columns),
            label="Folds",
        )
    path = _path_result(fit, whole, sample, plan, notes)
    sizes = np.ones(rows) if by_row else np.array([len(own) for own in held_out])
    return _cv_result(path, np.vstack(squares)[:, : len(fit.lambdas)], sizes, len(held_out), plan)


def _fit_or_score(training: Training, plan: Grid, *held_out: Any) -> Any:
    return held_out_errors(training, plan, *held_out) if held_out else fit_path(training, plan)


def _read_grid(
    l1_ratio: float, lambdas: Any, points: int, smallest: float | None, grid: str
) -> Grid:
    check_option("grid", grid, ["common", "glmnet"])
    return Grid(
        check_number("l1_ratio", l1_ratio, 0, 1),
        check_integer("n_lambdas", points, 1),
        smallest,
        stops_early=grid == "glmnet" and lambdas is None,
        given=None if lambdas is None else read_lambdas(lambdas),
    )


def _check_size(
    sample: LassoInput, plan: Grid, fits_at_once: int = 1, scattered: bool = False
) -> None:
    rows, columns = sample.x.shape
    points = plan.points if plan.given is None else len(plan.given)
    each = 5 * min(columns, room_for(rows)) ** 2 + 3 * points * columns
    is_wide = columns > room_for(rows)
    if plan.l1_ratio < 1 and is_wide:
        each += rows * columns  # a standardised copy
    # A tall design is read a block at a time, but the rows of scattered folds are copied.
    shared = 16 * rows * columns if is_wide else 100 * rows + scattered * sample.x.nbytes
    check_memory(
        shared + 8 * fits_at_once * each,
        f"A path on {rows:,} rows and {columns:,} columns",
        "Use fewer columns, penalties or threads.",
    )


def _held_out_rows(folds: Any, sample: LassoInput) -> list[Ints]:
    if not pd.api.types.is_list_like(folds):
        codes = fold_codes(folds, len(sample.y))
    else:
        codes = fold_codes(folds, len(sample.kept))[sample.kept]
    pieces = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    held_out = [rows for rows in pieces if len(rows)]
    if len(held_out) < 2:
        raise InputError("All complete rows are in one fold. Fill the gaps or relabel the folds.")
    return held_out


def _path_result(
    fit: Fit, training: Training, sample: LassoInput, plan: Grid, notes: Notes
) -> LassoPath:
    names = sample.columns
    failed = np.isnan(fit.r_squared)
    coefs = np.zeros((len(fit.lambdas), len(names)))
    coefs[:, fit.used] = fit.coefs
    coefs[failed] = np.nan
    intercepts = training.y_mean - fit.coefs @ training.means[fit.used]
    groups: dict[int, list[int]] = {}
    for column in np.flatnonzero(fit.leaders != np.arange(len(names))).tolist():
        groups.setdefault(fit.leaders[column], [fit.leaders[column]]).append(column)
    labels = names.tolist() if groups else []
    duplicates = tuple(tuple(labels[j] for j in group) for _, group in sorted(groups.items()))

    if not training.y_length:
        notes.append(Note("y is constant, so every slope is 0.", "constant-response"))
    if len(constant := names[training.scales == 0]):
        notes.append(
            Note(
                f"{len(constant):,} constant columns have slope 0: {some(constant)}.",
                "constant-columns",
                len(constant),
                constant,
            )
        )
    if duplicates:
        notes.append(
            Note(
                f"{sum(map(len, duplicates)):,} columns, in {len(duplicates):,} groups such as "
                f"({some(duplicates[0])}), are equal up to sign and units, and share equally.",
                "duplicate-columns",
                sum(map(len, duplicates)),
                [name for group in duplicates for name in group],
            )
        )
    if fit.tied.any():
        notes.append(
            Note(
                f"At {fit.tied.sum():,} penalties columns are tied, so the coefficients may not be "
                "unique. The fitted values are.",
                "tied-columns",
                fit.tied.sum(),
            )
        )
    for missed, outcome in (
        (~failed & (fit.violations > OPTIMALITY), f"{OPTIMALITY:g} (see violations)"),
        (failed, f"{USABLE:g} and is NaN"),
    ):
        if missed.any():
            notes.append(
                Note(
                    f"At {missed.sum():,} penalties, the largest {fit.lambdas[missed][0]:.3g}, the "
                    f"fit did not reach optimality to {outcome}. Columns are nearly collinear.",
                    "not-converged",
                    missed.sum(),
                )
            )
            warn(notes[-1])
    return LassoPath(
        lambdas=fit.lambdas,
        intercepts=np.where(failed, np.nan, intercepts),
        coefs=pd.DataFrame(coefs, pd.Index(fit.lambdas, name="lambda"), names, copy=False),
        r_squared=fit.r_squared,
        violations=fit.violations,
        tied=fit.tied,
        duplicates=duplicates,
        l1_ratio=plan.l1_ratio,
        nobs=training.count,
        notes=tuple(notes),
    )


def _cv_result(path: LassoPath, squares: Floats, sizes: Any, folds: int, plan: Grid) -> LassoCV:
    notes = list(path.notes)
    valid = np.isfinite(squares).all(axis=0) & ~np.isnan(path.intercepts)
    if not valid.any():
        raise ConvergenceError(
            "No penalty gave an optimal fit and a finite error in every fold. Use larger lambdas, "
            "or remove nearly collinear columns and extreme values."
        )
    if not valid.all():
        notes.append(
            Note(
                f"{np.count_nonzero(~valid):,} penalties failed in some fit: none is chosen.",
                "not-converged",
                np.count_nonzero(~valid),
            )
        )
        warn(notes[-1])
    unit = squares[:, valid].max(axis=0).clip(min=1e-300)  # so that squaring cannot overflow
    errors, std_errors = np.full((2, len(valid)), np.nan)
    errors[valid], std_errors[valid] = unit * np.array(cv_curve(squares[:, valid] / unit, sizes))
    best, sparse = np.flatnonzero(valid)[list(choose_penalties(errors[valid], std_errors[valid]))]
    if 0 < best == len(valid) - 1 and path.lambdas[best] > 0 and not plan.stops_early:
        notes.append(
            Note(
                "lambda_min is the smallest penalty tried; a smaller one may do better.",
                "penalty-at-edge",
            )
        )
    lambda_min, lambda_1se = path.lambdas[[best, sparse]].tolist()
    return LassoCV(path, errors, std_errors, lambda_min, lambda_1se, folds, tuple(notes))
