"""A panel's own calls, against the quickest plain way in polars and pandas."""

from functools import partial

import numpy as np
import polars as pl

import factorkit as fk
from benchmarks.contest import Contest, Peer

NAMES = ["priced_1", "useless_1"]
X = pl.col(NAMES)
IN_POLARS = {
    "rank": (X.rank() - 1) / (X.count() - 1) - 0.5,
    "winsorize": X.clip(X.quantile(0.01, "linear"), X.quantile(0.99, "linear")),
    "standardize": (X - X.mean()) / X.std(),
}


def stocks():
    frame = fk.simulate.characteristics(months=600, stocks=3000, priced=1, useless=1).frame
    return frame[["permno", "date", *NAMES]]


def build(frame) -> fk.Panel:
    return fk.Panel(frame, entity="permno", time="date")


def transformed(panel: fk.Panel, method: str, threads: int = 1):
    changed = getattr(panel, method)(NAMES, threads=threads)
    return [changed.series(name) for name in NAMES]


def transform(method: str) -> Contest:
    frame = stocks()
    ours, table = partial(transformed, build(frame), method), pl.from_pandas(frame)

    def with_polars():
        return table.select(IN_POLARS[method].over("date")).get_columns()

    return Contest(ours, [Peer("polars over", with_polars, target=3)])


def two_threads(method: str) -> Contest:
    ours = partial(transformed, build(stocks()), method)
    return Contest(partial(ours, threads=2), [Peer("one thread", ours)])


def ranks_from_a_frame() -> Contest:
    frame = stocks()

    def with_pandas():
        months = frame.groupby("date")[NAMES]
        return (months.rank() - 1) / (months.transform("count") - 1) - 0.5

    return Contest(
        lambda: build(frame).rank(NAMES, threads=1).to_pandas()[NAMES],
        [Peer("pandas groupby", with_pandas)],
    )


def lag() -> Contest:
    """The peers shift by row, which is right here only because no stock skips a month."""
    frame = stocks()
    panel, table = build(frame), pl.from_pandas(frame)
    peers = [
        Peer("pandas groupby", lambda: frame.groupby("permno")[NAMES].shift()),
        Peer("polars over", lambda: table.select(X.shift().over("permno"))),
    ]
    return Contest(lambda: panel.lag(NAMES), peers)


def wide() -> Contest:
    frame = stocks()
    panel = build(frame)
    peer = Peer(
        "pandas pivot", lambda: frame.pivot(index="date", columns="permno", values=NAMES[0])
    )
    return Contest(lambda: panel.wide(NAMES[0]), [peer])


def resample() -> Contest:
    frame = stocks()
    panel, table = build(frame), pl.from_pandas(frame)

    def ours():
        years = panel.resample("Y", "mean")
        return np.column_stack([years.series(name) for name in NAMES])

    def with_polars():
        years = table.group_by(pl.col("date").dt.year(), "permno").agg(X.mean())
        return years.sort("date", "permno").select(X)

    return Contest(ours, [Peer("polars group_by", with_polars)])


SHAPE = "600 x 3,000, 2 columns"
CONTESTS = {
    **{f"Panel.{method}, {SHAPE}": partial(transform, method) for method in IN_POLARS},
    **{f"Panel.{m}, {SHAPE}, two threads": partial(two_threads, m) for m in IN_POLARS},
    f"Panel and ranks, {SHAPE}": ranks_from_a_frame,
    f"Panel.lag, {SHAPE}": lag,
    "Panel.wide, 600 x 3,000": wide,
    f"Panel.resample to years, {SHAPE}": resample,
}
