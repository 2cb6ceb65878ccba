"""Least squares, probit and two-way effects, from a pandas frame to standard errors."""

import importlib
from functools import partial

import numpy as np
import pandas as pd

import factorkit as fk
from benchmarks.contest import Contest, Peer


def regression_frame(firms: int, months: int, regressors: int, life: int | None = None):
    """Firms that each live `life` months (by default all), and the regressors' names."""
    rng, life = np.random.default_rng(0), life or months
    firm, age = np.divmod(np.arange(firms * life), life)
    month = age + rng.integers(0, months - life + 1, firms)[firm]
    names = [f"x{j}" for j in range(regressors)]
    x = rng.normal(size=(len(firm), regressors)) + 0.3 * rng.normal(size=(firms, regressors))[firm]
    y = x @ np.linspace(-0.5, 0.5, regressors) + rng.normal(size=len(firm)) + np.sin(month) / 4
    frame = pd.DataFrame(x, columns=names)
    return frame.assign(y=y, up=1.0 * (y > 0), firm=firm, month=month + 1), names


def estimates(fit):
    return np.append(fit.params, fit.std_errors)


def least_squares(rows: int, formula: bool, target: float | None) -> Contest:
    frame, names = regression_frame(rows // 100, 100, 10)
    model = (f"y ~ {' + '.join(names)}",) if formula else ("y", names)

    def with_statsmodels():
        import statsmodels.api as sm

        if formula:
            peer = sm.OLS.from_formula(model[0], frame)
        else:
            peer = sm.OLS(frame["y"], sm.add_constant(frame[names]))
        fit = peer.fit(cov_type="HC1")
        return np.append(fit.params, fit.bse)

    return Contest(
        lambda: estimates(fk.ols(frame, *model, cov="hc1")),
        [Peer("statsmodels", with_statsmodels, target=target)],
    )


def binary(link: str, target: float | None) -> Contest:
    frame, names = regression_frame(2000, 100, 10)

    def with_statsmodels():
        import statsmodels.api as sm

        fit = getattr(sm, link.capitalize())(frame["up"], sm.add_constant(frame[names])).fit(disp=0)
        return np.append(fit.params, fit.bse)

    return Contest(
        lambda: estimates(getattr(fk, link)(frame, "up", names)),
        [Peer("statsmodels", with_statsmodels, target=target)],
    )


def two_way_effects(months: int, life: int = 100) -> Contest:
    frame, names = regression_frame(200_000 // life, months, 5, life)
    formula = f"y ~ {' + '.join(names)} | firm + month"

    def ours():
        panel = fk.Panel(frame, entity="firm", time="month", freq="index")
        return estimates(fk.fixed_effects(panel, "y", names, effects="both"))

    def with_peer(name: str):
        fit = importlib.import_module(name).feols(formula, frame, vcov={"CRV1": "firm"})
        return np.append(fit.coef(), fit.se())

    peers = [
        Peer(name, partial(with_peer, name), target=target)
        for name, target in (("fereg", 1.5), ("pyfixest", 2))
    ]
    return Contest(ours, peers)


def treatment(firms: int, months: int) -> Contest:
    """The effect and the event study, with errors by firm. The peers do not test for trends."""
    frame, names = regression_frame(firms, months, 2)
    start, window = months // 2 + 1, 12
    frame = frame.assign(treated=frame["firm"] % 2, after=1 * (frame["month"] >= start))

    def ours():
        panel = fk.Panel(frame, entity="firm", time="month", freq="index")
        fit = fk.diff_in_diff(panel, "y", names, treated="treated", after="after", window=window)
        events = fit.event_study.drop(-1)[["estimate", "std_error"]]
        return np.vstack([[fit.effect, fit.std_errors[fit.term]], events])

    def both_fits(fit):
        """`fit` takes a dict of dummies, and gives the estimates and errors."""
        treated = frame["treated"].to_numpy() == 1
        times = np.clip(frame["month"].to_numpy() - start, -window, window)
        steps = [step for step in range(times.min(), times.max() + 1) if step != -1]
        events = {f"d{step + window}": treated & (times == step) for step in steps}
        models = {"d": treated & (times >= 0)}, events
        return np.vstack([np.transpose(fit(dummies))[: len(dummies)] for dummies in models])

    def by_hand(dummies):
        columns = [*dummies.values(), *(frame[name] for name in [*names, "y"])]
        cube = np.array(columns, float).reshape(-1, firms, months)
        cube -= cube.mean(axis=2, keepdims=True)
        cube -= cube.mean(axis=1, keepdims=True)
        x, y = cube[:-1].reshape(len(cube) - 1, -1), cube[-1].ravel()
        inverse = np.linalg.inv(x @ x.T)
        params = inverse @ (x @ y)
        scores = inverse @ np.vecdot(cube[:-1], (y - params @ x).reshape(firms, months))
        factor = firms / (firms - 1) * (len(y) - 1) / (len(y) - len(x) - months)
        return params, np.sqrt(factor * np.vecdot(scores, scores))

    def with_package(name, dummies):
        formula = f"y ~ {' + '.join([*dummies, *names])} | firm + month"
        data = frame.assign(**{label: 1.0 * each for label, each in dummies.items()})
        fit = importlib.import_module(name).feols(formula, data, vcov={"CRV1": "firm"})
        return fit.coef(), fit.se()

    fits = {"NumPy, balanced and in order": by_hand}
    fits |= {name: partial(with_package, name) for name in ("fereg", "pyfixest")}
    return Contest(ours, [Peer(name, partial(both_fits, fit)) for name, fit in fits.items()])


CONTESTS = {
    "OLS, robust errors, 200,000 x 10": lambda: least_squares(200_000, False, 2),
    "OLS by formula, 200,000 x 10": lambda: least_squares(200_000, True, 2),
    "OLS, robust errors, 300 x 10": lambda: least_squares(300, False, None),
    "Probit, 200,000 x 10": lambda: binary("probit", 2),
    "Logit, 200,000 x 10": lambda: binary("logit", None),
    "Two-way effects, clustered, 200,000 x 5": lambda: two_way_effects(100),
    "Two-way effects, firms come and go, 200,000 x 5": lambda: two_way_effects(600),
    "Two-way effects, 20,000 firms, 200,000 x 5": lambda: two_way_effects(30, life=10),
    "Difference-in-differences, 200 firms x 10 months": lambda: treatment(200, 10),
    "Difference-in-differences, 2,000 firms x 60 months": lambda: treatment(2000, 60),
}
