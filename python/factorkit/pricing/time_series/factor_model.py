"""Time-series regressions on observed factors: index, Fama-French and macroeconomic models."""

from collections.abc import Hashable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, some, suggest
from factorkit._display import Axes, Summary, plots
from factorkit._kernels import Scheduler
from factorkit._typing import Floats, Notes, Table
from factorkit.errors import InputError, Note
from factorkit.inference import (
    ErrorOptions,
    Errors,
    RegressionResult,
    WaldTest,
    estimates_table,
    read_errors,
    takes_error_options,
)
from factorkit.inference.estimates import INTERCEPT, two_sided_pvalues
from factorkit.panel import indexed_frame, numeric_matrix
from factorkit.pricing.covariance import FactorStructure
from factorkit.pricing.time_series.alignment import (
    AlignedReturns,
    align_returns,
    factor_surprises,
    fewest_returns,
    fit_betas,
)
from factorkit.pricing.time_series.asset_fits import AssetFits
from factorkit.pricing.time_series.grs import GRS, grs_test
from factorkit.pricing.time_series.rolling import rolling_slopes
from factorkit.regression.solver import least_squares

MOST_SHOWN = 30


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AssetRegression(RegressionResult):
    """One asset of a `FactorModel`."""

    covariance: pd.DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class FactorModel(FactorStructure):
    """r = alpha + B f + error, fitted asset by asset.

    The fit over all dates is made when it is first read, since `rolling_betas` does not need it.

    Attributes:
        traded: whether the factors are excess returns, so that alphas are pricing errors.
    """

    traded: bool
    _data: AlignedReturns
    _fewest: int
    _errors: Errors
    _notes: tuple[str, ...]

    @cached_property
    def _fitted(self) -> tuple[AssetFits, tuple[str, ...]]:
        notes = list(self._notes)
        fits = fit_betas(self._data, self._fewest, notes, self._errors)
        return fits, tuple(dict.fromkeys(notes))

    @property
    def _fits(self) -> AssetFits:
        return self._fitted[0]

    @property
    def notes(self) -> tuple[str, ...]:
        """Whatever was dropped or not fitted."""
        return self._fitted[1]

    @property
    def cov_type(self) -> str:
        """The kind of standard errors."""
        return self._fits.description

    @cached_property
    def params(self) -> pd.DataFrame:
        """Assets by "Intercept" and the factors; missing where not fitted."""
        terms = pd.Index([INTERCEPT, *self._data.names], tupleize_cols=False)
        return pd.DataFrame(self._fits.params, self._data.assets, terms, copy=False)

    @cached_property
    def std_errors(self) -> pd.DataFrame:
        """Of `params`."""
        return pd.DataFrame(self._fits.std_errors, *self.params.axes, copy=False)

    @cached_property
    def residual_variances(self) -> pd.Series:
        """e'e / (T - K - 1), the diagonal of Ψ."""
        return pd.Series(self._fits.variances, self._data.assets, name="residual_variance")

    @cached_property
    def r_squared(self) -> pd.Series:
        """By asset."""
        return pd.Series(self._fits.r_squared, self._data.assets, name="r_squared")

    @cached_property
    def nobs(self) -> pd.Series:
        """The dates that each asset has."""
        return pd.Series(self._fits.counts, self._data.assets, name="nobs")

    @cached_property
    def factor_means(self) -> pd.Series:
        """Over the dates used."""
        return pd.Series(self._data.factors.mean(axis=1), self._data.names)

    @cached_property
    def factor_covariance(self) -> pd.DataFrame:
        """Over the dates used, with divisor T - 1."""
        names = self._data.names
        return pd.DataFrame(np.atleast_2d(np.cov(self._data.factors)), names, names)

    @property
    def alphas(self) -> pd.Series:
        """Each asset's intercept."""
        return self.params.iloc[:, 0].rename("alpha")

    @property
    def betas(self) -> pd.DataFrame:
        """Assets by factors."""
        return self.params.iloc[:, 1:].set_axis(self._data.names, axis=1)

    @property
    def tstats(self) -> pd.DataFrame:
        """`params` over their standard errors."""
        return self.params / self.std_errors

    @property
    def pvalues(self) -> pd.DataFrame:
        """Two-sided, from the t distribution."""
        pvalues = two_sided_pvalues(self.tstats.to_numpy(), self._degrees()[:, None])
        return pd.DataFrame(pvalues, self.params.index, self.params.columns)

    def _degrees(self) -> Floats:
        return self.nobs.to_numpy(float) - self.params.shape[1]

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row per asset and term: estimate, std_error, tstat, pvalue, lower and upper."""
        levels = [axis.to_flat_index() for axis in self.params.axes]
        index = pd.MultiIndex.from_product(levels, names=["asset", "term"])
        params, errors = self.params.to_numpy().ravel(), self.std_errors.to_numpy().ravel()
        return estimates_table(params, errors, self._degrees().repeat(len(levels[1])), index, level)

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        """A row per asset and term: the `lower` and `upper` ends of its confidence interval."""
        return self.tidy(level)[["lower", "upper"]]

    def regression(self, asset: Hashable | None = None) -> "AssetRegression":
        """One asset's fit, with the `covariance` of its estimates. A lone asset needs no name."""
        assets = self.params.index.tolist()
        if asset not in assets and (asset is not None or len(assets) > 1):
            raise InputError(
                f"Name one of the assets ({some(assets)}) as asset=, not {asset!r}."
                f"{suggest(asset, assets)} For all alphas together, see .grs."
            )
        row, terms = assets.index(asset) if asset in assets else 0, self.params.columns
        return AssetRegression(
            params=self.params.iloc[row],
            std_errors=self.std_errors.iloc[row],
            covariance=pd.DataFrame(self._fits.covariances[row], terms, terms),
            nobs=int(self.nobs.iloc[row]),
            df=int(self._degrees()[row]),
            title=f"{assets[row]} on the factors",
            cov_type=self.cov_type,
        )

    def wald_test(self, terms: Any = None, *, asset: Hashable | None = None) -> WaldTest:
        """Test that some of an asset's coefficients, by default its betas, are all zero.

        With several assets and no arguments, it is `grs`: the test that all alphas are zero.
        """
        if terms is None and asset is None and len(self.params) > 1 and self.grs is not None:
            return WaldTest(self.grs.statistic, self.grs.pvalue, *self.grs.df)
        return self.regression(asset).wald_test(terms)

    def predict(self, factors: Table | None = None) -> pd.DataFrame:
        """Dates by assets: alpha + B f, for these factor returns or for those of the fit."""
        values, index, names = self._data.factors.T, self._data.timeline.index, self._data.names
        if factors is not None:
            frame = indexed_frame(factors, "factors")
            if absent := [name for name in names if name not in frame.columns]:
                raise InputError(
                    f"factors lacks {some(absent)}. Give a column for each of {some(names)}.",
                    columns=absent,
                )
            values, index = numeric_matrix(frame[names], []), frame.index
        params = self.params.to_numpy()
        return pd.DataFrame(values @ params[:, 1:].T + params[:, 0], index, self._data.assets)

    @property
    def expected_returns(self) -> pd.Series:
        """The implied mean, alpha + B mean(f)."""
        return self.params @ np.append(1.0, self.factor_means)

    @property
    def residuals(self) -> pd.DataFrame:
        """Dates by assets."""
        data, params = self._data, self.params.to_numpy()
        values = data.returns - params[:, 1:] @ data.factors - params[:, :1]
        return pd.DataFrame(values.T, data.timeline.index, data.assets, copy=False)

    def _structure(self) -> tuple[pd.DataFrame, Floats, Floats]:
        return self.betas, self.factor_covariance.to_numpy(), self.residual_variances.to_numpy()

    def _grs_obstacle(self) -> str | None:
        assets, dates = self._data.returns.shape
        if not self.traded:
            return "the factors are not returns, so alphas are not pricing errors"
        if (self.nobs < dates).any():
            return "it needs every asset on every date"
        if dates <= assets + len(self.factor_means):
            return "it needs more dates than assets and factors together"
        return None

    @cached_property
    def grs(self) -> GRS | None:
        """The test that all alphas are zero; None where it does not apply, as `summary()` says."""
        return None if self._grs_obstacle() else grs_test(self._data.factors, self._data.returns)

    def rolling_betas(
        self,
        window: int,
        *,
        min_periods: int | None = None,
        threads: int | None = None,
        executor: Executor | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Betas over the `window` calendar periods up to and including each date.

        Columns are (factor, asset), so `result[name]` is dates by assets. An asset needs
        `min_periods` returns in the window, by default all of them. Lag before trading on them.
        """
        data, least = self._data, len(self._data.names) + 2
        window = check_integer("window", window, least, 10**9)
        fewest = check_integer(
            "min_periods", window if min_periods is None else min_periods, least, window
        )
        index, ordinals, *_ = data.timeline
        starts, stops = ordinals.searchsorted(ordinals - window + 1), np.arange(len(index)) + 1
        scheduler = Scheduler(threads, executor, progress)
        betas = rolling_slopes(data.factors, data.returns, starts, stops, fewest, scheduler)
        levels = [data.names.to_flat_index(), data.assets.to_flat_index()]
        codes = np.indices(betas.shape[:2]).reshape(2, -1)
        columns = pd.MultiIndex(
            levels, codes, names=[level.name for level in levels], verify_integrity=False
        )
        return pd.DataFrame(betas.reshape(-1, len(index)).T, index, columns, copy=False)

    def summary(self) -> Summary:
        index, notes = self._data.timeline.index, list(self.notes)
        facts: dict[str, object] = {
            "Assets": len(self.params),
            "Dates": f"{len(index):,}, {index[0]} to {index[-1]}",
            "Standard errors": self.cov_type,
            "Mean absolute alpha": self.alphas.abs().mean(),
            "Mean R²": self.r_squared.mean(),
        }
        if self.grs is None:
            notes.append(Note(f"There is no GRS test: {self._grs_obstacle()}.", "no-grs"))
        else:
            facts |= {f"GRS F{self.grs.df}": self.grs.statistic, "GRS p-value": self.grs.pvalue}
            if spanned := len(self.params) - self.grs.df[0]:
                text = f"GRS leaves out {spanned:,} assets that the rest and the factors span."
                notes.append(Note(text, "collinear", spanned))
        parts = [self.alphas, self.tstats.iloc[:, 0].rename("alpha_tstat"), self.betas]
        table = pd.concat([*parts, self.r_squared, self.nobs], axis=1).head(MOST_SHOWN)
        caption = f"The first {MOST_SHOWN} assets" if len(self.params) > MOST_SHOWN else ""
        return Summary("Factor model", facts, {caption: table}, notes)

    def plot(self, ax: Axes = None) -> Axes:
        """Mean returns against what the betas alone imply; the gap is alpha."""
        realised = self.expected_returns
        return plot_pricing(realised - self.alphas, realised, "Factor model", ax)


def plot_pricing(predicted: pd.Series, realised: pd.Series, title: str, ax: Axes) -> Axes:
    ends = [min(predicted.min(), realised.min()), max(predicted.max(), realised.max())]
    return plots.lines(
        pd.DataFrame({"no pricing error": ends}, pd.Index(ends, name="mean return by the model")),
        points=pd.Series(realised.to_numpy(), predicted.to_numpy(), name="assets"),
        title=title,
        ylabel="mean return",
        ax=ax,
    )


@takes_error_options
def factor_model(
    returns: Table,
    factors: Table,
    *,
    risk_free: Table | float | None = None,
    traded: bool = True,
    surprises: int = 0,
    min_periods: int | None = None,
    **errors: Unpack[ErrorOptions],
) -> FactorModel:
    """Regress each asset's excess return on the factors, over the dates that it has.

    Args:
        returns, factors: dates by assets and dates by factors, joined on their dates.
        risk_free: a series or a number to subtract from `returns` (never from the factors).
        traded: False for factors that are not excess returns, such as inflation; GRS then does not
            apply.
        surprises: replace each factor by its residuals from an autoregression of this order. It
            implies `traded=False`.
        min_periods: the fewest returns to fit an asset on; by default the factors plus 2.
        **errors: the standard errors, as in docs/inference.md; by default classical.

    Examples:
        >>> import numpy as np, pandas as pd, factorkit as fk
        >>> market, noise = np.random.default_rng(0).normal(0, 0.04, (2, 600))
        >>> fit = fk.factor_model(pd.Series(1.5 * market + noise / 4), pd.Series(market))
        >>> fit.betas.to_numpy().round(1)
        array([[1.5]])
    """
    choice = read_errors(errors, "classical")
    notes: Notes = []
    if check_integer("surprises", surprises):
        factors, traded = factor_surprises(factors, surprises, notes), False
    data = align_returns(returns, factors, risk_free, traded, notes)
    fewest = fewest_returns(data, min_periods)
    model = FactorModel(bool(traded), data, fewest, choice, tuple(notes))
    # A classical fit is refused only where no asset can be fitted. Any refusal must come now.
    first = least_squares(data.factors, data.returns[0], intercept=True)
    if choice.kind != "classical" or first.nobs < fewest or not first.kept.all():
        _ = model.notes
    return model
