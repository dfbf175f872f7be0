"""Telling a broken click feed from an audience that does not click.

The feed is *steady* once enough clicks have come to know their rate. A run of impressions without
any is beyond chance when that rate promised SURPRISE clicks in it, at odds of e**-20. Whole
impressions are counted, because the clicks on one page are far from independent.
"""

import msgspec

SURPRISE = 20.0
STEADY_CLICKS = 30.0
REMEMBERED_CLICKS = 200.0
SHORTEST_BREAK = 1.0  # Seconds. What comes at once, such as one request's events, may be sorted.


class Feed(msgspec.Struct):
    clicked: float = 0.0  # Among the impressions that were learned recently,
    learned: float = 0.0  # of so many.
    unclicked: int = 0  # Closed in a row without a click,
    clicked_at: float = 0.0  # after one that was tracked at this time.
    silent: bool = False
    heard_at: float = 0.0
    unanswered: int = 0  # Tracked since any feedback was heard,
    overdue_at: float | None = None  # and when that became too many.

    def track(self, time: float) -> None:
        self.unanswered += 1
        if self.overdue_at is None and self._beyond_chance(self.unanswered):
            self.overdue_at = time

    def hear(self, time: float) -> None:
        self.heard_at, self.unanswered, self.overdue_at = time, 0, None

    def close(self, tracked_at: float, window: float, clicked: bool) -> bool:
        """Note that an impression's window has closed. True if its labels can be trusted."""
        if clicked and self.silent:  # The rate may really have fallen, or this may be a stray.
            self.learned *= 2
        if clicked:
            self.unclicked, self.clicked_at, self.silent = 0, tracked_at, False
        else:
            self.unclicked += 1
            if tracked_at > min(self.heard_at, self.clicked_at + SHORTEST_BREAK):
                self.silent = self.silent or self._beyond_chance(self.unclicked)
        if self.silent or self._starts_silence(tracked_at, window):
            return False
        self.clicked, self.learned = self.clicked + clicked, self.learned + 1
        if self.clicked > REMEMBERED_CLICKS:
            self.clicked, self.learned = self.clicked / 2, self.learned / 2
        return True

    def _starts_silence(self, tracked_at: float, window: float) -> bool:
        """Those still waiting can show it sooner, once they have had half a window for a click."""
        overdue = self.overdue_at is not None and self.overdue_at < tracked_at + window / 2
        return overdue and tracked_at > self.heard_at

    def _beyond_chance(self, impressions: int) -> bool:
        steady = self.clicked >= STEADY_CLICKS
        return steady and impressions * self.clicked > SURPRISE * self.learned
