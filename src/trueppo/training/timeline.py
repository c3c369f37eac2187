"""Where a run stands on its schedules, also after its length has changed."""

import dataclasses

from trueppo import maths

_RAMP = 0.1  # of the iterations that are left


@dataclasses.dataclass(frozen=True)
class Timeline:
    iterations: int
    # Where the length last changed: that iteration, and what the two methods said there.
    since: int = 0
    remaining_then: float = 1.0
    share_then: float = 0.0

    def remaining(self, iteration: int) -> float:
        """What a linear schedule leaves of the learning rate.

        After a change it is that of a run planned so from the start. It gets there by a ramp, since
        a policy that has settled at a rate near 0 may not survive a jump.
        """
        now = {"iteration": iteration, "iterations": self.iterations}
        planned = maths.schedule(start=1.0, kind="linear", **now)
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
        return Timeline(iterations, now, self.remaining(now), self.share(now))
