"""Factor models side by side: on test assets, on each other's factors, and by Sharpe ratio."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from itertools import combinations, permutations
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd

from factorkit._checks import some
from factorkit._display import Axes, Result, Summary, plots
from factorkit._typing import Floats, Ints, Notes, Table
from factorkit.errors import InputError, Note
from factorkit.inference import (
    ErrorOptions,
    Errors,
    estimates_table,
    mean_covariance,
    mean_errors,
    read_errors,
    takes_error_options,
)
from factorkit.inference.estimates import two_sided_pvalues
from factorkit.panel import align_wide
from factorkit.pricing.performance import Timeline, mean_of_observed, ordered_levels
from factorkit.pricing.time_series.alignment import checked_series
from factorkit.pricing.time_series.asset_fits import (
    check_factors,
    fit_assets,
    refuse_rate_as_factor,
)
from factorkit.pricing.time_series.grs import grs_test
from factorkit.regression.solver import least_squares

# Of a factor's variance. Copies of one factor differ by their files' rounding, or by revisions.
SPANNED = 1e-4
MOST_SHOWN = 30


@dataclass(frozen=True, eq=False, repr=False)
class ModelComparison(Result):
    """Models of traded factors, compared on the dates that all of them have.

    Attributes:
        table: by model: factors, sharpe_squared (the largest that its factors reach, per period),
            adjusted (the same less its small-sample bias) and sharpe (annualised). With test
            assets also grs, grs_pvalue, mean_abs_alpha and mean_r_squared.
        pairs: by first and second model: the difference of their `sharpe_squared` and of
            `adjusted`, whether one is nested in the other, and the p-value of no difference.
        spanning: by model, rival and factor: the alpha of each of the rival's factors on the model.
        alphas: test assets by models; None without assets.
    """

    table: pd.DataFrame
    pairs: pd.DataFrame
    spanning: pd.DataFrame
    alphas: pd.DataFrame | None
    settings: dict[str, object]
    notes: tuple[str, ...]

    def tidy(self) -> pd.DataFrame:
        """A copy of `table`."""
        return self.table.copy()

    def summary(self) -> Summary:
        tables = {"": self.table}
        if len(self.pairs):
            tables["Equal squared Sharpe ratios"] = self.pairs
        if 0 < len(self.spanning) <= MOST_SHOWN:
            tables["Alphas of each rival's factors"] = self.spanning[["estimate", "tstat"]]
        return Summary("Factor models compared", self.settings, tables, self.notes)

    def plot(self, ax: Axes = None) -> Axes:
        """The largest Sharpe ratio that each model's factors reach in the sample."""
        title = "Factor models compared"
        return plots.bars(self.table[["sharpe"]], title=title, xlabel="largest Sharpe ratio", ax=ax)


class _Frontier(NamedTuple):
    """What the best portfolio of some factors earns."""

    factors: Floats  # by dates
    names: pd.Index
    sharpe_squared: float  # with the divisor T
    influence: Floats  # each date's part in its sampling error

    @classmethod
    def of(cls, factors: Floats, names: pd.Index) -> "_Frontier":
        # Ones regressed on the factors give the tangency portfolio (Britten-Jones, 1999).
        best = np.nan_to_num(least_squares(factors, np.ones(factors.shape[1])).params) @ factors
        mean, variance = best.mean(), best.var()
        shocks = (best - mean) * mean / variance if variance > 0 else 0 * best
        return cls(factors, names, float(shocks.var()), 2 * shocks - shocks**2)

    @property
    def adjusted(self) -> float:
        """Unbiased for normal returns."""
        count, dates = self.factors.shape
        return (self.sharpe_squared * (dates - count - 2) - count) / dates

    def unspanned(self, other: "_Frontier") -> Ints:
        """The positions of the other's factors that are no portfolio of these."""
        fit = least_squares(self.factors, other.factors)
        spread = np.sqrt(other.factors.shape[1]) * other.factors.std(axis=1)
        return np.flatnonzero(fit.residual_norm > np.sqrt(SPANNED) * spread)


