"""Each player's rewards, advantages and endings, worked out by hand.

The critic is set to say that a state is worth its observation, which is the count of moves made.
gamma and gae_lambda are both 0.5, so an advantage is its own error and a quarter of the next.
"""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import trueppo
from tests.games.toys import Solo, Together, Turns
from tests.probes import Anything
from trueppo import Config, Run

PLAIN = Config(num_envs=1, gamma=0.5, gae_lambda=0.5, learning_rate=0, hidden_sizes=(), seed=1)
PLAIN = PLAIN.replace(policies="separate", eval_episodes=0, num_minibatches=1)
SCRIPT = [
    ("a", {"a": 1, "b": 2, "idle": 5}, {}),  # b gains this before it has moved
    ("b", {"a": 4}, {}),
    ("b", {"a": 8, "b": 16}, {}),  # twice in a row
    ("late", {"b": 32, "late": 3}, {"b": "dies"}),  # one joins, and another leaves
    ("a", {"a": 64, "late": 6}, {"a": "cut", "late": "dies", "idle": "dies"}),
]
PLAYERS = {"players": ["a", "b", "late", "idle"], "present": ["a", "b", "idle"]}


def played(game, config, iterations=1):
    """For each iteration: each player's decisions, and the episodes."""
    with Run(game, config) as run:
        for learner in run._trainer.learners:
            value = learner.model.network.value
            value.weight.data[:] = 0
            value.weight.data[0, -1] = 1
        for _ in range(iterations):
            iteration, decisions = next(run), {}
            for name, rollout in zip(run.agent.policies, iteration.rollouts, strict=True):
                ending = np.select([rollout.terminated, rollout.truncated], ["dies", "cut"], "")
                columns = rollout.values, rollout.raw_rewards, ending, rollout.advantages
                decisions[name] = list(
                    zip(*(c[rollout.valid].tolist() for c in columns), strict=True)
                )
            players = list(run._trainer.collector.seating.players)
            ended = {players[int(e.info["player"])]: e[1:4] for e in iteration.episodes}
            yield decisions, ended, iteration


@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_a_reward_is_all_that_a_player_gathers_until_its_next_decision(engine):
    config = PLAIN.replace(rollout_steps=5, engine=engine)
    ((decisions, ended, iteration),) = played(Turns(SCRIPT, **PLAYERS), config)
    assert decisions == {
        # move 5 is cut, and bootstrapped from a's last view: 64 + 0.5 * 5 - 4 = 62.5
        # move 1: (1 + 4 + 8) + 0.5 * 4 - 0 + 62.5 / 4
        "a": [(0, 13, "", 30.625), (4, 64, "cut", 62.5)],
        # move 3 dies: (16 + 32) - 2 = 46.  Move 2: 0 + 0.5 * 2 - 1 + 46 / 4
        "b": [(1, 0, "", 11.5), (2, 48, "dies", 46)],
        "late": [(3, 9, "dies", 6)],  # (3 + 6) - 3
        "idle": [],
    }
    expected = {"a": (77, 2, False), "b": (50, 2, True), "late": (9, 1, True), "idle": (5, 0, True)}
    assert ended == expected
    assert (iteration.global_step, iteration.metrics["b/score"]) == (5, 50)


def test_a_decision_whose_reward_is_not_complete_joins_the_next_rollout():
    first, second = played(Turns(SCRIPT, **PLAYERS), PLAIN.replace(rollout_steps=2), 2)
    # After move 4, a's first decision and both of b's are complete. That of `late` is not.
    assert first[0]["a"] == [(0, 13, "", 15)]  # 13 + 0.5 * 4, with nothing after it
    assert (len(first[0]["b"]), first[0]["late"]) == (2, [])
    assert second[0]["late"] == [(3, 9, "dies", 6)] and second[0]["a"] == [(4, 64, "cut", 62.5)]
    assert second[2].global_step == 5


def test_an_open_decision_is_what_the_one_before_it_is_bootstrapped_from():
    script = [("a", {"a": 1}, {}), ("a", {}, {}), ("b", {}, {}), ("b", {"b": 2}, {})]
    script += [("b", {}, {"a": "dies", "b": "dies"})]
    ((decisions, _, _),) = played(Turns(script), PLAIN.replace(rollout_steps=2))
    # a has decided at 1, and waits. So it is 1 + 0.5 * 1 - 0, though the game stands at 3.
    assert decisions == {"a": [(0, 1, "", 1.5)], "b": [(2, 0, "", -0.5)]}


