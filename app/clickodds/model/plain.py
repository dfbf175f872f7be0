"""The rule plain: stochastic gradient descent on the log loss, as written.

    w <- w - rate * sqrt(t0 / (t0 + t)) * (weight * (p - y) * x + l2 * w)

Only the weights of the event's features move, and the bias is not shrunk.
"""

import math

from clickodds.kernels import Array, Record, entry, helper, inline
from clickodds.model.state import BY_EPOCH, BY_EVENT, sigmoid
from clickodds.model.table import BIAS, Table


@inline
def _step(recipe: Record, events: int) -> float:
    t = events if recipe.decay == BY_EVENT else recipe.epoch if recipe.decay == BY_EPOCH else 0
    return float(recipe.rate * math.sqrt(recipe.t0 / (recipe.t0 + t)))


@inline
def _descend(rows: Array, index: int, gradient: float, step: float, l2: float) -> None:
    row = rows[index]
    row.weight -= step * (gradient + (0.0 if index == BIAS else l2) * row.weight)


@inline
def _slope(p: float, label: float, bounded: bool) -> float:
    """The cost's derivative by the margin."""
    if not bounded:
        return p - label
    # The bounded cost is y * log(1 + exp(-p)) + (1 - y) * log(1 + exp(p - 1)).
    return (-sigmoid(-p) if label else sigmoid(p - 1)) * p * (1 - p)


@helper
def learn(rows: Array, active: Array, progress: Record, recipe: Record, event: Record) -> None:
    """Score an event, then learn it."""
    margin = 0.0
    for feature in active:
        margin += rows[feature.row].weight * feature.value
    event.margin, event.probability = margin, sigmoid(margin)
    slope = event.weight * _slope(event.probability, event.label, recipe.bounded)
    step = _step(recipe, progress.events)
    for feature in active:
        if recipe.full_batch:
            rows[feature.row].gradient += slope * feature.value
        else:
            _descend(rows, feature.row, slope * feature.value, step, recipe.l2)


@entry
def take_summed_step(table: Table, progress: Array, recipe: Array) -> None:
    """End an epoch of full-batch descent."""
    step = _step(recipe[0], progress[0].events)
    for index in range(table.counts[0].rows):
        _descend(table.rows, index, table.rows[index].gradient, step, recipe[0].l2)
        table.rows[index].gradient = 0.0