def _extras_pvalue(base: Floats, extras: Floats, errors: Errors, ordinals: Ints) -> float:
    """Of the test that all `extras` have no alpha on `base`, which may have no factors."""
    from scipy.special import fdtrc

    exact = grs_test(base, extras)
    if errors.kind == "classical":
        return exact.pvalue
    # The alphas' errors are the mean of each date's residuals times its weight in the intercept.
    dates, design = base.shape[1], np.vstack([np.ones(base.shape[1]), base])
    fit = least_squares(base, extras, intercept=True)
    residuals = extras - np.nan_to_num(fit.params) @ design
    weights = dates * (fit.root[0] @ fit.root.T) @ design
    covariance = mean_covariance((residuals * weights).T, errors, ordinals)
    scales = np.sqrt(covariance.diagonal())
    ratios, (count, left) = fit.params[:, 0] / scales, exact.df
    wald = ratios @ np.linalg.pinv(covariance / scales / scales[:, None], 1e-10) @ ratios
    return float(fdtrc(count, left, wald * left / count / (dates - 1)))


def _equal_sharpe(
    first: _Frontier, second: _Frontier, errors: Errors, ordinals: Ints
) -> tuple[bool, float]:
    """Whether the models are nested, and the p-value of equal squared Sharpe ratios."""
    own, other = second.unspanned(first), first.unspanned(second)
    if not (len(own) or len(other)):
        return True, 1.0
    if not len(own):
        return True, _extras_pvalue(first.factors, second.factors[other], errors, ordinals)
    if not len(other):
        return True, _extras_pvalue(second.factors, first.factors[own], errors, ordinals)
    # The normal limit fails where neither model adds to the factors that they share, so both that
    # and equality must be rejected.
    shared = np.delete(first.factors, own, axis=0)
    extras = np.vstack([first.factors[own], second.factors[other]])
    enough = extras.shape[1] > len(shared) + len(extras) + 1
    adds = _extras_pvalue(shared, extras, errors, ordinals) if enough else np.nan
    error = mean_errors(first.influence - second.influence, errors, ordinals).std_errors[0]
    tstat = (first.adjusted - second.adjusted) / error if error > 0 else np.nan
    return False, float(np.maximum(adds, two_sided_pvalues(tstat, len(ordinals) - 1)))


def _spanning(
    frontiers: Mapping[Hashable, _Frontier], errors: Errors, ordinals: Ints
) -> tuple[pd.DataFrame, str]:
    rows: list[tuple[float, float, int]] = []
    keys, words = [], errors.describe()
    for (name, model), (rival, other) in permutations(frontiers.items(), 2):
        if len(places := model.unspanned(other)):
            fits = fit_assets(
                model.factors, other.factors[places], errors=errors, ordinals=ordinals
            )
            degrees = fits.counts - len(model.names) - 1
            keys += [(name, rival, factor) for factor in other.names[places]]
            rows += zip(fits.params[:, 0], fits.std_errors[:, 0], degrees, strict=True)
            words = fits.description
    labels = ordered_levels(keys, ["model", "rival", "factor"])
    alphas, std_errors, degrees = np.reshape(rows, (-1, 3)).T
    return estimates_table(alphas, std_errors, degrees, labels), words


def _on_assets(model: _Frontier, returns: Floats) -> tuple[Floats, dict[str, float]]:
    fits, dates = fit_assets(model.factors, returns), returns.shape[1]
    if np.isnan(fits.variances).all():
        raise InputError("No asset has enough returns on the models' dates. Check the dates.")
    testable = fits.counts.min() == dates > len(returns) + len(model.names)
    statistic, pvalue = grs_test(model.factors, returns)[:2] if testable else (np.nan, np.nan)
    return fits.params[:, 0], {
        "grs": statistic,
        "grs_pvalue": pvalue,
        "mean_abs_alpha": mean_of_observed(np.abs(fits.params[:, 0])).item(),
        "mean_r_squared": mean_of_observed(fits.r_squared).item(),
    }


