"""Telling a broken click feed from an audience that does not click.

The feed is *steady* once enough clicks have come to know their rate. A stretch without any is
beyond chance when that rate promised SURPRISE clicks in it, at odds of e**-20.
"""

import msgspec

SURPRISE = 20.0
STEADY_CLICKS = 30.0
REMEMBERED_CLICKS = 200.0


class Feed(msgspec.Struct):
    """Counts are of shown items."""

    clicks: float = 0.0  # Among the recently learned,
    shown: float = 0.0  # of so many.
    heard_at: float = 0.0
    tracked_since: int = 0  # Since the last click was heard.
    closed_since: int = 0  # Those of them whose whole window passed without any click.

    @property
    def silent(self) -> bool:
        return self._beyond_chance(self.closed_since)

    def hear(self, time: float) -> bool:
        """Note a click. True if it ends a silence, in which the waiting may have lost theirs."""
        was_silent = self.silent
        if was_silent:  # The rate may really have fallen, so it has to be learned again.
            self.clicks = self.shown = 0.0
        self.heard_at, self.tracked_since, self.closed_since = time, 0, 0
        return was_silent

    def close(self, tracked_at: float, shown: int, clicks: int) -> bool:
        """Note that an impression's window has closed. True if its labels can be trusted."""
        if tracked_at > self.heard_at:
            self.closed_since += shown
            if self._beyond_chance(self.tracked_since):
                return False
        self.clicks, self.shown = self.clicks + clicks, self.shown + shown
        if self.clicks > REMEMBERED_CLICKS:
            self.clicks, self.shown = self.clicks / 2, self.shown / 2
        return True

    def _beyond_chance(self, shown: int) -> bool:
        return self.clicks >= STEADY_CLICKS and shown * self.clicks > SURPRISE * self.shown
