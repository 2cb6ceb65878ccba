"""Tables whose cells state no type, text files and sheets. All of a column's cells decide."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Hashable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from factorkit._kernels.scheduler import Scheduler
from factorkit._typing import Notes
from factorkit.errors import InputError, Note
from factorkit.panel.numbers import matching, read_numbers
from factorkit.panel.readers.gathering import GatheredColumn, gather
from factorkit.panel.readers.headers import GUARDED, Row, find_heading
from factorkit.panel.readers.names import is_identifier, is_key
from factorkit.panel.readers.source import File, FileOptions
from factorkit.panel.readers.spelling import DecimalRule, Plain, Spelled

Blocks = Generator[pa.Table, None, None]
BlockReader = Callable[[Sequence[int], Notes], Blocks]

HEAD_ROWS = 100
SECONDS_PER_CELL = 2e-8


def trimmed(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without padding, and null where nothing else is left."""
    texts = pc.ascii_trim_whitespace(texts)
    if pc.min(pc.binary_length(texts)).as_py() == 0:
        return pc.if_else(pc.equal(texts, ""), None, texts)
    return texts


def _key(texts: pa.ChunkedArray) -> Any:
    """Text as written, unless it is integers, which may have been floats: 10001.0, R's 1e+05."""
    whole = r"(0|-?[1-9]\d{0,14})(\.0)?|[1-9]e\+0\d"
    if not matching(texts[:256].drop_null(), whole).all():
        return texts
    codes = texts.dictionary_encode().combine_chunks()
    if not matching(codes.dictionary, whole).all():
        return texts
    return np.array(pa.array(read_numbers(codes.dictionary).values, pa.int64()).take(codes.indices))


def _holds(texts: pa.ChunkedArray, characters: bytes) -> bool:
    """The bytes are many times quicker to search than each cell."""
    blocks = (bytes(chunk.buffers()[2] or b"") for chunk in texts.chunks)
    return any(character in block for block in blocks for character in characters)


def _examine(name: Hashable, chunks: list[pa.Array], is_quantity: bool) -> Any:
    """The finished column, or what there is to know of it before the decimal sign is settled."""
    column = pa.chunked_array(chunks)
    if column.type != pa.string():  # a sheet's numbers
        if is_quantity:
            return Plain(np.array(column), "." if column.type == pa.float64() else "")
        column = column.cast(pa.string())
    if _holds(column, b" \t"):
        column = trimmed(column)
    if _holds(column, b"'"):
        column = pc.replace_substring_regex(column, GUARDED.pattern, r"\1")
    if is_quantity:
        return Spelled(name, column)
    return column if is_identifier(name) else _key(column)


