"""Numbers as people spell them: 1.234,5, $1,200, (0.3), 4.5%."""

from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factorkit._checks import some
from factorkit._typing import Bools, Floats, Notes
from factorkit.errors import InputError, Note
from factorkit.panel.codes import GENERAL_CODES
from factorkit.panel.numbers import BLANKS, MARKS, among, matching, read_numbers
from factorkit.panel.readers.labels import COUNTRY, tidy_labels

GAPS = " '’"  # between thousands, whichever the decimal sign
OTHER_SIGN = {".": ",", ",": "."}
UNDRESSING = (
    (r"[−–]", "-"),
    (r"[\s\pZ]*[$€£¥₩%][\s\pZ]*", ""),
    (r"^\(([^-+].*)\)$", r"-\1"),
    (r"^([^-+].*)-$", r"-\1"),
)
CODE = r"0\d+|[-+]?\d{16,}|\d{2,}E\d+"  # a SIC code, an order number, a CUSIP


def _pattern(decimal: str) -> str:
    group = f"[{OTHER_SIGN[decimal]}{GAPS}]"
    whole = rf"[1-9]\d?\d?({group}\d\d\d?)*{group}\d\d\d|\d+"
    return rf"[-+]?((({whole})([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?|inf|infinity)"


class Plain(NamedTuple):
    """A column of numbers."""

    values: np.ndarray
    sign: str  # the decimal sign that it shows beyond doubt, if any
    marks: int = 0


class DecimalRule(NamedTuple):
    """What the user and the rest of the file say of the decimal sign."""

    stated: str | None
    separator: str
    seen: Collection[str]  # the signs that some column uses beyond doubt
    alike: bool

    def choose(self, possible: Collection[str], has_commas: bool) -> str | None:
        """One of the signs under which a whole column is numbers, or None if that is a guess."""
        if self.stated:
            return self.stated if self.stated in possible else None
        if len(possible) < 2:
            return next(iter(possible), None)
        if len(self.seen) == 1 and self.alike:
            return next(iter(self.seen))
        if "," in self.seen:
            return "," if len(self.seen) == 1 and not has_commas else None
        if has_commas:
            return "." if self.separator == "," and self.seen else None
        return "." if self.separator != ";" or self.seen else None


class Spelled:
    """A column of text, looked at through its distinct values."""

    def __init__(self, name: Hashable, column: pa.ChunkedArray) -> None:
        self.name, self.column = name, column
        self.distinct = pc.unique(column).drop_null()
        ordinary = pc.utf8_normalize(self.distinct, "NFKC")  # full-width digits, no-break spaces
        self.bare = lowered = pc.utf8_lower(pc.utf8_trim_whitespace(ordinary))
        for pattern, replacement in UNDRESSING:
            self.bare = pc.replace_substring_regex(self.bare, pattern, replacement)
        self.fits = {sign: matching(self.bare, _pattern(sign)) for sign in OTHER_SIGN}
        self.readable = self.fits["."] | self.fits[","]
        self.blank, self.marked = among(lowered, BLANKS), among(lowered, MARKS)
        self.other = ~(self.readable | self.marked | self.blank)
        self.punctuated = self.readable & matching(self.bare, ".*[.,].*")
        self.numeric = not self.other.any() and (self.punctuated.any() or self._counts_things())
        self.possible = [sign for sign, fits in self.fits.items() if fits[self.readable].all()]
        self.sign = self.possible[0] if self.numeric and len(self.possible) == 1 else ""

    def _counts_things(self) -> bool:
        """Whole numbers may be codes (00123) or, among many letters, classes (A, B, 1)."""
        if matching(self.distinct, CODE).any():
            return False
        letters = self.marked & matching(self.distinct, "[A-Za-z_]")
        if not self.readable.any():
            return not (letters.any() or COUNTRY.search(str(self.name)))
        return not letters.any() or self._cells(self.readable) > self._cells(letters)

    def _cells(self, chosen: Bools) -> int:
        found = self.distinct.filter(chosen)
        return len(found) and pc.sum(pc.is_in(self.column, found)).as_py()

    def _example(self, chosen: Bools) -> str:
        return self.distinct[int(chosen.argmax())].as_py()

    def _spread(self, values: Floats) -> Floats:
        codes = pc.index_in(self.column, self.distinct).fill_null(-1).to_numpy()
        return np.append(values, np.nan)[codes]

    def _refuse(self, rule: DecimalRule) -> InputError:
        if len(self.possible) == 2:
            return InputError(
                f"Column {self.name!r} holds only numbers such as "
                f"{self._example(self.punctuated)!r}, where the sign could mark decimals or "
                "thousands. Say which sign marks decimals with decimal=',' or decimal='.'."
            )
        signs = [rule.stated] if rule.stated else list(OTHER_SIGN)
        misfits = some(repr(self._example(self.readable & ~self.fits[sign])) for sign in signs)
        fault = f"does not fit decimal={rule.stated!r}" if rule.stated else "mixes decimal signs"
        return InputError(
            f"Column {self.name!r} {fault}: it holds {misfits}. Spell its numbers one way, or "
            "leave it out with columns=."
        )

    def _numbers(self, rule: DecimalRule, codes: Collection[float], notes: Notes) -> Plain:
        has_commas = bool(matching(self.bare, ".*,.*").any())
        sign = rule.choose(self.possible, has_commas) if self.punctuated.any() else "."
        if sign is None:
            raise self._refuse(rule)
        plain = pc.replace_substring_regex(self.bare, f"[{OTHER_SIGN[sign]}{GAPS}]", "")
        plain = pc.if_else(self.readable, pc.replace_substring(plain, ",", "."), None)
        values = read_numbers(plain).values
        # A code for a gap stays as it is, to be found where the column is used.
        percent = matching(self.distinct, ".*%.*") & ~np.isin(values, [*GENERAL_CODES, *codes])
        if percent.any():
            # Moving the exponent, unlike dividing, gives exactly the number that 0.045 is read as.
            moved = read_numbers(pc.replace_substring_regex(plain, r"(.)$", r"\1e-2"))
            values[percent] = np.where(moved.other, values / 100, moved.values)[percent]
            text = f"Cells with a percent sign in {self.name!r} were divided by 100."
            notes.append(Note(text, "percent-signs", self._cells(percent), [self.name]))
        values = self._spread(values)
        whole = not percent.any() and matching(plain, r"[-+]?\d{1,15}").all()
        values = values.astype(np.int64) if whole and not self.column.null_count else values
        return Plain(values, sign, self._cells(self.marked))

    def settle(
        self, rule: DecimalRule, codes: Collection[float], notes: Notes
    ) -> Plain | pa.ChunkedArray:
        """Numbers if every cell is one or marks a gap; otherwise the text."""
        if self.numeric:
            return self._numbers(rule, codes, notes)
        true, false = (among(self.bare, (word,)) for word in ("true", "false"))
        if (true | false).any() and (true | false | self.blank).all():
            values = self._spread(np.select([true, false], [1.0, 0.0], np.nan))
            return Plain(values if np.isnan(values).any() else values.astype(bool), "")
        if 0 < self.other.sum() < self.punctuated.sum():
            text = (
                f"Column {self.name!r} stays text, because it holds {self._example(self.other)!r}."
            )
            notes.append(Note(text, "stays-text", self._cells(self.other), [self.name]))
        return tidy_labels(self.name, self.column, self.distinct, notes)
