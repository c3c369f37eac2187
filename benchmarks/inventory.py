"""A task of the kind that applied users bring: nested observations, integer orders, raw costs."""

import gymnasium as gym
import numpy as np

DAYS, LONGEST_LEAD, MOST_ORDERED = 100, 4, 120
LEAD = np.array([1, 4, 3])
DEMAND = np.array([12.0, 30.0, 6.0])
STORAGE_COST, SHORTAGE_COST = np.array([50.0, 15.0, 300.0]), np.array([900.0, 400.0, 4200.0])


class Warehouse(gym.Env):
    """Three goods take days to arrive, sell more at weekends, and cost money to keep or to lack."""

    action_space = gym.spaces.Box(0, MOST_ORDERED, (3,), np.int64)
    observation_space = gym.spaces.Dict(
        shelf=gym.spaces.Box(0, np.inf, (3,)),
        on_the_way=gym.spaces.Box(0, MOST_ORDERED, (3, LONGEST_LEAD), np.int64),
        weekday=gym.spaces.Discrete(7),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.shelf = 0, 2 * DEMAND
        self.on_the_way = np.zeros((3, LONGEST_LEAD), np.int64)
        return self.look(), {}

    def look(self):
        shelf, on_the_way = self.shelf.astype(np.float32), self.on_the_way.copy()
        return {"shelf": shelf, "on_the_way": on_the_way, "weekday": self.day % 7}

    def step(self, action):
        available, later = self.shelf + self.on_the_way[:, 0], np.zeros_like(self.on_the_way)
        later[:, :-1] = self.on_the_way[:, 1:]
        later[np.arange(3), LEAD - 1] = action
        wanted = self.np_random.poisson(DEMAND * (1.4 if self.day % 7 >= 5 else 0.85))
        missed = np.maximum(wanted - available, 0)
        self.shelf, self.on_the_way, self.day = available - wanted + missed, later, self.day + 1
        cost = float(STORAGE_COST @ self.shelf + SHORTAGE_COST @ missed)
        return self.look(), -cost, False, self.day == DAYS, {"missed": missed}
