"""Text to numbers, for files and frames alike."""

import string
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from factorkit._kernels import kernels
from factorkit._typing import Bools, Floats, Ints

Texts: TypeAlias = pa.Array | pa.ChunkedArray

SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#num!", "#value!")
BLANKS = ("", "na", "n/a", "nan", "null", "none", "<na>", *SPREADSHEET_ERRORS)
# CRSP's letters, and the dots of SAS and Stata.
MARKS = (".", *(dot + letter for dot in ("", ".") for letter in string.ascii_lowercase + "_"))
INFINITIES = tuple(sign + word for sign in ("", "+", "-") for word in ("inf", "infinity"))

# How a cell is spelled, as the kernel flags it. An empty one has no flag.
NUMBER = 1
POINT, COMMA = 2, 4  # its decimal sign
CLEAR = 8  # which cannot be a separator of thousands, as it could in 1.234
CODE = 16  # no decimal sign, and perhaps no quantity: 007, 12345E10, or 16 digits
HARD = 32  # left to Arrow to round
WORD = 64  # no number in digits


class Numbers(NamedTuple):
    """What each cell says."""

    values: Floats  # NaN where it is no number
    spellings: Ints
    marked: Bools  # a letter or a dot
    other: Bools  # neither a number nor any kind of gap


def matching(texts: Texts, pattern: str) -> Bools:
    """Which strings match as a whole; a null does not."""
    found = pc.match_substring_regex(texts, f"^(?:{pattern})$").fill_null(False)
    return found.to_numpy(zero_copy_only=False)


def among(texts: Texts, words: tuple[str, ...]) -> Bools:
    return pc.is_in(texts, pa.array(words, texts.type)).to_numpy(zero_copy_only=False)


def read_numbers(*chunks: pa.Array) -> Numbers:
    """Bare numbers with either decimal sign, rounded correctly."""
    texts = pa.concat_arrays(chunks).cast(pa.string())
    present, offsets, characters = texts.buffers()
    values, spellings = np.empty(len(texts)), np.empty(len(texts), np.uint8)
    kernels.read_numbers(
        np.frombuffer(characters, np.uint8),
        np.frombuffer(offsets, np.int32),
        np.frombuffer(present or b"\xff" * (len(texts) // 8 + 1), np.uint8),
        values,
        spellings,
    )
    marked, other = np.zeros((2, len(texts)), bool)
    found = np.bitwise_or.reduce(spellings)
    if found & HARD:
        hard = np.flatnonzero((spellings & HARD) > 0)
        cells = pc.ascii_trim_whitespace(texts.take(hard))
        cells = pc.replace_substring(cells, ",", ".") if found & COMMA else cells
        values[hard] = cells.cast(pa.float64())
    if found & WORD:
        places = np.flatnonzero(spellings == WORD)
        encoded = texts.take(places).dictionary_encode()
        words = pc.ascii_lower(pc.ascii_trim_whitespace(encoded.dictionary))
        codes = encoded.indices.to_numpy()
        marked[places] = among(words, MARKS)[codes]
        other[places] = ~among(words, (*BLANKS, *MARKS, *INFINITIES))[codes]
        for code in np.flatnonzero(among(words, INFINITIES)):
            infinite = places[codes == code]
            values[infinite], spellings[infinite] = float(words[code].as_py()), NUMBER | CODE
    return Numbers(values, spellings, marked, other)
