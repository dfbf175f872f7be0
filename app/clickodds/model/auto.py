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

import numpy as np

from clickodds.kernels import Array, Quad, Record, helper, inline
from clickodds.kernels.intrinsics import lane, load, quad, store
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
def _decay(row: Record, t0: float) -> float:
    return float(np.sqrt(np.float32(t0) / (np.float32(t0) + row.clock)))


@inline
def _move_scale(row: Record, size: float, t0: float) -> None:
    """Move the scale towards a value by a bounded factor, so that no outlier can set it."""
    if row.scale == 0:
        row.scale = size
    else:
        decay = _decay(row, t0)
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
def _update_lanes(
    rows: Array, active: Array, recipe: Record, z: Quad, error: float, label: float, weight: float
) -> None:
    t0, l2 = recipe.t0, recipe.l2 * min(weight, 1.0)
    squared_error, reach = weight * error * error, 0.0
    for feature in active:
        row, square = rows[feature.row], feature.x * feature.x
        row.clock = min(row.clock + squared_error * square, MAX_CLOCK * t0)
        feature.step = _decay(row, t0)
        reach += feature.step * square
    rates, bias_rates, bias_step = quad(*RATES), quad(*BIAS_RATES), active[0].step
    # How far each lane's margin moves for a unit of error.
    reaches = rates * (reach - bias_step) + bias_rates * bias_step
    p = quad(sigmoid(lane(z, 0)), sigmoid(lane(z, 1)), sigmoid(lane(z, 2)), sigmoid(lane(z, 3)))
    errors = weight * (p - label) / (1 + weight * reaches * p * (1 - p))
    bias = rows[BIAS].lanes
    store(bias, load(bias) - bias_rates * errors * bias_step)
    pull, shrink = rates * errors, rates * l2
    for feature in active[1:]:
        lanes = rows[feature.row].lanes
        w = load(lanes)
        store(lanes, w - (pull * feature.x + shrink * w) * feature.step)


@inline
def _update_blend(progress: Record, z: Quad, p: float, label: float, weight: float) -> None:
    """One online Newton step, then back to a blend without negative shares."""
    covariance = progress.covariance
    along = load(covariance[0]) * lane(z, 0)
    for k in range(1, LANES):
        along = along + load(covariance[k]) * lane(z, k)
    spread = dot(z, along)
    # One heavy, surprising event would otherwise flatten a young blend to zero.
    pull = abs(p - label) * spread
    if weight > 1 and weight * pull > MAX_BLEND_PULL:
        weight = max(1.0, MAX_BLEND_PULL / pull)
    weight = min(weight, MAX_BLEND_WEIGHT)
    curvature = max(p * (1 - p), MIN_CURVATURE)
    gain = weight / (1 + weight * curvature * spread)
    forget = BLEND_FORGETTING * min(weight, 1.0)
    blend = load(progress.blend) - along * (gain * (p - label))
    for k in range(LANES):
        row = load(covariance[k]) - along * lane(along, k) * (gain * curvature)
        store(covariance[k], row + (load(PRIOR[k]) - row) * forget)
    # Moving along the covariance hands a negative lane's share to its neighbours.
    for k in range(LANES):
        if lane(blend, k) < 0:
            blend = blend - load(covariance[k]) * (lane(blend, k) / covariance[k, k])
    for k in range(LANES):
        progress.blend[k] = min(max(lane(blend, k), 0.0), MAX_SHARE)


@helper
def learn(rows: Array, active: Array, progress: Record, recipe: Record, event: Record) -> None:
    """Score an event, then learn it."""
    z = quad(0.0, 0.0, 0.0, 0.0)
    for feature in active:
        row = rows[feature.row]
        feature.x = scaled(row, feature.value)
        z = z + load(row.lanes) * feature.x
        if row.scale != abs(feature.value):
            _move_scale(row, abs(feature.value), recipe.t0)
    z = clipped(z)
    event.margin = dot(load(progress.blend), z)
    p = event.probability = sigmoid(event.margin)
    label, done = event.label, 0.0
    left = _relative_weight(progress, event.weight, p - label)
    if recipe.epoch == 0:  # On labels that the lanes have seen, the fastest always looks best.
        _update_blend(progress, z, p, label, left)
    while True:  # A heavy event is taken in pieces, as its repeats would be.
        piece = left if left <= 1 else min(left, max(1 / math.fabs(p - label), done))
        _update_lanes(rows, active, recipe, z, p - label, label, piece)
        left, done = left - piece, done + piece
        if left <= 0:
            return
        z = quad(0.0, 0.0, 0.0, 0.0)
        for feature in active:
            z = z + load(rows[feature.row].lanes) * feature.x
        z = clipped(z)
        p = sigmoid(dot(load(progress.blend), z))
