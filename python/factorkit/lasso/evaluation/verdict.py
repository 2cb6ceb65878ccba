"""Whether a forecast lowers the squared error: sums by bar, and their tests."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd

from factorkit._typing import Floats, Notes
from factorkit.errors import Note, warn
from factorkit.inference import Errors, score_covariance
from factorkit.lasso.evaluation.clock import clusters
from factorkit.lasso.evaluation.days import FLAT

TERMS = ["r2_against_zero", "r2_against_benchmark", "slope", "slope_beside_benchmark"]
PREFIXES = ["", "scaled_", "open_", "open_scaled_"]  # of the terms, for each kind of return
LEVEL = 0.05
PAIRS = list(combinations_with_replacement(range(3), 2))
COPY = 0.95  # a correlation with the return that no honest forecast reaches


def bar_sums(values: Floats, scored: np.ndarray, volatility: Floats) -> Floats:
    """Raw and scaled, by sums over stocks, by bars: a count, rr, rf, rb, ff, fb and bb.

    `values` holds the return r, the forecast f and the benchmark b, with zeros where not `scored`.
    """
    known = volatility > 0
    scaled = values * np.divide(1, volatility, out=np.zeros(volatility.shape), where=known)
    return np.array(
        [
            [mask.sum(axis=1), *(np.vecdot(each[a], each[b]) for a, b in PAIRS)]
            for each, mask in ((values, scored), (scaled, scored & known))
        ]
    )


def falls(sums: Floats) -> tuple[Floats, Floats]:
    """Of the squared error below that of zero: the forecast's, and the benchmark's."""
    _, _, rf, rb, ff, _, bb = sums
    return 2 * rf - ff, 2 * rb - bb


def _terms(sums: Floats) -> tuple[Floats, Floats]:
    """Each of TERMS, and its scores by bar."""
    counts, rr, rf, rb, ff, fb, bb = sums
    own, rival = falls(sums)
    overlap, explained = (each.sum() / (bb.sum() or 1) for each in (fb, rb))
    news = (ff - overlap * fb).sum()  # the part of the forecast that the benchmark lacks
    tops = np.array([own, own - rival, rf, rf - overlap * rb - explained * (fb - overlap * bb)])
    bottoms = np.array([rr.sum(), (rr - rival).sum(), ff.sum(), news * (news > FLAT * ff.sum())])
    tops /= np.where(bottoms > 0, bottoms, np.nan)[:, None]
    # Not the fit's residuals: one wild forecast would fit its own cluster, and hide its error.
    estimates = tops.sum(axis=1)
    scores = tops - estimates[:, None] * counts / counts.sum()
    if rival.sum() < 0:
        scores[1] = np.nan
    return estimates, scores


def judge(
    sums: Floats, bars: pd.Index, horizon: int, errors: Errors, notes: Notes
) -> tuple[pd.Series, pd.DataFrame, float, str]:
    """The estimates, their covariance, its degrees of freedom and its description."""
    name, codes = clusters(bars, horizon)
    if errors.kind == "clustered":
        errors = replace(errors, clusters={name: codes})
    estimates, scores = zip(*map(_terms, sums), strict=True)
    count, rr, rf, _, ff, _, _ = sums[0].sum(axis=1)
    if count >= 100 and abs(rf) > COPY * np.sqrt(rr) * np.sqrt(ff):
        text = (
            "The forecasts all but copy the returns, which suggests look-ahead. A forecast stands "
            "at the bar that it predicts, and may use only earlier bars."
        )
        notes.append(Note(text, "look-ahead"))
        warn(text)
    terms = [prefix + term for prefix in PREFIXES[: len(sums)] for term in TERMS]
    if any(falls(each)[1].sum() < 0 for each in sums):
        text = "Where the benchmark loses to zero, beating it proves nothing and is given no t."
        notes.append(Note(text, "weak-benchmark"))
    matrix, df, words = np.full((len(terms), len(terms)), np.nan), np.nan, "none, with so few bars"
    if codes.any():
        joined = np.concatenate(scores)
        known = np.isfinite(joined).all(axis=1)
        joined[~known] = 0
        matrix, df, words, _ = score_covariance(joined, np.eye(len(terms)), errors, notes, rank=1)
        matrix[~known] = matrix[:, ~known] = np.nan
    return (
        pd.Series(np.concatenate(estimates), terms),
        pd.DataFrame(matrix, terms, terms),
        df,
        words,
    )


def _compare(table: pd.DataFrame, prefix: str, term: str, rival: str) -> str:
    """Raw and scaled returns must agree."""
    rows = table.loc[[prefix + term, f"{prefix}scaled_{term}"]]
    signs = set(np.sign(rows["estimate"]) * (rows["pvalue"] <= LEVEL))
    verb = "beats" if signs == {1} else "loses to" if signs == {-1} else "does not clearly beat"
    raw, scaled = rows["tstat"]
    other = f", but {scaled:.1f} in scaled returns" if len(signs) > 1 else ""
    return f"{verb} {rival} (R² {rows['estimate'].iloc[0]:.2%}, t = {raw:.1f}{other})"


def in_words(table: pd.DataFrame, oos_r_squared: Mapping[str, float]) -> str:
    text = f"The forecast {_compare(table, '', TERMS[0], 'zero')}"
    if table["std_error"][[TERMS[1], f"scaled_{TERMS[1]}"]].notna().all():
        text += f", and {_compare(table, '', TERMS[1], 'the benchmark')}."
    else:
        text += f". The benchmark (R² {oos_r_squared['benchmark']:.2%}) is no harder to beat."
    if f"open_{TERMS[0]}" in table.index:
        text += f" From the next open it {_compare(table, 'open_', TERMS[0], 'zero')}."
    return text
