"""Checks of options and sizes, with the messages that users see."""

import difflib
import math
from collections.abc import Collection, Hashable, Iterable
from numbers import Integral, Real
from typing import Any

from factorkit._memory import memory_left, memory_limit, return_freed_memory
from factorkit.errors import InputError

SMALL_JOB_BYTES = 50e6  # below this, asking the system what is free would slow the job
LARGE_JOB_BYTES = 250e6  # from here, what earlier work has freed is first handed back


def suggest(value: object, valid: Iterable[object]) -> str:
    """A sentence naming the nearest valid spelling, or nothing."""
    by_spelling = {str(option).strip().lower(): option for option in valid}
    nearest = difflib.get_close_matches(str(value).strip().lower(), by_spelling, n=1)
    return f" Did you mean {by_spelling[nearest[0]]!r}?" if nearest else ""


def some(values: Iterable[object], most: int = 5) -> str:
    """The first few values, for a message."""
    listed = list(values)
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(str(value) for value in listed[:most]) + rest


def check_option(name: str, value: object, valid: Collection[Any]) -> None:
    if not isinstance(value, Hashable) or value not in valid:
        options = ", ".join(map(repr, valid))
        raise InputError(
            f"{name}={value!r} is not one of {options}.{suggest(value, valid)}", kind="option"
        )


def check_flags(**flags: object) -> None:
    """Any text would count as true, "no" and "False" included."""
    for name, value in flags.items():
        check_option(name, value, (True, False))


def check_integer(name: str, value: object, low: int = 0, high: int | None = None) -> int:
    """`value` as an int from `low` to `high`, both included."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if low <= number <= (2**63 - 1 if high is None else high):
            return number
    span = f"of at least {low:,}" if high is None else f"from {low:,} to {high:,}"
    raise InputError(f"{name} must be a whole number {span}, not {value!r}.", kind="option")


def check_number(
    name: str,
    value: object,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    strict: bool = False,
) -> float:
    """`value` as a finite float from `low` to `high`; `strict` excludes both ends."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and (low < number < high if strict else low <= number <= high):
            return number
    span = f"({low:g}, {high:g})" if strict else f"[{low:g}, {high:g}]"
    raise InputError(f"{name} must be a finite number in {span}, not {value!r}.", kind="option")


def check_names(name: str, value: Any) -> list[Any]:
    """One column name or several, as a list without repeats."""
    names = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    seen = set()
    for item in names:
        if not isinstance(item, Hashable):
            raise InputError(f"{name} takes column names, not a {type(item).__name__}.")
        if item in seen:
            raise InputError(f"{name} lists {item!r} twice. Give each column once.")
        seen.add(item)
    return names


def _room_for(size: float) -> float:
    if size >= LARGE_JOB_BYTES:
        return_freed_memory()
    return memory_limit() if size < SMALL_JOB_BYTES else min(memory_limit(), memory_left())


def fits_in_memory(size: float) -> bool:
    return size <= _room_for(size)


def check_memory(size: float, job: str, remedy: str) -> None:
    """Refuse, before allocating anything, a job whose `size` further bytes cannot fit."""
    if size > (left := _room_for(size)):
        raise InputError(
            f"{job} needs about {size / 1e9:,.1f} GB of memory, and {left / 1e9:,.1f} GB is free "
            f"within this process's limits. {remedy}",
            kind="memory",
        )
