"""Numbers and labels as text: reading them, and spelling the categories that a number implies."""

import math
from itertools import pairwise

import numpy as np

from clickodds.kernels import U64, Array, Span, helper, inline, signed
from clickodds.kernels.intrinsics import bits_of, lowest_bit, word

PLUS, MINUS, DOT, ZERO, LOWER_E = b"+-.0e"
MAX_MAGNITUDE = 1e30
MIN_MAGNITUDE = 1 / 1e30  # As `1e-30` is read. The rule auto takes anything smaller for zero.
EXACT = 2.0**53  # Every whole number below this has its own float.
POWERS = np.array([float(f"1e{power}") for power in range(309)])
FIRST_BYTES = np.array([2 ** (8 * size) - 1 for size in range(9)], np.uint64)
LOWER_CASE = np.uint64(0x2020202020202020)
ZEROS = np.uint64(0x3030303030303030)
TOP_BITS = np.uint64(0x8080808080808080)
TEN_TO_TOP = np.uint64(0x7676767676767676)  # Added to a byte, it sets the top bit from ten up.
TRUE, FALSE, YES, NO = (
    np.uint64(int.from_bytes(text, "little")) for text in (b"true", b"false", b"yes", b"no")
)

# The names of the half-octave ranges, 32 bytes apart, each led by its length.
HALF_OCTAVES = 200
RANGE_STRIDE = 32


def _range_names() -> Array:
    edges = [2 ** (step / 2) for step in range(-HALF_OCTAVES, HALF_OCTAVES + 1)]
    texts = [f"{edge:.0f}" if 1000 <= edge < 1e7 else f"{edge:.3g}" for edge in edges]
    names = bytearray()
    for low, high in pairwise(texts):
        for name in (f"{low}..{high}", f"-{high}..-{low}"):
            names += (bytes([len(name)]) + name.encode()).ljust(RANGE_STRIDE)
    return np.frombuffer(names + bytes(RANGE_STRIDE), np.uint8)


RANGE_NAMES = _range_names()


@inline
def range_name(number: float) -> Span:
    """Where the name of a number's range starts in RANGE_NAMES, and its size."""
    square = signed(bits_of(number * number) >> np.uint64(52))  # Its exponent is floor(2 * log2).
    step = square - 1023 + HALF_OCTAVES
    at = (2 * step + (number < 0)) * RANGE_STRIDE
    return at + 1, signed(RANGE_NAMES[np.uint64(at)])


@inline
def is_digit(character: int) -> bool:
    return ZERO <= character <= ZERO + 9


@inline
def could_be_number(text: Array, at: int, size: int) -> bool:
    """Rule out most words and hex identifiers without a branch: they have a letter other than e."""
    start = word(text, at) & FIRST_BYTES[np.uint64(min(size, 8))]
    letters = (start >> np.uint64(6)) & np.uint64(0x0101010101010101)
    return bool((start ^ np.uint64(0x4545454545454545)) & (letters * np.uint64(0xDF)) == 0)


@inline
def _decimal(text: Array, at: int, stop: int) -> tuple[bool, int, int]:
    """Read an unsigned decimal as (valid, first 18 digits, power of ten)."""
    mantissa = power = digits = dropped = 0
    fraction = False
    while at < stop:
        character = text[np.uint64(at)]
        if is_digit(character):
            digits += 1
            if mantissa < 10**17:
                mantissa = mantissa * 10 + (character - ZERO)
            else:
                dropped += 1
            power -= fraction
        elif character == DOT and not fraction:
            fraction = True
        else:
            break
        at += 1
    if at + 1 < stop and text[at] | 0x20 == LOWER_E:
        sign = -1 if text[at + 1] == MINUS else 1
        at += 2 if at + 2 < stop and (sign < 0 or text[at + 1] == PLUS) else 1
        exponent = 0
        while at < stop and is_digit(text[at]):
            exponent = min(exponent * 10 + (text[at] - ZERO), 10**9)
            at += 1
        power += sign * exponent
    return digits > 0 and at == stop, mantissa, power + dropped


@inline
def _after_sign(text: Array, at: int) -> int:
    return at + int((text[np.uint64(at)] == MINUS) | (text[np.uint64(at)] == PLUS))


