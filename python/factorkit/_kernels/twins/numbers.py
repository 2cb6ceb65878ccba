"""Twin of the kernel that reads numbers from text."""

import numpy as np

from factorkit._kernels.twins.jit import jit
from factorkit._typing import Floats, Ints

__all__ = ["read_numbers"]

NUMBER, POINT, COMMA, CLEAR, CODE, HARD, WORD = 1, 2, 4, 8, 16, 32, 64
POWERS = np.array([float(10**places) for places in range(23)])
EXACT_DIGITS = 15


@jit
def take_digits(text: Ints, start: int, end: int, number: float) -> tuple[int, float]:
    """How many digits begin at `start`, and the number with them appended."""
    at = start
    while at < end and ord("0") <= text[at] <= ord("9"):
        number = 10 * number + (text[at] - ord("0"))
        at += 1
    return at - start, number


@jit
def take_sign(text: Ints, at: int, end: int) -> tuple[int, float]:
    """Where the digits begin, and 1 or -1."""
    if at < end and text[at] in (ord("-"), ord("+")):
        return at + 1, -1.0 if text[at] == ord("-") else 1.0
    return at, 1.0


@jit
def read_number(text: Ints, at: int, end: int) -> tuple[float, int]:
    while at < end and text[at] in (ord(" "), ord("\t")):
        at += 1
    if at == end:
        return np.nan, 0
    while text[end - 1] in (ord(" "), ord("\t")):
        end -= 1

    first, side = take_sign(text, at, end)
    whole, digits = take_digits(text, first, end, 0.0)
    at, sign = first + whole, 0
    if at < end and text[at] in (ord("."), ord(",")):
        at, sign = at + 1, POINT if text[at] == ord(".") else COMMA
    decimals, digits = take_digits(text, at, end, digits)
    at, places = at + decimals, float(decimals)
    if whole + decimals == 0:
        return np.nan, WORD

    has_exponent = at < end
    if has_exponent:
        start, direction = take_sign(text, at + 1, end)
        length, exponent = take_digits(text, start, end, 0.0)
        if text[at] not in (ord("e"), ord("E")) or length == 0 or start + length < end:
            return np.nan, WORD
        places -= direction * exponent

    zero_led, spelling = text[first] == ord("0"), NUMBER | sign
    if sign and (decimals != 3 or whole == 0 or whole > 3 or zero_led or has_exponent):
        spelling |= CLEAR
    if not sign and ((zero_led and digits > 0) or whole > EXACT_DIGITS or has_exponent):
        spelling |= CODE
    if digits >= POWERS[EXACT_DIGITS] or not 0 <= places < POWERS.size:
        return np.nan, spelling | HARD
    return side * digits / POWERS[int(places)], spelling


@jit
def read_numbers(
    characters: Ints, offsets: Ints, present: Ints, values: Floats, spellings: Ints
) -> None:
    for i in range(values.size):
        stop = offsets[i + (present[i >> 3] >> (i & 7) & 1)]
        values[i], spellings[i] = read_number(characters, offsets[i], stop)
