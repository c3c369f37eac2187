"""Wrappers that a user has put on an Atari game, and that change what a score means."""

import statistics
from collections.abc import Iterator
from typing import Any

import numpy as np

from trueppo.diagnosis.environment.player import Player
from trueppo.diagnosis.findings import Finding, report
from trueppo.envs.gymnasium_api import wrappers

_PLANTED_REWARD = 7.0
_MOST_STEPS = 1500
_MOST_FRAMES = 8  # in a step; the recipes skip 3 to 5


def findings(player: Player) -> Iterator[Finding]:
    game: Any = player.env.unwrapped
    if not hasattr(game, "ale") or game is player.env:
        return
    policy = np.random.default_rng(0).random
    player.reset(0)
    frames = [game.ale.getEpisodeFrameNumber()]
    for _ in range(9):
        player.step(policy)
        frames.append(game.ale.getEpisodeFrameNumber())
    skipped = statistics.median(np.diff(frames).tolist())
    stacks = sum("Stack" in type(wrapper).__name__ for wrapper in wrappers(player.env))
    stacks += player.observations.stack > 1
    if skipped > _MOST_FRAMES or stacks > 1:
        name = "atari-wrapped-twice" + ("" if skipped > _MOST_FRAMES else ".stacks")
        yield report(name, frames=skipped, stacks=stacks)
    yield from _clipping(player, game)
    for _ in range(_MOST_STEPS if game.ale.lives() > 1 else 0):
        lives, step = game.ale.lives(), player.step(policy)
        if step.terminated and not game.ale.game_over():
            yield report("score-split", lives=game.ale.lives())
        if step.terminated or step.truncated or game.ale.lives() < lives:
            break


def _clipping(player: Player, game: Any) -> Iterator[Finding]:
    """Random play may never earn more than 1, so a reward is planted below the wrappers."""
    step, planted = game.step, iter([_PLANTED_REWARD])

    def step_with_reward(action: Any) -> tuple[Any, ...]:
        obs, _, *rest = step(action)
        return obs, next(planted, 0.0), *rest

    game.step = step_with_reward
    try:
        reward = player.step(np.random.default_rng(0).random).reward
    finally:
        del game.step
    if reward != _PLANTED_REWARD:
        yield report("score-clipped", planted=_PLANTED_REWARD, reward=reward)
