"""Tiny environments whose true values and best actions are known."""

import copy
import os
import signal
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces

UNIT = spaces.Box(-1, 1, (1,), np.float32)


class Cue(gym.Env):
    """One step: a cue of 0 or 1 is shown, and `pay(cue, action)` is earned."""

    def __init__(self, observation_space=UNIT, show=None, action_space=None, pay=None):
        self.observation_space = observation_space
        self.action_space = action_space or spaces.Discrete(2)
        self.show = show or (lambda cue: np.array([2 * cue - 1], np.float32))
        self.pay = pay or (lambda cue, action: float(action == cue))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.show(self.cue), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = self.pay(self.cue, action)
        return self.show(self.cue), reward, True, False, {"is_success": reward > 0.5}


class Chain(gym.Env):
    """Step k shows k / 10 and pays `rewards[k]`, whatever the action."""

    action_space = spaces.Discrete(2)

    def __init__(self, rewards=(0, 0, 1), ending="terminated", pixels=False):
        self.rewards, self.ending, self.pixels = rewards, ending, pixels
        self.observation_space = spaces.Box(0, 255, (8, 8, 1), np.uint8) if pixels else UNIT

    def show(self, k):
        if not self.pixels:
            return np.array([k / 10], np.float32)
        image = np.zeros((8, 8, 1), np.uint8)
        image[2 * k : 2 * k + 2] = 255
        return image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.k = 0
        return self.show(0), {}

    def step(self, action):
        self.k += 1
        last = self.k == len(self.rewards)
        endings = (last and self.ending == "terminated", last and self.ending == "truncated")
        return self.show(self.k), self.rewards[self.k - 1], *endings, {}


class Recall(gym.Env):
    """A cue, blank steps, then the choice. Action 2 is sometimes masked, and never pays."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)
    action_space = spaces.Discrete(3)

    def __init__(self, delay=3):
        self.delay = delay

    def _seen(self, cue):
        self.mask = np.array([1, 1, self.np_random.integers(2)], np.int8)
        return np.array([cue, self.t == self.delay], np.float32), {"action_mask": self.mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = int(self.np_random.integers(2)), 0
        return self._seen(2 * self.cue - 1)

    def step(self, action):
        assert self.mask[action], "a masked action was taken"
        last = self.t == self.delay
        self.t += 1
        obs, info = self._seen(0)
        return obs, float(last and action == self.cue), last, False, info


class Anything(gym.Env):
    """Random observations and rewards in any spaces, with both kinds of ending."""

    def __init__(self, observation_space=UNIT, action_space=UNIT, options=0):
        self.observation_space, self.action_space = copy.deepcopy((observation_space, action_space))
        self.options = options

    def _seen(self):
        mask = self.np_random.random(self.options) < 0.5
        mask[::2] = True  # so every choice of two or more options has a legal one
        return self.observation_space.sample(), {"action_mask": mask} if self.options else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self._seen()

    def step(self, action):
        assert self.action_space.contains(action), action
        obs, info = self._seen()
        chance = self.np_random.random()
        return obs, self.np_random.normal(), chance < 0.1, chance > 0.9, info


class Faulty(Chain):
    """From its step `at` on, counted over all episodes, it shows a fault."""

    def __init__(self, fault, at=3):
        super().__init__()
        self.fault, self.at, self.steps = fault, at, 0

    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        self.steps += 1
        match self.fault if self.steps >= self.at else None:
            case "nan_obs":
                obs[0] = np.nan
            case "nan_reward":
                reward = np.nan
            case "inf_reward":
                reward = np.inf
            case "shape":
                obs = np.zeros(3, np.float32)
            case "old_api":
                return obs, reward, terminated, info
            case "raises":
                raise KeyError("the user's own mistake")
            case "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            case "hangs":
                time.sleep(1000)
        return obs, reward, terminated, truncated, info
