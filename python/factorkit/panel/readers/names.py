"""Headers: finding the ones that a user names, and knowing which hold identifiers."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache

import pandas as pd

from factorkit._checks import some, suggest
from factorkit.errors import InputError

IDENTIFIER = re.compile(
    r"(.*[^a-z])?(gvkey|l?iid|(n|hdr)?cusip\d?|isin|sedol|cik|ric|figi|tic|(of|hdr)?ticker"
    r"|t?symbol|tradingsymbol|mnemonic|sym_root)>?"
)
KEY = re.compile(r"(.*[^a-z])?id")  # an integer or a code, but never a quantity such as 12345E10
PADDED_NUMBER = re.compile(r"0*(\d+)(\.0*)?")


@lru_cache(1 << 14, typed=True)
def folded(name: Hashable) -> str:
    """What is left of a name when letter case and padding do not count."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


def is_identifier(name: Hashable) -> bool:
    return IDENTIFIER.fullmatch(folded(name)) is not None


def is_key(name: Hashable) -> bool:
    return is_identifier(name) or KEY.fullmatch(folded(name)) is not None


class Header:
    """Positions by name. An exact match wins; otherwise case and padding are ignored."""

    def __init__(self, names: Iterable[Hashable]) -> None:
        self.names = list(names)
        self._positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            self._positions.setdefault(folded(name), []).append(position)

    def __contains__(self, name: Hashable) -> bool:
        return folded(name) in self._positions

    def position(self, name: Hashable) -> int:
        near = self._positions.get(folded(name), [])
        found = [position for position in near if self.names[position] == name] or near
        if not found:
            raise InputError(
                f"There is no column {name!r}. The columns are {some(self.names, 12)}."
                f"{suggest(name, self.names)}"
            )
        if len(found) > 1:
            raise InputError(
                f"Columns {found[0] + 1} and {found[1] + 1} are both named {name!r}. Rename one, "
                "or leave both out with columns=."
            )
        return found[0]

    def spelling(self, name: Hashable) -> Hashable:
        return self.names[self.position(name)]

    def labels(self, given: Mapping[int, Hashable]) -> list[Hashable]:
        """Every name as the user will write it.

        Someone who asks for "permno" where the file says "PERMNO" will ask for "ret" next.
        """
        labels = list(self.names)
        respelled = [str(name) for at, name in given.items() if str(name).strip() != labels[at]]
        for recase in (str.lower, str.upper):
            recased = [recase(name) if isinstance(name, str) else name for name in self.names]
            distinct = len(set(recased)) == len(set(self.names))
            if respelled and distinct and all(name == recase(name) for name in respelled):
                labels = list(recased)
                break
        return [given.get(position, label) for position, label in enumerate(labels)]


def comparable(values: Sequence[Hashable] | pd.Index | pd.Series) -> pd.Index:
    """Identifiers as text on which 1004, 1004.0 and "001004" agree; missing ones stay missing."""
    codes, distinct = pd.factorize(pd.Series(values))
    texts = [str(value).strip() for value in distinct.tolist()]
    bare = [
        found[1] if (found := PADDED_NUMBER.fullmatch(text)) else text or None for text in texts
    ]
    return pd.Index([*bare, None]).take(codes)
