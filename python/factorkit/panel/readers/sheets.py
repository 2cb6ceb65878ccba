"""Excel sheets, which have titles, letters among numbers and footers, just as text files do."""

from collections.abc import Collection, Iterator, Sequence
from datetime import date, datetime
from functools import partial
from typing import Any

import pyarrow as pa

from factorkit._checks import check_option, some
from factorkit._typing import Notes
from factorkit.errors import Note
from factorkit.panel.readers.cells import HEAD_ROWS, Blocks, CellTable
from factorkit.panel.readers.headers import Row, empty_rows_notes, footer_note
from factorkit.panel.readers.names import folded
from factorkit.panel.readers.source import File, FileOptions

BYTES_PER_FILE_BYTE = 20  # a workbook is compressed, and each cell becomes a Python object


def _text(cell: Any, decimal: str = ".") -> str:
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0").replace(".", decimal)
    return text + "0" if text[-4:-3] == decimal else text  # 1.234 would look like thousands


def _column(cells: Sequence[Any], decimal: str) -> pa.Array:
    if not all(type(cell) in (float, int) or cell == "" for cell in cells):
        return pa.array([_text(cell, decimal) or None for cell in cells], pa.string())
    whole = all(cell == "" or (abs(cell) < 2**63 and cell == int(cell)) for cell in cells)
    kind, convert = (pa.int64(), int) if whole else (pa.float64(), float)
    return pa.array([None if cell == "" else convert(cell) for cell in cells], kind)


def _holds_table(sheet: Any, expected: Collection[object]) -> bool:
    cells = {folded(cell) for row in sheet.to_python(nrows=HEAD_ROWS) for cell in row}
    return min(sheet.height, sheet.width) > 1 and cells >= set(map(folded, expected))


class Sheet(CellTable):
    separator = ","

    def __init__(
        self, file: File, options: FileOptions, expected: Collection[object], notes: Notes
    ) -> None:
        from python_calamine import CalamineWorkbook

        file.check_memory(BYTES_PER_FILE_BYTE * file.path.stat().st_size)
        with file.open() as stream:
            book = CalamineWorkbook.from_filelike(stream)
        load = partial(book.get_sheet_by_name, load_merged_cells=False)
        names, name = book.sheet_names, options.sheet
        if isinstance(name, str):
            name = next((each for each in names if folded(each) == folded(name)), name)
        check_option("sheet", name, [*names, *range(len(names)), None])
        if name is None and len(names) > 1:
            tables = (each for each in names if _holds_table(load(each), expected))
            name = next(tables, names[0])
            notes.append(Note(f"Sheet {name!r} was read, of {some(names)}; see sheet=.", "sheet"))
        name = name if isinstance(name, str) else names[name or 0]
        self.grid = load(name).to_python()
        self.rows_expected = len(self.grid)
        super().__init__(file, options, expected)

    def _row(self, at: int) -> Row:
        return Row([_text(cell).strip() for cell in self.grid[at]], at, at + 1)

    def _first_rows(self, start: int) -> list[Row]:
        return [self._row(at) for at in range(len(self.grid))[start : self.stop][:HEAD_ROWS]]

    def date_type(self, position: int) -> pa.DataType | None:
        """Of a column that holds nothing but formatted dates."""
        cells = (cell for row in self.grid[self.start :] for cell in row[position : position + 1])
        if (kinds := {type(cell) for cell in cells if cell != ""}) and kinds <= {date, datetime}:
            return pa.timestamp("us") if datetime in kinds else pa.date32()
        return None

    def lines(self) -> Iterator[str]:
        return (self.separator.join(map(_text, row)) for row in self.grid)

    def blocks(self, positions: Sequence[int], notes: Notes) -> Blocks:
        every = range(len(self.grid))[self.start : self.stop]
        rows = [at for at in every if any(str(cell).strip() for cell in self.grid[at])]
        notes += empty_rows_notes(rows[-1] + 1 - self.start - len(rows) if rows else 0)
        while rows and self._row(rows[-1]).is_footer(len(self.names)):
            notes.append(footer_note(str(self.grid[rows.pop()][0])))
        decimal = self.options.decimal or "."
        yield pa.table(
            {str(at): _column([self.grid[row][at] for row in rows], decimal) for at in positions}
        )
