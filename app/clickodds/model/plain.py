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


@inline
def _pull(rows: Array, index: int, gradient: float, step: float, recipe: Record) -> None:
    if recipe.full_batch:
        rows[index].gradient += gradient
    else:
        _descend(rows, index, gradient, step, recipe.l2)


@helper
def learn(rows: Array, terms: Array, progress: Record, recipe: Record, event: Record) -> None:
    """Score an event whose terms have their rows, then learn it."""
    margin = rows[BIAS].weight
    for term in terms:
        margin += rows[term.row].weight * term.value
    event.margin, event.probability = margin, sigmoid(margin)
    slope = event.weight * _slope(event.probability, event.label, recipe.bounded)
    step = _step(recipe, progress.events)
    _pull(rows, BIAS, slope, step, recipe)
    for term in terms:
        _pull(rows, term.row, slope * term.value, step, recipe)


@entry
def take_summed_step(table: Table, progress: Array, recipe: Array) -> None:
    """End an epoch of full-batch descent."""
    step = _step(recipe[0], progress[0].events)
    for index in range(table.counts[0].rows):
        _descend(table.rows, index, table.rows[index].gradient, step, recipe[0].l2)
        table.rows[index].gradient = 0.0
