import itertools
import pickle
import tracemalloc
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import factorkit as fk

MINUTE = pd.Timedelta("1min")


@pytest.fixture(scope="module")
def slopes(run):
    """A row per non-zero slope, at the minute that it helps to predict."""
    frames = {t: day.coefficients(bar) for day in run.days() for bar, t in enumerate(day.index)}
    return pd.concat(frames, names=["time", None]).reset_index("time")


@pytest.fixture(scope="module")
def uses(slopes):
    return slopes[["time", "target", "predictor"]].drop_duplicates()


@pytest.mark.parametrize("source", ["run", "saved"])
def test_usage_equals_a_plain_count(request, minutes, run, slopes, uses, source):
    ours = pickle.loads(pickle.dumps(fk.predictor_usage(request.getfixturevalue(source))))
    made = sum(np.count_nonzero(~np.isnan(day.forecasts)) for day in run.days())
    assert ours.mean_predictors == pytest.approx(len(slopes) / made)
    present, lengths = set(uses.itertuples(index=False, name=None)), []
    for time, *pair in present:
        if (time - MINUTE, *pair) not in present:
            lengths.append(
                next(n for n in itertools.count() if (time + n * MINUTE, *pair) not in present)
            )
    assert ours.lifetimes[ours.lifetimes > 0].to_dict() == Counter(lengths)
    assert ours.survival[2] == pytest.approx(np.mean(np.array(lengths) > 2))
    pairs = ours.pairs.set_index(["target", "predictor"]).bars
    assert pairs.to_dict() == uses.value_counts(["target", "predictor"]).to_dict()
    assert ours.uses.to_dict() == uses.predictor.value_counts().to_dict()
    expected = pd.crosstab(uses.time, uses.predictor).reindex(minutes.index, fill_value=0)
    assert_array_equal(ours.used_by.fillna(0), expected)
    assert ours.plot(Figure().subplots()).get_yscale() == "log" and "Most used" in ours.summary()


@pytest.fixture(scope="module")
def news(minutes):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "permno": rng.choice([*minutes.columns, "unknown"], 150),
            "at": minutes.index[rng.integers(len(minutes), size=150)] - pd.Timedelta("20s"),
            "R&D_%": rng.random(150),
            "scheduled": rng.random(150) < 0.5,
        }
    )
    return pd.concat([frame, frame[:20].assign(**{"R&D_%": 0.5})], ignore_index=True)


@pytest.fixture(scope="module")
def panel(run, uses, news):
    """A row per listed stock and minute with forecasts."""
    frames = []
    for day in run.days():
        targets = pd.Series((~np.isnan(day.forecasts)).sum(axis=1), day.index.rename("time"))
        stocks = pd.DataFrame({"predictor": day.assets[~np.isnan(day.returns).all(axis=0)]})
        frames.append(targets[targets > 0].reset_index(name="targets").merge(stocks, how="cross"))
    frame = pd.concat(frames).set_index(["time", "predictor"])
    score = news.groupby([news["at"].dt.ceil("min") + MINUTE, "permno"])["R&D_%"].mean()
    frame["score"], frame["users"] = score, uses.value_counts(["time", "predictor"])
    return frame.assign(news=frame.score.notna() * 1.0).fillna(0).reset_index()


def regress(source, news, **options):
    return fk.news_regression(source, news, entity="permno", time="at", **options)


@pytest.mark.parametrize("form", ["used_by", "pairs"])
def test_two_way_effects_equal_dummies(run, saved, news, panel, form):
    ours = regress(run, news, form=form, scores="R&D_%")
    if form == "pairs":  # a row for each target, the first of which are the users
        panel = panel.loc[panel.index.repeat(panel.targets)]
        panel = panel.assign(users=(panel.groupby(level=0).cumcount() < panel.users) * 1.0)
    columns = pd.get_dummies(panel[["users", "news", "score", "predictor"]], drop_first=True) * 1.0
    columns -= columns.groupby(panel.time.to_numpy()).transform("mean").to_numpy()
    fit = smf.ols(f"users ~ 0 + {'+'.join(columns.columns[1:])}", columns.reset_index()).fit(
        cov_type="cluster",
        cov_kwds={"groups": pd.factorize(panel.predictor)[0], "use_correction": False},
    )
    assert_allclose(ours.params, fit.params[:2], rtol=1e-9)
    assert_allclose(ours.std_errors, fit.bse[:2] * np.sqrt(9 / 8), rtol=1e-9)
    assert ours.nobs == len(panel) and "news items were left out" in ours.summary()
    assert list(ours.params.index) == ["news", "news x R&D_%"]
    assert_frame_equal(regress(saved, news[::-1], form=form, scores="R&D_%").tidy(), ours.tidy())


