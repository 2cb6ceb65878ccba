"""Fama-MacBeth: a regression in each period, then inference on the mean coefficients."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_option, some
from factorkit._kernels import Scheduler
from factorkit._typing import Bools, Ints, Notes
from factorkit.errors import InputError, Note, warn
from factorkit.inference import Errors, mean_errors
from factorkit.panel import Panel
from factorkit.regression.cross_sections.model import (
    Specification,
    read_model,
    refuse_common_regressors,
)
from factorkit.regression.cross_sections.periods import (
    Outcome,
    PeriodFits,
    RobustDetails,
    fit_in_blocks,
    lay_out,
)
from factorkit.regression.cross_sections.results import FamaMacBethResult, RobustFamaMacBethResult
from factorkit.regression.design.design import check_labels, describe_gaps
from factorkit.regression.model import term_index
from factorkit.regression.robust import Loss, make_loss
from factorkit.regression.robust.fit import REFINEMENTS, RESCUE_NOTE
from factorkit.regression.robust.loss import LOSSES
from factorkit.sample import Universe

METHODS = {"ls": "least squares", **LOSSES}
REASONS = {
    Outcome.TOO_FEW_STOCKS: "too few stocks",
    Outcome.EXACT_FIT: "an exact fit of over half the returns",
    Outcome.UNCONVERGED: "no convergence",
    Outcome.NO_COMPLETE_ROWS: "no complete rows",
}


@dataclass(frozen=True)
class FitOptions:
    methods: list[str]
    errors: Errors
    efficiency: float
    refinement: str
    min_stocks: int
    scheduler: Scheduler

    def __post_init__(self) -> None:
        check_option("refinement", self.refinement, REFINEMENTS)
        check_integer("min_stocks", self.min_stocks)
        for method in self.methods:
            self.loss(method)

    def loss(self, method: str) -> Loss | None:
        check_option("method", method, METHODS)
        return None if method == "ls" else make_loss(method, self.efficiency)


class Run(NamedTuple):
    """Every period's fit by one method."""

    method: str
    fits: PeriodFits
    details: RobustDetails | None
    observed: "Run | None" = None  # the same without the stocks that have a fill


