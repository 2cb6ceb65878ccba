"""Parts of a report that the data may not support."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from factorkit.errors import InputError

Part = TypeVar("Part")

# These say that the call is wrong, not that the data are too few.
REFUSALS = ("look-ahead", "lagged-twice", "option", "no-column", "cost", "memory")


class Omissions(dict[str, str]):
    """The reason for each stage that was left out."""

    def attempt(
        self, stage: str, call: Callable[..., Part], *data: Any, **options: Any
    ) -> Part | None:
        try:
            return call(*data, **options)
        except InputError as error:
            if error.kind in REFUSALS:
                raise
            self[stage] = str(error)
            return None


def left_out(omitted: Mapping[str, str]) -> list[str]:
    return [f"{stage} is left out. {reason}" for stage, reason in omitted.items()]
