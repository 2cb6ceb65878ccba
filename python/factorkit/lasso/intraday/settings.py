"""What decides a forecast, checked once."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias, get_args

from factorkit._checks import check_flags, check_integer, check_number, check_option
from factorkit.errors import InputError
from factorkit.lasso.conventions import fold_codes

LONGEST_WINDOW = 2000
MOST_LAGS = 1000
RULES = {"min": "least CV error", "1se": "within one standard error of the least CV error"}
LONGEST_HORIZON = 1000
HALF_LIFE = 4000.0

Method: TypeAlias = Literal["online", "rolling"]
Target: TypeAlias = Literal["close-to-close", "open-to-close"]
Penalty: TypeAlias = Literal["min", "1se"] | float
Missing: TypeAlias = Literal["skip", "zero"]


@dataclass(frozen=True)
class Settings:
    """The options of `LassoForecaster`, with the folds spelled out."""

    window: int
    lags: int
    folds: tuple[int, ...]  # each row's fold, oldest first; empty at a fixed penalty
    penalty: str | float
    relative: bool
    missing: str

    method: ClassVar[Method] = "rolling"
    horizon: ClassVar[int] = 1
    target: ClassVar[Target] = "close-to-close"

    @property
    def span(self) -> int:
        """The returns that one forecast reads from each stock."""
        return self.window + self.lags

    @property
    def fold_count(self) -> int:
        return max(self.folds, default=-1) + 1

    def facts(self) -> dict[str, object]:
        if isinstance(self.penalty, str):
            penalty = f"{RULES[self.penalty]}, {self.fold_count} folds"
        else:
            penalty = f"{self.penalty:g}" + " of the least that keeps no predictor" * self.relative
        return {"Window": self.window, "Lags": self.lags, "Penalty": penalty}


def check_settings(
    window: int, lags: int, folds: Any, penalty: str | float, relative: bool, missing: str
) -> Settings:
    window = check_integer("window", window, 2, LONGEST_WINDOW)
    lags = check_integer("lags", lags, 1, MOST_LAGS)
    check_option("missing", missing, ("skip", "zero"))
    check_flags(relative=relative)
    if not isinstance(penalty, str):
        penalty = check_number("penalty", penalty, 0, strict=True)
        return Settings(window, lags, (), penalty, bool(relative), missing)
    check_option("penalty", penalty, RULES)
    if relative:
        raise InputError("relative=True needs a number as the penalty, such as penalty=0.5.")
    codes = tuple(fold_codes(folds, window).tolist())
    return Settings(window, lags, codes, penalty, False, missing)


@dataclass(frozen=True)
class OnlineSettings:
    """The options of `OnlineLasso`."""

    horizon: int
    target: Target
    half_life: float
    threshold: float | None
    log: bool  # returns add up over the horizon, and do not compound

    method: ClassVar[Method] = "online"

    def facts(self) -> dict[str, object]:
        bars = "the next bar" if self.horizon == 1 else f"the next {self.horizon:,} bars"
        facts = {"Target": f"{self.target.replace('-', ' ')}, {bars}"}
        facts["Memory"] = f"half-life of {self.half_life:,g} bars"
        return facts | ({"Threshold": f"t above {self.threshold:g}"} if self.threshold else {})


def check_online_settings(
    horizon: int, target: Target, half_life: float, threshold: float | None, log: bool
) -> OnlineSettings:
    horizon = check_integer("horizon", horizon, 1, LONGEST_HORIZON)
    check_option("target", target, get_args(Target))
    check_flags(log=log)
    half_life = check_number("half_life", half_life, 30, 1e6)
    if threshold is not None:
        threshold = check_number("threshold", threshold, 0, 1e6, strict=True)
    return OnlineSettings(horizon, target, half_life, threshold, bool(log))
