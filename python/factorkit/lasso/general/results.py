"""What lasso_path and lasso_cv return."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from factorkit._checks import check_number, some
from factorkit._display import Axes, Result, Summary, plots
from factorkit._typing import Bools, Floats, Table
from factorkit.errors import InputError
from factorkit.lasso.general.inputs import numeric_table
from factorkit.panel import as_frame

ROWS_SHOWN = 12


@dataclass(frozen=True, eq=False, repr=False)
class LassoPath(Result):
    """Fits along a grid of penalties. Arrays have one entry per penalty."""

    lambdas: Floats  # descending
    intercepts: Floats
    coefs: pd.DataFrame  # lambdas by columns, in the data's units
    r_squared: Floats
    violations: Floats  # largest breach of optimality, with y and the columns standardised
    tied: Bools  # whether other coefficients may fit equally well
    duplicates: tuple[tuple[Hashable, ...], ...]  # groups of columns equal up to sign and units
    l1_ratio: float
    nobs: int
    notes: tuple[str, ...]

    @property
    def method(self) -> str:
        names = {1.0: "LASSO", 0.0: "Ridge"}
        return names.get(self.l1_ratio, f"Elastic net (l1_ratio {self.l1_ratio:g})")

    def predict(self, X: Table) -> Any:
        """Rows by lambdas: a frame for pandas input, else an array."""
        values = self._predict(X, slice(None))
        if isinstance(X, pd.DataFrame):
            return pd.DataFrame(values, X.index, self.coefs.index)
        return values

    def _predict(self, X: Table, points: slice) -> Floats:
        """NaN where a column with a non-zero coefficient is missing."""
        names, coefs = self.coefs.columns, self.coefs.to_numpy()[points]
        used = np.flatnonzero(coefs.any(axis=0))
        frame = None if isinstance(X, np.ndarray | list | tuple) else as_frame(X, "X")
        if frame is not None and isinstance(X, pd.Series) and X.index.equals(names):
            raise InputError("X is one row as a Series. Pass a table: X.to_frame().T.")
        unnamed = isinstance(names, pd.RangeIndex)
        if frame is not None and (not unnamed or names.isin(frame.columns).all()):
            if len(absent := names.difference(frame.columns, sort=False)):
                raise InputError(f"X lacks columns that the fit had: {some(absent)}. Add them.")
            x, _ = numeric_table(frame.iloc[:, frame.columns.get_indexer(names[used])], "X", [])
        else:
            x, _ = numeric_table(X, "X", [])
            if x.shape[1] != len(names):
                raise InputError(
                    f"X has {x.shape[1]:,} columns and the fit had {len(names):,}. Pass rows by "
                    "the same columns; a single row has shape (1, columns)."
                )
            x = x if len(used) == len(names) else x[:, used]
        has_gaps = (gaps := np.isnan(x)).any()
        with np.errstate(over="ignore", invalid="ignore"):
            values = (np.where(gaps, 0, x) if has_gaps else x) @ coefs[:, used].T
            values += self.intercepts[points]
        if has_gaps:
            values[gaps.astype(np.float32) @ (coefs[:, used] != 0).T > 0] = np.nan
        return values

    def tidy(self) -> pd.DataFrame:
        """A row per penalty."""
        nonzero = np.count_nonzero(np.abs(self.coefs.to_numpy()) > 0, axis=1)
        columns = {"lambda": self.lambdas, "nonzero": nonzero, "r_squared": self.r_squared}
        return pd.DataFrame(columns).rename_axis("step")

    def summary(self) -> Summary:
        facts = {
            "Rows": self.nobs,
            "Columns": self.coefs.shape[1],
            "Penalties": len(self.lambdas),
            "Largest breach of optimality": self.violations.max(),
        }
        shown = np.unique(np.linspace(0, len(self.lambdas) - 1, ROWS_SHOWN).round().astype(int))
        return Summary(f"{self.method} path", facts, {"": self.tidy().iloc[shown]}, self.notes)

    def plot(self, ax: Axes = None) -> Axes:
        """Coefficients against the penalty; the first columns to enter are named."""
        coefs = self.coefs[self.lambdas > 0]
        active = np.abs(coefs.to_numpy()) > 0
        entry = np.lexsort((-np.abs(coefs.to_numpy()[-1:]).sum(axis=0), -active.sum(axis=0)))
        entry = entry[active.any(axis=0)[entry]]
        named, others = coefs.iloc[:, entry[:10]], coefs.iloc[:, entry[10:]]
        ax = plots.lines(
            named, title=f"{self.method} path", ylabel="coefficient", log_x=True, ax=ax
        )
        if others.size:
            ax.plot(others.index, others.to_numpy(), color="0.75", linewidth=0.6, zorder=1)
        return ax


@dataclass(frozen=True, eq=False, repr=False)
class LassoCV(Result):
    """A path on all rows, and the cross-validated error at each of its penalties."""

    path: LassoPath
    cv_errors: Floats  # mean squared error; glmnet's cvm
    cv_std_errors: Floats  # its standard error; glmnet's cvsd
    lambda_min: float  # the largest penalty with the least error
    lambda_1se: float  # the largest within one standard error of that
    folds: int
    notes: tuple[str, ...]

    @property
    def lambdas(self) -> Floats:
        return self.path.lambdas

    @property
    def nobs(self) -> int:
        return self.path.nobs

    @property
    def coefs(self) -> pd.Series:
        """The slopes at lambda_min."""
        return self.path.coefs.iloc[self._position("min")].rename("coef")

    @property
    def intercept(self) -> float:
        """The intercept at lambda_min."""
        return float(self.path.intercepts[self._position("min")])

    def _position(self, penalty: str | float) -> int:
        chosen = {"min": self.lambda_min, "1se": self.lambda_1se}
        if isinstance(penalty, str):
            value = chosen.get(penalty, np.nan)
        else:
            value = check_number("penalty", penalty, 0)
        matches = np.abs(self.lambdas - value) <= 1e-12 * value
        if not matches.any():
            raise InputError(f"penalty={penalty!r} is not 'min', '1se' or one of .lambdas.")
        return int(matches.argmax())

    def predict(self, X: Table, *, penalty: str | float = "min") -> Any:
        """Predict at "min", "1se" or one of `lambdas`: a Series for pandas input, else an array.

        A table's columns are matched by name, and an array's by position.
        """
        at = self._position(penalty)
        values = self.path._predict(X, slice(at, at + 1))[:, 0]
        if isinstance(X, pd.DataFrame | pd.Series):
            return pd.Series(values, X.index, name="prediction")
        return values

    def tidy(self) -> pd.DataFrame:
        """A row per penalty."""
        return self.path.tidy().assign(cv_error=self.cv_errors, cv_std_error=self.cv_std_errors)

    def summary(self) -> Summary:
        points = [self._position("min"), self._position("1se")]
        labels = ["lambda_min", "lambda_1se"]
        slopes = self.path.coefs.iloc[points].set_axis(labels).T
        entry = np.argsort(-(self.path.coefs.to_numpy() != 0).sum(axis=0), kind="stable")
        slopes = slopes.iloc[entry]
        slopes = slopes[slopes.any(axis=1)]
        tables = {"": self.tidy().iloc[points].set_axis(labels)}
        if len(slopes):
            shown = slopes.head(ROWS_SHOWN)
            tables[f"Slopes in order of entry ({len(shown)} of {len(slopes):,})"] = shown
        facts = {"Rows": self.nobs, "Columns": self.path.coefs.shape[1], "Folds": self.folds}
        return Summary(f"{self.path.method}, cross-validated", facts, tables, self.notes)

    def plot(self, ax: Axes = None) -> Axes:
        """The cross-validated error against the penalty, with one standard error either side."""
        curve = self.tidy().set_index("lambda")[self.lambdas > 0]
        error, spread = curve["cv_error"], curve["cv_std_error"]
        return plots.lines(
            error.to_frame("CV error"),
            title=f"{self.path.method}: {self.folds}-fold cross-validation",
            ylabel="mean squared error",
            band=(error - spread, error + spread, "± 1 standard error"),
            marks={"lambda_min": self.lambda_min, "lambda_1se": self.lambda_1se},
            log_x=True,
            ax=ax,
        )
