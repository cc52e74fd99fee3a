"""Scanning the bytes of a text that ends in white space."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    ONE,
    Doubles,
    Doubles2,
    Flags,
    Ints,
    Longs,
    array,
    double,
    kernel,
)
from meshdp.io._text import scanning as _scan

Bytes: Any = array(wp.uint8)
LINE_FEED, SPACE, PLUS, MINUS, POINT, DIGIT_0, D, E = (wp.constant(ord(c)) for c in "\n +-.0de")
LOWER_CASE, MOST_EXPONENT = wp.constant(32), wp.constant(_scan.MOST_EXPONENT)
SPLITTER, DOUBT = double(2**27 + 1), double(2.0**-95)


@kernel
def find_tokens(start: int, data: Bytes, edges: Ints, line_ends: Ints, totals: Ints) -> None:
    """Where each token starts and ends, and how many edges come before each line's end."""
    n_edges, n_lines, was_inside = int(0), int(0), int(0)
    for at in range(data.shape[0]):
        byte = int(data[at])
        is_inside = int(byte > SPACE)
        edges[n_edges] = at
        n_edges += is_inside ^ was_inside
        was_inside = is_inside
        line_ends[n_lines] = n_edges
        n_lines += int(byte == LINE_FEED)
    totals[0] = n_edges
    totals[1] = n_lines


@kernel
def find_words(start: int, data: Bytes, places: Ints, words: Longs, kinds: Bytes) -> None:
    """`words` holds up to 8 lower-case characters each. A token that is none of them gets 255."""
    i = start + wp.tid()
    packed, n = wp.int64(0), int(0)
    while n < 8 and int(data[places[i] + n]) > SPACE:
        packed |= wp.int64(int(data[places[i] + n]) | LOWER_CASE) << wp.int64(8 * n)
        n += 1
    kind = int(0)
    while kind < words.shape[0] and words[kind] != packed:
        kind += 1
    kinds[i] = wp.uint8(wp.where(kind < words.shape[0], kind, 255))


@wp.func
def after_sign(data: Bytes, at: int) -> int:
    return at + (int(int(data[at]) == PLUS) | int(int(data[at]) == MINUS))


@wp.func
def digits(data: Bytes, first: int, before: wp.uint64):  # type: ignore[no-untyped-def]
    """Append a run of digits to a number. Also gives the run's end."""
    at, value = int(first), wp.uint64(before)
    while wp.uint32(int(data[at]) - DIGIT_0) < wp.uint32(10):
        value = value * wp.uint64(10) + wp.uint64(int(data[at]) - DIGIT_0)
        at += 1
    return value, at


@wp.func
def is_end(data: Bytes, at: int, until: int) -> bool:
    return int(data[at]) <= SPACE or int(data[at]) == until


@kernel
def read_integers(
    start: int, data: Bytes, places: Ints, until: int, values: Longs, is_read: Flags
) -> None:
    i = start + wp.tid()
    first = after_sign(data, places[i])
    value, at = digits(data, first, wp.uint64(0))
    values[i] = wp.where(int(data[places[i]]) == MINUS, -wp.int64(value), wp.int64(value))
    is_read[i] = at > first and at - first <= 18 and is_end(data, at, until)


@wp.func
def upper_half(x: wp.float64) -> wp.float64:
    return x * SPLITTER - (x * SPLITTER - x)


@wp.func
def product_error(a: wp.float64, b: wp.float64) -> wp.float64:
    """What rounding takes from `a * b`, exactly, by Dekker's method."""
    a1, b1 = upper_half(a), upper_half(b)
    return ((a1 * b1 - a * b) + a1 * (b - b1) + (a - a1) * b1) + (a - a1) * (b - b1)


@kernel
def read_floats(
    start: int,
    data: Bytes,
    places: Ints,
    until: int,
    powers: Doubles2,
    values: Doubles,
    is_read: Flags,
) -> None:
    """Scale the digits in twice the precision, and see whether that settles the rounding."""
    i = start + wp.tid()
    first = after_sign(data, places[i])
    whole, point = digits(data, first, wp.uint64(0))
    has_point = int(int(data[point]) == POINT)
    mantissa, last = digits(data, point + has_point, whole)
    leading = int(first)
    while int(data[leading]) == DIGIT_0 or (leading == point and has_point == 1):
        leading += 1
    n_figures = last - leading - has_point * int(leading < point)
    is_plain = bool(last - first > has_point and n_figures <= 19)
    exponent, end = int(point + has_point - last), int(last)
    if int(data[last]) | LOWER_CASE == E or int(data[last]) | LOWER_CASE == D:
        begin = after_sign(data, last + 1)
        size, stop = digits(data, begin, wp.uint64(0))
        is_plain = is_plain and stop > begin and stop - begin <= 4
        exponent += wp.where(int(data[last + 1]) == MINUS, -1, 1) * int(size & wp.uint64(0xFFFF))
        end = stop
    row = wp.clamp(exponent, -MOST_EXPONENT, MOST_EXPONENT) + MOST_EXPONENT
    low_bits = mantissa & wp.uint64(0x7FF)
    upper, lower = wp.float64(mantissa - low_bits), wp.float64(low_bits)
    rounded = upper + lower
    product = rounded * powers[row, 0]
    rest = rounded * powers[row, 1] + (lower - (rounded - upper)) * powers[row, 0]
    rest += product_error(rounded, powers[row, 0])
    value = product + (rest - DOUBT * product)
    is_sure = value == product + (rest + DOUBT * product) and wp.abs(exponent) <= MOST_EXPONENT
    values[i] = value * wp.where(int(data[places[i]]) == MINUS, -ONE, ONE)  # Warp's -0.0 is 0
    is_read[i] = is_plain and is_sure and is_end(data, end, until)
