import re
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import factorkit as fk
from factorkit.cli import main

HEADINGS = ["The signal", "Portfolios", "Size groups", "Holding periods", "Trading costs"]
HEADINGS += ["Other choices", "Regressions", "Spanning by rivals"]
OPTIONS = {"lag": 1, "weights": "me", "cost": 0.001, "bins": 5}


@pytest.fixture(scope="module")
def paper(market, factors):
    return fk.signal_study(
        market.panel,
        "ret",
        "priced_1",
        factors={"CAPM": factors[["market"]], "Two": factors},
        controls=["useless_1", "sector"],
        rivals=["useless_1", "useless_2"],
        labels={"priced_1": r"R&D_% <b>\x", "value": "{{ 7 * 7 }}$"},
        **OPTIONS,
    )


def test_each_part_is_the_plain_calls_answer(market, factors, paper, text_of):
    text = text_of(paper.to_html())
    assert re.findall(r"<h2>(.*)</h2>", paper.to_html()) == HEADINGS
    sort = fk.portfolio_sort(market.panel, "ret", "priced_1", factors=factors, **OPTIONS)
    row = sort.table.loc["high-low"]
    assert f"earned {100 * row['mean']:.2f}% a month (t = {row['tstat']:.2f})" in paper.verdict[1]
    assert f"Two alpha is {100 * row['alpha']:.2f}%" in paper.verdict[1]
    assert f"After costs it earned {100 * row['net_mean']:.2f}%" in text
    longer = fk.portfolio_sort(market.panel, "ret", "priced_1", hold=6, **OPTIONS)
    assert paper.holding.loc[6, "mean"] == pytest.approx(longer.spread.mean())
    terms = ["priced_1", "useless_1", "sector"]
    robust = fk.fama_macbeth(market.panel, "ret", terms, lag=1, method="mopt")
    assert f"({robust.tstats['priced_1']:.2f})" in text
    rivals = pd.DataFrame(
        {
            n: fk.portfolio_sort(market.panel, "ret", n, **OPTIONS).spread
            for n in ("useless_1", "useless_2")
        }
    )
    spanned = fk.factor_model(sort.spread, rivals, cov="newey-west")
    assert (
        f"keeps {100 * spanned.alphas.iloc[0]:.2f}% a month (t = {spanned.tstats.iloc[0, 0]:.2f})"
        in text
    )
    from_table = fk.signal_study(
        market.panel, "ret", "priced_1", rivals=rivals.assign(own=sort.spread), **OPTIONS
    )
    assert from_table.verdict[-1] == paper.verdict[-1]


def test_the_description_equals_pandas(market, paper):
    wide = market.frame.pivot(index="date", columns="permno", values="priced_1")
    ranks = wide.rank(axis=1)
    expected = {
        "Mean": wide.mean(axis=1).mean(),
        "Standard deviation": wide.std(axis=1, ddof=0).mean(),
        "95th percentile": wide.quantile(0.95, axis=1).mean(),
        "Coverage": market.frame["priced_1"].notna().mean(),
        "Persistence, lag 12": ranks.corrwith(ranks.shift(12), axis=1).mean(),
    }
    assert_allclose(paper.description[list(expected)], list(expected.values()))


def test_the_verdict_trades_the_direction_that_earned(market):
    flipped = market.panel.with_columns({"priced_1": -market.frame["priced_1"]})
    one, other = (fk.signal_study(p, "ret", "priced_1", **OPTIONS) for p in (market.panel, flipped))
    assert "Buying the lowest" in other.verdict[1]
    net = [next(s for s in each.verdict if s.startswith("After costs")) for each in (one, other)]
    assert_allclose(*(float(re.search(r"-?[\d.]+", sentence)[0]) for sentence in net), atol=0.1)


def test_a_part_without_its_input_is_left_out_in_one_line(market, text_of):
    panel = market.panel.with_columns({"noise": np.random.default_rng(1).random(len(market.panel))})
    paper = fk.signal_study(panel, "ret", "noise", lag=1)
    text = text_of(paper.to_html())
    assert "earn nothing that can be told from zero" in paper.verdict[0]
    for heading in ("Size groups", "Trading costs", "Spanning by rivals"):
        assert text.count(f"{heading} is left out. It needs") == 1


def test_labels_stay_text_in_both_languages(paper, tmp_path):
    paper.save(tmp_path / "my paper%.tex")
    latex, page = (tmp_path / "my paper%.tex").read_text(encoding="utf-8"), paper.to_html()
    assert r"R\&D\_\% \textless{}b\textgreater{}\textbackslash{}x" in latex and "R&D" not in latex
    assert "R&amp;D_% &lt;b&gt;" in page and "R&D" not in page and "{{ 7 * 7 }}$" in page
    figures = re.findall(r"includegraphics\[.*\]{([\w.-]+)}", latex)
    assert [(tmp_path / name).read_bytes()[:4] for name in figures] == [b"%PDF"] * 2
    unescaped = re.sub(r"\\.", "", latex)
    assert unescaped.count("{") == unescaped.count("}") and "%" not in unescaped
    assert "includegraphics" not in paper.to_latex()