class FamaMacBethRuns:
    """One model in one universe, to be run by any methods and averaged over any sub-periods."""

    def __init__(
        self, panel: Panel, spec: Specification, universe: Universe | None, options: FitOptions
    ) -> None:
        self.panel, self.options = panel, options
        self.model = model = read_model(panel, spec, universe)
        self.sample = model.sample
        self.label = "" if universe is None else self.sample.describe("universe")
        names, self.layout = lay_out(
            model.names, model.categories, model.positions, model.intercept
        )
        self.terms = term_index(names, object)
        if not names:
            raise InputError("The model has no terms. Name a regressor or keep the intercept.")
        check_labels(names)

    def run(self, method: str) -> Run:
        run = self.sample.vetted(lambda: self._fit(method, observed=False))
        params = run.fits.params[run.fits.outcome == Outcome.FITTED][:, self.layout.numeric]
        if len(params) and (not self.model.intercept or np.isnan(params).all(axis=0).any()):
            refuse_common_regressors(self.model)
        if not self.sample.filled_signals:
            return run
        observed = self._fit(method, observed=True)
        self._blank_identities(run.fits, observed.fits)
        return run._replace(observed=observed)

    def _fit(self, method: str, observed: bool) -> Run:
        options, model = self.options, self.model.observed_only() if observed else self.model
        fits, details = fit_in_blocks(
            model.rows,
            self.sample.offsets,
            self.layout,
            options.loss(method),
            options.refinement,
            options.scheduler,
        )
        fits.outcome[(fits.nobs > 0) & (fits.nobs < options.min_stocks)] = Outcome.TOO_FEW_STOCKS
        if np.isinf(fits.params).any():
            raise InputError(
                f"A slope overflows. Rescale {self.sample.returns!r} or the regressors.",
                kind="overflow",
            )
        return Run(method, fits, details)

    def _blank_identities(self, fits: PeriodFits, observed: PeriodFits) -> None:
        """Where observed values are always collinear, as shares of a whole are, only the errors of
        the fills tell their slopes apart."""
        ample = (observed.outcome == Outcome.FITTED) & (observed.nobs > 2 * self.layout.size)
        never = np.isnan(observed.params[ample]).all(axis=0)
        tied = np.zeros(self.layout.size, bool)
        tied[self.layout.numeric] = never[self.layout.numeric]
        if self.model.terms is None:
            tied &= self.terms.isin(self.sample.filled_signals)
        if 2 * ample.sum() > np.count_nonzero(fits.outcome == Outcome.FITTED) and tied.any():
            tied[: int(self.layout.intercept)] = never[0]
            fits.params[:, tied] = np.nan

    def result(self, run: Run, span: slice = slice(None)) -> FamaMacBethResult:
        """Average the periods in `span`."""
        in_span = np.zeros(len(self.panel.periods), bool)
        in_span[span] = True
        if not (run.fits.outcome[span] == Outcome.FITTED).any():
            raise self._nothing_fitted(run, self._skipped(run, in_span))
        observed = None
        if run.observed is not None and (run.observed.fits.outcome[span] == Outcome.FITTED).any():
            observed = self._result(run.observed, in_span, None, quiet=True)
        return self._result(run, in_span, observed, quiet=False)

    def _skipped(self, run: Run, in_span: Bools) -> pd.Series:
        left_out = in_span & (run.fits.outcome != Outcome.FITTED)
        reasons = [REASONS[outcome] for outcome in run.fits.outcome[left_out]]
        return pd.Series(reasons, self.sample.dates[left_out], dtype=str, name="reason")

    def _result(
        self, run: Run, in_span: Bools, observed: FamaMacBethResult | None, quiet: bool
    ) -> FamaMacBethResult:
        panel, model, sample, fits = self.panel, self.model, self.sample, run.fits
        used = in_span & (fits.outcome == Outcome.FITTED)
        periods, ordinals = sample.timeline(used)
        params, nobs, skipped = fits.params[used], fits.nobs[used], self._skipped(run, in_span)
        errors = mean_errors(params, self.options.errors, ordinals)
        spare = (nobs - model.intercept) / (nobs - fits.rank[used])
        r_squared = fits.r_squared[used]
        stats = {"nobs": nobs, "r_squared": r_squared, "adj_r_squared": 1 - (1 - r_squared) * spare}
        name = METHODS[run.method] if sample.weights is None else f"weighted {METHODS[run.method]}"
        notes, warnings = self._notes(run, in_span, skipped, errors.counts)
        if not quiet:
            notes = [*model.notes, *notes]
            for message in warnings:
                warn(message)
        if run.observed is not None and observed is None:
            text = "No period has enough stocks without any fill for an observed-only fit."
            notes.append(Note(text, "no-observed-fit", columns=sample.filled_signals))
        fields: dict[str, Any] = {
            "params": pd.Series(errors.means, self.terms, name="estimate"),
            "std_errors": pd.Series(errors.std_errors, self.terms, name="std_error"),
            "nobs": int(nobs.sum()),
            "df": errors.counts - 1,
            "title": f"Fama-MacBeth regression of {sample.returns}: {name}",
            "cov_type": errors.description,
            "notes": tuple(dict.fromkeys([*notes, *warnings])),
            "method": run.method,
            "lag": sample.lag,
            "period_params": pd.DataFrame(params, periods, self.terms),
            "periods_used": pd.Series(errors.counts, self.terms, name="periods"),
            "hac_lags": pd.Series(errors.lags, self.terms, name="hac_lags"),
            "skipped": skipped,
            "bases": {
                category.name: category.levels[category.base]
                for category, levels in zip(model.categories, self.layout.levels, strict=True)
                if (levels < 0).any()
            },
            "universe": self.label,
            "observed": observed,
            "_sample_facts": sample.facts(),
            "_recipe": model.recipe.with_dummies(model.categories, model.intercept),
            "_errors": self.options.errors,
            "_ordinals": ordinals,
        }
        if (details := run.details) is None:
            return FamaMacBethResult(**fields, period_stats=pd.DataFrame(stats, periods))
        counts = details.rejected_counts
        rows = (details.rejected_rows + np.repeat(panel.offsets[:-1], counts))[used.repeat(counts)]
        stats |= {"scale": details.scale[used], "rejected": counts[used]}
        return RobustFamaMacBethResult(
            **fields,
            period_stats=pd.DataFrame(stats, periods),
            period_std_errors=pd.DataFrame(details.std_errors[used], periods, self.terms),
            least_squares_params=pd.DataFrame(details.least_squares[used], periods, self.terms),
            _index=panel.index,
            _entities=panel.entities,
            _rejected_rows=panel.order[rows],
            _rejected_entities=panel.entity_codes[rows],
        )

    def _nothing_fitted(self, run: Run, skipped: pd.Series) -> InputError:
        if not run.fits.nobs.any() and not self.label:
            name, count = max(self.model.gaps().items(), key=lambda gap: gap[1])
            cause = "Check the weights and categories for gaps."
            if count:
                cause = describe_gaps(name, count, len(self.panel))
            if self.sample.lag and (self.panel.lagged_rows(self.sample.lag) < 0).all():
                cause = (
                    f"No stock has rows {self.sample.lag} period(s) apart at "
                    f"freq={self.panel.freq!r}. Check lag= and the panel's freq=."
                )
            return InputError(f"No row is complete. {cause}", kind="too-few-rows", columns=[name])
        if len(self.panel) == len(self.panel.periods):
            return InputError(
                "Each period has one asset, and so no cross-section. For a time-series "
                "regression, use factor_model or ols.",
                kind="too-few-rows",
            )
        causes = ", ".join(f"{count:,} with {why}" for why, count in skipped.value_counts().items())
        where = f" in the universe {self.label}" if self.label else ""
        return InputError(
            f"No period from {skipped.index[0]} to {skipped.index[-1]} could be fitted{where}: "
            f"{causes}. Least squares needs more stocks than terms, and a robust fit twice as "
            "many, with under half of the returns equal.",
            kind="too-few-rows",
        )

    def _notes(
        self, run: Run, in_span: Bools, skipped: pd.Series, counts: Ints
    ) -> tuple[Notes, Notes]:
        """The notes, and those among them that deserve a warning."""
        sample, fits, periods = self.sample, run.fits, self.sample.dates
        notes: Notes = []
        warnings: Notes = []
        used = in_span & (fits.outcome == Outcome.FITTED)
        sizes = np.diff(sample.offsets)
        if sample.members is not None:
            sizes = np.add.reduceat(sample.members, sample.offsets[:-1], dtype=np.int64)
        offered = sizes[in_span].sum()
        if dropped := offered - fits.nobs[in_span].sum():
            text = (
                f"{dropped:,} of {offered:,} rows were dropped for a missing value"
                f"{' or no row at the lag' if sample.lag else ''}"
                f"{'' if sample.weights is None else ', or a weight of zero'}."
            )
            notes.append(Note(text, "rows-dropped", dropped))
        for reason in dict.fromkeys(skipped):
            listed = skipped.index[skipped.to_numpy() == reason]
            text = f"Periods skipped for {reason} ({len(listed):,}): {some(listed)}."
            notes.append(Note(text, "periods-skipped", len(listed)))
        if len(terms := self.terms[(counts > 0) & (counts < used.sum())]):
            text = (
                f"Some periods do not identify {some(terms)} (an absent level or base level, or "
                "a constant or collinear regressor), so those means rest on fewer periods."
            )
            notes.append(Note(text, "partly-identified", len(terms), terms))
        if len(terms := self.terms[counts == 1]):
            text = f"One period gives no standard error: {some(terms)}."
            notes.append(Note(text, "one-period", len(terms), terms))
        if run.details is not None and len(rescued := periods[used & run.details.is_rescued]):
            text = f"In {len(rescued):,} periods ({some(rescued)}) the fit {RESCUE_NOTE}"
            notes.append(Note(text, "rescued-start", len(rescued)))
        if len(terms := self.terms[counts == 0]):
            text = (
                f"No period identifies {some(terms)}. Leave out a collinear regressor, or name a "
                "base level that is present, with categorical={column: level}."
            )
            # A level that a universe or a sub-period lacks is no cause for alarm.
            alarming = (counts[self.layout.numeric] == 0).any()
            (warnings if alarming else notes).append(Note(text, "unidentified", len(terms), terms))
        if run.details is not None and len(tied := periods[used & run.details.is_heavily_tied]):
            text = (
                f"Over a quarter of the returns are equal in {len(tied):,} periods ({some(tied)}), "
                "which pulls robust slopes towards 0. Consider leaving out stale prices."
            )
            warnings.append(Note(text, "tied-returns", len(tied), [sample.returns]))
        return notes, warnings
