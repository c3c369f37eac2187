"""Stable-Baselines3 with the nearest settings to a plain `atari-fast`, for engine against engine.

It has the same frames, network and update. It cannot subtract a background.
"""

from stable_baselines3 import PPO
from stable_baselines3.common import env_util, vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from benchmarks.tasks import PLAIN_ATARI_FAST
from trueppo import Config


class Compact(BaseFeaturesExtractor):
    def __init__(self, space) -> None:
        super().__init__(space, 256)
        self.layers = nn.Sequential(
            *(nn.Conv2d(4, 16, 4, 2), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU()),
            *(nn.Conv2d(32, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(1568, 256), nn.ReLU()),
        )

    def forward(self, obs):
        return self.layers(obs)


def nearest_to_atari_fast(kind: type) -> PPO:
    config = Config.from_preset("atari-fast", **PLAIN_ATARI_FAST)
    games = env_util.make_atari_env(
        "ale_py:PongNoFrameskip-v4",
        config.num_envs,
        seed=1,
        vec_env_cls=kind,
        wrapper_kwargs={"screen_size": config.frame_size},
    )
    return PPO(
        "CnnPolicy",
        vec_env.VecFrameStack(games, config.frame_stack),
        learning_rate=config.learning_rate,
        n_steps=config.rollout_steps,
        batch_size=config.batch_size // config.num_minibatches,
        n_epochs=config.epochs,
        gamma=config.gamma,
        gae_lambda=config.gae_lambda,
        clip_range=config.clip,
        ent_coef=config.entropy_coef,
        vf_coef=config.value_coef / 2,
        policy_kwargs={"features_extractor_class": Compact},
        device="cpu",
    )
