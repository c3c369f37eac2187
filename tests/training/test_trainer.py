import numpy as np
import pytest
import torch

from benchmarks.tasks import in_other_units
from tests.probes import Anything, Chain, Cue
from trueppo import Config, Run

SHORT = Config(num_envs=1, rollout_steps=4, steps=16, seed=1, eval_episodes=0)


def test_schedules_fall_over_the_whole_run():
    config = SHORT.replace(
        learning_rate=4e-3, lr_schedule="linear", clip_schedule="linear", steps=19
    )
    rows = [iteration.metrics for iteration in Run(Chain, config)]
    assert [row["learning_rate"] for row in rows] == pytest.approx([4e-3, 3e-3, 2e-3, 1e-3])
    assert [row["clip"] for row in rows] == pytest.approx([0.2, 0.15, 0.1, 0.05])


@pytest.mark.parametrize("engine", ["torch", "compiled"])
def test_a_linear_entropy_bonus_is_the_same_as_one_set_by_hand(engine):
    config = SHORT.replace(entropy_coef=1.0, learning_rate=0.01, engine=engine)
    falling = [it.metrics["loss"] for it in Run(Cue, config.replace(entropy_schedule="linear"))]
    by_hand = []
    with Run(Cue, config) as run:
        for coef in (1.0, 0.75, 0.5, 0.25):
            run.set(entropy_coef=coef)
            by_hand.append(next(run).metrics["loss"])
    assert falling == pytest.approx(by_hand, rel=1e-6)


def test_an_iteration_cannot_be_changed():
    iteration = next(Run(Chain, SHORT))
    with pytest.raises(ValueError, match="read-only"):
        iteration.rollout.rewards[0] = 1
    with pytest.raises(TypeError):
        iteration.metrics["loss"] = 0


def test_training_leaves_the_process_as_it_was():
    def state():
        return torch.get_rng_state().tolist(), torch.get_num_threads(), torch.is_grad_enabled()

    before = state()
    assert len(list(Run(Chain, SHORT.replace(engine="torch", threads=3)))) == 4
    assert state() == before


def test_spinning_up_stops_the_policy_and_not_the_critic():
    config = Config.from_preset("spinningup", rollout_steps=50, seed=1, learning_rate=0.01)
    with Run(Cue, config) as run:
        steps = next(run).metrics["policy_steps"]
    assert 0 < steps < 80
    assert run._trainer.learners[0].optimizer.steps == {"both": 0, "policy": steps, "value": 80}


def test_rewards_to_go_targets_and_episodes_cut_at_each_rollout():
    config = SHORT.replace(value_target="rewards_to_go", reset_each_rollout=True, gamma=0.5)
    with Run(lambda: Chain([4, 0, 8]), config) as run:
        for iteration in run:
            # 4 + 0.25*8, 0.5*8, 8; and the fourth step's episode never goes on.
            assert iteration.rollout.targets[:3, 0].tolist() == [6, 4, 8]


def test_a_kl_stop_after_the_epoch_finishes_that_epoch():
    config = SHORT.replace(rollout_steps=32, target_kl=1e-9, kl_stop="after_epoch")
    assert next(Run(Cue, config)).metrics["policy_steps"] == 4


def test_recomputed_advantages_use_the_critic_as_it_then_is():
    config = SHORT.replace(gae_lambda=0, learning_rate=0.01)
    with Run(Chain, config.replace(epochs=1)) as one_epoch:
        next(one_epoch)
    values = [one_epoch.agent.value(Chain().show(k)) for k in range(3)]
    rollout = next(Run(Chain, config.replace(epochs=2, recompute_advantages=True))).rollout
    expected = [0.99 * values[1] - values[0], 0.99 * values[2] - values[1], 1 - values[2]]
    np.testing.assert_allclose(rollout.advantages[:3, 0], expected, atol=1e-5)


@pytest.mark.parametrize("memory", ["lstm", "gru"])
def test_a_time_limit_is_bootstrapped_with_its_episodes_memory(memory):
    env = Chain(ending="truncated")
    with Run(env, SHORT.replace(memory=memory, learning_rate=0)) as run:
        rollout = next(run).rollout
    forgetful = run.agent.value(env.show(3))
    for k in range(3):
        run.agent.act(env.show(k))
    assert abs(run.agent.value(env.show(3)) - forgetful) > 1e-4
    assert rollout.next_values[2, 0] == pytest.approx(run.agent.value(env.show(3)), abs=1e-6)
    assert rollout.values[3, 0] == rollout.values[0, 0]  # the next episode starts blank


@pytest.mark.parametrize("units", [{"reward": 1e3}, {"reward": 1e-3}, {"scale": 1e3, "shift": 1e3}])
def test_the_default_preset_is_indifferent_to_units(units):
    config = Config.from_preset("default", seed=1, rollout_steps=32, epochs=1)
    first, second = (next(Run(in_other_units, config.replace(env_kwargs=k))) for k in ({}, units))
    np.testing.assert_allclose(first.rollout.advantages, second.rollout.advantages, atol=0.01)


def test_normalisers_agree_with_numpy():
    seen = []

    class Watched(Anything):
        def reset(self, **options):
            obs, info = super().reset(**options)
            seen[-1:] = [obs]  # an episode's last observation is never acted on
            return obs, info

        def step(self, action):
            result = super().step(action)
            seen.append(result[0])
            return result

    config = SHORT.replace(rollout_steps=50, normalize_obs=True, normalize_reward=True, gamma=0.9)
    rollout = next(Run(Watched, config)).rollout
    raw = np.ravel(seen[:50])
    assert rollout.obs["vector"][-1, 0, 0] == pytest.approx(
        (raw[-1] - raw.mean()) / raw.std(), abs=1e-5
    )
    returns = [0.0]
    for reward, start in zip(rollout.raw_rewards.ravel(), rollout.starts.ravel(), strict=True):
        returns.append(reward + (0 if start else 0.9 * returns[-1]))
    np.testing.assert_allclose(rollout.rewards, rollout.raw_rewards / np.std(returns[1:]))
