"""Opening a file of any format. Parquet, Stata and SAS go to their libraries."""

import ast
import io
import re
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from factorkit._kernels import spans
from factorkit._kernels.interrupt import run_stoppable
from factorkit._typing import Notes
from factorkit.errors import InputError, Note
from factorkit.panel.arrow import arrow_to_pandas, record_in
from factorkit.panel.readers.cells import HEAD_ROWS, trimmed
from factorkit.panel.readers.delimited import Delimited
from factorkit.panel.readers.sheets import Sheet
from factorkit.panel.readers.source import File, FileOptions, OpenTable, refusing_damage

# Each shows a count of days from 1960; pyreadstat knows only some of them, at some widths.
SAS_DATE_FORMAT = re.compile(
    r"(DATE|(DDMMYY|MMDDYY|YYMMDD|YYMM|MMYY|YYQR?)[BCDNPS]?|MONYY|YYMON|MONNAME|WORDDAT[EX]"
    r"|WEEKDAT[EX]|[BE]8601DA|JULIAN|MINGUO|NENGO)\d*\.?",
    re.IGNORECASE,
)
STATA_PERIOD = re.compile(r"%-?t([yqh])")
CELLS_AT_ONCE, CELLS_PER_BLOCK = 1 << 24, 1 << 22


def _tidied(column: pd.Series, is_key: bool) -> pd.Series:
    """A column as the equivalent CSV would give it."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        plain = column.cat.categories.array.take(column.cat.codes.to_numpy(), allow_fill=True)
        column = pd.Series(plain, copy=False)
    if column.dtype.kind == "O" and pd.api.types.infer_dtype(column) in ("string", "bytes"):
        with suppress(pa.ArrowInvalid):  # bytes that are no text stay bytes
            return trimmed(pa.array(column, from_pandas=True).cast(pa.large_string())).to_pandas()
    if is_key and column.dtype.kind == "f":  # SAS has no integers
        values = column.to_numpy(np.float64, na_value=np.nan)
        if (np.abs(values) < 2**53).all() and (values == np.floor(values)).all():
            return column.astype(np.int64)
    return column


def _name(stored: str) -> Hashable:
    """pandas stores a name of several levels as the text of a tuple."""
    if stored.startswith("('"):
        with suppress(ValueError, SyntaxError, TypeError):
            levels = tuple(map(str, ast.literal_eval(stored)))
            return levels if any(levels[1:]) else levels[0]
    return stored.strip()


class Typed:
    """A file that states the type of each column."""

    def __init__(
        self, file: File, stored: list[str], load: Callable[[list[str]], pd.DataFrame]
    ) -> None:
        self.file, self.stored, self._load = file, stored, load
        self.names = [_name(name) for name in stored]

    def _frames(self, wanted: list[str]) -> Iterator[pd.DataFrame]:
        size = self.file.path.stat().st_size
        self.file.check_memory(size * (1 + 2 * len(wanted) / len(self.stored)))
        yield self._stoppably(wanted, 1e-8 * size)

    def _stoppably(self, names: list[str], seconds: float) -> pd.DataFrame:
        return run_stoppable(lambda _: self._load(names), seconds)

    def first_cells(self, position: int) -> list[Any]:
        return self.read([position], [position], [])[position][:HEAD_ROWS].dropna().tolist()

    def blocks(self, positions: Sequence[int], notes: Notes) -> Iterator[pa.Table]:
        wanted = [self.stored[at] for at in positions]
        with refusing_damage(self.file.path, self.file.format):
            table = pa.Table.from_pandas(next(self._frames(wanted))[wanted], preserve_index=False)
        yield table

    def read(self, positions: Sequence[int], keys: Collection[int], notes: Notes) -> pd.DataFrame:
        places, columns = {self.stored[at]: at for at in positions}, {}
        with refusing_damage(self.file.path, self.file.format):
            for frame in self._frames(list(places)):
                for name, column in frame.items():
                    at = places[name]
                    columns[at] = _tidied(column, at in keys)
        frame = pd.DataFrame({at: columns[at] for at in positions}, copy=False)
        if frame.empty:
            raise InputError(f"{self.file.path.name} has no rows. Check the export.")
        return frame


def _seekable(file: File) -> Callable[[], Any]:
    if file.unpack is None:
        return lambda: str(file.path)
    with file.open() as stream:
        content = stream.read()
    return lambda: io.BytesIO(content)


class Parquet(Typed):
    def __init__(self, file: File, options: FileOptions) -> None:
        from pyarrow import fs, parquet

        source = _seekable(file)()
        self.dataset = parquet.ParquetDataset(source, None if file.unpack else fs.LocalFileSystem())
        self.schema, self.threaded = self.dataset.schema, options.threads != 1
        index = (self.schema.pandas_metadata or {}).get("index_columns", [])
        self.dated_index = [
            field.name
            for field in self.schema
            if field.name in index
            and (pa.types.is_temporal(field.type) or "period" in str(field.type))
        ]
        # pandas stores an index that has no name, which is of interest only if it holds dates.
        stored = [
            field.name
            for field in self.schema
            if not (field.name.startswith("__index_level_") and field.type == pa.int64())
        ]
        super().__init__(file, stored, self._columns)

    def _columns(self, names: list[str]) -> pd.DataFrame:
        table = self.dataset.read(names, use_threads=self.threaded)
        return arrow_to_pandas(table.replace_schema_metadata())

    def _frames(self, wanted: list[str]) -> Iterator[pd.DataFrame]:
        """A few columns at a time, since those with gaps are held twice on their way to pandas."""
        rows = sum(part.metadata.num_rows for part in self.dataset.fragments)
        singles = sum(self.schema.field(name).type == pa.float32() for name in wanted)
        size = rows * (8 * len(wanted) - 4 * singles)
        self.file.check_memory(size + min(size, 16 * CELLS_AT_ONCE))
        for start, stop in spans(len(wanted), CELLS_AT_ONCE // (rows + 1) + 1):
            yield self._stoppably(wanted[start:stop], 3e-9 * size)
        pa.default_memory_pool().release_unused()

    def blocks(self, positions: Sequence[int], notes: Notes) -> Iterator[pa.Table]:
        """With whatever pandas stored beside the columns. Arrow's scanner would read far ahead."""
        from pyarrow import dataset, parquet

        hidden = [name for name in self.schema.names if name not in self.stored]
        fields = [
            self.schema.field(name) for name in (*(self.stored[at] for at in positions), *hidden)
        ]
        schema = pa.schema(fields, self.schema.metadata)
        with refusing_damage(self.file.path, self.file.format):
            for part in self.dataset.fragments:
                folder_keys = dataset.get_partition_keys(part.partition_expression)
                stored = parquet.ParquetFile(part.open(), buffer_size=1 << 16, pre_buffer=False)
                for batch in stored.iter_batches(
                    CELLS_PER_BLOCK // len(fields) + 1, use_threads=False
                ):
                    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
                    for field in (field for field in fields if field.name not in columns):
                        value = pa.scalar(folder_keys.get(field.name), field.type)
                        columns[field.name] = pa.repeat(value, len(batch))
                    yield pa.table(columns, schema)


