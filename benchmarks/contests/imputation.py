"""Imputation at 5,000 stocks by 45 columns, a quarter missing, and on wide panels.

The wide contests need FACTORKIT_RELEASED_PYTHON, a Python that has the last release installed.
"""

from functools import cache

import numpy as np
import pandas as pd

import factorkit as fk
from benchmarks.contest import Contest, Peer, ReleasePeer

MONTHS, PEER_MONTHS, FACTORS, RIDGE = 48, 3, 20, 0.01


@cache
def simulated():
    return fk.simulate.characteristics(months=MONTHS, stocks=5000, priced=5, useless=40, outliers=0)


def last_month() -> pd.DataFrame:
    return simulated().frame[simulated().signals].iloc[-5000:].copy()


def covariance() -> Contest:
    frame = last_month()
    values = frame.to_numpy()

    def mask_products():
        observed = ~np.isnan(values)
        known, mask = np.where(observed, values, 0.0), observed.astype(float)
        counts, sums = mask.T @ mask, known.T @ mask
        return (known.T @ known - sums * sums.T / counts) / (counts - 1)

    peers = [Peer("DataFrame.cov", frame.cov, 30), Peer("NumPy mask products", mask_products, 3)]
    return Contest(lambda: fk.masked_cov(frame), peers)


def numpy_b_xs(ranks: np.ndarray, stocks: np.ndarray) -> np.ndarray:
    """Local B-XS on months by rows by columns, with one batched solve for each month."""
    previous, residual = np.full((2, stocks.max() + 1, ranks.shape[2]), np.nan)
    filled = []
    for month, ids in zip(ranks, stocks, strict=True):
        observed = ~np.isnan(month)
        known, mask = np.where(observed, month, 0.0), observed.astype(float)
        means = known.sum(axis=0) / mask.sum(axis=0)
        values, vectors = np.linalg.eigh(known.T @ known / (mask.T @ mask) - np.outer(means, means))
        loadings = vectors[:, -FACTORS:] * np.sqrt(values[-FACTORS:].clip(0))
        outer = (loadings[:, :, None] * loadings[:, None]).reshape(len(loadings), -1)
        inverses = np.linalg.inv(
            (mask @ outer).reshape(-1, FACTORS, FACTORS) + RIDGE * np.eye(FACTORS)
        )
        plain = (inverses @ (known @ loadings)[..., None])[..., 0] @ loadings.T
        leverage = inverses.reshape(len(month), -1) @ outer.T * mask
        fits = (plain - leverage * known) / (1 - leverage)
        terms = np.stack([fits, previous[ids], residual[ids]]).transpose(2, 0, 1)
        usable = observed.T & ~np.isnan(terms[:, 1])
        design = np.where(usable[:, None], terms, 0.0)
        if usable.any():
            slopes = np.linalg.solve(design @ design.mT, design @ known.T[..., None])
            with_past = (slopes.mT @ terms)[:, 0].T
            fits = np.where(np.isnan(with_past), fits, with_past)
        filled.append(np.where(observed, month, fits.clip(-0.5, 0.5)))
        previous[ids] = np.where(observed, month, previous[ids])
        residual[ids] = np.where(observed, month - plain, residual[ids])
    return np.concatenate(filled)


def local_b_xs() -> Contest:
    names = simulated().signals
    panel = simulated().panel.rank(names)
    first = panel.to_pandas().iloc[: 5000 * PEER_MONTHS]
    ranks = np.ascontiguousarray(first[names]).reshape(PEER_MONTHS, 5000, -1)
    stocks = pd.factorize(first["permno"])[0].reshape(PEER_MONTHS, -1)

    def gap(ours, theirs):
        return np.abs(ours.to_numpy()[: len(theirs)] - theirs).max()

    peer = Peer("batched NumPy", lambda: numpy_b_xs(ranks, stocks), 6, MONTHS / PEER_MONTHS, gap)
    return Contest(
        lambda: fk.impute(panel, names, method="b-xs", ranked=True, threads=1).data, [peer]
    )


def filling(method: str, threads: int = 1):
    panel = simulated().panel
    return lambda: fk.impute(panel, simulated().signals, method=method, threads=threads).data