def test_the_commands_give_the_librarys_answers(market, factors, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    market.frame.to_parquet("panel.parquet")
    factors.assign(RF=0.001).to_csv("factors.csv")
    line = "panel.parquet --entity permno --time date --return ret --signals priced_1 --lag 1"
    line += " --weights me --bins 5 --cost 0.001 --factors factors.csv --model CAPM=market"
    options = {"factors": {"CAPM": factors[["market"]]}, "risk_free": 0.001, **OPTIONS}
    assert main(f"sort {line} --hold 3 --breakpoints me:1:100 -o sort.csv".split()) == 0
    sort = fk.portfolio_sort(
        market.panel, "ret", "priced_1", hold=3, breakpoints=("me", 1, 100), **options
    )
    written = pd.read_csv("sort.csv", index_col=0).set_axis(sort.table.index)
    assert_frame_equal(written, sort.table, check_dtype=False)
    assert main(f"study {line} --rivals useless_1 -o paper.tex".split()) == 0
    paper = fk.signal_study(market.panel, "ret", "priced_1", rivals=["useless_1"], **options)
    printed = capsys.readouterr().out
    assert all(sentence in printed for sentence in paper.verdict)
    assert main(f"study {line} --draws 99 -o report.html".split()) == 0
    assert "priced_1 survives the test" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_command_puts_a_published_file_into_the_panels_percent(market, factors, tmp_path):
    market.frame.assign(ret=100 * market.frame["ret"]).to_parquet(tmp_path / "panel.parquet")
    lines = [
        f"{date.strftime('%Y%m')},{100 * row['market']:.2f},0.40"
        for date, row in factors.iterrows()
    ]
    text = "\n".join(["This file was created using the CRSP database.", "", ",Mkt-RF,RF", *lines])
    (tmp_path / "ff.csv").write_text(text)
    line = "sort panel.parquet --entity permno --time date --return ret --signal priced_1 --lag 1"
    with chdir(tmp_path):
        assert main(f"{line} --factors ff.csv -o sort.csv".split()) == 0
    sort = fk.portfolio_sort(market.panel, "ret", "priced_1", lag=1, risk_free=0.004)
    assert_allclose(pd.read_csv(tmp_path / "sort.csv")["mean"], 100 * sort.table["mean"])


@pytest.mark.parametrize("share", [0.3, 0.5, 0.95])
def test_a_dummy_has_two_portfolios_whatever_its_share(market, share):
    dummy = np.random.default_rng(0).random(len(market.frame)) < share
    frame = market.frame.assign(dummy=dummy)
    panel = market.panel.with_columns({"dummy": dummy})
    paper = fk.signal_study(panel, "ret", "dummy", lag=0, size="me")
    means = frame.groupby(["date", "dummy"])["ret"].mean().unstack().dropna()
    assert_allclose(paper.sort.spread.dropna(), means[True] - means[False])
    assert "of 2 portfolios" in paper.to_latex()


def test_ties_that_leave_no_spread_are_refused(market):
    rating = np.arange(len(market.panel)) % 3
    with pytest.raises(fk.InputError, match="fewer bins"):
        fk.signal_study(market.panel.with_columns({"rating": rating}), "ret", "rating", lag=1)


def test_the_headline_names_the_tests_that_a_signal_fails(market):
    paper = fk.signal_study(market.panel, "ret", "priced_1", lag=1, bins=5, cost=0.1)
    assert paper.verdict[0] == "priced_1 predicts returns in this sample, but not after costs."


def test_rivals_may_be_a_zoo_with_gaps_and_more_series_than_periods(market):
    spread = fk.portfolio_sort(market.panel, "ret", "priced_1", lag=1).spread
    zoo = pd.DataFrame(np.random.default_rng(0).normal(0, 0.03, (len(spread), 60)), spread.index)
    zoo[7] += 2 * spread
    zoo[8] = zoo[7].head(13)
    zoo.iloc[:9, 0] = zoo.iloc[9:, 1] = np.nan
    paper = fk.signal_study(market.panel, "ret", "priced_1", lag=1, rivals=zoo)
    assert next(iter(paper.spanning)) == (7,) and (8,) not in paper.spanning
    percent = fk.signal_study(market.panel, "ret", "priced_1", lag=1, rivals=100 * zoo)
    assert_frame_equal(percent.spanning[7,].params, paper.spanning[7,].params)


def test_noise_is_seldom_called_a_signal(market):
    rng, found = np.random.default_rng(0), 0
    for _ in range(8):
        noise = market.panel.with_columns({"ret": rng.permutation(market.frame["ret"].to_numpy())})
        found += bool(
            fk.study(noise, "ret", market.signals, lag=1, method="median", draws=99).survivors
        )
    assert found <= 1


def test_it_warns_of_a_bad_price_that_only_a_longer_holding_meets(market, paper):
    frame = market.frame.sort_values("date")
    stock = frame.groupby("permno").size().idxmax()
    rows = frame.index[frame["permno"] == stock]
    frame["listed"] = ~frame.index.isin(rows[21:])
    frame.loc[rows[20], "priced_1"], frame.loc[rows[22], "ret"] = 99, 500
    panel = fk.Panel(frame, entity="permno", time="date")
    page = fk.signal_study(panel, "ret", "priced_1", lag=1, universe="listed").to_html()
    assert "far more volatile" in page and "far more volatile" not in paper.to_html()
