"""The report on many signals: the answer first, then the evidence, and the gaps last."""

from collections.abc import Hashable, Iterable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from factorkit._display import plots
from factorkit._display.markup import Figure
from factorkit.pricing.performance import SPREAD
from factorkit.report.findings import Findings
from factorkit.report.journal import (
    T_NOTE,
    TURNOVER_NOTE,
    JournalTable,
    Wording,
    alpha_rows,
    figure,
    luck_pvalue,
    returns_table,
    with_pvalues,
)
from factorkit.report.page import Chart, Exhibit, Page, PageSection
from factorkit.report.stages import left_out
from factorkit.signals import CharacteristicScreen, SignalBlend
from factorkit.signals.screen_result import SINGLE_T, TYPICAL_STOCK, disagrees

MOST_LEADERS, MOST_BARS, MOST_LINES, MOST_PRINTED = 10, 20, 6, 30
SCORES = {
    "rmse": ("Error", ".3f"),
    "r2": ("R²", "z.2f"),
    "coverage": ("Within 90% intervals", ".0%"),
}


def leaders(screen: CharacteristicScreen, survivors: list[Hashable]) -> pd.DataFrame:
    """The screen's rows of the survivors that have a spread, or else of the best three."""
    rows = screen.table.loc[survivors].dropna(subset="mean")
    return screen.strongest().dropna(subset="mean").head(3) if rows.empty else rows


def _span(values: pd.Series, words: Wording) -> str:
    ends = dict.fromkeys(f"{words.scale * end:z.2f}%" for end in (values.min(), values.max()))
    return " to ".join(ends)


def _is_cut_short(found: Findings) -> bool:
    more = len(found.survivors) < len(found.imputation.columns)
    return more and found.selection is not None and found.selection.steps[-1].passed


def _answer(found: Findings) -> str:
    chosen, count = found.survivors, len(found.imputation.columns)
    if found.selection is None:
        return "The data are too few to tell any signal from luck."
    if not chosen:
        return f"No signal survives the test against luck, of {count:,} tried."
    words = found.wording
    verb = "survives" if len(chosen) == 1 else "survive"
    share = f"{'At least ' * _is_cut_short(found)}{len(chosen):,} of {count:,} signals"
    text = f"{share} {verb} the test against luck: {words.names(chosen)}."
    if count == 1:
        text = f"{words.names(chosen)} survives the test against luck."
    if carried := [name for name in chosen if words.name(name) in found.capped]:
        text += f" But the spread on {words.names(carried, 3)} may come from bad prices."
    return text


def _earned(found: Findings, screen: CharacteristicScreen) -> str:
    words, rows = found.wording, leaders(screen, found.survivors)
    if rows.index[0] not in found.survivors:
        name, best = next(rows.iterrows())
        earned = words.earned(abs(best["mean"]), abs(best["tstat"]))
        text = f"The best spread, buying {_side(best['mean'])} {words.name(name)}, is {earned}"
        if "net_mean" in rows:
            text += f", or {_span(rows['net_mean'].head(1), words)} after costs"
        luck = f" After allowing for luck, its p is {luck_pvalue(best['adjusted_pvalue'])}."
        return f"{text}.{luck if np.isfinite(best['adjusted_pvalue']) else ''}"
    subject = "Its portfolios" if len(rows) == 1 else "Their portfolios"
    if len(rows) < len(found.survivors):
        subject = f"The portfolios on {words.names(rows.index)}"
    text = f"{subject} earn {_span(rows['mean'].abs(), words)} a {words.period} before costs"
    if "net_mean" not in rows:
        limit = _span(rows["break_even_cost"], words)
        leaves = f"; {limit} a trade would leave nothing" * bool(rows["break_even_cost"].any())
        return f"{text}. No cost was given{leaves}."
    paying = rows.index[rows["net_tstat"] > SINGLE_T]
    clear = f"significantly above zero for {words.names(paying)}"
    if len(paying) in (0, len(rows)):
        clear = f"{'not ' * paying.empty}significantly above zero"
        clear += (" for any" if paying.empty else " for each") * (len(rows) > 1)
    return f"{text}, and {_span(rows['net_mean'], words)} after. The net return is {clear}."


def _side(mean: float) -> str:
    return "low" if mean < 0 else "high"


