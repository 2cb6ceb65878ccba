import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest

import factorkit as fk

NAMES = ["a", "b", "tied"]
CALLS = {
    "screen": lambda panel, rng: fk.screen_characteristics(
        panel, "ret", NAMES, lag=1, bins=2, draws=99, robust=rng.random() < 0.5, cost="spread"
    ),
    "combine": lambda panel, rng: fk.combine_signals(
        panel,
        "ret",
        NAMES,
        lag=1,
        bins=2,
        method=rng.choice(["ls", "mopt", "ridge", "lasso", "average"]),
        min_periods=6,
        window=[None, 7][rng.integers(2)],
        select=rng.random() < 0.2,
        universe=[None, "nyse"][rng.integers(2)],
    ),
    "rolling": lambda panel, _: fk.rolling_regression(panel, "ret", ["a", "b"], window=6),
    "neutralize": lambda panel, _: fk.neutralize(panel, "a", ["b", "industry"], weights="me"),
}


@pytest.mark.parametrize("call", CALLS)
def test_each_gets_an_answer_or_a_refusal(world, call):
    rng, answers = np.random.default_rng(0), 0
    for seed in range(25):
        frame = world(rng.choice([2, 9, 14, 20]), rng.choice([1, 4, 30, 60]), 0.01, seed, 0.15)
        odd = rng.choice([np.nan, np.inf, 0.0, 0.5])
        month = frame["month"] == frame["month"].iloc[0]
        frame.loc[month | (rng.random() < 0.2), rng.choice(["ret", *NAMES])] = odd
        frame["b"] = (frame["b"] * rng.choice([1e-30, 1, 1e30])).astype(rng.choice(["f4", "f8"]))
        before = frame.copy()
        try:
            str(CALLS[call](fk.Panel(frame, entity="id", time="month", freq="M"), rng))
            answers += 1
        except fk.InputError:
            pass
        pd.testing.assert_frame_equal(frame, before)
    assert answers >= 8


@pytest.fixture
def daily(world):
    """Two stocks have rows on the 20th day, which is a holiday for the others."""
    frame = world(40, 100, gaps=0)
    days = pd.bdate_range("2020-01-01", periods=40)
    frame["day"] = days[frame["month"].array.asi8 - frame["month"].min().ordinal]
    return frame[(frame["day"] != days[19]) | (frame["id"] < 2)], days[19]


def test_a_holidays_rows_are_no_trading_day(daily, backend):
    frame, holiday = daily
    frame = frame.assign(close=np.exp(frame["a"] / 50), volume=frame["spread"])
    options = {"entity": "id", "time": "day", "min_days_year": 15}

    def with_and_without(**roles):
        for rows in (frame, frame[frame["day"] != holiday]):
            yield fk.price_signals(rows, **options, **roles).to_pandas()

    stray, clean = with_and_without(price="close", volume="volume")
    assert clean["beta"].notna().all()
    pd.testing.assert_frame_equal(stray, clean)
    stray, clean = with_and_without(returns="ret")
    of_days = ["volatility", "max", "skewness", "beta", "ivol"]
    pd.testing.assert_frame_equal(stray[of_days], clean[of_days])
    earned = (1 + frame["ret"]).groupby([frame["id"], frame["day"].dt.month]).prod() - 1
    np.testing.assert_allclose(stray.sort_values(["id", "day"])["ret"], earned)


def test_a_holiday_is_no_gap_in_a_window(daily):
    frame, _ = daily
    panel = fk.Panel(frame, entity="id", time="day")
    counts = fk.rolling_statistics(panel, "ret", "count", window=5).wide("ret_count_5")
    assert (counts.iloc[4:, 2:].dropna() == 5).all(axis=None)
    zoo = fk.screen_characteristics(panel, "ret", NAMES, lag=1, robust=False)
    pd.testing.assert_series_equal(
        zoo.spreads["a"], fk.portfolio_sort(panel, "ret", "a", lag=1).spread
    )
    assert zoo.ic["a"].count() == 38


def test_a_holidays_forecasts_do_not_know_the_next_day(daily):
    frame, holiday = daily
    changed = frame.assign(ret=frame["ret"].mask(frame["day"] > holiday, 0.01 * frame["b"]))
    before, after = (
        fk.combine_signals(
            fk.Panel(rows, entity="id", time="day"), "ret", NAMES, lag=1, min_periods=5
        )
        for rows in (frame, changed)
    )
    known = frame["day"] <= holiday
    pd.testing.assert_series_equal(before.forecasts[known], after.forecasts[known])


def test_other_processes_give_the_same_answers(world):
    panel = fk.Panel(world(16), entity="id", time="month")

    def answers(**running):
        zoo = fk.screen_characteristics(panel, "ret", NAMES, lag=1, **running)
        blend = fk.combine_signals(panel, "ret", NAMES, lag=1, min_periods=6, **running)
        return np.append(zoo.table, blend.forecasts)

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_array_equal(answers(executor=pool), answers(threads=1))
