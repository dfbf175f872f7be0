"""The rule auto: the plain update, made to need no tuning.

- Each weight keeps its own clock t, the sum of its squared gradients (AdaGrad; Duchi et al., 2011).
- A value is divided by its feature's scale and clamped to +-1.
- Four lanes of weights learn at four rates, in steps that are damped so that they never overshoot.
- The served margin is a non-negative blend of the lanes' margins z, fitted by an online Newton step
  (Hazan et al., 2007).
- An event's weight is measured against the usual weight of the events that it learns most from.

`tests/reference.py` states the same rule in plain Python.
"""

import math
from typing import NamedTuple

import numpy as np

from clickodds.kernels import Array, Quad, Record, helper, inline
from clickodds.kernels.intrinsics import lane, load, quad, root_of_ratio, smaller, store
from clickodds.model.state import clip, sigmoid
from clickodds.model.table import BIAS

RATES = (0.01, 0.06, 0.3, 1.5)
BIAS_RATES = tuple(max(rate, 0.5) for rate in RATES)
LANES = len(RATES)
MAX_CLOCK = 1e4  # In units of t0. An old weight still follows drift.
FLEETING_CLOCK = 1e3  # Where a key starts that is unlikely ever to come back.
SCALE_FALL = 1 / 64
UNIT_RATE = 1 / 32
UNIT_WARM_UP = 16.0
MAX_UNIT_RISE = 16.0
MAX_BLEND_WEIGHT = 1e3
MAX_SHARE = 1e3
MAX_BLEND_PULL = 0.25
BLEND_PRIOR = 0.05
BLEND_FORGETTING = 2e-6
MIN_CURVATURE = 1e-3
PRIOR = BLEND_PRIOR * np.eye(LANES)


class Active(NamedTuple):
    """The features of the event being learned, in columns, so that four are handled at once."""

    x: Array
    clock: Array
    step: Array


def new_active(features: int) -> Active:
    return Active(*(np.zeros(features + LANES) for _ in Active._fields))


@inline
def dot(a: Quad, b: Quad) -> float:
    product = a * b
    return float((lane(product, 0) + lane(product, 1)) + (lane(product, 2) + lane(product, 3)))


@inline
def clipped(z: Quad) -> Quad:
    return quad(clip(lane(z, 0)), clip(lane(z, 1)), clip(lane(z, 2)), clip(lane(z, 3)))


@inline
def scaled(row: Record, value: float) -> float:
    return 1.0 if value == row.scale else float(value / max(abs(value), row.scale))


@inline
def _move_scale(row: Record, size: float, t0: float) -> None:
    """Move the scale towards a value by a bounded factor, so that no outlier can set it."""
    if row.scale == 0:
        row.scale = size
    else:
        decay = math.sqrt(t0 / (t0 + row.clock))
        row.scale = min(max(size, row.scale * (1 - decay * SCALE_FALL)), row.scale * (1 + decay))


@inline
def _relative_weight(progress: Record, weight: float, error: float) -> float:
    """Where every event stands for a thousand, each is still a single observation."""
    unit = progress.unit
    if weight != unit:
        young = 1 / (progress.events + 1)
        share = min(max(error * error, young) * max(UNIT_RATE, UNIT_WARM_UP * young), 1.0)
        typical = min(max(weight, 1.0), MAX_UNIT_RISE * unit)
        progress.unit = max(unit + share * (typical - unit), 1.0)
    return float(weight / unit)


@inline
def _advance_clocks(active: Active, count: int, t0: float, squared_error: float) -> float:
    """Give features their new clocks and steps; return the sum of step * x * x."""
    reach = quad(0.0, 0.0, 0.0, 0.0)
    start, limit = reach + t0, reach + MAX_CLOCK * t0
    for at in range(0, count, LANES):
        x = load(active.x, at)
        clock = smaller(load(active.clock, at) + x * x * squared_error, limit)
        step = root_of_ratio(start, start + clock)
        store(active.clock, at, clock)
        store(active.step, at, step)
        reach = reach + step * (x * x)
    return dot(reach, quad(1.0, 1.0, 1.0, 1.0))


