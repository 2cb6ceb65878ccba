"""Where a table lies among the rows of a text file or a sheet: its title, header and footer."""

import re
from collections.abc import Collection, Hashable
from itertools import accumulate, pairwise, takewhile
from typing import NamedTuple

from factorkit.errors import Note
from factorkit.panel.readers.names import folded

GUARDED = re.compile(r"^'([-=+@])")  # the apostrophe that keeps a spreadsheet from evaluating text
FIGURE = re.compile(r"[-+]?[.,]?\d")
NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?%?")
MONTH = re.compile(r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*", re.IGNORECASE)
DATE = re.compile(r"(?=.*((18|19|20)\d\d|\d[-/.]\d\d?[-/.]\d))[-\d/.,:+ TQW]*\d(Z| ?[AP]M)?")
WORD = re.compile(r"(?!(nan|null)$)([^\W\d]{3}|[^\W\d]+\d)", re.IGNORECASE)
DATE_NAME = re.compile(r"date|time|day|month|year|period", re.IGNORECASE)
PROSE = re.compile(r"#|©|\D*([^\W\d]:|[^\W\d]{2} [^\W\d])|copyright", re.IGNORECASE)
MOST_HEADER_ROWS = 4


class Row(NamedTuple):
    cells: list[str]
    start: int  # in lines from the top
    stop: int

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    def has(self, pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.fullmatch if pattern is NUMBER else pattern.match, self.cells))

    def is_footer(self, width: int) -> bool:
        unlike_data = self.filled == 1 or (len(self.cells) != width and not self.has(FIGURE))
        return unlike_data and PROSE.match(self.cells[0]) is not None


class Heading(NamedTuple):
    names: list[Hashable]  # tuples, where it takes several rows to tell the columns apart
    titles: int  # rows above it
    depth: int  # its own rows
    stop: int  # the line on which the data may begin


def _is_title(row: Row, following: Row) -> bool:
    set_apart = following.start > row.stop or row.cells[0].startswith("#")
    return not following.has(FIGURE) and (following.filled > row.filled or set_apart)


def _first_full_row(rows: list[Row]) -> Row:
    # The fullest row may be a broken one, so the second fullest sets the bar.
    bar = sorted(row.filled for row in rows)[-2:][0]
    full = [row for row in rows if 2 * (row.filled + (not row.cells[0])) > bar]
    return next((row for row, below in pairwise(full) if not _is_title(row, below)), full[0])


def _shape(cell: str) -> str:
    return re.sub(r"\d", "9", re.sub(r"(?<!\d)\d(?!\d)", "99", MONTH.sub("99", cell)))


def _is_data(row: Row, below: Row) -> bool:
    """It has no word above a number, and a first cell or a date spelled like the one below."""
    pairs = list(zip(row.cells, below.cells, strict=False))
    if not row.cells[0] or row.cells == list(map(str, range(len(pairs)))):  # as pandas numbers them
        return False
    if any(WORD.match(a) and NUMBER.fullmatch(b) for a, b in pairs):
        return False
    shapes = ((at, _shape(a)) for at, (a, b) in enumerate(pairs) if _shape(a) == _shape(b))
    return any(FIGURE.match(shape) and (at == 0 or shape.count("9") > 5) for at, shape in shapes)


def _header_rows(rows: list[Row], at: int) -> tuple[int, int]:
    """A header goes on until the first date if the rows between hold names, as yfinance's do."""
    below = rows[at + 1 : at + MOST_HEADER_ROWS + 1]
    between = list(takewhile(lambda row: not DATE.fullmatch(MONTH.sub("1", row.cells[0])), below))
    # pandas ends with a row for the name of the index, after which even numbers may be names.
    closed = between[-1:] and between[-1].filled == 1 and DATE_NAME.search(between[-1].cells[0])
    full = all(all(row.cells[1:]) and not row.has(NUMBER) for row in between)
    is_header = len(between) < len(below) and (
        closed or (full and any(map(NUMBER.fullmatch, below[len(between)].cells[1:])))
    )
    stop = at + 1 + (len(between) if is_header else 0)
    # Merged cells leave the upper row so empty that it passes for a title.
    cells = rows[at].cells
    merged = at > 0 and rows[at - 1].filled > 1 and len(rows[at - 1].cells) == len(cells)
    return at - (merged and len(set(cells)) < rows[at].filled), stop


def _or_merged(left: str, cell: str) -> str:
    return cell or left


def _names(header: list[Row]) -> list[Hashable]:
    levels = [[GUARDED.sub(r"\1", cell) for cell in row.cells] for row in header]
    if len(levels) == 1:
        return list(levels[0])
    first = levels.pop()[0] if header[-1].filled == 1 else levels[0][0]
    levels = [list(accumulate(level[1:], _or_merged)) for level in levels]
    distinct = [level for level in levels if len(set(level)) == len(level)]
    return [first, *(distinct[0] if distinct else zip(*levels, strict=False))]


def find_heading(rows: list[Row], expected: Collection[object]) -> Heading:
    """The first row that has the expected names, or else the first full one that is no title."""
    wanted = {folded(name) for name in expected}
    named = (r for r in rows if r.filled > 1 and wanted <= {folded(c.lstrip("'")) for c in r.cells})
    header = next(named, None) if wanted else None
    at = rows.index(header or _first_full_row(rows))
    if header is None and rows[at + 1 :] and _is_data(rows[at], rows[at + 1]):
        return Heading([""] * len(rows[at].cells), at, 0, rows[at].start)
    start, stop = (at, at + 1) if header else _header_rows(rows, at)
    names = _names(rows[start:stop])
    below = [row.cells for row in rows[stop:] if row.has(FIGURE)]
    if below and all(cells[len(names) :] == [""] for cells in below):
        names.append("")
    elif below and not names[-1] and all(len(cells) == len(names) - 1 for cells in below):
        names.pop()
    elif below[1:] and all(
        (cells[0], len(cells)) == (str(n), len(names) + 1) for n, cells in enumerate(below, 1)
    ):
        names.insert(0, "")  # R's write.table gives its row numbers no place in the header
    return Heading(names, start, stop - start, rows[stop - 1].stop)


def empty_rows_notes(count: int) -> list[Note]:
    return [Note(f"{count:,} empty rows were skipped.", "empty-rows", count)] if count else []


def footer_note(line: str) -> Note:
    return Note(f"A closing line of text was skipped: {line.strip()[:60]!r}.", "footer-skipped", 1)