class CellTable(ABC):
    """A table whose header is among its first rows."""

    separator: str
    rows_expected: float  # roughly; an archive may hold many more
    decimal_signs: Collection[str] = ()  # those that the columns last read show beyond doubt

    def __init__(self, file: File, options: FileOptions, expected: Collection[object]) -> None:
        self.file, self.options = file, options
        self.scheduler = Scheduler(options.threads, progress=False)
        self._open(0, None, expected)

    def _open(self, start: int, stop: int | None, expected: Collection[object]) -> None:
        self.stop = stop
        self.head = [row for row in self._first_rows(start) if row.filled]
        if not self.head:
            raise InputError(
                f"{self.file.path.name} is empty, or begins with 100 empty rows. Check the export."
            )
        self.names, self.titles, self.depth, self.start = find_heading(self.head, expected)

    def part(self, start: int, stop: int) -> Self:
        """The table on these lines."""
        part = copy.copy(self)
        part._open(start, stop, ())
        return part

    @abstractmethod
    def _first_rows(self, start: int) -> list[Row]: ...

    @abstractmethod
    def lines(self) -> Iterator[str]:
        """Every line from the top, with the separator between its cells."""

    @abstractmethod
    def blocks(self, positions: Sequence[int], notes: Notes) -> Blocks:
        """These columns of the data as they are written, null where empty, some rows at a time."""

    def first_cells(self, position: int) -> list[Any]:
        rows = (row.cells for row in self.head if row.start >= self.start)
        return [cells[position] for cells in rows if cells[position:] and cells[position]]

    def read(self, positions: Sequence[int], keys: Collection[int], notes: Notes) -> pd.DataFrame:
        if self.titles:
            text = f"{self.titles:,} lines of title above the table were skipped."
            notes.append(Note(text, "title-skipped", self.titles))
        if self.depth != 1:
            text = f"The header takes {self.depth} rows." if self.depth else "There is no header."
            notes.append(Note(text, "header-rows", self.depth))
        copies = 3 if self.options.alike else 2  # columns are cleaned, and a wide table joined too
        self._check_size(8 * copies * len(positions))
        return self.convert(self.blocks, positions, keys, notes)

    def _check_size(self, bytes_per_row: int) -> None:
        self.file.check_memory(bytes_per_row * self.rows_expected)

    def _gathered(
        self, blocks: Iterable[pa.Table], quantities: dict[int, bool]
    ) -> dict[int, GatheredColumn]:
        blocks = filter(len, blocks)
        if (first := next(blocks, None)) is None:
            raise InputError(f"{self.file.path.name} has a header but no rows. Check the export.")
        expected = max(self.rows_expected, len(first))
        columns = {
            at: GatheredColumn(is_quantity and kind == pa.string(), expected)
            for (at, is_quantity), kind in zip(quantities.items(), first.schema.types, strict=True)
        }
        count, checked = math.ceil(expected / len(first)), 0
        for rows in gather(chain([first], blocks), [*columns.values()], self.scheduler, count):
            if rows > 1.2 * checked:  # more may come than were expected
                self.file.check_memory(8 * (checked := rows) * len(columns))
        return columns

    def convert(
        self, blocks: BlockReader, positions: Sequence[int], keys: Collection[int], notes: Notes
    ) -> pd.DataFrame:
        """Columns by position, from the text that `blocks` gives."""
        quantities = {at: at not in keys and not is_key(self.names[at]) for at in positions}
        # A traceback that is kept would leave the parser open, and so BLAS at one thread.
        with closing(blocks(positions, notes)) as parsed:
            gathered = self._gathered(parsed, quantities)
        columns: dict[int, Any] = {}
        texts: dict[int, Any] = {}
        for at in positions:
            columns[at] = gathered[at].plain(self.options.decimal)
            if columns[at] is None:
                texts[at] = gathered[at].chunks
            del gathered[at]
        # These began as bare numbers. All are parsed again, so that the same rows count as empty.
        if lost := [at for at, chunks in texts.items() if chunks is None]:
            places = [positions.index(at) for at in lost]
            with closing(blocks(positions, [])) as parsed:
                reread = (block.select(places) for block in parsed)
                again = self._gathered(reread, dict.fromkeys(lost, False))
            texts |= {at: again.pop(at).chunks for at in lost}
        rest = list(texts)
        tasks = ((self.names[at], texts.pop(at), quantities[at]) for at in rest)
        seconds = SECONDS_PER_CELL * self.rows_expected
        examined = self.scheduler.map(
            _examine, tasks, count=len(rest), seconds_each=seconds, label="Reading"
        )
        columns.update(zip(rest, examined, strict=True))
        signs = (getattr(each, "sign", "") for each in columns.values())
        self.decimal_signs = seen = set(signs) - {""}
        rule = DecimalRule(self.options.decimal, self.separator, seen, self.options.alike)
        for at, column in columns.items():
            if isinstance(column, Spelled):
                column = column.settle(rule, self.options.missing_values, notes)
            if isinstance(column, Plain):
                name, (column, _, marks) = self.names[at], column
                text = f"{marks:,} letters or dots in {name!r} were taken as missing."
                notes += [Note(text, "missing-marks", marks, [name])] if marks else []
            columns[at] = column if isinstance(column, np.ndarray) else column.to_pandas()
        # A wide table's many series are quicker to work on once copied into one block.
        return pd.DataFrame(columns, copy=self.options.alike)