@inline
def _parse_short(text: Array, at: int, size: int) -> float:
    """Up to eight digits with at most one dot, all at once; NaN for anything else."""
    digits = (word(text, at) ^ ZEROS) & FIRST_BYTES[np.uint64(size)]
    others = (digits | (digits + TEN_TO_TOP)) & TOP_BITS
    dot, decimals = lowest_bit(others) >> 3, 0
    if others:
        if others & (others - np.uint64(1)) or text[np.uint64(at + dot)] != DOT or size == 1:
            return math.nan
        before = FIRST_BYTES[np.uint64(dot)]
        digits = (digits & before) | ((digits >> np.uint64(8)) & ~before)
        size, decimals = size - 1, size - 1 - dot
    digits <<= np.uint64(64 - 8 * size)
    digits = (digits * np.uint64(10 << 8 | 1)) >> np.uint64(8) & np.uint64(0x00FF00FF00FF00FF)
    digits = (digits * np.uint64(100 << 16 | 1)) >> np.uint64(16) & np.uint64(0x0000FFFF0000FFFF)
    digits = (digits * np.uint64(10000 << 32 | 1)) >> np.uint64(32)
    return float(signed(digits) / POWERS[np.uint64(decimals)] if decimals else signed(digits))


@inline
def parse_number(text: Array, at: int, stop: int) -> float:
    """The value of a decimal, or NaN. Past 15 digits or 1e+-22 it may be a float or two off."""
    number = _parse_short(text, at, stop - at) if 0 < stop - at <= 8 else math.nan
    return _parse_any(text, at, stop) if math.isnan(number) else number


@helper
def _parse_any(text: Array, at: int, stop: int) -> float:
    valid, mantissa, power = _decimal(text, _after_sign(text, at), stop)
    if not valid:
        return math.nan
    if mantissa == 0 or power < -308:
        return 0.0
    if mantissa >= EXACT or abs(power) > 22:  # Rounded twice, so spelling must not matter.
        while mantissa % 10 == 0:
            mantissa, power = mantissa // 10, power + 1
    size: float = math.inf
    if power <= 308:
        size = mantissa * POWERS[power] if power >= 0 else mantissa / POWERS[-power]
    return -size if text[at] == MINUS else size


@inline
def is_category(text: Array, at: int, stop: int) -> bool:
    """Whether a value in a text format is plainly no number: a word, or led by zero as `007` is."""
    if not could_be_number(text, at, stop - at):
        return True
    first = _after_sign(text, at)
    pair = word(text, first)
    second = signed(np.uint8(pair >> np.uint64(8)))
    return bool((np.uint8(pair) == ZERO) & is_digit(second) & (first + 1 < stop))


@inline
def is_spelled_whole(text: Array, at: int, stop: int, number: float) -> bool:
    """Whether some text is a small whole number exactly as `write_whole` would write it."""
    size = np.uint64(min(stop - at, 8))
    fewest_digits = number >= POWERS[size - np.uint64(1)] if size > 1 else size == 1
    return bool(fewest_digits and stop - at <= 8 and _parse_short(text, at, stop - at) == number)


@inline
def _lowered(text: Array, at: int, size: int) -> U64:
    return (word(text, at) | LOWER_CASE) & FIRST_BYTES[np.uint64(min(size, 8))]


@inline
def lower_boolean(text: Array, at: int, size: int) -> None:
    """Respell `True` and `FALSE` as JSON does."""
    lowered = _lowered(text, at, size)
    if lowered == TRUE or lowered == FALSE:
        for index in range(at, at + size):
            text[index] |= 0x20


@helper
def parse_label(text: Array, at: int, stop: int) -> float:
    """1 for true or yes, 0 for false or no, a number's value, and infinity for anything else."""
    number = parse_number(text, at, stop)
    if not math.isnan(number):
        return number
    lowered = _lowered(text, at, stop - at)
    if lowered == TRUE or lowered == YES:
        return 1.0
    return 0.0 if lowered == FALSE or lowered == NO else math.inf


@inline
def is_label(label: float) -> bool:
    return label == 1 or label == 0 or label == -1


@helper
def write_whole(out: Array, to: int, number: float, text: Array, at: int, stop: int) -> int:
    """Spell a whole number; return where it ends. A long one takes its digits from `text`."""
    if number < 0:
        out[to] = MINUS
        to += 1
    if abs(number) < EXACT:
        rest, size = np.uint64(abs(number)), 1
        while abs(number) >= POWERS[size]:
            size += 1
        for index in range(to + size - 1, to - 1, -1):
            rest, out[index] = rest // np.uint64(10), rest % np.uint64(10) + np.uint64(ZERO)
        return to + size
    _, mantissa, size = _decimal(text, _after_sign(text, at), stop)
    while mantissa:
        mantissa, size = mantissa // 10, size + 1
    written = 0
    for character in text[at:stop]:
        if written == size or character | 0x20 == LOWER_E:
            break
        if is_digit(character) and (written or character != ZERO):
            out[to + written] = character
            written += 1
    for index in range(to + written, to + size):
        out[index] = ZERO
    return to + size
