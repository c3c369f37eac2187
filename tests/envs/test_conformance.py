"""Every adapter answers the same questions. `make simulators` installs the real packages for it."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import trueppo
from tests.envs import simulators
from tests.envs.simulators import CASES, COPIES, LENGTH, Isaac, ManiSkill, NeverResets, One, RslRl
from trueppo.envs import adapters

SHORT = {"rollout_steps": 14, "steps": 2 * 14 * COPIES, "epochs": 1, "engine": "torch", "seed": 1}
SHORT |= {"preset": "sb3", "num_minibatches": 1, "minibatch_size": None, "hidden_sizes": (8,)}


def started(env, **settings):
    settings = SHORT | {"eval_episodes": 0} | settings
    return trueppo.Run(
        env, trueppo.Config.under(settings.pop("preset")).overlaid(("option", settings))
    )


def first_obs(iteration):
    return next(iter(iteration.rollout.obs.values())).copy()


@pytest.mark.parametrize("name", CASES)
def test_an_adapter_reads_its_library_as_its_makers_mean(name, caplog):
    case, built, episodes, simulators.closed[:] = CASES[name], [], [], []
    case.build()  # which skips what is not installed

    def build():
        built.append(case.build())
        return built[-1]

    with started(build, eval_episodes=2) as run:
        for iteration in run:
            episodes += iteration.episodes
            if iteration.index == 0:
                seen = first_obs(iteration)
                last = np.concatenate(
                    [obs["vector"][:, 0] for _, obs, _ in iteration.rollout.bootstraps[:-1]] or [[]]
                )
            assert (case.logs in iteration.metrics) == bool(case.logs)
        assert run.config.critic_only_keys == case.privileged
    assert episodes and {(e.length, e.terminated) for e in episodes} <= {
        (LENGTH, case.is_finite),
        (LENGTH + 1, False) if name == "envpool" else None,  # the step after a lost life
    }
    assert run.evaluation.lengths == [episodes[0].length] * 2
    assert ("no last observation" in caplog.text) == (not case.has_last_obs)
    assert ("takes no seed" in caplog.text) == (not case.takes_seed)
    assert (run.config.normalize_obs, run.config.normalize_reward) == (case.normalizes,) * 2

    if case.is_toy:  # which itself refuses an action that its mask forbids
        assert {*(e.score for e in episodes), *run.evaluation.returns} == {100 * LENGTH}
        assert {e.info["fuel"] for e in episodes} == {case.fuel}
        assert simulators.closed
        if not case.normalizes:
            assert set(last) == (set() if case.is_finite else {LENGTH - (not case.has_last_obs)})
        assert not case.logs or iteration.metrics[case.logs] == 0.25

    for seed in (1, 2) if case.takes_seed else ():
        with started(case.build(), seed=seed) as again:
            assert np.array_equal(first_obs(next(again))[0], seen[0]) == (seed == 1)

    simulators.closed.clear()
    with started(ready := case.build()) as run:
        with pytest.raises(trueppo.Error, match="no attribute 'gian'"):
            run.envs.set_attr("gian", 2)
        if case.attribute:
            run.envs.set_attr(case.attribute, 2)
            assert set(run.envs.get_attr(case.attribute)) == {2}
            assert not case.is_toy or {e.score for e in next(run).episodes} == {200 * LENGTH}
    assert ready is not None and not simulators.closed  # what the user built stays open


def test_every_adapter_has_a_case():
    toys = (case.build() for case in CASES.values() if case.is_toy)
    assert {type(adapters.adapted(env)) for env in toys} == set(adapters.ADAPTERS)


@pytest.mark.parametrize("kind", [Isaac, ManiSkill])
def test_a_registered_id_is_one_batch(kind, monkeypatch):
    monkeypatch.setitem(gym.registry, "Toy-v0", gym.envs.registration.EnvSpec("Toy-v0", kind))
    with started("Toy-v0") as run:
        assert {e.score for e in next(run).episodes} == {600} and run.config.num_envs == COPIES


def test_the_users_normalising_wrappers_are_left_as_they_were():
    vector = CASES["sb3, normalised"].build()
    trueppo.train(vector, **SHORT)
    assert type(vector.venv).__name__ == "VecNormalize" and vector.obs_rms.count < 1


def test_masks_attributes_and_true_scores_come_from_other_processes():
    from stable_baselines3.common.vec_env import SubprocVecEnv

    options = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    vector = simulators.sb3(simulators.ByMethod, wrapper_class=simulators.Lives, **options)
    with started(vector) as run:
        run.envs.set_attr("gain", 3)
        assert {e.score for e in next(run).episodes} == {1800}


def test_real_envpool_reports_whole_games_in_true_points():
    """Each invader is worth a multiple of 5, and no game lasts under 250 steps. A life may."""
    pool = simulators.real_envpool("SpaceInvaders-v5", reward_clip=True, episodic_life=True)()
    with started(pool, rollout_steps=1000, encoder="mlp", steps=4000, epochs=1) as run:
        games = (iteration := next(run)).episodes
    assert games and all(e.score % 5 == 0 and e.score > 0 and e.length > 250 for e in games)
    assert iteration.rollout.raw_rewards.max() == 1


class StaysDead(NeverResets):
    def step(self, actions):
        obs, rewards, never, ended, info = super().step(actions)
        return obs, rewards, ended, never, info


class ResetsAll(NeverResets):
    metadata = {"autoreset_mode": "Disabled"}  # noqa: RUF012

    def step(self, actions):
        self.state[0, 0] += 1
        return super().step(actions)


class WaitsNot(NeverResets):
    metadata = {"autoreset_mode": "NextStep"}  # noqa: RUF012

    def step(self, actions):
        result = super().step(actions)
        self.restart(result[3])
        return result


class LateMask(One):
    def info(self):
        return super().info() if self.clock else {}


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (NeverResets, "once one is truncated"),
        (StaysDead, "once one is terminated"),
        (
            simulators.listed(
                "NextStep", wrap=lambda v: simulators.clipped(simulators.normalized(v))
            ),
            "ClipReward lies around",
        ),
        (ResetsAll, "changed other copies"),
        (WaitsNot, "resets in the same step"),
        (simulators.sb3(LateMask), "had none at the first reset"),
        (lambda: gym.make_vec("ale_py:ALE/Breakout-v5", 2), "hides the true scores"),
    ],
)
def test_a_simulator_that_breaks_its_contract_is_never_trained_on(build, words, monkeypatch):
    monkeypatch.setattr(gym.vector.VectorEnv, "metadata", {})  # ALE writes into it
    with pytest.raises(trueppo.Error, match=words), started(build(), rollout_steps=16) as run:
        next(run)


def test_episodes_that_end_at_random_are_not_taken_for_a_missing_reset():
    class Unlucky(One):
        def step(self, action):
            obs, reward, _, _, info = super().step(action)
            return obs, reward, self.np_random.random() < 0.7, False, info

    for seed in range(5):
        with started(simulators.listed("SameStep", Unlucky), rollout_steps=200, seed=seed) as run:
            assert np.mean([e.length for e in next(run).episodes]) == pytest.approx(
                1 / 0.7, rel=0.1
            )


def test_each_copy_may_have_its_own_limit_and_an_open_episode_gets_no_score():
    class Clocked(RslRl):
        max_episode_length = torch.tensor([1, 1, 6, 6])
        episode_length_buf = property(lambda self: self.state[:, 0])

    with started(simulator := Clocked(3), rollout_steps=2) as run:
        next(run)
    assert simulator.episode_length_buf[:2].tolist() == [0, 0]

    has_no_reset = {k: v for k, v in vars(RslRl).items() if k not in ("reset", "__init__")}
    simulator = type(
        "Endless", (simulators.Many,), has_no_reset | {"version": 3, "groups": ("policy",)}
    )()
    assert trueppo.train(simulator, **SHORT).evaluation.lengths == [LENGTH] * 10