def caveats(found: Findings) -> Iterator[str]:
    """What a sceptic would hold against the answer, and where the tests disagree."""
    words = found.wording
    if left := [f"{name} earns {words.earned(*pair)}" for name, pair in found.capped.items()]:
        yield found.extremes.sentence(words.names(left, 4), words)
    if found.screen is None:
        yield "No portfolios could be formed. With few stocks or few values, ask for fewer bins."
        return
    table, spreads = found.screen.table, found.screen.selected
    if echoes := [name for name in spreads if name not in found.survivors]:
        why = "would add nothing significant to the survivors"
        if not found.survivors:
            why = "no slope in the regressions does"
        elif _is_cut_short(found):
            why = "the selection stopped at its limit of steps"
        yield f"Sorted alone, {words.names(echoes, 5)} would beat luck, but {why}."
    tied = [name for name in found.survivors if table["mean"].isna()[name]]
    if tied:
        yield (
            f"There is no spread for {words.names(tied, 5)}, as tied values leave an end "
            "portfolio empty. Ask for fewer bins; signal_study sorts a dummy into two."
        )
    if weak := [name for name in found.survivors if name not in (*spreads, *tied)]:
        yield (
            f"For {words.names(weak, 5)} the slope survives, but the spread between the end "
            "portfolios is no better than luck."
        )
    apart = table[disagrees(table["robust_tstat"], table["tstat"])]
    apart = apart.iloc[np.argsort(-apart["robust_tstat"].abs().to_numpy())]
    if pairs := [
        f"{words.name(name)} (t = {robust:.1f} by mOpt, {sort:z.1f} by the sort)"
        for name, robust, sort in apart[["robust_tstat", "tstat"]].itertuples()
    ]:
        text = f"The robust slope and the portfolios disagree on {words.names(pairs, 4)}."
        yield f"{text} {TYPICAL_STOCK}"


def _blend_sentence(blend: SignalBlend | None, words: Wording) -> str:
    if blend is None or blend.sort is None:
        return "The data allow no test of a blend out of sample."
    means, dates = blend.tidy()[["estimate", "tstat"]], blend.sort.spread.dropna().index
    text = f"A blend of all signals earned {words.earned(*means.loc['spread'])} out of sample"
    if "net_spread" in means.index:
        text += f", and {words.earned(*means.loc['net_spread'])} after costs"
    return f"{text}, from {dates[0]} to {dates[-1]}."


def headlines(found: Findings) -> tuple[str, str, str]:
    """What survives, what it earns, and what the blend earned; empty where there is nothing."""
    earned = "" if found.screen is None else _earned(found, found.screen)
    return _answer(found), earned, _blend_sentence(found.blend, found.wording)


def verdict(found: Findings) -> list[str]:
    return [*filter(None, headlines(found)), *caveats(found)]


def _leaders(found: Findings, screen: CharacteristicScreen) -> Exhibit:
    words, rows = found.wording, leaders(screen, found.survivors)
    caption = "What the survivors earn" if rows.index[0] in found.survivors else "The best spreads"
    if len(rows) > MOST_LEADERS:
        rows, caption = rows.head(MOST_LEADERS), f"What the first {MOST_LEADERS} survivors earn"
    signs = np.where(rows["mean"] < 0, -1, 1)
    measures = {"Before costs": (rows["mean"] * signs, rows["tstat"] * signs)}
    if "net_mean" in rows:
        measures["After costs"] = rows["net_mean"], rows["net_tstat"]
    for model, (alphas, tstats) in alpha_rows(rows).items():
        measures[words.alpha(model)] = alphas * signs, tstats * signs
    table = JournalTable(measures)
    for place, (name, sign) in enumerate(zip(rows.index, signs, strict=True)):
        means, tstats = np.transpose([(m.iloc[place], t.iloc[place]) for m, t in measures.values()])
        cells = with_pvalues(means, tstats, rows["periods"].iloc[place])
        table.estimates(f"Buy {_side(sign)} {words.name(name)}", cells, words.scale)
    note = "Each signal is traded alone, in the direction that earned in this sample. "
    note += "Alphas are before costs. " * bool(alpha_rows(rows))
    note += f"{T_NOTE} The stars do not allow for the number of signals tried."
    return Exhibit(f"{caption}, in {words.unit}", table.frame(), note)


def _survivors_first(found: Findings, screen: CharacteristicScreen) -> pd.DataFrame:
    """The screen's table, with the name to print in a column."""
    rows = screen.strongest()
    rows = rows.iloc[
        np.argsort([name not in found.survivors for name in rows.index], kind="stable")
    ]
    marked = [found.wording.name(n) + " (survives)" * (n in found.survivors) for n in rows.index]
    return rows.assign(label=marked)


def _figures(values: Iterable[float], style: str = "z.2f") -> list[Figure]:
    return [figure(value, style) for value in values]


def _by_signal(rows: pd.DataFrame, columns: dict[str, list[Figure]]) -> pd.DataFrame:
    return pd.DataFrame(columns, rows["label"].tolist(), dtype=object)


