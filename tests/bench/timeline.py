"""Reads pauses and bandwidth off the times at which a stream's messages arrived."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise


@dataclass(frozen=True)
class Timeline:
    size: int  # of each message
    arrivals: list[float]  # seconds after the event that the stream went through
    end: float  # when the stream was due to stop

    def mbit(self, start: float, end: float) -> float:
        count = bisect_right(self.arrivals, end) - bisect_right(self.arrivals, start)
        return count * self.size * 8e-6 / (end - start)

    def longest_pause(self, since: float) -> float:
        """The longest gap that ends after `since`. A stream that never goes on pauses to `end`."""
        first = max(bisect_right(self.arrivals, since) - 1, 0)
        times = [*self.arrivals[first:], self.end]
        return max(later - earlier for earlier, later in pairwise(times))

    def recovery(self, mbit: float) -> float | None:
        """The seconds until 100 ms begin that reach `mbit`, as do any 250 ms from then on."""
        starts = [step / 100 for step in range(int((self.end - 0.25) * 100) + 1)]
        dips = [start for start in starts if self.mbit(start, start + 0.25) < mbit]
        later = [start for start in starts if start > max(dips, default=-1)]
        return next((start for start in later if self.mbit(start, start + 0.1) >= mbit), None)

    def curve(self, step: float = 0.04) -> list[tuple[float, float]]:
        steps = range(int(self.arrivals[0] / step), int(self.end / step))
        return [((n + 0.5) * step, self.mbit(n * step, (n + 1) * step)) for n in steps]
