"""A local file, unpacked, and what every format offers once it is open."""

import bz2
import gzip
import lzma
import os
import zipfile
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from factorkit._checks import check_memory, check_number, check_option, some
from factorkit._typing import Notes
from factorkit.errors import InputError

FilePath = str | os.PathLike[str]

SEPARATORS = ("\t", ";", "|", ",")
DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
FORMATS = {
    **dict.fromkeys((".csv", ".tsv"), "text"),
    **dict.fromkeys((".parquet", ".pq"), "Parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "Excel"),
    **dict.fromkeys((".xpt", ".xport"), "SAS transport"),
    ".sas7bdat": "SAS",
    ".dta": "Stata",
}


@dataclass(frozen=True)
class FileOptions:
    decimal: str | None = None
    sep: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    threads: int | None = None
    alike: bool = False  # the columns hold one quantity, so each one's decimal sign speaks for all
    missing_values: Any = ()  # one number or several; kept as a tuple

    def __post_init__(self) -> None:
        given = np.atleast_1d(self.missing_values).tolist()
        codes = tuple(check_number("missing_values", code) for code in given)
        object.__setattr__(self, "missing_values", codes)
        check_option("decimal", self.decimal, (None, ".", ","))
        check_option("sep", self.sep, (None, *SEPARATORS))
        try:
            "".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f"encoding={self.encoding!r} is not known. Name one such as 'utf-8' or 'gbk'."
            ) from None


class OpenTable(Protocol):
    """An open table, of which only the header has been read."""

    @property
    def file(self) -> "File": ...

    @property
    def names(self) -> list[Hashable]: ...

    def first_cells(self, position: int) -> list[Any]:
        """Those of a column that are not empty, from its first few rows."""

    def blocks(self, positions: Sequence[int], notes: Notes) -> Iterator[pa.Table]:
        """These columns as the file has them, some rows at a time."""

    def read(self, positions: Sequence[int], keys: Collection[int], notes: Notes) -> pd.DataFrame:
        """These columns, labelled by position. `keys` identify rows, so are never quantities."""


class File(NamedTuple):
    path: Path
    format: str
    unpack: Callable[[Any], Any] | None  # opens the bytes inside an archive, by path or stream

    def open(self) -> Any:
        return self.unpack(self.path) if self.unpack else self.path.open("rb")

    def check_memory(self, size: float) -> None:
        check_memory(size, f"Reading {self.path.name}", "Pick some of its columns with columns=.")


@contextmanager
def refusing_damage(path: Path, format: str) -> Iterator[None]:
    """Each library has its own exceptions for a damaged file, with no common base."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{path.name} cannot be read as {format}: {str(error).partition(chr(10))[0]}. Check "
            "that the file is whole, and that its name ends as its format does."
        ) from error


def _format(name: str) -> str:
    return FORMATS.get(PurePath(name).suffix.lower(), "text")


def _zip_member(path: Path) -> str:
    with refusing_damage(path, "a zip archive"), zipfile.ZipFile(path) as archive:
        files = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
    files = [name for name in files if not PurePath(name).name.startswith(".")]
    tables = [name for name in files if PurePath(name).suffix.lower() in FORMATS] or files
    if len(tables) != 1:
        raise InputError(
            f"{path.name} should hold one table but holds {some(tables) or 'none'}. Unpack it and "
            "name the file to read."
        )
    return tables[0]


@contextmanager
def _open_member(member: str, source: Any) -> Iterator[Any]:
    with zipfile.ZipFile(source) as archive, archive.open(member) as stream:
        yield stream


def find_file(given: FilePath) -> File:
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            f"Expected the path of a file, not a {type(given).__name__}. For a table that is "
            "already in memory, call fk.Panel."
        )
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if os.path.isdir(path) and any(path.rglob("*.parquet")):
        return File(path, "Parquet", None)
    if not os.path.isfile(path):
        remedy = "Download it first: only local files are read" if "://" in str(given) else None
        raise InputError(f"There is no file {os.fspath(given)!r}. {remedy or 'Check the path'}.")
    suffix = path.suffix.lower()
    if suffix == ".zip":
        member = _zip_member(path)
        return File(path, _format(member), partial(_open_member, member))
    if suffix in DECOMPRESSORS:
        return File(path, _format(path.stem), DECOMPRESSORS[suffix])
    return File(path, _format(path.name), None)
