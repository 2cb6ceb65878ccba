import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import factorkit as fk


def test_a_study_finds_the_priced_signal_and_never_fills_from_the_return(market):
    result = fk.study(market.panel, "ret", lag=1, weights="me", bins=5)
    assert result.tidy()["survives luck"].to_dict() == {n: n == "priced_1" for n in market.signals}
    assert result.tidy().loc["priced_1", ["t, mopt", "t, sort spread"]].min() > 3
    shuffled = market.panel.with_columns({"ret": np.roll(market.frame["ret"], 7)})
    other = fk.study(shuffled, "ret", lag=1, weights="me", bins=5)
    assert_frame_equal(other.imputation.data, result.imputation.data)
    assert_frame_equal(pickle.loads(pickle.dumps(result)).tidy(), result.tidy())


def test_codes_other_returns_and_flat_columns_are_no_default_signals(market):
    frame = market.frame.assign(
        RETX=market.frame["ret"],
        PERMCO=market.frame["permno"],
        empty=np.nan,
        inflation=market.frame["date"].dt.month,
    )
    frame["ret.0.1.m"] = frame.groupby("permno")["ret"].shift(-1)
    panel = fk.Panel(frame, entity="permno", time="date")
    result = fk.study(panel, "ret", lag=1, weights="me", draws=99)
    assert result.imputation.columns == market.signals
    assert not result.omitted
    assert "RETX, PERMCO, ret.0.1.m" in result.summary()
    assert "empty, inflation" in result.summary()
    with pytest.raises(fk.InputError, match=r"\.html"):
        result.save("panel.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"signals": ["ret", "priced_1"], "lag": 1}, "never help to fill"),
        ({"lag": 0}, "Name the signals"),
        ({"lag": 1, "method": "kalman-smoother"}, "later periods"),
    ],
)
def test_a_study_refuses_look_ahead(market, options, message):
    with pytest.raises(fk.InputError, match=message):
        fk.study(market.panel, "ret", **options)


def test_the_page_is_self_contained_and_keeps_names_as_text(market):
    names = {"priced_1": "<b>", "useless_1": "R&D_%", "useless_2": "{{ 7 * 7 }}$"}
    panel = fk.Panel(market.frame.rename(columns=names), entity="permno", time="date")
    page = fk.study(panel, "ret", list(names.values()), lag=1, title="<script>").to_html()
    assert "<b>" not in page
    assert "<script>" not in page
    assert all(text in page for text in ("&lt;b&gt;", "R&amp;D_%", "{{ 7 * 7 }}$"))
    assert set(re.findall(r'(?:src|href)="(#|data:|[^"]*)', page)) == {"#", "data:"}


def test_a_stage_that_the_data_cannot_support_is_named(market):
    short = fk.Panel(market.frame.head(600), entity="permno", time="date")
    result = fk.study(short, "ret", market.signals, lag=1)
    assert result.selection is None
    assert "Selection is left out" in result.to_html()
    assert "too few to tell any signal from luck" in result.summary()


def test_the_page_opens_with_what_survives_and_what_it_earns(market, factors, text_of):
    options = {"lag": 1, "universe": ("me", 1, 150), "cost": 0.002, "factors": factors}
    result = fk.study(market.panel, "ret", market.signals, labels={"priced_1": "B/M"}, **options)
    filled, text = result.imputation.panel, text_of(result.to_html())
    sort = fk.portfolio_sort(filled, "ret", "priced_1", **options)
    blend = fk.combine_signals(filled, "ret", market.signals, min_periods=23, **options)
    opening = text[: text.index("What survives luck")]
    assert "1 of 3 signals survives the test against luck: B/M." in opening
    assert "Buy high B/M" in opening and "<0.001" in text
    assert "Sorted alone, useless_" in opening  # they are correlated with it
    gross, net = 100 * sort.spread.mean(), 100 * sort.net_spread.mean()
    assert f"{gross:.2f}% a month before costs, and {net:.2f}% after" in opening
    assert f"{100 * blend.sort.spread.mean():.2f}% a month" in opening
    assert text.index("The blend, out of sample") < text.rindex("Gaps and fills")
    assert_frame_equal(result.sorts["priced_1"].table, sort.table)
    stocks = {"lag": 1, "universe": options["universe"]}
    alone = fk.fama_macbeth(filled, "ret", ["priced_1"], method="mopt", **stocks).tstats
    joint = fk.fama_macbeth(filled, "ret", market.signals, **stocks).tstats
    row = result.tidy().loc["priced_1"]
    assert row[["t, mopt", "t, joint ls"]].tolist() == pytest.approx(
        [alone["priced_1"], joint["priced_1"]]
    )
    assert result.regressions.tstats["ls"].iloc[1] == pytest.approx(joint["priced_1"])


def test_complete_data_have_no_word_on_gaps_and_percent_is_recognised(market, text_of):
    frame = market.frame.dropna()
    pages = [
        text_of(fk.study(panel, "ret", market.signals, lag=1, draws=99).to_html())
        for unit in (1, 100)
        for panel in [fk.Panel(frame.assign(ret=unit * frame["ret"]), entity="permno", time="date")]
    ]
    assert not re.search("gaps|fill", pages[0], re.IGNORECASE)
    assert pages[0].split("Method and notes")[1] == pages[1].split("Method and notes")[1]


