import pickle
import tracemalloc
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import factorkit as fk
from factorkit import _checks
from factorkit.regression import blocks


def filled_panel(months, firms, count):
    """A shuffled float32 panel in which each signal has fills of its own."""
    rng, rows, names = np.random.default_rng(0), months * firms, [f"x{j}" for j in range(count)]
    values = rng.normal(3, size=(rows, count)).astype(np.float32)
    y = values[:, 0] + rng.normal(size=rows)
    values[rng.random(values.shape) < 0.2] = np.nan
    month, firm = np.divmod(rng.permutation(rows), firms)
    frame = pd.DataFrame(values, columns=names).copy()
    others = {"firm": firm, "month": month, "y": y, "w": rng.uniform(0.2, 3, rows)}
    others |= {"g": rng.choice(["a", "b", "c"], rows), "level": np.float32(0.1), "own": firm / 7}
    others |= {"up": y + rng.normal(size=rows) > 3, "treated": firm % 2, "after": month >= 9}
    frame = pd.concat([frame, pd.DataFrame(others)], axis=1)
    panel = fk.Panel(frame, entity="firm", time="month")
    return fk.impute(panel, names, method="median").panel, names


@pytest.fixture(scope="module")
def small():
    return filled_panel(30, 90, 6)


def never_hold(monkeypatch):
    for name in ("MOST_HELD_TERMS", "MOST_HELD_CELLS", "CACHED_CELLS"):
        monkeypatch.setattr(blocks, name, 0)
    monkeypatch.setattr(blocks, "FEWEST_ROWS", 500)


TREATMENT = {"treated": "treated", "after": "after"}


@pytest.mark.usefixtures("backend")
@pytest.mark.filterwarnings("ignore:Constant or collinear")
@pytest.mark.parametrize(
    ("call", "y", "more", "options"),
    [
        (fk.ols, "y", [], {}),
        (fk.ols, "y", ["g"], {"intercept": False, "cov": "hc3", "weights": "w"}),
        (fk.ols, "y", ["level", "g"], {"lag": 1, "cluster": ["firm", "month"], "weights": "w"}),
        (fk.ols, "y", ["own"], {"cov": "newey-west"}),
        (fk.fixed_effects, "y", [], {}),
        (fk.fixed_effects, "y", ["g"], {"effects": "both", "lag": 1, "weights": "w", "cov": "hc1"}),
        (fk.fixed_effects, "y", ["own"], {"effects": "time", "cluster": "g"}),
        (fk.first_difference, "y", [], {}),
        (fk.first_difference, "y", ["g"], {"lag": 1, "weights": "w", "intercept": True}),
        (fk.diff_in_diff, "y", ["g"], TREATMENT),
        (fk.probit, "up", ["level", "g"], {"lag": 1, "weights": "w"}),
        (fk.logit, "up", ["g"], {"intercept": False, "cluster": "firm"}),
        (fk.tobit, "y", ["level"], {"lower": 2, "cov": "hc1"}),
        (fk.truncated_regression, "y", [], {"lower": -4}),
        (fk.robust_regression, "y", ["g"], {"lag": 1, "weights": "w"}),
    ],
)
def test_blocks_give_the_answers_of_a_whole_design(small, monkeypatch, call, y, more, options):
    panel, names = small
    whole = call(panel, y, [*names, *more], **options)
    never_hold(monkeypatch)
    found = call(panel, y, [*names, *more], **options)
    assert_allclose(found.tidy(), whole.tidy(), rtol=1e-8, atol=1e-10)
    for field in ("fitted", "r_squared", "sigma", "loglik", "event_study"):
        if hasattr(whole, field):
            assert_allclose(getattr(found, field), getattr(whole, field), rtol=1e-9, atol=1e-10)
    if hasattr(whole, "marginal_effects"):
        assert_allclose(*(fit.marginal_effects().tidy() for fit in (found, whole)), atol=1e-9)
    assert found.notes == whole.notes


def test_blocks_refuse_what_a_whole_design_does(small, monkeypatch):
    panel, names = small
    never_hold(monkeypatch)
    for call in (fk.fixed_effects, fk.first_difference):
        with pytest.raises(fk.InputError, match=r"absorbs? 'own'"):
            call(panel, "y", [*names, "own"])
    frame = panel.to_pandas()
    frame["sure"] = frame["up"] & (frame["firm"] < 5)
    with pytest.raises(fk.ConvergenceError, match="Separation: 'sure'"):
        fk.logit(frame, "up", [*names, "sure"])
    with pytest.raises(fk.ConvergenceError, match="Separation"):
        fk.logit(frame, "I(x0 > 3.1) ~ x0 + x1")


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("gaps", [0, 5])
def test_a_robust_fit_keeps_its_values_when_the_table_changes(small, monkeypatch, large, gaps):
    if large:
        never_hold(monkeypatch)
    frame = small[0].to_pandas()
    table = {name: frame[name].to_numpy(copy=True) for name in ("y", "x0", "x1", "w")}
    table["x1"][:gaps] = np.nan
    fit = fk.robust_regression(pd.DataFrame(table, copy=False), "y", ["x0", "x1"], weights="w")

    def read(fit):
        ax = fit.plot(ax=Figure().subplots())
        drawn = [line.get_xydata() for line in ax.lines] + [c.get_offsets() for c in ax.collections]
        return np.concatenate([fit.residuals, *map(np.ravel, drawn)])

    before = read(fit)
    for column in table.values():
        column[::2] += 1
    assert_array_equal(read(fit), before)
    assert_array_equal(read(pickle.loads(pickle.dumps(fit))), before)


def test_a_robust_fit_that_cannot_be_held_is_refused(small, monkeypatch):
    panel, names = small
    never_hold(monkeypatch)
    monkeypatch.setattr(_checks, "memory_limit", lambda: 250 * len(panel))
    assert fk.ols(panel, "y", names).nobs == len(panel)
    with pytest.raises(fk.InputError, match="An MM fit of 2,700 rows and 13 terms needs"):
        fk.robust_regression(panel, "y", names)


@pytest.fixture(scope="module")
def wide():
    return filled_panel(20, 500, 30)


@pytest.mark.parametrize(
    ("call", "y", "options"),
    [
        (fk.ols, "y", {"cluster": "firm"}),
        (fk.fixed_effects, "y", {}),
        (fk.first_difference, "y", {}),
        (fk.diff_in_diff, "y", TREATMENT),
        (fk.logit, "up", {}),
        (fk.tobit, "y", {"lower": 2}),
    ],
)
def test_float32_columns_are_not_widened_whole(wide, monkeypatch, call, y, options):
    panel, names = wide
    never_hold(monkeypatch)
    import_module("scipy.special")
    tracemalloc.start()
    fit = call(panel, y, names, lag=1, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(fit.params) * fit.nobs
