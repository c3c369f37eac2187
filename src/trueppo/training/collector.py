"""Stepping the environments to fill a rollout."""

import numpy as np

from trueppo.engines.protocol import Engine, Rollout
from trueppo.envs.contract import OUTCOME, Episode, VectorEnv
from trueppo.envs.spaces.observations import VECTOR, Arrays
from trueppo.networks.heads import draw_noise
from trueppo.networks.model import Model
from trueppo.system.storage import State

_VALUES_AT_ONCE = 256


class Collector:
    def __init__(
        self,
        envs: VectorEnv,
        model: Model,
        engine: Engine,
        rollout: Rollout,
        random: np.random.Generator,
    ) -> None:
        self._envs, self._model, self._engine = envs, model, engine
        self._rollout, self._random = rollout, random
        self.global_step = 0
        # What each open episode carries from one rollout to the next.
        self._memory = model.blank_memory(envs.num_envs)
        self._starts = np.ones(envs.num_envs, bool)
        self._returns = np.zeros(envs.num_envs)
        # Where next_values is not the next row of values: (samples, observations, memory).
        self._tails: list[tuple[np.ndarray, Arrays, np.ndarray]] = []
        self._steps = [
            (vectors, {key: array[t] for key, array in rollout.actions.items()})
            for t, vectors in enumerate(rollout.obs[VECTOR])
        ]

    def collect(self) -> list[Episode]:
        """Fill the rollout as far as `next_values`. Returns the episodes that ended."""
        rollout, buffers = self._rollout, self._envs.buffers
        steps, count = rollout.logp.shape
        rollout.noise[...] = draw_noise(self._random, self._model.actions, steps, count)
        self._tails.clear()
        with self._engine.acting():
            ended_at = self._step_all()
        self._keep_tail(steps - 1, buffers.obs, ~rollout.truncated[-1])

        ended = rollout.terminated | rollout.truncated
        rollout.starts[0], rollout.starts[1:], self._starts = self._starts, ended[:-1], ended[-1]
        self._memory[self._starts] = 0
        rollout.rewards[...] = self._model.reward_normalizer.learn(
            rollout.raw_rewards, ended, rollout.valid, self._returns
        )
        rollout.next_values[...] = self.next_values(rollout.values)
        if self._model.config.reset_each_rollout:
            self._envs.reset()
            self.forget(list(range(count)))

        reached = (self.global_step + rollout.valid.sum(axis=1).cumsum()).tolist()
        self.global_step = reached[-1]
        return [episode._replace(global_step=reached[t]) for t, episode in ended_at]

    def _step_all(self) -> list[tuple[int, Episode]]:
        """The hot loop. Against a cheap environment, every NumPy call in it shows."""
        rollout, buffers = self._rollout, self._envs.buffers
        normalize = self._model.obs_normalizer.learner(buffers.obs[VECTOR], buffers.valid)
        act, step, outcome = self._engine.act, self._envs.step, buffers.outcome.view(np.uint8)
        others = [(rollout.obs[key], buffers.obs[key]) for key in rollout.obs if key != VECTOR]
        remembers, ended_at, outcomes = self._memory.size > 0, [], []
        rollout.valid[0] = buffers.valid
        for t, (vectors, actions) in enumerate(self._steps):
            normalize(vectors)
            for stored, latest in others:
                stored[t] = latest
            if remembers:
                if t:
                    self._memory[buffers.terminated | buffers.truncated] = 0
                rollout.memory[t] = self._memory
            self._memory = act(t, self._memory)
            episodes = step(actions)
            outcomes.append(outcome.tobytes())
            if episodes:
                ended_at += [(t, episode) for episode in episodes]
                if not all(episode.terminated for episode in episodes):
                    self._keep_tail(t, buffers.final_obs, buffers.truncated)

        results = np.frombuffer(b"".join(outcomes), OUTCOME).reshape(rollout.valid.shape)
        rollout.raw_rewards[...], rollout.valid[1:] = results["reward"], results["valid"][:-1]
        rollout.terminated[...], rollout.truncated[...] = (
            results["terminated"],
            results["truncated"],
        )
        return ended_at

    def _keep_tail(self, t: int, obs: Arrays, which: np.ndarray) -> None:
        kept = self._model.normalized({key: obs[key][which] for key in self._rollout.obs})
        self._tails.append((t * len(which) + np.flatnonzero(which), kept, self._memory[which]))

    def next_values(self, values: np.ndarray) -> np.ndarray:
        """The value of what each step led to: its own episode's, never the next one's."""
        following = np.zeros_like(values)
        following[:-1] = values[1:]
        samples, observations, memories = zip(*self._tails, strict=True)
        obs = {key: np.concatenate([each[key] for each in observations]) for key in observations[0]}
        following.flat[np.concatenate(samples)] = self._values(obs, np.concatenate(memories))
        following[self._rollout.terminated] = 0
        return following

    def current_values(self) -> np.ndarray:
        """What the critic now says of the rollout's observations."""
        rollout = self._rollout
        count = rollout.logp.size
        obs = {key: array.reshape(count, *array.shape[2:]) for key, array in rollout.obs.items()}
        memory = rollout.memory.reshape(count, rollout.memory.shape[2])
        return self._values(obs, memory).reshape(rollout.logp.shape)

    def _values(self, obs: Arrays, memory: np.ndarray) -> np.ndarray:
        starts = range(0, len(memory), _VALUES_AT_ONCE)
        chunks = (slice(start, start + _VALUES_AT_ONCE) for start in starts)
        return np.concatenate(
            [self._engine.values({k: v[c] for k, v in obs.items()}, memory[c]) for c in chunks]
        )

    def forget(self, envs: list[int]) -> None:
        """These environments have begun a new episode outside a rollout."""
        self._memory[envs], self._starts[envs], self._returns[envs] = 0, True, 0

    def state_dict(self) -> State:
        return {
            "global_step": self.global_step,
            "random": self._random.bit_generator.state,
            "memory": self._memory.copy(),
            "starts": self._starts.copy(),
            "returns": self._returns.copy(),
        }

    def load_state_dict(self, state: State) -> None:
        self.global_step = state["global_step"]
        self._random.bit_generator.state = state["random"]
        self._memory[...], self._starts[...] = state["memory"], state["starts"]
        self._returns[...] = state["returns"]