def test_it_says_when_the_typical_stock_and_the_mean_disagree(market):
    """Stocks high on the signal usually lose a little and rarely gain a lot, for a mean of 0."""
    rng, count = np.random.default_rng(0), len(market.frame)
    signal = rng.random(count)
    lottery = signal * ((rng.random(count) < 0.03) - 0.03) + rng.normal(0, 0.03, count)
    panel = market.panel.with_columns({"ivol": signal, "ret": lottery})
    for result in (
        fk.study(panel, "ret", ["ivol"], lag=0),
        fk.signal_study(panel, "ret", "ivol", lag=0),
    ):
        assert "robust slope and the portfolios disagree" in result.summary()
        assert "robust slope and the portfolios disagree" in result.to_html()


def test_it_says_when_a_few_bad_prices_carry_a_spread(market):
    rng, frame = np.random.default_rng(0), market.frame
    signal, returns = rng.random(len(frame)), rng.normal(0, 0.05, len(frame))
    highest = frame.assign(signal=signal).groupby("date")["signal"].idxmax().to_numpy()[::6]
    returns[highest] = 9 + np.arange(len(highest))
    panel = market.panel.with_columns({"signal": signal, "ret": returns})
    culprit = f"1,600%, for {frame['permno'][highest[-1]]} in {market.panel.periods[42]}"
    paper = fk.signal_study(panel, "ret", "signal", lag=0)
    for result in (fk.study(panel, "ret", ["signal"], lag=0, draws=99), paper):
        assert culprit in " ".join(result.verdict)
    capped = panel.with_columns({"ret": returns.clip(*np.quantile(returns, [0.001, 0.999]))})
    spread = fk.portfolio_sort(capped, "ret", "signal", lag=0).spread
    assert paper.capped[0] == pytest.approx(spread.mean())
    assert fk.signal_study(market.panel, "ret", "priced_1", lag=1, bins=5).capped is None


def test_the_headline_warns_of_a_survivor_that_bad_prices_carry(market):
    rng, frame = np.random.default_rng(0), market.frame
    signal = rng.random(len(frame))
    returns = 0.02 * signal + rng.normal(0, 0.02, len(frame))
    highest = frame.assign(signal=signal).groupby("date")["signal"].idxmax().to_numpy()[::6]

    def headline():
        panel = market.panel.with_columns({"signal": signal, "ret": returns.copy()})
        return fk.study(panel, "ret", ["signal"], lag=0, draws=99).verdict[0]

    assert headline() == "signal survives the test against luck."
    returns[highest] = 9
    assert headline().endswith("luck. But the spread on signal may come from bad prices.")


def test_a_study_that_cannot_fit_is_refused_before_any_work(market, monkeypatch):
    size = market.frame[market.signals].to_numpy().nbytes
    monkeypatch.setattr("factorkit._checks.memory_limit", lambda: 1.5 * size)
    with pytest.raises(fk.InputError, match="This study needs"):
        fk.study(market.panel, "ret", market.signals, lag=1)


def test_a_leading_return_and_an_executor_change_nothing(market):
    frame = market.frame.dropna()
    later = frame[["permno", "date", "ret"]].assign(date=frame["date"].dt.to_period("M") - 1)
    frame = frame.assign(date=frame["date"].dt.to_period("M"))
    leading = frame.drop(columns="ret").merge(later, how="left")
    keys, options = {"entity": "permno", "time": "date"}, {"weights": "me", "cost": 0.001}
    plain, ahead = fk.Panel(frame, **keys), fk.Panel(leading, leading=["ret"], **keys)
    with ThreadPoolExecutor(2) as pool:
        for call, signals in ((fk.study, market.signals), (fk.signal_study, "priced_1")):
            expected = call(plain, "ret", signals, lag=1, **options)
            remote = call(plain, "ret", signals, lag=1, executor=pool, **options)
            assert remote.to_latex() == expected.to_latex()
            assert call(ahead, "ret", signals, lag=0, **options).verdict[:3] == expected.verdict[:3]


def test_percent_returns_are_never_scaled_twice_nor_charged_a_decimal_cost(market):
    panel = market.panel.with_columns({"ret": 100 * market.frame["ret"]})
    data = panel, "ret", ["priced_1"]
    mean = fk.portfolio_sort(panel, "ret", "priced_1", lag=1).spread.mean()
    screen = fk.screen_characteristics(*data, lag=1, robust=False, draws=99)
    assert next(iter(screen.summary().tables.values()))["mean"].item() == pytest.approx(mean)
    assert fk.combine_signals(*data, lag=1).percent
    with pytest.raises(fk.InputError, match="cost in percent too"):
        fk.study(*data, lag=1, cost=0.002)


def test_two_periods_give_a_report_without_a_nan(market):
    short = fk.Panel(market.frame.head(400), entity="permno", time="date")
    for call, signals in ((fk.study, market.signals), (fk.signal_study, "priced_1")):
        result = call(short, "ret", signals, lag=1, weights="me", cost=0.001)
        assert not re.search(r"\bnan\b", result.to_latex())


def test_the_report_says_how_the_fills_were_scored(market):
    assert "patterns of the real gaps" in fk.study(market.panel, "ret", lag=1, draws=99).to_latex()
    frame = fk.simulate.characteristics(months=36, stocks=100, useless=1, missing=0).frame
    frame.loc[frame["date"] == frame["date"].min(), "priced_1"] = np.nan
    late = fk.study(fk.Panel(frame, entity="permno", time="date"), "ret", lag=1, draws=99)
    assert late.accuracy.mask == "block"
    assert "patterns of the real gaps" not in late.to_latex()
    assert "too few gaps to imitate" in late.to_latex()