def test_our_own_time_limit_bootstraps_every_player():
    config = PLAIN.replace(rollout_steps=2, max_episode_steps=2)
    ((decisions, ended, _),) = played(Turns(SCRIPT, **PLAYERS), config)
    assert decisions["a"] == [(0, 5, "cut", 6)]  # (1 + 4) + 0.5 * 2 - 0
    assert decisions["b"] == [(1, 0, "cut", 0)]  # 0 + 0.5 * 2 - 1
    assert ended == {"a": (5, 1, False), "b": (2, 1, False), "idle": (5, 0, False)}


def test_parallel_players_who_differ_join_and_leave():
    ((decisions, ended, iteration),) = played(Together, PLAIN.replace(rollout_steps=5))
    assert decisions == {
        # errors: 3 + 0.5 * 3 - 2 = 2.5;  2 + 0.5 * 2 - 1 = 2;  1 + 0.5 * 1 - 0 = 1.5
        "a": [(0, 1, "", 1.5 + 2.625 / 4), (1, 2, "", 2.625), (2, 3, "cut", 2.5)],
        "b": [(1, 20, "dies", 19)],
        "c": [(0, 100, "dies", 100)],
    }
    assert ended == {"a": (6, 3, False), "b": (20, 1, True), "c": (100, 1, True)}
    assert iteration.episodes[0].info == {"fuel": 7, "player": 0}


def test_opponents_do_not_learn_and_their_moves_are_no_steps():
    seen = []
    config = PLAIN.replace(rollout_steps=3, opponents={"b": lambda obs: seen.append(obs[0]) or 0})
    ((decisions, ended, iteration),) = played(Turns(SCRIPT, **PLAYERS), config)
    assert decisions["a"] == [(0, 13, "", 30.625), (4, 64, "cut", 62.5)]
    assert "b" not in decisions and "b" not in ended
    assert (seen, iteration.global_step) == ([1, 2], 3)


@pytest.mark.parametrize("has_state", [True, False])
def test_a_central_critic_sees_the_state_and_the_policy_does_not(has_state):
    class WithState(Turns):
        def state(self):
            return np.float32([[7, 10 * self.time]])

    game = (WithState if has_state else Turns)(SCRIPT, **PLAYERS)
    config = PLAIN.replace(rollout_steps=5, central_critic=True)
    ((_, _, iteration),) = played(game, config)
    # At a's second decision, b has left.
    assert iteration.rollouts[0].obs["vector"][-1, 0].tolist() == (
        [4, 7, 40] if has_state else [4, 4, 0, 4, 4]
    )
    agents = trueppo.train(game, central_critic=True, steps=1, num_envs=2, eval_episodes=1).agent
    agent, obs = agents["a"], np.float32([3])
    outputs = agent.outputs(obs)
    assert agent.act(obs, deterministic=True) == outputs.logits.argmax()
    assert outputs.values.isnan().all()
    with pytest.raises(trueppo.Error, match="has no value"):
        agent.value(obs)


@pytest.mark.parametrize("memory", ["lstm", "gru"])
def test_memory_follows_a_players_own_decisions(memory):
    config = PLAIN.replace(memory=memory, sequence_length=3, rollout_steps=9, num_envs=2, steps=90)
    config = config.replace(policies="auto", learning_rate=0.01, weight_init="pytorch")
    with Run(Turns(SCRIPT, **PLAYERS), config) as run:
        for iteration in run:
            rollout = iteration.rollout
            assert iteration.metrics["first_ratio_error"] < 1e-5
            is_first = np.isin(rollout.obs["vector"][..., 0], (0, 1, 3))
            assert (rollout.starts == is_first)[rollout.valid].all()
            assert (rollout.memory.any(axis=2) != is_first)[rollout.valid].all()


MIXED = spaces.Tuple([spaces.Discrete(3), spaces.Box(-2, 2, (2,))])
IMAGE = spaces.Dict(image=spaces.Box(0, 255, (9, 9, 2), np.uint8), more=spaces.Box(0, 5, (2,)))
TASKS = {
    "compiled": (lambda: gym.make("CartPole-v1"), {}),
    "cut": (lambda: gym.make("Pendulum-v1", max_episode_steps=7), {"frame_stack": 2}),
    "torch": (lambda: Anything(IMAGE, MIXED, options=3), {"memory": "gru"}),
}


@pytest.mark.parametrize("task", TASKS)
def test_a_game_of_one_gives_the_agent_of_the_same_task_bit_for_bit(task):
    make, settings = TASKS[task]
    settings = settings | {"seed": 3, "steps": 256, "num_envs": 4, "rollout_steps": 16}
    settings |= {"epochs": 2}
    alone, game = (
        trueppo.train(env, eval_episodes=0, **settings) for env in (make, lambda: Solo(make()))
    )
    np.testing.assert_equal(game.agent["me"]._model.state_dict(), alone.agent._model.state_dict())
