"""One toy task in the dialect of each library, and a real task of each that installs.

The toy observes its clock, pays 100 times `gain` a step, and is cut after 6 steps. With discrete
actions, only the one equal to the clock's parity is legal. Each copy starts with a number from its
seed. Where a library is not installed, a stand-in follows its source.
"""

import dataclasses
import types
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode

COPIES, LENGTH = 4, 6
OBSERVED, STEERED, CHOSEN = (
    gym.spaces.Box(0, 9, (2,)),
    gym.spaces.Box(-1, 1, (1,)),
    gym.spaces.Discrete(2),
)
closed = []


class One(gym.Env):
    observation_space, action_space, gain = OBSERVED, CHOSEN, 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.luck = 0, self.np_random.random()
        return self.look(), self.info()

    def look(self):
        return np.float32([self.clock, self.luck])

    def info(self):
        return {"fuel": self.clock, "action_mask": np.arange(2) == self.clock % 2}

    def step(self, action):
        assert action == self.clock % 2 or "action_mask" not in self.info()
        self.clock += 1
        return self.look(), 100.0 * self.gain, False, self.clock == LENGTH, self.info()

    def close(self):
        closed.append(self)


class ByMethod(One):
    def action_masks(self):
        return super().info()["action_mask"]

    def info(self):
        return {"fuel": self.clock}

    def step(self, action):
        assert action == self.clock % 2
        return super().step(action)


class Many:
    """The toy's copies as tensors, which are changed in place."""

    num_envs, gain = COPIES, 1

    def __init__(self):
        self.state, self.random = torch.zeros(COPIES, 2), torch.Generator()

    def restart(self, rows, seed=None):
        if seed is not None:
            self.random.manual_seed(seed)
        self.state[rows, 0] = 0
        self.state[rows, 1] = torch.rand(COPIES, generator=self.random)[rows]

    def advance(self):
        self.state[:, 0] += 1
        return torch.full((COPIES,), 100.0 * self.gain), self.state[:, 0] >= LENGTH

    def close(self):
        closed.append(self)


class Isaac(Many, gym.Env):
    is_vector_env, single_action_space = True, CHOSEN
    single_observation_space = gym.spaces.Dict(policy=OBSERVED, critic=OBSERVED)

    def __init__(self, **cfg):
        super().__init__()
        self.cfg, self.extras = types.SimpleNamespace(**cfg), {}

    def look(self):
        return {"policy": self.state, "critic": self.state}

    def action_masks(self):
        return torch.arange(2) == self.state[:, :1] % 2

    def reset(self, seed=None, options=None, env_ids=slice(None)):
        self.restart(env_ids, seed)
        return self.look(), self.extras

    def step(self, actions):
        assert actions.shape == (COPIES, 1) and (actions == self.state[:, :1] % 2).all()
        rewards, cut = self.advance()
        self.extras |= {"log": {"Reward/slip": torch.tensor(0.25)}, "fuel": self.state[:, 0] + 0}
        if getattr(self.cfg, "compute_final_obs", False):
            self.extras["final_obs"] = {key: group.clone() for key, group in self.look().items()}
        if getattr(self.cfg, "auto_reset", True):
            self.restart(cut)
        return self.look(), rewards, torch.zeros_like(cut), cut, self.extras


class NeverResets(Many, gym.Env):
    single_observation_space, single_action_space = OBSERVED, STEERED

    def reset(self, seed=None, options=None):
        self.restart((options or {}).get("env_idx", slice(None)), seed)
        return self.state, {"fuel": self.state[:, 0]}

    def step(self, actions):
        rewards, cut = self.advance()
        return self.state, rewards, torch.zeros_like(cut), cut, {"fuel": self.state[:, 0]}


class ManiSkill(NeverResets):
    __module__ = "mani_skill.envs"


class RslRl(Many):
    num_actions = 1

    def __init__(self, version, groups=("policy", "critic")):
        super().__init__()
        self.version, self.groups = version, groups

    def seed(self, seed):
        self.random.manual_seed(seed)

    def reset(self):
        self.restart(slice(None))

    def get_observations(self):
        from tensordict import TensorDict

        if self.version > 2:
            return TensorDict(dict.fromkeys(self.groups, self.state), [COPIES])
        return self.state if self.version == 1 else (self.state, self.extras())

    def extras(self):
        log = {"episode" if self.version == 1 else "log": {"/Reward/slip": torch.ones(3) / 4}}
        return log | {"observations": {"critic": self.state}}

    def get_privileged_observations(self):
        return self.state

    def step(self, actions):
        rewards, cut = self.advance()
        extras = self.extras() | {"time_outs": cut, "fuel": self.state[:, 0] + 0}
        extras |= {"final_obs": self.get_observations().clone()} if self.version == 6 else {}
        self.restart(cut)
        obs = {1: [self.state, self.state], 2: [self.state]}.get(self.version)
        return *(obs or [self.get_observations()]), rewards, cut.long(), extras