def _spreads(rows: pd.DataFrame, words: Wording) -> Exhibit:
    columns = {
        "Spread": _figures(rows["mean"] * words.scale),
        "t": _figures(rows["tstat"]),
        "p after luck": [luck_pvalue(p) for p in rows["adjusted_pvalue"]],
    }
    note = TURNOVER_NOTE
    if "net_mean" in rows:
        columns["After costs"] = _figures(rows["net_mean"] * words.scale)
        note += " After costs, each signal is traded in the direction that earned."
    columns["Turnover"] = _figures(rows["turnover"], ".0%")
    for model, (_, tstats) in alpha_rows(rows).items():
        columns[f"t, {words.alpha(model, alone='alpha')}"] = _figures(tstats)
    if "observed_tstat" in rows:
        columns["t, observed only"] = _figures(rows["observed_tstat"])
        note += " Observed only leaves out the stocks whose signal was filled in."
    if rows["periods"].nunique() > 1:
        columns["Periods"] = _figures(rows["periods"], ",.0f")
        note += " Tied values or a lack of data can leave a period without a spread."
    caption = f"High less low, one signal at a time, in {words.unit}"
    return Exhibit(caption, _by_signal(rows, columns), note)


def _slopes(found: Findings, rows: pd.DataFrame) -> Exhibit:
    columns = {
        "IC": _figures(rows["ic"], "z.3f"),
        "t alone, LS": _figures(rows["slope_tstat"]),
        "t alone, mOpt": _figures(rows["robust_tstat"]),
    }
    note = (
        "IC is the mean rank correlation with the return. Slopes are Fama-MacBeth's on the "
        "signals' values, by least squares (LS) and by the robust mOpt, with every stock weighted "
        "alike and beside any controls. A t alone takes one signal at a time."
    )
    if found.joint is not None:
        columns["t joint, LS"] = _figures(found.joint.tstats.reindex(rows.index))
        note += " Only the joint t holds all the other signals fixed."
    return Exhibit("Correlations and slopes", _by_signal(rows, columns), note)


def summary_tables(found: Findings) -> dict[str, pd.DataFrame]:
    if found.screen is None:
        return {"": found.tidy()}
    rows = _survivors_first(found, found.screen)
    of = f" (the first {MOST_PRINTED}; tidy() has all)" * (len(rows) > MOST_PRINTED)
    rows = rows.head(MOST_PRINTED)
    return {e.caption + of: e.table for e in (_spreads(rows, found.wording), _slopes(found, rows))}


def _every_signal(found: Findings, screen: CharacteristicScreen) -> PageSection:
    words, rows = found.wording, _survivors_first(found, screen)
    methods = {"tstat": "spread", "slope_tstat": "LS slope", "robust_tstat": "mOpt slope"}
    hurdles = {"one test at 5%": SINGLE_T}
    if screen.luck is not None and len(rows) > 1:
        hurdles["Bonferroni"] = screen.luck.methods.loc["bonferroni", "hurdle"]
    tstats = rows.head(MOST_BARS).set_index("label")[list(methods)].rename(columns=methods)
    of = f" of the leading {len(tstats)}" * (len(tstats) < len(rows))
    lines = screen.spreads[rows.dropna(subset="mean").index[:MOST_LINES]]
    sums = (words.scale * lines).cumsum().rename(columns=words.name)
    return PageSection(
        "Every signal",
        "Each spread buys the stocks that rank highest on one signal and sells the lowest. Its "
        "p after luck compares it with the luckiest of as many useless signals (Romano and Wolf). "
        "Survivors come first, and then the strongest spreads.",
        [
            Chart(
                f"t-statistics{of}, one signal at a time",
                partial(plots.dots, tstats, title="", xlabel="t", hurdles=hurdles),
                len(tstats),
            ),
            Chart(
                "The leading spreads, high less low, before costs",
                partial(plots.lines, sums, title="", ylabel="sum of returns, %"),
            ),
            _spreads(rows, words),
            _slopes(found, rows),
        ],
    )


def _blend(found: Findings) -> PageSection:
    heading, blend, words = "The blend, out of sample", found.blend, found.wording
    if blend is None or blend.sort is None:
        return PageSection(heading, found.omitted.get("The blend", "No period could be sorted."))
    versions = {"Before costs": blend.sort.table, "After costs": blend.sort.net_table}
    rows = pd.DataFrame({n: t.loc[SPREAD] for n, t in versions.items() if t is not None}).T
    table = returns_table(rows, rows.index, words)
    table.figures("Sharpe ratio", rows["sharpe"])
    fit = blend.tidy()["estimate"]
    note = (
        f"{T_NOTE} The out-of-sample R² is {blend.r_squared:z.2%} and the IC {fit['ic']:z.3f}. The "
        f"slope of returns on forecasts is {fit['forecast_slope']:z.2f}; 1 would be the right size."
    )
    return PageSection(
        heading,
        "Each period, all signals' ranks are weighted by slopes that were known at the time, and "
        "stocks are sorted on that forecast.",
        [
            Exhibit(f"Highest forecasts less lowest, in {words.unit}", table.frame(), note),
            Chart("What the blend earned", blend.plot),
        ],
    )


