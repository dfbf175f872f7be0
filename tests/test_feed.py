"""The guard against a broken click feed, over hours of simulated time."""

import heapq
import random

import pytest

from clickodds.service.feed import Feed
from clickodds.service.impressions import CLICKED, Impression, Joins, Shown, Waiting
from clickodds.service.records import Outcome

WINDOW, HOUR = 600, 3600
PAGE = tuple(Shown(str(slot), b"{}", 0.1) for slot in range(8))


def simulate(seconds, traffic, rate, arrival=lambda now: now + 5, clicks=1):
    """The time and outcome of each learned impression, the count dropped, and the silent times.

    `traffic`, `rate` and `arrival` are functions of time. A click that arrives at None is lost.
    """
    waiting, chance = Waiting(Joins(), Feed()), random.Random(7).random
    on_their_way, learned, silent = [], [], []
    for now in range(1, seconds + WINDOW + 1):
        for closed in waiting.close(now, WINDOW):
            learned.append((closed.time, closed.shown[0].fate == CLICKED))
        for number in range(traffic(now) if now <= seconds else 0):
            waiting.track(Impression(id := f"{now}-{number}", b"{}", PAGE), now, 2**40)
            if chance() < rate(now) and (time := arrival(now)):
                heapq.heappush(on_their_way, (time, id))
        while on_their_way and on_their_way[0][0] <= now:
            id = heapq.heappop(on_their_way)[1]
            for slot in range(clicks):
                waiting.join(Outcome(id, str(slot), True, True), now, WINDOW)
        silent += [now] * waiting.feed.silent
    assert len(learned) + waiting.joins.dropped["silence"] == waiting.joins.tracked
    return learned, waiting.joins.dropped["silence"], silent


HEALTHY = {
    "steady": (2 * HOUR, lambda now: 5, lambda now: 0.05),
    "rare clicks": (30 * HOUR, lambda now: 1, lambda now: 0.001),
    "bursts in a trickle": (
        9 * HOUR,
        lambda now: 3000 if now % HOUR == 0 else now % 90 == 0,
        lambda now: 0.02,
        lambda now: now + 200,
    ),
    "clicks in batches": (
        2 * HOUR,
        lambda now: 5,
        lambda now: 0.05,
        lambda now: now // 500 * 500 + 500,
    ),
    "many clicks a page": (3 * HOUR, lambda now: 5, lambda now: 0.01, lambda now: now + 5, 8),
    "a rate that halves": (4 * HOUR, lambda now: 3, lambda now: 0.03 if now // HOUR % 2 else 0.06),
    "no clicks ever": (HOUR, lambda now: 5, lambda now: 0),
}


@pytest.mark.parametrize("stream", HEALTHY)
def test_no_false_alarm(stream):
    learned, dropped, silent = simulate(*HEALTHY[stream])
    assert learned and (dropped, silent) == (0, [])


@pytest.mark.parametrize(("length", "most_learned"), [(300, 500), (620, 500), (HOUR, 40)])
def test_a_break_of_any_length_is_dropped_and_the_rest_is_learned(length, most_learned):
    def broken(now):
        return HOUR <= now < HOUR + length

    learned, dropped, silent = simulate(
        3 * HOUR, lambda now: 5, lambda now: 0.05, lambda now: None if broken(now) else now + 5
    )
    assert sum(broken(time) for time, _ in learned) <= most_learned
    assert dropped <= 5 * length + 150
    assert HOUR + WINDOW < silent[0] < silent[-1] < HOUR + length + WINDOW + 30


def test_a_stray_click_does_not_end_the_guard():
    def rate(now):
        return 0.05 if now < HOUR else float(now == 2 * HOUR)

    learned, _, silent = simulate(3 * HOUR, lambda now: 5, rate)
    assert sum(time > HOUR for time, _ in learned) < 500
    assert silent[-1] == 3 * HOUR + WINDOW


def test_a_rate_that_really_fell_is_learned_in_the_end():
    learned, _, silent = simulate(6 * HOUR, lambda now: 5, lambda now: 0.3 if now < 900 else 0.002)
    assert silent and silent[-1] < 3 * HOUR
    late = [clicked for time, clicked in learned if time > 3 * HOUR]
    assert sum(late) / len(late) == pytest.approx(0.002, rel=0.25)


def test_a_batch_that_is_sorted_by_outcome_is_no_break():
    waiting = Waiting(Joins(), Feed())
    for id in map(str, range(300)):
        waiting.track(Impression(id, b"{}", PAGE), 1, 2**40)
    for id in map(str, range(50)):
        waiting.join(Outcome(id, "0", True, True), 2, WINDOW)
    assert len(list(waiting.close(WINDOW + 1, WINDOW))) == 300 and not waiting.feed.silent
