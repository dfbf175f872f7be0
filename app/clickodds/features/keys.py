"""Keys: seeded 64-bit fingerprints of feature names.

A path's key chains the fingerprints of its segments from the model's seed. The key of a quantity is
its path; categories, ranges and crosses derive theirs from it.
"""

import numpy as np

from clickodds.kernels import U64, Array, inline
from clickodds.kernels.intrinsics import folded_product, word

# Added to a path, these keep its kinds of descendant apart. They are digits of pi.
CATEGORY_TAG = np.uint64(0x243F6A8885A308D3)
RANGE_TAG = np.uint64(0x13198A2E03707345)
RESERVED_TAG = np.uint64(0xA4093822299F31D1)
MEMBERS_TAG = np.uint64(0x082EFA98EC4E6C89)
STIR_A = np.uint64(0x452821E638D01377)
STIR_B = np.uint64(0xBE5466CF34E90C6D)

LOW_MASKS = np.array([2 ** (8 * min(size, 8)) - 1 for size in range(17)], np.uint64)
HIGH_MASKS = np.array([2 ** (8 * max(size - 8, 0)) - 1 for size in range(17)], np.uint64)


@inline
def fingerprint(state: U64, text: Array, at: int, size: int) -> U64:
    """Extend `state` by some text. Reads, and ignores, up to 16 bytes past it."""
    left = np.uint64(size)
    state += left * STIR_A
    start = np.uint64(at)
    while left > np.uint64(16):
        state = _absorb(state, word(text, start), word(text, start + np.uint64(8)))
        start, left = start + np.uint64(16), left - np.uint64(16)
    low, high = word(text, start), word(text, start + np.uint64(8))
    return _absorb(state, low & LOW_MASKS[left], high & HIGH_MASKS[left])


@inline
def _absorb(state: U64, low: U64, high: U64) -> U64:
    return folded_product(low ^ state, high ^ (state * STIR_B))


@inline
def cross_key(a: U64, b: U64) -> U64:
    """The same in either order, so that the order of an event's fields does not matter."""
    return folded_product(min(a, b) ^ STIR_A, max(a, b) ^ STIR_B)
