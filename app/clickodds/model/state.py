"""What the two rules share: the state beside the table, and the link function.

Symbols: w is a weight, x its feature's value, y the label, p the prediction, and t a clock.
"""

import math

import numpy as np

from clickodds.kernels import inline

MAX_MARGIN = 35.0  # The widest whose probability is strictly inside (0, 1) as a float64.
BY_EVENT, BY_EPOCH, CONSTANT = range(3)

# What is learned besides the table.
PROGRESS = np.dtype(
    [("events", "i8"), ("unit", "f8"), ("blend", "f8", 4), ("covariance", "f8", (4, 4))], align=True
)

# How to learn: the settings, and the options of offline training.
RECIPE = np.dtype(
    [
        ("t0", "f8"),
        ("rate", "f8"),
        ("l2", "f8"),
        ("initial", "f8"),
        ("epoch", "i8"),
        ("decay", "i8"),
        ("max_rows", "i8"),
        ("max_name_bytes", "i8"),
        ("plain", "?"),
        ("bounded", "?"),
        ("full_batch", "?"),
    ],
    align=True,
)


@inline
def clip(margin: float) -> float:
    return min(max(margin, -MAX_MARGIN), MAX_MARGIN)


@inline
def sigmoid(margin: float) -> float:
    return 1 / (1 + math.exp(-clip(margin)))