@inline
def _update_lanes(
    rows: Array,
    terms: Array,
    active: Active,
    recipe: Record,
    z: Quad,
    error: float,
    label: float,
    weight: float,
) -> None:
    bias, last = rows[BIAS], len(terms)
    reach = _advance_clocks(active, last + 1, recipe.t0, weight * error * error)
    rates, bias_rates, bias_step = quad(*RATES), quad(*BIAS_RATES), active.step[last]
    # How far each lane's margin moves for a unit of error.
    reaches = rates * (reach - bias_step) + bias_rates * bias_step
    p = quad(sigmoid(lane(z, 0)), sigmoid(lane(z, 1)), sigmoid(lane(z, 2)), sigmoid(lane(z, 3)))
    errors = weight * (p - label) / (1 + weight * reaches * p * (1 - p))
    store(bias.lanes, 0, load(bias.lanes, 0) - bias_rates * errors * bias_step)
    bias.clock = active.clock[last]
    pull, shrink = rates * errors, rates * (recipe.l2 * min(weight, 1.0))
    for at in range(last):
        row = rows[terms[at].row]
        w = load(row.lanes, 0)
        store(row.lanes, 0, w - (pull * active.x[at] + shrink * w) * active.step[at])
        row.clock = active.clock[at]


@inline
def _update_blend(progress: Record, z: Quad, p: float, label: float, weight: float) -> None:
    """One online Newton step, then back to a blend without negative shares."""
    covariance = progress.covariance
    along = load(covariance[0], 0) * lane(z, 0)
    for k in range(1, LANES):
        along = along + load(covariance[k], 0) * lane(z, k)
    spread = dot(z, along)
    # One heavy, surprising event would otherwise flatten a young blend to zero.
    pull = abs(p - label) * spread
    if weight > 1 and weight * pull > MAX_BLEND_PULL:
        weight = max(1.0, MAX_BLEND_PULL / pull)
    weight = min(weight, MAX_BLEND_WEIGHT)
    curvature = max(p * (1 - p), MIN_CURVATURE)
    gain = weight / (1 + weight * curvature * spread)
    forget = BLEND_FORGETTING * min(weight, 1.0)
    blend = load(progress.blend, 0) - along * (gain * (p - label))
    for k in range(LANES):
        row = load(covariance[k], 0) - along * lane(along, k) * (gain * curvature)
        store(covariance[k], 0, row + (load(PRIOR[k], 0) - row) * forget)
    # Moving along the covariance hands a negative lane's share to its neighbours.
    for k in range(LANES):
        if lane(blend, k) < 0:
            blend = blend - load(covariance[k], 0) * (lane(blend, k) / covariance[k, k])
    for k in range(LANES):
        progress.blend[k] = min(max(lane(blend, k), 0.0), MAX_SHARE)


@helper
def learn(
    rows: Array, terms: Array, active: Active, progress: Record, recipe: Record, event: Record
) -> None:
    """Score an event whose terms have their rows, then learn it."""
    z, last = load(rows[BIAS].lanes, 0), len(terms)
    for at in range(last):
        row, value = rows[terms[at].row], terms[at].value
        x = scaled(row, value)
        if row.scale != value:
            _move_scale(row, abs(value), recipe.t0)
        active.x[at], active.clock[at] = x, row.clock
        z = z + load(row.lanes, 0) * x
    # The bias comes last, and zeros fill its quad.
    store(active.x, last, quad(1.0, 0.0, 0.0, 0.0))
    store(active.clock, last, quad(np.float64(rows[BIAS].clock), 0.0, 0.0, 0.0))
    z = clipped(z)
    event.margin = dot(load(progress.blend, 0), z)
    p = event.probability = sigmoid(event.margin)
    label, done = event.label, 0.0
    left = _relative_weight(progress, event.weight, p - label)
    if recipe.epoch == 0:  # On labels that the lanes have seen, the fastest always looks best.
        _update_blend(progress, z, p, label, left)
    while True:  # A heavy event is taken in pieces, as its repeats would be.
        piece = left if left <= 1 else min(left, max(1 / math.fabs(p - label), done))
        _update_lanes(rows, terms, active, recipe, z, p - label, label, piece)
        left, done = left - piece, done + piece
        if left <= 0:
            return
        z = load(rows[BIAS].lanes, 0)
        for at in range(last):
            z = z + load(rows[terms[at].row].lanes, 0) * active.x[at]
        z = clipped(z)
        p = sigmoid(dot(load(progress.blend, 0), z))