def test_event_study_equals_a_row_per_minute(run, saved, news, panel):
    options = {"form": "event", "split": "scheduled", "horizon": 5, "bin_width": 3}
    ours = regress(run, news, **options)
    events = news.assign(start=news["at"].dt.ceil("min") + MINUTE, predictor=news.permno)
    events = events[["start", "predictor", "scheduled"]].drop_duplicates()
    events = events.merge(panel[["time", "predictor"]].rename(columns={"time": "start"}))
    rows = events.merge(panel, on="predictor")
    rows["bin"] = pd.cut((rows.time - rows.start) / MINUTE, [-6, -4, -1, 0, 3, 5], labels=False)
    for scheduled, own in rows.dropna().groupby("scheduled"):
        fit = smf.ols("users ~ C(bin, Treatment(2))", own).fit(
            cov_type="cluster", cov_kwds={"groups": pd.factorize(own.time.dt.date)[0]}
        )
        spans = ["-5 to -4", "-3 to -1", "+1 to +3", "+4 to +5"]
        terms = [f"scheduled={scheduled}: {span}" for span in spans]
        assert_allclose(ours.params[terms], fit.params[1:], rtol=1e-9)
        assert_allclose(ours.std_errors[terms], fit.bse[1:], rtol=1e-9)
    assert "clustered by day" in ours.cov_type and "near the open" in ours.summary()
    assert_frame_equal(regress(saved, news, **options).tidy(), ours.tidy())
    assert len(pickle.loads(pickle.dumps(ours)).plot(Figure().subplots()).containers) == 2


def test_events_over_years_have_year_effects_and_clusters(minutes):
    returns = minutes.iloc[:150, :6].fillna(0)
    returns = pd.concat([returns.shift(freq=f"{366 * year}D") * (1 + year) for year in range(5)])
    returns += np.random.default_rng(0).normal(0, 1e-3, returns.shape)
    returns = returns.tz_localize("America/New_York")
    run = fk.rolling_lasso(returns, window=10, lags=1, penalty=0.5, relative=True)
    news = pd.DataFrame({"permno": "S00001", "at": returns.index[25::50].tz_convert("UTC")})
    ours = regress(run, news, form="event", horizon=2, bin_width=2)
    users = fk.predictor_usage(run).used_by["S00001"].to_numpy().reshape(15, 50)[:, 24:29]
    rows = pd.DataFrame({"users": users.ravel(), "bin": [1, 1, 0, 2, 2] * 15})
    rows["year"] = np.arange(75) // 15
    fit = smf.ols("users ~ C(bin) + C(year)", rows).fit(
        cov_type="cluster", cov_kwds={"groups": rows.year, "use_correction": False}
    )
    assert_allclose(ours.params, fit.params[1:3], atol=1e-12)
    assert_allclose(ours.std_errors, fit.bse[1:3] * np.sqrt(5 / 4 * 74 / 72))


def test_bad_input(minutes, run, news):
    for table, options, message in [
        (news.assign(permno=1), {}, "No news item"),
        (news.assign(at=news["at"].dt.tz_localize("UTC")), {}, "time zone"),
        (news.assign(at=20200102), {}, "holds numbers"),
        (news.assign(one=1), {"scores": ["one"]}, "'news x one' is explained"),
        (news, {"scores": ["relevance"]}, "no column 'relevance'"),
        (news, {"split": "scheduled"}, "form='event'"),
        (news, {"form": "event", "cluster": "year"}, "need two years"),
        (news[:0], {}, "no complete row"),
    ]:
        with pytest.raises(fk.InputError, match=message):
            regress(run, table, **options)
    lean = fk.rolling_lasso(minutes[:20], window=10, keep_predictors=False)
    with pytest.raises(fk.InputError, match="keep_predictors"):
        fk.predictor_usage(lean)


def test_memory_on_a_saved_run_does_not_grow_with_its_days(tmp_path):
    returns = fk.simulate.minute_returns(minutes=100, stocks=80, days=16).returns
    news = pd.DataFrame({"permno": "S00001", "at": returns.index[50::100]})
    calls = [
        fk.evaluate_forecasts,
        fk.forecast_strategy,
        fk.predictor_usage,
        partial(regress, news=news),
        partial(regress, news=news.assign(permno=returns.columns[:16]), form="event"),
    ]
    peaks = []
    for days in (4, 16):
        returns[: 100 * days].to_parquet(source := tmp_path / f"{days}.parquet")
        options = {"window": 10, "lags": 1, "penalty": 0.5, "relative": True}
        run = fk.forecast_dataset(source, tmp_path / str(days), **options)
        for call in calls:
            if days == 4:
                call(run)  # imports and compiles
            for _ in range(2):  # either may be the one in which a cache of Python's grows
                tracemalloc.start()
                call(run, threads=1)
                peaks.append(tracemalloc.get_traced_memory()[1])
                tracemalloc.stop()
    short, long = np.reshape(peaks, (2, -1, 2)).min(axis=2)
    # The results have a row for each bar. Holding one table of each day would add far more.
    assert (long - short < 0.45 * returns[400:].to_numpy().nbytes).all()


def test_scarce_news_is_flagged_or_refused(run, minutes):
    news = pd.DataFrame({"stock": ["S00001"], "time": [minutes.index[30]]})
    fit = fk.news_regression(run, news, entity="stock", time="time")
    assert "Only 1 stocks have news" in fit.summary()
    with pytest.raises(fk.InputError, match="need two events"):
        fk.news_regression(run, news, entity="stock", time="time", form="event")