def _selection(found: Findings) -> PageSection:
    heading, selection, words = "What survives luck", found.selection, found.wording
    if selection is None:
        return PageSection("Selection", found.omitted["Selection"])
    rivals, steps = selection.rivals, selection.tidy()
    cells = {
        "Slope": _figures(words.scale * steps["estimate"]),
        "p after luck": [luck_pvalue(p) for p in steps["adjusted_pvalue"]],
        "Enters": steps["selected"].tolist(),
        "Mean R²": _figures(steps["mean_r_squared"], ".1%"),
        "Could stand in": [words.names(rivals.get(name, []), 3) for name in steps["best"]],
    }
    labels = [f"{step}. {words.name(name)}" for step, name in steps["best"].items()]
    note = (
        f"A slope is the return from the lowest rank to the highest, in {words.unit}, in a joint "
        f"least-squares fit with the signals above it. It stopped because {selection.stopped}."
    )
    if any(cells["Could stand in"]):
        note += " A signal could stand in for another if it passed until that one entered."
    else:
        del cells["Could stand in"]
    return PageSection(
        heading,
        "Many signals say the same thing. So their ranks enter a regression one at a time, and "
        "only while the best newcomer beats the luckiest of as many useless ones. Signals that "
        "were tried elsewhere are not accounted for.",
        [Exhibit("The order of entry", pd.DataFrame(cells, labels, dtype=object), note)],
    )


def _gaps(found: Findings) -> Iterator[PageSection]:
    words, shares = found.wording, found.missing.by_column.iloc[:, 0]
    if not shares.any():
        return
    worst = shares[shares > 0].nlargest(MOST_BARS).rename(words.name).rename_axis(None)
    bars = partial(plots.bars, 100 * worst.to_frame(), title="", xlabel="% of rows missing")
    items: list[Chart | Exhibit] = [Chart("The signals with the most gaps", bars, len(worst))]
    if found.accuracy is not None:
        scores = found.accuracy.summary().tables[""].filter(list(SCORES)).dropna(axis=1, how="all")
        cells = {SCORES[n][0]: _figures(own, SCORES[n][1]) for n, own in scores.items()}
        how = "the patterns of the real gaps" if found.accuracy.mask == "transplant" else "blocks"
        note = (
            f"Known values were hidden, in {how}, and filled again. Errors are in ranks from -0.5 "
            "to 0.5, where knowing nothing costs about 0.29."
        )
        for remark in found.accuracy.notes:
            if getattr(remark, "kind", "") in ("mask-replaced", "sampled"):
                note += f" {remark}"
        items.append(
            Exhibit(
                "How well each method fills these gaps",
                pd.DataFrame(cells, scores.index, dtype=object),
                note,
            )
        )
    yield PageSection(
        "Gaps and fills",
        f"{100 * shares.mean():.2g}% of the values were missing. They were filled by the method "
        f"{found.facts['Gaps filled by']!r}, never from the return or a later period. Every test "
        "allows for what stocks with gaps earn as a group, so that a gap cannot pass for a signal.",
        items,
    )


def page(found: Findings) -> Page:
    screen, sections, settings = found.screen, [], dict(found.facts)
    notes = [*found.notes, *left_out(found.omitted)]
    count = len(found.imputation.columns)
    subtitle = f"{count:,} signal{'s' * (count > 1)}"
    if screen is not None:
        sections += [PageSection("", "", [_leaders(found, screen)])]
        settings |= screen.settings
        notes += [note for note in screen.notes if getattr(note, "kind", "") != "robust-disagrees"]
        dates = screen.spreads.dropna(how="all").index
        subtitle += f", returns from {dates[0]} to {dates[-1]}"
    if found.blend is not None:
        settings["Blend"] = found.blend.settings["Method"]
    subtitle += f". {found.wording.stocks(settings)}"
    sections += [_selection(found), *([_every_signal(found, screen)] if screen else [])]
    sections += [_blend(found), *_gaps(found)]
    return Page(
        found.title, subtitle, verdict(found), sections, settings, list(dict.fromkeys(notes))
    )
