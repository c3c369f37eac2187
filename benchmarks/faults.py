"""Real environments with one mistake put in, each as people have made it."""

import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers

from trueppo import Config
from trueppo.envs.source import resolve


class Faulty(gym.Wrapper):
    """The faults that need a hand in `reset` and `step`."""

    shared_steps = 0

    def __init__(self, env: gym.Env, fault: str) -> None:
        super().__init__(env)
        self.fault, self.steps, self.owed = fault, 0, 0.0
        self.drift, self.kept = 0.0, None
        if fault in ("leak", "shared"):
            self.observation_space = unbounded(env)

    def reset(self, *, seed=None, options=None):
        obs, info = self.env.reset(seed=None if self.fault == "unseeded" else seed)
        self.owed, Faulty.shared_steps = 0.0, 0
        return self._shown(obs), self._masked(info)

    def step(self, action):
        if self.fault == "deaf":
            action = action * 0
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.steps += 1
        self.drift += 1e-4
        Faulty.shared_steps += 1
        match self.fault:
            case "old-api":
                return obs, reward, terminated or truncated, info
            case "nan" if self.steps % 700 == 0:
                obs = obs * np.nan
            case "hang" if self.steps == 300:
                time.sleep(1e6)
            case "limit-kills":
                terminated, truncated = terminated or truncated, False
            case "endless":
                terminated = truncated = False
            case "delayed":
                self.owed += reward
                reward = self.owed if terminated or truncated else 0.0
        return self._shown(obs), reward, terminated, truncated, self._masked(info)

    def _shown(self, obs):
        if self.fault == "leak":  # a sensor's drift that reset forgets
            return obs + self.drift
        if self.fault == "shared":  # a phase that all instances advance
            return obs + 1e-4 * Faulty.shared_steps
        if self.fault in ("buffer", "blind") and self.kept is None:
            self.kept = obs.copy()
        if self.fault == "buffer":
            self.kept[:] = obs
            return self.kept
        return self.kept.copy() if self.fault == "blind" else obs

    def _masked(self, info):
        if self.fault != "short-mask":
            return info
        return {**info, "action_mask": np.ones(self.action_space.n - 1, np.int8)}


def unbounded(env: gym.Env) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float64)


def make(name: str, fault: str, factor: float = 1.0) -> gym.Env:
    env = resolve(name).make(Config(), **({"max_episode_steps": -1} if fault == "endless" else {}))
    match fault:
        case "rewards":
            return wrappers.TransformReward(env, lambda reward: reward * factor)
        case "observations":
            return wrappers.TransformObservation(env, lambda obs: obs * factor, unbounded(env))
        case "actions":  # the same motors, commanded in other units
            space = spaces.Box(env.action_space.low * factor, env.action_space.high * factor)
            return wrappers.TransformAction(env, lambda action: action / factor, space)
        case "tight-space":
            space = spaces.Box(-0.01, 0.01, env.observation_space.shape)
            return wrappers.TransformObservation(env, lambda obs: obs, space)
    return Faulty(env, fault)


def game(name: str, fault: str) -> gym.Env:
    """An Atari game wrapped by its user. `none` is done rightly."""
    env = gym.make(f"ale_py:ALE/{name}-v5", frameskip=4 if fault == "twice" else 1)
    if fault == "twice":
        env = wrappers.GrayscaleObservation(wrappers.MaxAndSkipObservation(env, 4))
    else:
        env = wrappers.AtariPreprocessing(env, terminal_on_life_loss=fault == "lives")
    if fault == "clipped":
        env = wrappers.TransformReward(env, np.sign)
    return wrappers.FrameStackObservation(env, 4)