class Playground(RslRl):
    seed = 7

    def __init__(self):
        super().__init__(3, ("state", "privileged_state"))


class Pool(gym.vector.SyncVectorEnv):
    """As EnvPool's Atari with reward_clip and episodic_life: a life is lost at the third step."""

    __module__ = "envpool.atari"

    def __init__(self):
        super().__init__([One] * COPIES)
        self.config = {"num_envs": COPIES, "batch_size": COPIES, "max_num_players": 1}
        self.config |= {"reward_clip": True, "episodic_life": True}
        self.has_lost = False

    def step(self, actions):
        nothing = np.zeros(COPIES, bool)
        if self.has_lost:
            self.has_lost = False
            return self.obs, np.zeros(COPIES), nothing, nothing, self.info | {"reward": nothing}
        self.obs, rewards, _, cut, info = super().step(actions)
        self.info = info | {"reward": rewards, "terminated": nothing, "lives": np.ones(COPIES)}
        self.has_lost = self.obs[0, 0] == 3
        return self.obs, np.sign(rewards), nothing | self.has_lost, cut, self.info


class Lives(gym.Wrapper):
    """As the Atari wrappers of Stable-Baselines3 and CleanRL, above a monitor."""

    has_lost = False

    def reset(self, **options):
        has_lost, self.has_lost = self.has_lost, False
        return (
            (self.unwrapped.look(), self.unwrapped.info())
            if has_lost
            else self.env.reset(**options)
        )

    def step(self, action):
        obs, reward, _, cut, info = self.env.step(action)
        self.has_lost = bool(obs[0] == 3)
        return obs, np.sign(reward), self.has_lost, cut, info | {"lives": 1}


def listed(mode, make=One, wrap=lambda vector: vector):
    return lambda: wrap(gym.vector.SyncVectorEnv([make] * COPIES, autoreset_mode=mode))


def monitored():
    return Lives(gym.wrappers.RecordEpisodeStatistics(One()))


def normalized(vector):
    wrappers = gym.wrappers.vector
    return wrappers.RecordEpisodeStatistics(
        wrappers.NormalizeReward(wrappers.NormalizeObservation(vector))
    )


def clipped(vector):
    return gym.wrappers.vector.ClipReward(
        gym.wrappers.vector.RecordEpisodeStatistics(vector), -1, 1
    )


def sb3(make=One, wrappers=(), **options):
    def build():
        from stable_baselines3.common import env_util, vec_env

        vector = env_util.make_vec_env(lambda: make(), COPIES, **options)
        for name in wrappers:
            vector = getattr(vec_env, name)(vector)
        return vector

    return build