def _common_sample(
    models: Mapping[Hashable, Table],
    assets: Table | None,
    risk_free: Table | float | None,
    notes: Notes,
) -> tuple[dict[Hashable, _Frontier], pd.DataFrame | None, Timeline]:
    if not isinstance(models, Mapping) or not models:
        raise InputError(
            'models must be a dict of factor tables, such as {"CAPM": market, "FF3": three}.'
        )
    if assets is None and risk_free is not None:
        raise InputError("risk_free= is subtracted from assets=, never from factors. Leave it out.")
    labels = {name: f"models[{name!r}]" for name in models}
    tables = {} if assets is None else {"assets": assets}
    tables |= {labels[name]: table for name, table in models.items()}
    wide = align_wide(tables, notes, returns=list(tables), risk_free=risk_free)
    kept = ~np.isnan(np.hstack([wide.values[label] for label in labels.values()]).sum(axis=1))
    if assets is not None:
        kept &= ~np.isnan(wide.values["assets"]).all(axis=1)
    if len(lost := wide.index[~kept]):
        text = f"{len(lost):,} dates lack a factor or every return, for all models: {some(lost)}."
        notes.append(Note(text, "periods-skipped", len(lost)))
    frontiers = {}
    for name, label in labels.items():
        factors, names = wide.values[label][kept], wide.columns[label]
        refuse_rate_as_factor(names)
        check_factors(factors, names)
        frontiers[name] = _Frontier.of(factors.T.copy(), names)
    timeline = Timeline(wide.index, wide.ordinals, wide.freq, wide.periods_per_year).during(kept)
    if assets is None:
        return frontiers, None, timeline
    values, names = wide.values["assets"], wide.columns["assets"]
    returns = checked_series(values[kept] if len(lost) else values, names)
    return frontiers, pd.DataFrame(returns.T, timeline.index, names, copy=False), timeline


@takes_error_options
def compare_models(
    models: Mapping[Hashable, Table],
    assets: Table | None = None,
    *,
    risk_free: Table | float | None = None,
    **errors: Unpack[ErrorOptions],
) -> ModelComparison:
    """Compare models of traded factors on their common dates.

    The test of equal squared Sharpe ratios is that of Barillas, Kan, Robotti and Shanken (2020).
    For nested models it asks whether the larger one's further factors have alphas on the smaller.

    Args:
        models: each model's factors, as dates by excess returns, under its name.
        assets: dates by test assets, for GRS, alphas and R². The other figures need none.
        risk_free: a series or a number to subtract from `assets` (never from the factors).
        **errors: the standard errors of the spanning alphas and of the pairs' tests, as in
            docs/inference.md; by default classical, as in `factor_model`.

    Examples:
        >>> import numpy as np, pandas as pd, factorkit as fk
        >>> draws = np.random.default_rng(0).normal(0.01, 0.03, (600, 2))
        >>> factors = pd.DataFrame(draws, columns=["market", "value"])
        >>> found = fk.compare_models({"CAPM": factors["market"], "two": factors})
        >>> bool(found.pairs.loc[("CAPM", "two"), "pvalue"] < 0.01)
        True
    """
    choice = read_errors(errors, "classical")
    notes: Notes = []
    frontiers, returns, timeline = _common_sample(models, assets, risk_free, notes)
    index, ordinals = timeline.index, timeline.ordinals
    rows, alphas = [], []
    for model in frontiers.values():
        row = {
            "factors": len(model.names),
            "sharpe_squared": model.sharpe_squared,
            "adjusted": model.adjusted,
            "sharpe": np.sqrt(model.sharpe_squared * (timeline.periods_per_year or 1)),
        }
        if returns is not None:
            own, figures = _on_assets(model, np.ascontiguousarray(returns.to_numpy().T))
            alphas.append(own)
            row |= figures
        rows.append(row)
    labels = pd.Index(list(frontiers), name="model", tupleize_cols=False)
    table = pd.DataFrame(rows, labels)
    if returns is not None and (untested := table["grs"].isna().sum()):
        text = "GRS needs every asset on every date, and more dates than assets and factors."
        notes.append(Note(text, "no-grs", untested))
    pairs = [
        (
            a.sharpe_squared - b.sharpe_squared,
            a.adjusted - b.adjusted,
            *_equal_sharpe(a, b, choice, ordinals),
        )
        for a, b in combinations(frontiers.values(), 2)
    ]
    pair_labels = ordered_levels(list(combinations(frontiers, 2)), ["first", "second"])
    spanning, words = _spanning(frontiers, choice, ordinals)
    return ModelComparison(
        table=table,
        pairs=pd.DataFrame(pairs, pair_labels, ["difference", "adjusted", "nested", "pvalue"]),
        spanning=spanning,
        alphas=None
        if returns is None
        else pd.DataFrame(np.transpose(alphas), returns.columns, labels),
        settings={
            "Dates": f"{len(index):,}, {index[0]} to {index[-1]}",
            "Test assets": 0 if returns is None else returns.shape[1],
            "Standard errors": words,
            "Sharpe ratios": "annualised, and squared ones per period"
            if timeline.periods_per_year
            else "per period",
        },
        notes=tuple(dict.fromkeys(notes)),
    )
