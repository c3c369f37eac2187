import gymnasium as gym
import numpy as np
import onnxruntime
import pytest

import trueppo
from tests.probes import Chain
from tests.support import assert_same_run

REWARDS = (1, 2, 4, 8, 16, 32, 64)
SHORT = {"seed": 1, "num_envs": 2, "rollout_steps": 4, "steps": 32, "action_repeat": 3}


@pytest.mark.parametrize(
    ("limit", "rewards", "score"),
    [(None, [7, 56, 64, 7], 127), (5, [7, 24, 7, 24], 31)],  # a limit counts the task's own steps
)
def test_rewards_add_up_steps_count_decisions_and_scores_stay_whole(limit, rewards, score):
    config = trueppo.Config(**SHORT, max_episode_steps=limit)
    with trueppo.Run(Chain(REWARDS), config) as run:
        iteration = next(run)
        assert iteration.rollout.raw_rewards[:, 0].tolist() == rewards
    assert iteration.global_step == 8 and {e.score for e in iteration.episodes} == {score}

    played = trueppo.evaluate(run.agent, episodes=2)
    assert (played.returns, played.lengths) == ([score] * 2, [2 if limit else 3] * 2)
    env = run.agent.make_env()
    env.reset(seed=0)
    obs, reward, *_ = env.step(0)
    assert (reward, obs[0]) == (7, np.float32(0.3))


def test_a_rule_can_be_scored_with_the_same_repeat():
    played = trueppo.evaluate(lambda obs: 0, Chain(REWARDS), episodes=1, action_repeat=3)
    assert (played.returns, played.lengths) == ([127], [3])


def test_an_export_says_how_long_an_action_lasts(tmp_path):
    agent, path = trueppo.train(Chain(REWARDS), **SHORT).agent, tmp_path / "agent.onnx"
    assert "Hold each action for 3 steps" in agent.export_onnx(path)
    metadata = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
    assert metadata["action_repeat"] == "3"


class Saved(Chain):
    def state_dict(self):
        return {"k": self.k}

    def load_state_dict(self, state):
        self.k = state["k"]


def test_an_environment_with_its_own_state_resumes_with_its_time_limit(tmp_path):
    def make():
        return gym.wrappers.TimeLimit(Saved(REWARDS * 3), 17)

    trueppo.train(make, out=tmp_path / "whole", **SHORT)
    trueppo.train(make, out=tmp_path / "paused", stop_at=1, **SHORT)
    trueppo.resume(tmp_path / "paused", env=make)
    assert_same_run(tmp_path / "whole", tmp_path / "paused")


def test_init_from_brings_the_repeat_along():
    agent = trueppo.train(Chain(REWARDS), **SHORT).agent
    with trueppo.Run(Chain(REWARDS), trueppo.Config(num_envs=1), init_from=agent) as run:
        assert next(run).rollout.raw_rewards[0, 0] == 7


def test_an_atari_game_is_sent_to_frame_skip():
    with pytest.raises(trueppo.Error, match="frame_skip"):
        trueppo.train("Pong", action_repeat=2)
