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

    def recovery(self, mbit: float, window: float = 0.1) -> float | None:
        """The seconds until a window begins that reaches `mbit`, as does all that follows."""
        for step in range(int((self.end - window) * 100) + 1):
            start = step / 100
            if min(self.mbit(start, start + window), self.mbit(start, self.end)) >= mbit:
                return start
        return None

    def curve(self, step: float = 0.04) -> list[tuple[float, float]]:
        steps = range(int(self.arrivals[0] / step), int(self.end / step))
        return [((n + 0.5) * step, self.mbit(n * step, (n + 1) * step)) for n in steps]