def supersuit(base_class):
    def build():
        import pettingzoo
        import supersuit
        from stable_baselines3.common.vec_env import VecMonitor

        class Pair(pettingzoo.ParallelEnv):
            metadata, render_mode = {}, None

            def __init__(self):
                self.games = {"a": One(), "b": One()}
                self.agents = self.possible_agents = list(self.games)

            def observation_space(self, agent):
                return OBSERVED

            def action_space(self, agent):
                return CHOSEN

            def each(self, results):
                return tuple(
                    dict(zip(self.games, x, strict=True)) for x in zip(*results, strict=True)
                )

            def reset(self, seed=None, options=None):
                return self.each(game.reset(seed=seed) for game in self.games.values())

            def step(self, actions):
                return self.each(game.step(actions[name]) for name, game in self.games.items())

            def close(self):
                self.games["a"].close()

        players = supersuit.pettingzoo_env_to_vec_env_v1(Pair())
        vector = supersuit.concat_vec_envs_v1(players, COPIES // 2, base_class=base_class)
        return vector if base_class == "gymnasium" else VecMonitor(vector)

    return build


def real_envpool(task, **options):
    return lambda: pytest.importorskip("envpool").make_gymnasium(task, num_envs=COPIES, **options)


def real_maniskill(wrapped):
    def build():
        pytest.importorskip("mani_skill.envs")
        from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

        env = gym.make("PickCube-v1", num_envs=1, max_episode_steps=LENGTH, render_backend="none")
        return ManiSkillVectorEnv(env) if wrapped else env

    return build


def real_mjlab(wrapped=False, **changes):
    def build():
        pytest.importorskip("mjlab.tasks")
        from mjlab.envs import ManagerBasedRlEnv
        from mjlab.rl import RslRlVecEnvWrapper
        from mjlab.tasks.registry import load_env_cfg

        cfg = dataclasses.replace(load_env_cfg("Mjlab-Cartpole-Swingup"), **changes)
        cfg.scene.num_envs = COPIES
        cfg.episode_length_s = (LENGTH - 0.5) * cfg.decimation * cfg.sim.mujoco.timestep
        env = ManagerBasedRlEnv(cfg, "cpu")
        return RslRlVecEnvWrapper(env) if wrapped else env

    return build


def real_playground():
    playground = pytest.importorskip("mujoco_playground")
    from mujoco_playground import wrapper_torch

    env = playground.registry.load("CartpoleBalance", config_overrides={"impl": "jax"})
    return wrapper_torch.RSLRLBraxWrapper(env, COPIES, 1, LENGTH, 1)


@dataclasses.dataclass(frozen=True)
class Case:
    """How to build it, and its answers."""

    build: Callable
    is_toy: bool = True
    has_last_obs: bool = True
    is_finite: bool = False
    takes_seed: bool = True
    fuel: int | None = LENGTH  # in an episode's last info
    logs: str | None = None
    privileged: tuple[str, ...] = ()
    attribute: str | None = "gain"
    normalizes: bool = False


_ROBOT = {"logs": "log/Reward/slip", "privileged": ("critic",)}
_REAL = {"is_toy": False, "fuel": None, "attribute": None}
_MJLAB = _REAL | {"privileged": ("critic",), "logs": "log/Episode_Termination/time_out"}
_MJLAB |= {"attribute": "common_step_counter"}
CASES = {
    **{f"gymnasium {mode.value}": Case(listed(mode)) for mode in AutoresetMode},
    "gymnasium, masks by method": Case(listed("SameStep", ByMethod)),
    "gymnasium, list of infos": Case(listed("SameStep", wrap=gym.wrappers.vector.DictInfoToList)),
    "gymnasium, normalised": Case(listed("NextStep", wrap=normalized), normalizes=True),
    **{f"gymnasium, lives, {m.value}": Case(listed(m, monitored)) for m in AutoresetMode},
    **{f"gymnasium, clipped, {m}": Case(listed(m, wrap=clipped)) for m in ("NextStep", "SameStep")},
    "sb3": Case(sb3()),
    "sb3, masks by method": Case(sb3(ByMethod)),
    "sb3, normalised": Case(sb3(wrappers=("VecNormalize", "VecCheckNan")), normalizes=True),
    "sb3, lives": Case(sb3(wrapper_class=Lives)),
    # SuperSuit lays the next episode's first info over the last one.
    "supersuit": Case(supersuit("gymnasium"), fuel=0, attribute=None),
    "supersuit for sb3": Case(supersuit("stable_baselines3"), fuel=0, attribute=None),
    **{
        f"rsl_rl {n}": Case(lambda n=n: RslRl(n), has_last_obs=n == 6, **_ROBOT)
        for n in (1, 2, 3, 6)
    },
    "isaac": Case(Isaac, has_last_obs=False, **_ROBOT),
    "isaac, last observation": Case(lambda: Isaac(compute_final_obs=True), **_ROBOT),
    "isaac, finite horizon": Case(lambda: Isaac(is_finite_horizon=True), is_finite=True, **_ROBOT),
    "mjlab, no reset of its own": Case(lambda: Isaac(auto_reset=False), **_ROBOT),
    "maniskill": Case(ManiSkill),
    "playground": Case(
        Playground,
        has_last_obs=False,
        takes_seed=False,
        **_ROBOT | {"privileged": ("privileged_state",)},
    ),
    "envpool": Case(Pool, takes_seed=False),
    "real envpool": Case(
        real_envpool("Pendulum-v1", max_episode_steps=LENGTH), takes_seed=False, **_REAL
    ),
    "real maniskill": Case(real_maniskill(False), **_REAL),
    "real maniskill, its vector": Case(real_maniskill(True), **_REAL),
    "real mjlab": Case(real_mjlab(), has_last_obs=False, **_MJLAB),
    "real mjlab, no reset of its own": Case(real_mjlab(auto_reset=False), **_MJLAB),
    "real mjlab, finite horizon": Case(
        real_mjlab(is_finite_horizon=True), is_finite=True, **_MJLAB
    ),
    "real mjlab for rsl_rl": Case(real_mjlab(True), has_last_obs=False, **_MJLAB),
    "real playground": Case(
        real_playground, has_last_obs=False, takes_seed=False, logs="log/reward/upright", **_REAL
    ),
}
