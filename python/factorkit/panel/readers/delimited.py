"""Delimited text: charset-normalizer names the encoding, CleverCSV the separator; Arrow parses."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import BinaryIO, TextIO

import numpy as np
import pyarrow as pa
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from factorkit._checks import fits_in_memory
from factorkit._typing import Notes
from factorkit.errors import InputError
from factorkit.panel.readers.cells import HEAD_ROWS, Blocks, CellTable
from factorkit.panel.readers.headers import Row, empty_rows_notes, footer_note
from factorkit.panel.readers.source import SEPARATORS, File, FileOptions, refusing_damage

ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
ENCODING_CHUNK, ENCODING_CHUNKS = 1 << 16, 1 << 11  # a longer file is judged by its beginning
UNPACKED_BYTES, COUNTED_BYTES = 1 << 27, 1 << 24
BLOCK_CHARACTERS, HEAD_CHARACTERS, FOOTER_CHARACTERS = 1 << 21, 1 << 15, 1 << 12
CHARACTERS_PER_COLUMN = 1 << 12  # a block is at least this long, as each column has a fixed cost
LONGEST_LINE, LONGEST_CELL_LINES = 1 << 26, 100


def _encoding(stream: BinaryIO) -> str:
    from charset_normalizer import from_bytes

    chunks = iter(partial(stream.read, ENCODING_CHUNK), b"")
    raw = next(chunks, b"")
    raw += b"".join(chunk for chunk in islice(chunks, ENCODING_CHUNKS) if not chunk.isascii())
    if stream.read(1):
        raw = raw.rstrip(bytes(range(128, 256)))  # which may be half a character
    # A table is not prose, so it is only asked to decode: one character is read for its style.
    found = from_bytes(raw, 1, 1, threshold=100, cp_isolation=ENCODINGS, preemptive_behaviour=False)
    if (best := found.best()) is None:
        raise UnicodeError
    return best.encoding


def _separator(lines: list[str]) -> str:
    from clevercsv import Detector

    sample = "\n".join(line[:120].rstrip("\n") for line in lines[:: len(lines) // 16 + 1])
    dialect = Detector().detect(sample, list(SEPARATORS))
    return (dialect and dialect.delimiter) or ""


def _rows(lines: Iterable[str], separator: str, start: int, strict: bool = False) -> Iterator[Row]:
    reader, done = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict), 0
    for cells in reader:
        yield Row(list(map(str.strip, cells)), start + done, start + (done := reader.line_num))


def _count(block: bytes, character: bytes) -> int:
    codes = np.frombuffer(block, np.uint8)
    return int(np.count_nonzero(codes == ord(character))) if character in block else 0


def _lines_expected(file: File, head: list[str]) -> float:
    """By samples from all over the file, since early rows are often the emptiest."""
    size = file.path.stat().st_size
    if file.unpack:
        return size / max(map(len, head), default=1)
    with file.open() as stream:
        starts = range(0, size, size // 16 + HEAD_CHARACTERS)
        sample = b"".join(stream.read(HEAD_CHARACTERS) for _ in map(stream.seek, starts))
    return size * max(sample.count(b"\n"), sample.count(b"\r")) / max(len(sample), 1)


class Delimited(CellTable):
    """A text file, read a block at a time so that only the wanted columns need fit in memory."""

    def __init__(self, file: File, options: FileOptions, expected: Collection[object]) -> None:
        self.file, self.stop, self.encoding = file, None, options.encoding
        self.lines_guessed = 0.0  # of an archive, from the share that its beginning takes
        if file.unpack:
            with self._refusing(), file.path.open("rb") as packed, file.unpack(packed) as stream:
                raw, used = stream.read(UNPACKED_BYTES), max(packed.tell(), 1)
            self.lines_guessed = _count(raw, b"\n") * file.path.stat().st_size / used
            if len(raw) < UNPACKED_BYTES:  # a short one is unpacked only once
                file = self.file = file._replace(unpack=lambda _: io.BytesIO(raw))
        with self._refusing(), file.open() as stream:
            self.encoding = options.encoding or _encoding(stream)
        head = self._first_lines(0)
        self.separator = options.sep or _separator(head)
        if not self.separator and "".join(head).strip():
            raise InputError(
                f"{file.path.name} has no columns separated by commas, semicolons, tabs or bars. "
                "Check that it holds a table, or pass sep=. Text in columns apart by spaces is "
                "not read: save it as CSV."
            )
        self.padded = any(line.startswith(" ") or f'{self.separator} "' in line for line in head)
        self.rows_expected = _lines_expected(file, head)
        super().__init__(file, options, expected)

    def _check_size(self, bytes_per_row: int) -> None:
        """An archive that may not fit has its lines counted: a guess is no ground for refusing."""
        super()._check_size(bytes_per_row)
        if fits_in_memory(bytes_per_row * self.lines_guessed):
            return
        lines = 0
        with self._refusing(), self.file.open() as stream:
            while block := stream.read(COUNTED_BYTES):
                lines += _count(block, b"\n")
                self.file.check_memory(bytes_per_row * lines)
        self.rows_expected = max(self.rows_expected, lines)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        with refusing_damage(self.file.path, "text"), suppress(UnicodeError):
            yield
            return
        raise InputError(
            f"{self.file.path.name} is not text in {self.encoding or 'a usual encoding'}. Pass "
            "encoding=, or give the file the ending of its format, such as .parquet or .xlsx."
        )

    @contextmanager
    def _text(self, start: int) -> Iterator[TextIO]:
        with self._refusing(), self.file.open() as stream:
            text = io.TextIOWrapper(stream, self.encoding)
            next(islice(text, start, start), None)
            yield io.StringIO("".join(islice(text, self.stop - start))) if self.stop else text

    def _first_lines(self, start: int) -> list[str]:
        """Fewer of them where they are long, but at least a few of that length."""
        lines: list[str] = []
        with self._text(start) as text:
            while len(lines) < HEAD_ROWS and (line := text.readline(LONGEST_LINE)):
                if "\0" in line or len(line) == LONGEST_LINE:
                    raise UnicodeError
                lines.append(line.removeprefix("\ufeff"))
                if sum(map(len, lines)) > max(HEAD_CHARACTERS, 8 * len(line)):
                    break
        return lines

    def _first_rows(self, start: int) -> list[Row]:
        rows: list[Row] = []
        with suppress(csv.Error):  # it is reported, with its line, when the data is read
            rows.extend(_rows(self._first_lines(start), self.separator or ",", start))
        return rows

    def lines(self) -> Iterator[str]:
        with self._text(0) as text:
            yield from text

    def _without_footer(self, block: str, notes: Notes) -> str:
        lines = block.rstrip("\x1a").split("\n")
        while lines and len(line := lines[-1]) < FOOTER_CHARACTERS and line.count('"') % 2 == 0:
            if line.strip(f' "\x1a{self.separator}'):
                if not next(_rows([line], self.separator, 0)).is_footer(len(self.names)):
                    break
                notes.append(footer_note(line))
            lines.pop()
        return "\n".join(lines) + "\n"

    def _body(self, notes: Notes) -> Iterator[tuple[bytes, int, range]]:
        """Blocks of whole rows in UTF-8, each with its count of quotes and its lines."""
        size = max(BLOCK_CHARACTERS, CHARACTERS_PER_COLUMN * len(self.names))
        with self._text(self.start) as text:
            above, ahead = self.start, text.read(FOOTER_CHARACTERS)
            while ahead:
                block = "".join([ahead, text.read(size), text.readline(LONGEST_LINE)]).encode()
                # After an odd number of quotes a cell is still open, unless one is a stray.
                quotes = _count(block, b'"')
                for line in islice(text, LONGEST_CELL_LINES * (quotes % 2)):
                    block += line.encode()
                    if line.count('"') % 2:
                        break
                if len(ahead := text.read(FOOTER_CHARACTERS)) < FOOTER_CHARACTERS:
                    block, ahead = self._without_footer(block.decode() + ahead, notes).encode(), ""
                    quotes = _count(block, b'"')
                if b"\0" in block:
                    raise UnicodeError
                yield block, quotes, range(above, above := above + _count(block, b"\n"))

    def _refuse_broken_row(self, block: bytes, line: int, unparsed: bool) -> None:
        lines, width, sep = block.decode().split("\n"), len(self.names), self.separator
        above, fault = line, "a misplaced quote"
        unpadded = (re.sub(rf'" +(?=[{sep}]|$)', '"', each) for each in lines)
        with suppress(csv.Error):
            for row in _rows(unpadded, sep, above, strict=True):
                if row.filled and len(row.cells) != width:
                    fault = f"{len(row.cells)} fields, where the header has {width}"
                    break
                line = row.stop
            else:
                if not unparsed:
                    return
                line = above
        raise InputError(
            f"In {self.file.path.name}, line {line + 1} has {fault}: {lines[line - above][:80]!r}. "
            f"The file may be cut short, a cell may lack its {sep!r}, or one that holds it may "
            "lack quotes. Correct the line; if that is not the separator, pass sep=.",
            kind="broken-row",
        )

    def _read_block(
        self, parse: Callable, block: bytes, quotes: int, lines: range
    ) -> tuple[pa.Table, int]:
        """Its columns, and how many empty rows it had."""
        table, empty, sep = parse(block), 0, self.separator
        if table is None or self.padded or all(column.null_count for column in table.columns):
            tidy = re.sub(rf'([{sep}\n]) +"'.encode(), rb'\1"', block) if quotes else block
            tidy, empty = re.subn(rf'\n(?:[ {sep}]|"")+(?=\n)'.encode(), b"", b"\n" + tidy)
            table = table if tidy[1:] == block else parse(tidy)
        # Arrow lets a quote that is never closed swallow the rows after it.
        if table is None or (quotes and (quotes % 2 or len(table) + empty != len(lines))):
            self._refuse_broken_row(block, lines.start, table is None)
        return table, empty

    def blocks(self, positions: Sequence[int], notes: Notes) -> Blocks:
        names, wanted = list(map(str, range(len(self.names)))), list(map(str, positions))
        reading = ReadOptions(use_threads=False, block_size=1 << 30, column_names=names)
        parsing = ParseOptions(delimiter=self.separator, newlines_in_values=True)
        as_text = ConvertOptions(check_utf8=False, null_values=[""], strings_can_be_null=True)
        as_text.include_columns, as_text.column_types = wanted, dict.fromkeys(wanted, pa.string())

        def parse(block: bytes) -> pa.Table | None:
            with suppress(pa.ArrowInvalid):
                return read_csv(pa.BufferReader(block), reading, parsing, as_text)
            return None

        count, empty_rows = self.file.path.stat().st_size // BLOCK_CHARACTERS + 1, 0
        tasks = ((parse, *block) for block in self._body(notes))
        for table, empty in self.scheduler.map(
            self._read_block, tasks, count=count, seconds_each=0.02, label="Reading"
        ):
            empty_rows += empty
            yield table
        notes += empty_rows_notes(empty_rows)
