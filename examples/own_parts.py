"""An encoder, an extra loss, a curriculum and early stopping, all of your own."""

from torch import nn

import trueppo


class Encoder(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(space.shape[0], 64), nn.LayerNorm(64), nn.GELU())

    def forward(self, obs):
        return self.layers(obs)


def small_features(minibatch, outputs):
    return 1e-3 * outputs.features.square().mean()


if __name__ == "__main__":
    config = trueppo.Config.from_preset(
        "classic", encoder=Encoder, extra_loss=small_features, epochs=4, seed=1
    )
    with trueppo.Run("CartPole-v1", config) as run:
        for iteration in run:
            if iteration.mean_reward > 30:
                run.envs.set_attr("gravity", 12.0)
            if iteration.mean_reward > 50:
                break
    print(f"stopped at step {iteration.global_step} with a score of {iteration.mean_reward:.0f}")