def median_fill() -> Contest:
    frame, names = simulated().frame, simulated().signals

    def with_pandas():
        return frame[names].fillna(frame.groupby("date")[names].transform("median"))

    @cache
    def polars_frame():
        import polars as pl

        return pl.from_pandas(frame)

    def with_polars():
        import polars as pl

        columns = pl.col(names)
        return polars_frame().select(columns.fill_null(columns.median().over("date")))

    peers = [Peer("polars over", with_polars), Peer("pandas groupby", with_pandas)]
    return Contest(filling("median"), peers)


def error_ratio(ours, theirs) -> float:
    """The methods differ, so the gap is our last month's RMSE over the peer's."""
    truth = simulated().complete.to_numpy()[-5000:]
    ours, theirs = (np.linalg.norm(np.asarray(fills)[-5000:] - truth) for fills in (ours, theirs))
    return ours / theirs


def state_space_filter() -> Contest:
    month = last_month()

    def iterative():
        import warnings

        from sklearn.experimental import enable_iterative_imputer  # noqa: F401
        from sklearn.impute import IterativeImputer

        with warnings.catch_warnings(action="ignore"):
            return IterativeImputer(random_state=0).fit_transform(month)

    return Contest(
        filling("kalman"),
        [Peer("IterativeImputer (gap: RMSE ratio)", iterative, 50, MONTHS, error_ratio)],
    )


def smoother() -> Contest:
    peer = Peer("our filter (gap: RMSE ratio)", filling("kalman"), 1 / 3, gap=error_ratio)
    return Contest(filling("kalman-smoother"), [peer])


def two_threads(method: str):
    return lambda: Contest(filling(method, 2), [Peer("one thread", filling(method), 1.7)])


WIDE_MONTHS = 6


@cache
def wide(columns: int):
    return fk.simulate.characteristics(
        months=WIDE_MONTHS, stocks=5000, useless=columns - 3, missing=0.3, outliers=0
    )


def last_release(columns: int, target: float) -> ReleasePeer:
    market = wide(columns)

    def gap(ours, theirs) -> float:
        truth = market.complete.to_numpy()
        return np.linalg.norm(np.asarray(ours) - truth) / np.linalg.norm(theirs - truth)

    given = {
        "values": market.frame[market.signals].to_numpy(),
        "stocks": market.frame["permno"].to_numpy(),
        "months": np.arange(WIDE_MONTHS).repeat(5000),
    }
    setup = (
        "frame = pd.DataFrame(values).assign(id=stocks, month=months)\n"
        'panel = fk.Panel(frame, entity="id", time="month", freq="index")'
    )
    fills = "fk.impute(panel, panel.columns, threads=1).data"
    return ReleasePeer(fills, given, setup, target, gap, "last release (gap: RMSE ratio)")


def wide_filling(columns: int, threads: int = 1):
    panel = wide(columns).panel
    return lambda: fk.impute(panel, wide(columns).signals, threads=threads).data


def against_release(columns: int, target: float):
    return lambda: Contest(wide_filling(columns), [last_release(columns, target)])


def wide_on_two_threads() -> Contest:
    return Contest(wide_filling(153, 2), [Peer("one thread", wide_filling(153), 1.7)])


SIZE = f"{MONTHS} x 5,000 x 45"
CONTESTS = {
    "masked_cov, 5,000 x 45": covariance,
    f"Local B-XS of ranks, {SIZE}": local_b_xs,
    f"Median fill, {SIZE}": median_fill,
    f"Filter, {SIZE}": state_space_filter,
    f"Smoother, {SIZE}": smoother,
    f"Local B-XS on two threads, {SIZE}": two_threads("b-xs"),
    f"Filter on two threads, {SIZE}": two_threads("kalman"),
    **{
        f"Filter, {WIDE_MONTHS} x 5,000 x {columns}": against_release(columns, target)
        for columns, target in ((45, 1), (153, 3), (212, 5))
    },
    f"Filter on two threads, {WIDE_MONTHS} x 5,000 x 153": wide_on_two_threads,
}
