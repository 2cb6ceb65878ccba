"""One signal's paper: a verdict in sentences, then the tables behind it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from factorkit._display import plots
from factorkit._display.markup import Figure
from factorkit.inference.estimates import INTERCEPT
from factorkit.pricing import PortfolioSort, SortGrid
from factorkit.pricing.performance import SPREAD
from factorkit.pricing.sorts.result import REVERSE_SPREAD
from factorkit.report.findings import SignalFindings
from factorkit.report.journal import (
    T_NOTE,
    TURNOVER_NOTE,
    JournalTable,
    Wording,
    alpha_rows,
    figure,
    listed,
    returns_table,
)
from factorkit.report.page import Chart, Exhibit, Page, PageSection
from factorkit.report.stages import left_out
from factorkit.signals.screen_result import CLEAR_T, SINGLE_T, TYPICAL_STOCK, disagrees

METHODS = {"ls": "Least squares", "mopt": "mOpt"}
POWERS = {-6: "millionths", -3: "thousandths", 3: "thousands", 6: "millions", 9: "billions"}
TRADING_NOTE = f"{T_NOTE} {TURNOVER_NOTE}"
WILD_VOLATILITY = 2  # times the main spread's; a longer holding should be calmer, if anything


def _direction(sort: PortfolioSort) -> int:
    return -1 if sort.table.loc[SPREAD, "mean"] < 0 else 1


def _headline(found: SignalFindings, failures: list[str]) -> str:
    name, row = found.wording.name(found.signal), found.sort.table.loc[SPREAD]
    if np.isnan(row["pvalue"]):
        return f"The data allow no test of {name}."
    if row["pvalue"] >= 0.05:
        return f"Portfolios sorted on {name} earn nothing that can be told from zero."
    if abs(row["tstat"]) <= CLEAR_T:
        return f"{name} passes a single test, but not the t of 3 that is asked of a new signal."
    if row["pvalue"] >= 0.01:
        return f"{name} passes a single test, but in too few periods to be sure of."
    but = f", but not {listed(failures, 'or')}" * bool(failures)
    return f"{name} predicts returns in this sample{but}."


def verdict(found: SignalFindings) -> dict[str, str]:
    """Sentences by topic. Every figure is for the spread traded in the direction that earned."""
    words, sort, sign = found.wording, found.sort, _direction(found.sort)
    said: dict[str, str] = {}
    tests: dict[str, float] = {}

    def earned(mean: float, tstat: float, *, test: str = "") -> str:
        tests[test] = min(sign * tstat, tests.get(test, np.inf))
        return words.earned(sign * mean, sign * tstat)

    row, ends = sort.table.loc[[SPREAD]], ("highest", "lowest")[::sign]
    mean, tstat = row.iloc[0][["mean", "tstat"]]
    text = f"Buying the {ends[0]} of {sort.returns.shape[1]} portfolios and selling the {ends[1]}"
    said["Spread"] = f"{text} earned {earned(mean, tstat)}." + "".join(
        f" The {words.alpha(model, alone='alpha')} is "
        f"{earned(alphas.iloc[0], tstats.iloc[0], test='beyond the factors')}."
        for model, (alphas, tstats) in alpha_rows(row).items()
    )
    gains = sign * sort.spread.dropna()
    if abs(tstat) > SINGLE_T and gains.max() > max(0.2, 4 / len(gains)) * gains.sum():
        share = gains.max() / gains.sum()
        said["Spread"] += f" One {words.period} ({gains.idxmax()}) gave {share:.0%} of the spread."
    if found.capped is not None:
        left = earned(*np.multiply(sign, found.capped), test="without a few extreme returns")
        said["Extremes"] = found.extremes.sentence(f"it earned {left}", words)
    if "observed_mean" in row:
        observed = earned(
            *row.iloc[0][["observed_mean", "observed_tstat"]], test="without the fills"
        )
        said["Observed"] = f"Without the stocks whose signal was filled in, it earned {observed}."
    if found.by_size is not None and found.by_size.control_table is not None:
        small, large = found.by_size.control_table[["mean", "tstat"]].to_numpy()[[0, -1]]
        if np.isfinite(small[0] + large[0]):
            in_large = f"{earned(*large, test='in large stocks')} in large ones"
            said["Size"] = f"It earned {earned(*small)} in small stocks, and {in_large}."
    if np.isfinite(limit := words.scale * sort.break_even_cost):
        said["Trading"] = f"A cost of {limit:.2f}% a trade would leave nothing."
    if sort.net_table is not None:
        net = sort.net_table.loc[SPREAD if sign > 0 else REVERSE_SPREAD, ["mean", "tstat"]]
        after = earned(*sign * net, test="after costs")
        said["Trading"] = f"After costs it earned {after}. {said.get('Trading', '')}".strip()
    if found.grid is not None and len(table := found.grid.table.dropna(subset="tstat")):
        passing = np.count_nonzero((table["pvalue"] < 0.05) & (sign * table["mean"] > 0))
        ways = f"{passing} of {len(table)} ways to sort"
        said["Choices"] = f"It is significant at 5%, with this sign, in {ways}."
    said["Slope"] = _on_regressions(found, tstat)
    if found.spanning:
        rivals, fit = list(found.spanning.items())[-1]
        left = earned(fit.alphas.iloc[0], fit.tstats[INTERCEPT].iloc[0], test="beyond its rivals")
        said["Rivals"] = f"Beside its closest rivals ({words.names(rivals)}) it keeps {left}."
    failures = [test for test, t in tests.items() if test and t < SINGLE_T]
    return {"Verdict": _headline(found, failures)} | {k: text for k, text in said.items() if text}


def _on_regressions(found: SignalFindings, spread_tstat: float) -> str:
    sentences = []
    for joint, model in ((False, "Alone"), (True, "In a joint fit with the controls")):
        parts = [
            f"{tstat:z.2f} by {METHODS[method].replace('L', 'l')}"
            for (method, controlled), fit in found.regressions.items()
            if controlled == joint and np.isfinite(tstat := fit.tstats[found.signal])
        ]
        if parts:
            sentences.append(f"{model}, its slope has a t of {' and '.join(parts)}.")
    robust = [fit for (method, _), fit in found.regressions.items() if method == "mopt"]
    if any(disagrees(fit.tstats[found.signal], spread_tstat) for fit in robust):
        sentences.append(
            f"The robust slope and the portfolios disagree: high less low has a t of "
            f"{spread_tstat:z.2f}. {TYPICAL_STOCK}"
        )
    return " ".join(sentences)


def _headings(sort: PortfolioSort) -> list[str]:
    return ["Low", *map(str, sort.returns.columns[1:-1]), "High", "High − Low"]


def portfolios(found: SignalFindings) -> Exhibit:
    sort, words = found.sort, found.wording
    table = returns_table(sort.table, _headings(sort), words)
    table.figures("Volatility", words.scale * sort.table["volatility"])
    table.figures("Sharpe ratio", sort.table["sharpe"])
    table.figures("Stocks", sort.table["stocks"], ",.0f")
    caption = f"Returns of portfolios sorted on {words.name(found.signal)}, in {words.unit}"
    note = f"{T_NOTE} Sharpe ratios are {sort.settings['Sharpe ratios']}."
    if any(getattr(each, "kind", "") == "no-risk-free" for each in sort.notes):
        note += " No risk-free rate was subtracted from the single portfolios."
    return Exhibit(caption, table.frame(), note, pinned=True)


def _loadings(sort: PortfolioSort, words: Wording) -> Iterator[Exhibit]:
    if sort.loadings is None:
        return
    for model, rows in sort.loadings.groupby(level=0, sort=False):
        table = JournalTable(_headings(sort))
        for term, own in rows.groupby(level=2, sort=False):
            if term != INTERCEPT:
                table.estimates(words.name(term), own)
        table.figures("R²", own["r_squared"])
        caption = words.alpha(model, "loadings", "Factor loadings")
        yield Exhibit(caption, table.frame(), T_NOTE, pinned=True)


def _readable(values: pd.Series) -> tuple[str, list[Figure]]:
    """About three digits in any units: words for the label, and the figures."""
    size = np.nanmax(np.abs(values.to_numpy(float)), initial=0)
    power = 3 * int(np.floor(np.log10(size) / 3)) if size >= 1e5 or 0 < size < 0.01 else 0
    size /= 10.0**power
    style = ",.0f" if size >= 100 else "z.2f" if size >= 1 else "z.3f"
    unit = f", in {POWERS.get(power, f'units of 1e{power}')}" if power else ""
    return unit, [figure(value / 10.0**power, style) for value in values]


def _sorts(found: SignalFindings) -> PageSection:
    sort, words = found.sort, found.wording
    items: list[Chart | Exhibit] = [portfolios(found), *_loadings(sort, words)]
    if sort.characteristics is not None:
        means = sort.characteristics.loc[sort.returns.columns]
        table = JournalTable(_headings(sort)[:-1])
        for name, column in means.items():
            unit, cells = _readable(column)
            table.rows.append((words.name(name) + unit, cells))
        items.append(Exhibit("Mean characteristics of the portfolios, when formed", table.frame()))
    sign = _direction(sort)
    sums = pd.DataFrame({"before costs": sign * sort.spread})
    if sort.costs is not None:
        sums["after costs"] = sums["before costs"] - sort.costs[SPREAD]
    draw = partial(plots.lines, words.scale * sums.cumsum(), title="", ylabel="sum of returns, %")
    items.append(Chart(f"{'High less low' if sign > 0 else 'Low less high'} over time", draw))
    guide = "Stocks are sorted each period on what was known of the signal then."
    return PageSection(
        "Portfolios", guide + " Alphas need factors=." * (sort.loadings is None), items
    )


def _description(found: SignalFindings) -> PageSection:
    figures = found.description
    levels = figures.iloc[:8].drop("Skewness")
    unit, readable = _readable(levels)
    cells = dict(zip(levels.index, readable, strict=True))
    styles = {"Stocks": ",.0f", "Coverage": ".0%"}
    cells = {n: cells.get(n) or figure(v, styles.get(n, "z.2f")) for n, v in figures.items()}
    table = pd.DataFrame({found.wording.name(found.signal) + unit: cells}, dtype=object)
    note = (
        "Each is a mean over periods. Coverage is the share of the universe's rows with an "
        "observed value, and persistence the correlation of a stock's rank with its earlier one."
    )
    guide = "A skewed signal lets a few stocks decide a slope. A persistent one is cheap to trade."
    return PageSection("The signal", guide, [Exhibit("Summary statistics", table, note)])


def _size_groups(found: SignalFindings) -> PageSection:
    sort, words = found.by_size, found.wording
    if sort is None or sort.control_table is None:
        return PageSection("Size groups", found.omitted["Size groups"])
    groups, cells = sort.control_table, sort.cell_table
    columns = ["Small", *map(str, groups.index[1:-1]), "Large"]
    table = JournalTable(columns)
    for heading, portfolio in zip(_headings(sort), sort.returns.columns, strict=False):
        table.figures(heading, words.scale * cells["mean"].xs(portfolio, level=1))
    spreads = returns_table(groups, columns, words).rows
    table.rows += [("High − Low", spreads[0][1]), *spreads[1:]]
    caption = f"Sorts within groups of {words.name(groups.index.name)}, in {words.unit}"
    guide = "A spread that lives only in small stocks is hard to trade."
    return PageSection("Size groups", guide, [Exhibit(caption, table.frame(), T_NOTE)])


def _holding(found: SignalFindings) -> PageSection:
    rows, words = found.holding, found.wording
    if rows.empty:
        return PageSection("Holding periods", "No holding period could be tested.")
    table = returns_table(rows, [f"{k} {words.period}{'s' * (k > 1)}" for k in rows.index], words)
    table.figures("Volatility", words.scale * rows["volatility"])
    table.figures("Turnover", rows["turnover"], ".0%")
    guide = "A portfolio is formed each period and held for several. The return is their mean."
    if (rows["volatility"] > WILD_VOLATILITY * found.sort.table.loc[SPREAD, "volatility"]).any():
        guide += (
            " Held for longer, this spread is far more volatile: check its stocks' later "
            "returns for bad prices."
        )
    caption = f"High less low by holding period, in {words.unit}"
    return PageSection("Holding periods", guide, [Exhibit(caption, table.frame(), TRADING_NOTE)])


def _costs(found: SignalFindings) -> PageSection:
    sort, words, sign = found.sort, found.wording, _direction(found.sort)
    if sort.net_table is None:
        return PageSection("Trading costs", "It needs cost=.")
    gross = sort.table.loc[[SPREAD]].copy()
    signed = [name for name in gross if name.startswith(("mean", "tstat", "alpha"))]
    gross[signed] *= sign
    net = sort.net_table.loc[[SPREAD if sign > 0 else REVERSE_SPREAD]]
    rows = pd.concat([gross[net.columns.intersection(gross.columns)], net])
    table = returns_table(rows, ["Before costs", "After costs"], words)
    table.figures("Sharpe ratio", [sign * gross["sharpe"].iloc[0], net["sharpe"].iloc[0]])
    caption = f"{'High less low' if sign > 0 else 'Low less high'}, in {words.unit}"
    table.figures("Turnover", [gross["turnover"].iloc[0]] * 2, ".0%")
    guide = "Each stock pays the one-way cost on the weight that is traded."
    return PageSection("Trading costs", guide, [Exhibit(caption, table.frame(), TRADING_NOTE)])


def _curve(grid: SortGrid, main: float, words: Wording) -> Chart:
    rows = grid.tidy().dropna(subset="lower").sort_values("estimate")
    rows.index = pd.RangeIndex(1, len(rows) + 1, name="ways to sort, from the lowest spread")
    mean, lower, upper = (words.scale * rows[name] for name in ("estimate", "lower", "upper"))
    draw = partial(
        plots.lines,
        mean.to_frame("high less low"),
        band=(lower, upper, "95% interval"),
        points=mean[rows["pvalue"] < 0.05].rename("significant at 5%"),
        marks={"the main sort": mean.index[(rows["estimate"] - main).abs().argmin()]},
        title="",
        ylabel=f"% a {words.period}",
    )
    return Chart("The spread under every combination of choices", draw)


def _choices(found: SignalFindings) -> PageSection:
    grid, words = found.grid, found.wording
    if grid is None or (medians := grid.by_choice().dropna()).empty:
        why = found.omitted.get("Other choices", "The periods are too few.")
        return PageSection("Other choices", why)
    table = JournalTable(["Median spread", "Median t", "Significant"])
    for (choice, option), row in medians.iterrows():
        cells = [
            figure(words.scale * row["mean"]),
            figure(row["tstat"]),
            figure(row["significant"], ".0%"),
        ]
        table.rows.append((f"{choice.capitalize()}: {words.name(option)}", cells))
    note = "Significant is the share of those sorts that pass at 5% with the median's sign."
    return PageSection(
        "Other choices",
        "A real effect does not depend on the number of portfolios, the weights or the period.",
        [
            _curve(grid, found.sort.table.loc[SPREAD, "mean"], words),
            Exhibit(f"High less low by choice, in {words.unit}", table.frame(), note),
        ],
    )


def _regressions(found: SignalFindings) -> PageSection:
    fits, words = found.regressions, found.wording
    if not fits:
        return PageSection("Regressions", found.omitted["A regression"])
    table = JournalTable(f"{METHODS[m]}, {'joint' if joint else 'alone'}" for m, joint in fits)
    for name, deviation in found.deviations.items():
        rows = pd.concat([fit.tidy().reindex([name]) for fit in fits.values()])
        table.estimates(words.name(name), rows, words.scale * deviation)
    table.figures("Stocks", [fit.mean_nobs for fit in fits.values()], ",.0f")
    groups = dict.fromkeys(name for fit in fits.values() for name in fit.bases)
    note = T_NOTE + (f" Joint fits have dummies for {words.names(groups)}." if groups else "")
    return PageSection(
        "Regressions",
        "Each period's returns are regressed on the signal, with every stock weighted alike. Least "
        "squares follows outliers, and the robust mOpt does not.",
        [
            Exhibit(
                f"Fama-MacBeth slopes, in {words.unit} per standard deviation", table.frame(), note
            )
        ],
    )


def _rivals(found: SignalFindings) -> PageSection:
    heading, words = "Spanning by rivals", found.wording
    if not found.spanning:
        return PageSection(heading, found.omitted[heading])
    fits = [fit.regression().tidy() for fit in found.spanning.values()]
    table = JournalTable(f"({number})" for number in range(1, len(fits) + 1))
    for term in fits[-1].index:
        rows = pd.concat([fit.reindex([term]) for fit in fits])
        is_alpha = term == INTERCEPT
        table.estimates(
            "Alpha" if is_alpha else words.name(term), rows, words.scale if is_alpha else 1
        )
    table.figures("R²", [fit.r_squared.iloc[0] for fit in found.spanning.values()])
    caption = f"High less low on the closest rivals; alphas in {words.unit}"
    guide = "A signal is new only if known ones leave it an alpha."
    return PageSection(heading, guide, [Exhibit(caption, table.frame(), T_NOTE)])


def page(found: SignalFindings) -> Page:
    parts = _description, _sorts, _size_groups, _holding, _costs, _choices, _regressions, _rivals
    sections = [part(found) for part in parts]
    settings, dates = found.sort.settings, found.sort.spread.dropna().index
    subtitle = f"Returns from {dates[0]} to {dates[-1]}. {found.wording.stocks(settings)}"
    shown = {section.guide for section in sections}
    omitted = left_out({part: why for part, why in found.omitted.items() if why not in shown})
    return Page(
        found.title,
        subtitle,
        list(verdict(found).values()),
        sections,
        settings,
        [*found.notes, *omitted],
    )
