"""The loop: add the best candidate while it beats luck, and impose the null afresh each time."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from factorkit._checks import check_integer, check_names, check_option, some, suggest
from factorkit._kernels import single_threaded_blas
from factorkit._typing import Bools, Floats, Notes
from factorkit.errors import InputError, Note
from factorkit.selection.bootstrap import FEWEST_DATES, TIE, Bootstrap, Luck, Untestable, hurdle
from factorkit.selection.draws import Resampling
from factorkit.selection.results import Selection, Step

SPANNED = "constant, or spanned by what is in the model"
TOO_FEW_DATES = f"observed on too few dates (a test needs {FEWEST_DATES} beyond the model's size)"


@dataclass(frozen=True)
class Trial:
    """One step's test of the candidates that could be tested."""

    estimates: Floats
    dates: Floats
    luck: Luck
    resampling: Resampling
    statistic_name: str
    columns: Mapping[str, Floats]  # may replace the p-values
    r_squared: Callable[[int], float]  # of the model with one, by its position


class Round:
    """The positions of what is in the model and of what may enter it."""

    def __init__(self, names: list[Hashable], held: list[int], notes: Notes) -> None:
        self.names, self.held, self.notes = names, held, notes
        self.candidates = np.delete(np.arange(len(names)), held)

    def named(self, among: Bools) -> list[Hashable]:
        return [self.names[j] for j in self.candidates[among]]

    def keep(self, reasons: Mapping[str, Bools]) -> Bools | slice:
        """Skip the candidates that a reason applies to. The answer indexes those that stay."""
        kept = np.ones(len(self.candidates), bool)
        said = []
        for reason, applies in reasons.items():
            if skipped := self.named(applies & kept):
                said.append(Note(f"{some(skipped)}: {reason}", "not-tested", len(skipped), skipped))
            kept &= ~applies
        if not kept.any():
            raise Untestable(f"No candidate can be tested. {'; '.join(said)}.")
        self.notes += [note.reworded(f"Not tested, {note}.") for note in said]
        self.candidates = self.candidates[kept]
        return slice(None) if kept.all() else kept


def scheme_for(recipe: str, scheme: str | None) -> str:
    check_option("recipe", recipe, ("default", "classic"))
    if recipe == "classic" and scheme == "signs":
        raise InputError(
            "The classic recipe resamples dates. Pass scheme='iid', 'block' or 'stationary'."
        )
    if scheme is None:
        return "signs" if recipe == "default" else "iid"
    return scheme


def positions_of(preselected: Any, names: list[Hashable]) -> list[int]:
    wanted = [] if preselected is None else check_names("preselected", preselected)
    for name in wanted:
        if name not in names:
            raise InputError(
                f"preselected names {name!r}, which is not among the candidates "
                f"({some(names, 12)}).{suggest(name, names)}"
            )
    return [names.index(name) for name in wanted]


def select_stepwise(
    test: Callable[[Round], Trial],
    names: list[Hashable],
    preselected: Sequence[int],
    bootstrap: Bootstrap,
    *,
    max_steps: int | None,
    title: str,
    recipe: str,
    facts: Mapping[str, object],
    notes: Notes,
) -> Selection:
    limit = len(names) if max_steps is None else check_integer("max_steps", max_steps, 1)
    if len(preselected) == len(names):
        raise InputError("There is nothing to test. Give a candidate that is not pre-selected.")
    held, stopped = list(preselected), ""
    steps: list[Step] = []
    while not stopped:
        this = Round(names, held, notes)
        offered = this.candidates
        try:
            with single_threaded_blas():  # or the rounding would depend on the machine's cores
                trial = test(this)
        except Untestable as error:
            if not steps:
                raise
            notes.append(Note(f"After step {len(steps)}: {error}", "stopped-early"))
            stopped = "what remains cannot be tested"
            break
        steps.append(_step(trial, this, offered, bootstrap))
        if not steps[-1].passed:
            stopped = "no candidate beats luck"
            break
        held = [*held, names.index(steps[-1].best)]
        if len(held) == len(names):
            stopped = "no candidate remains"
        elif len(steps) == limit:
            stopped = f"max_steps={limit} was reached"
    return Selection(
        title,
        [step.best for step in steps if step.passed],
        [names[j] for j in preselected],
        tuple(steps),
        stopped,
        float(bootstrap.alpha),
        recipe,
        facts,
        tuple(dict.fromkeys(notes)),
    )


def _step(trial: Trial, this: Round, offered: np.ndarray, bootstrap: Bootstrap) -> Step:
    luck = trial.luck
    columns = {
        "estimate": trial.estimates,
        "statistic": luck.statistics,
        "pvalue": luck.pvalues,
        "adjusted_pvalue": luck.adjusted_pvalues,
        **trial.columns,
    }
    passing = columns["adjusted_pvalue"] <= bootstrap.alpha
    contenders = np.where(passing | ~passing.any(), luck.statistics, -np.inf)
    best = np.argmax(contenders >= contenders.max() - TIE)

    def labels(positions: np.ndarray) -> pd.Index:
        return pd.Index([this.names[j] for j in positions], name="candidate", tupleize_cols=False)

    rows = np.searchsorted(offered, this.candidates)
    cells, dates = np.full((len(columns), len(offered)), np.nan), np.zeros(len(offered), np.int64)
    cells[:, rows], dates[rows] = list(columns.values()), trial.dates
    table = {**dict(zip(columns, cells, strict=True)), "dates": dates}
    draws = None
    if luck.draws is not None:
        draws = pd.DataFrame(luck.draws, columns=labels(this.candidates), copy=False)
    return Step(
        pd.DataFrame(table, index=labels(offered)),
        [this.names[j] for j in this.held],
        this.names[this.candidates[best]],
        bool(passing.any()),
        float(trial.r_squared(int(best))),
        hurdle(luck.maxima, bootstrap.alpha),
        luck.maxima,
        draws,
        trial.statistic_name,
        trial.resampling.scheme,
        trial.resampling.length,
        trial.resampling.seed,
        tuple(dict.fromkeys(this.notes)),
    )
