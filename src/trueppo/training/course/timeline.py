"""Where a run stands on its schedules, also after its length has changed."""

import dataclasses

from trueppo import maths

_RAMP = 0.1  # of the iterations that are left
_MOST_CATCH_UP = 2.0  # so that a short extension is no burst at the full rate


@dataclasses.dataclass(frozen=True)
class Timeline:
    iterations: int
    # Where the length last changed: that iteration, and what the two methods said there.
    since: int = 0
    remaining_then: float = 1.0
    share_then: float = 0.0
    catch_up: float = 1.0  # its rate, over that of a run planned so from the start

    def remaining(self, iteration: int) -> float:
        """What a linear schedule leaves of the learning rate.

        After a change it rises by a ramp, since a policy that has settled at a rate near 0 may not
        survive a jump.
        """
        now = {"iteration": iteration, "iterations": self.iterations}
        planned = maths.schedule(start=self.catch_up, kind="linear", **now)
        ramped = (iteration + 1 - self.since) / max(1, _RAMP * (self.iterations - self.since))
        if not self.since or ramped >= 1:
            return planned
        return self.remaining_then + ramped * (planned - self.remaining_then)

    def share(self, iteration: int) -> float:
        """How far along the user's schedules it is. It never goes back: a curriculum must not."""
        of_the_rest = (iteration - self.since) / max(1, self.iterations - self.since)
        return min(1.0, self.share_then + (1 - self.share_then) * of_the_rest)

    def with_length(self, iterations: int, now: int) -> "Timeline":
        if iterations == self.iterations:
            return self
        # A shorter plan has let the rate fall early. The rest of the run makes up for that, so that
        # its rates add up to those of one planned so from the start.
        remaining, left = self.remaining(now), max(1, iterations - now)
        wanted = (iterations - self.iterations + remaining * (self.iterations - now)) / left
        catch_up = min(max(1.0, wanted * iterations / left), _MOST_CATCH_UP)
        return Timeline(iterations, now, remaining, self.share(now), catch_up)
