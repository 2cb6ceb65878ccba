"""Columns gathered block by block. Bare numbers are read at once, and their text is let go."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from factorkit._kernels.scheduler import Scheduler
from factorkit._typing import Floats
from factorkit.panel.numbers import CLEAR, CODE, COMMA, NUMBER, POINT, read_numbers
from factorkit.panel.readers.spelling import Plain

SIGNS = {0: "", POINT: ".", COMMA: ","}
ROWS_TO_TRUST = 1 << 17  # whole numbers that are really codes have mostly shown it by then
ROOM_TO_SPARE = 1.1  # pages that are never written take no memory


class GatheredColumn:
    """Its numbers for as long as all are bare, and its text while that may well be needed."""

    def __init__(self, is_quantity: bool, rows_expected: float) -> None:
        self.numbers = np.empty(int(ROOM_TO_SPARE * rows_expected)) if is_quantity else None
        self.chunks: list[pa.Array] | None = []
        self.rows = self.spelling = self.marks = 0

    def add_numbers(self, values: Floats, spelling: int, marks: int, has_other: bool) -> None:
        self.spelling |= spelling
        self.marks += marks
        if self.numbers is None or has_other or (self.spelling & POINT and self.spelling & COMMA):
            self.numbers = None
            return
        start, self.rows = self.rows, self.rows + len(values)
        if self.rows > len(self.numbers):
            self.numbers, earlier = np.empty(2 * self.rows), self.numbers
            self.numbers[:start] = earlier[:start]
        self.numbers[start : self.rows] = values
        if self.spelling & CLEAR or (self.rows > ROWS_TO_TRUST and self._counts_things()):
            self.chunks = None

    def _counts_things(self) -> bool:
        """Whole numbers with no code or letter among them, or nothing at all."""
        return not self.spelling or (
            self.spelling & (NUMBER | POINT | COMMA | CODE) == NUMBER and not self.marks
        )

    def plain(self, decimal: str | None) -> Plain | None:
        """The numbers, if they leave no doubt. `Spelled` takes every other column."""
        if self.numbers is None:
            return None
        if sign := SIGNS[self.spelling & (POINT | COMMA)]:
            sure = self.spelling & CLEAR and decimal in (None, sign)
        else:
            sure = self._counts_things()
        if not sure:
            return None
        values = self.numbers[: self.rows]
        whole = not sign and not np.isnan(values).any()
        return Plain(values.astype(np.int64) if whole else values, sign, self.marks)


def _read_block(block: pa.Table, chosen: list[int]) -> tuple[list[pa.ChunkedArray], Iterable]:
    """The chosen columns are read as one, which saves the fixed cost of each."""
    columns = block.columns
    if not chosen:
        return columns, ()
    stacked = read_numbers(*(chunk for at in chosen for chunk in columns[at].chunks))
    values, spellings, marked, other = (each.reshape(len(chosen), -1) for each in stacked)
    spelled = np.bitwise_or.reduce(spellings, axis=1).tolist()
    marks = marked.sum(axis=1).tolist() if marked.any() else [0] * len(chosen)
    has_text = map(bool, np.count_nonzero(other, axis=1))
    return columns, zip(chosen, values, spelled, marks, has_text, strict=True)


def gather(
    blocks: Iterable[pa.Table], columns: Sequence[GatheredColumn], scheduler: Scheduler, count: int
) -> Iterator[int]:
    """Add about `count` blocks to their columns, and yield the rows so far after each."""
    tasks = (
        (block, [at for at, column in enumerate(columns) if column.numbers is not None])
        for block in blocks
    )
    rows = 0
    for texts, numbers in scheduler.map(
        _read_block, tasks, count=count, seconds_each=0.02, label="Reading"
    ):
        for at, *found in numbers:
            columns[at].add_numbers(*found)
        for column, text in zip(columns, texts, strict=True):
            if column.chunks is not None:
                column.chunks += text.chunks
        yield (rows := rows + len(texts[0]))