def _stata(file: File, options: FileOptions) -> Typed:
    import pyreadstat

    source = _seekable(file)
    styles = pyreadstat.read_dta(source(), metadataonly=True, encoding="latin1")[1]
    with pd.read_stata(source(), iterator=True) as reader:
        stored = list(reader.variable_labels())
    periods = map(STATA_PERIOD.match, map(str, styles.original_variable_types.values()))
    units = {name: found[1] for name, found in zip(stored, periods, strict=True) if found}

    def load(names: list[str]) -> pd.DataFrame:
        frame = pd.read_stata(source(), columns=names, convert_categoricals=False)
        # pandas gives such a period its first day, on which nothing of it is known yet.
        for name in units.keys() & names:
            days = frame[name].astype("datetime64[s]")
            half_year = units[name] == "h"
            frame[name] = (
                days + pd.offsets.MonthEnd(6)
                if half_year
                else days.dt.to_period(units[name].upper())
            )
        return frame

    return Typed(file, stored, load)


def _sas(file: File, options: FileOptions) -> Typed:
    import pyreadstat

    source = _seekable(file)
    read: Any = pyreadstat.read_sas7bdat if file.format == "SAS" else pyreadstat.read_xport

    about = read(source(), metadataonly=True, encoding=options.encoding)[1]
    styles = set(map(str, about.original_variable_types.values()))
    settings = {
        "encoding": options.encoding,
        "dates_as_pandas_datetime": True,
        "extra_date_formats": list(filter(SAS_DATE_FORMAT.fullmatch, styles)),
    }
    return Typed(
        file, about.column_names, lambda names: read(source(), usecols=names, **settings)[0]
    )


OPENERS: dict[str, Callable[[File, FileOptions], Typed]] = {
    "Parquet": Parquet,
    "Stata": _stata,
    "SAS": _sas,
    "SAS transport": _sas,
}


def open_table(
    file: File, options: FileOptions, expected: Collection[object], notes: Notes
) -> OpenTable:
    """`expected` are names in the header, which tell it from a title."""
    if options.sheet is not None and file.format != "Excel":
        raise InputError(f"{file.path.name} is not an Excel file. Leave sheet= out.")
    if file.format == "text":
        return Delimited(file, options, expected)
    with refusing_damage(file.path, file.format):
        if file.format == "Excel":
            return Sheet(file, options, expected, notes)
        return OPENERS[file.format](file, options)


def record_path(path: Path) -> Path:
    """Where the record of a CSV file's fills and leads is kept, for which CSV has no place."""
    return path.with_name(f"{path.name}.record.json")


def stored_record(source: OpenTable, notes: Notes) -> str | None:
    """The record that was written with the file."""
    path = source.file.path
    with refusing_damage(path, "a table with its record of fills"):
        if isinstance(source, Parquet):
            return record_in(source.schema)
        # Compressing filled.csv leaves its record under the old name.
        for beside in (record_path(path), record_path(path.with_suffix(""))):
            if beside.is_file():
                text = (
                    f"{beside.name} says which columns were filled or lead. Keep it with the file."
                )
                notes.append(Note(text, "record-file"))
                return beside.read_text(encoding="utf-8")
    return None
