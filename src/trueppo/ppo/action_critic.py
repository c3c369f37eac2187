"""Q(s, a), learnt from past rollouts too.

An iteration first fits the critic to returns that it draws from the replay. It then draws actions
from the policy that has just acted, in replayed states. Their advantages come from the critic, and
the policy learns from them by PPO's clipped ratio.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from trueppo import maths
from trueppo.config import Config
from trueppo.envs.spaces.actions import CONTINUOUS, DISCRETE
from trueppo.envs.spaces.fields import VECTOR
from trueppo.networks.action_values import ATOMS
from trueppo.networks.heads import HALF_LOG_TAU
from trueppo.networks.model import Model
from trueppo.ppo.critic import InForce, Judgement, Pass, Prices
from trueppo.ppo.recent_returns import RecentReturns
from trueppo.ppo.replay import RECENCY, Replay
from trueppo.ppo.rollout import Half, Rollout
from trueppo.ppo.search import LANDMARKS, Search, least_goal
from trueppo.ppo.state_critic import with_gae
from trueppo.system.storage import State

# docs/reference/default-recipe.md says what each of these is for.
_RETURN_STEPS, _FIRST_RETURN_STEPS = 5, 12
_MINIBATCHES_A_PASS = 8  # of the critic's, whose targets hold still for so long
_SLOW_SHARE = 0.5  # of the way to the critic, that its slow copy moves after each pass
_DRAWS = 8
_LAST_STD, _NARROWING_STEPS = 0.1, 100_000
_BOUND_PULL, _FIRST_PULL = 0.3, 0.25
_YOUNG_STEPS = 15_000  # after which half is left of what is done for a young critic
_CLOSING_SHARE = 0.1  # of the run, in which the std falls from its floor to its last value


class _Regime(NamedTuple):
    weight_decay: float
    recency: int
    std_floor: float
    settles: bool  # whether returns shrink to one step by the middle of the run


# Long episodes, and a search, need rewards passed back quickly. Tasks with a short time limit
# mostly need a precise slope by the action, which the noise of later steps would drown.
_QUICK = _Regime(weight_decay=0.02, recency=RECENCY, std_floor=_LAST_STD, settles=False)
_PRECISE = _Regime(weight_decay=0.2, recency=1, std_floor=0.2, settles=True)
# Noise has costs too, and a limit's multiplier could not follow its fall so late in the run.
_PRECISE_UNDER_LIMITS = _PRECISE._replace(std_floor=_LAST_STD)


class ActionCritic:
    def __init__(
        self,
        model: Model,
        judge: Callable[[np.ndarray, np.ndarray, bool], Judgement],
        config: Config,
        envs: int,
    ) -> None:
        """`judge` is the engine's."""
        self._model, self._judge, self._bounds = model, judge, model.actions.bounds()
        self.replay = Replay(config, model.observations.width, model.actions.continuous)
        self.returns, self.measures = np.zeros(envs), dict[str, float]()
        self._recent, self._ages = RecentReturns(), np.zeros(envs)
        self._weights = model.network.flat.detach()[model.network.split :]
        self._earlier_range = model.value_range
        self._can_learn, self.prices = False, Prices()
        self.search, self._paid = Search(envs), np.zeros(0, np.int64)
        self._regime = _QUICK

        # These wait for the first rollout: init_from or imitation may yet change the network.
        self._slow_weights: torch.Tensor | None = None
        self._first_std = np.zeros(0)

    @property
    def weight_decay(self) -> float:
        return self._regime.weight_decay

    def explore(self, noise: np.ndarray) -> None:
        self.search.is_wanted &= not self._model.is_taught
        self.search.widen(noise)

    def assessed(self, rollout: Rollout, rewards: np.ndarray, now: InForce) -> Rollout:
        model, valid, gamma = self._model, rollout.valid, now.discount.gamma
        if self._slow_weights is None:
            self._slow_weights, self._first_std = self._weights.clone(), np.exp(self._log_std())
        rewards = np.sign(rewards) if now.config.sign_rewards else rewards
        self.replay.add(rollout, rewards, rollout.actions[CONTINUOUS].clip(*self._bounds))

        earlier = self._earlier_range = model.value_range
        deaths = rollout.deaths(now.config.bootstrap_time_limit)
        if valid.any():
            self.search.follow(rewards, deaths, valid, earlier)
            model.value_range = self._recent.follow(
                rollout, rewards, self.returns, deaths, earlier, gamma
            )
        self._can_learn = bool(valid.any() and (model.value_range.radius or self.search.strength))
        is_precise = now.discount.has_short_limit and not self.search.strength
        precise = _PRECISE_UNDER_LIMITS if now.config.limits else _PRECISE
        self._regime = precise if is_precise else _QUICK
        if self.search.strength:
            self._paid = self.replay.paid(least_goal(model.value_range))
        return self._for_the_logs(rollout, rewards, deaths, now)

    def _for_the_logs(
        self, rollout: Rollout, rewards: np.ndarray, deaths: np.ndarray, now: InForce
    ) -> Rollout:
        """Nothing learns from these. They are in the units of the values that acting stored."""
        units, gamma = self._earlier_range, now.discount.gamma
        forgone = gamma * units.middle * deaths
        signal = ((1 - gamma) * (rewards - units.middle) - forgone) / (units.radius or math.inf)
        rollout = with_gae(replace(rollout, rewards=signal), now)

        # A step's error is part of the value of every earlier step of its episode.
        vectors, noise = (a.reshape(deaths.size, -1) for a in (rollout.obs[VECTOR], rollout.noise))
        taken = self._judge(vectors, noise, False).values.reshape(deaths.shape)
        errors = taken - signal - gamma * rollout.next_values * ~deaths
        errors[:-1] -= gamma * (taken[1:] - rollout.values[1:]) * ~rollout.starts[1:]
        ages = np.empty(deaths.shape)
        for t in range(len(ages)):
            ages[t] = self._ages = 1 + self._ages * ~rollout.starts[t]
        biases = (errors * (1 - gamma**ages) / (1 - gamma))[rollout.valid]
        bias = float(biases.sum()) / max(1, len(biases)) / 2
        self.measures = {
            "value_bias": math.nan if self.search.strength else bias,  # a bonus is no error
            "replay_steps": self.replay.stop - self.replay.start,
        }
        return rollout

    def halves(self, config: Config) -> Sequence[Half]:
        return ["value", "policy"]

    def passes(self, rollout: Rollout, half: Half, now: InForce) -> Iterator[Pass]:
        config = now.config
        size, epochs = config.steps_a_minibatch, config.epochs_of(half)
        count = math.ceil(epochs * config.batch_size / size) if self._can_learn else 0
        if half == "policy" and count:
            yield self._pass(rollout, self._drawn_actions(rollout, count * size, now), size)
        for made in range(0, count, _MINIBATCHES_A_PASS) if half == "value" else ():
            samples = min(_MINIBATCHES_A_PASS, count - made) * size
            yield self._pass(rollout, self._drawn_returns(rollout, samples, now), size)
            assert self._slow_weights is not None
            self._slow_weights.lerp_(self._weights, _SLOW_SHARE)
            self._earlier_range = self._model.value_range

    @staticmethod
    def _pass(rollout: Rollout, samples: Rollout, size: int) -> Pass:
        count, draws = samples.logp.shape
        return Pass(rollout, samples, np.arange(count), np.arange(0, count + 1, size), 1, draws)

    def _drawn_returns(self, rollout: Rollout, count: int, now: InForce) -> Rollout:
        """Past steps, with the histogram of each one's return as its target."""
        replay, inputs, gamma = self.replay, self._model.obs_normalizer, now.discount.gamma
        rows, search = replay.draw(now.random, count, self._regime.recency), self.search
        if search.strength and len(self._paid):
            leading = replay.draw_before(now.random, self._paid, search.paid_draws(count))
            rows = now.random.permutation(np.r_[leading, rows[len(leading) :]])
        steps = self._return_steps(now)
        returns = replay.returns(rows, steps, gamma, now.config.bootstrap_time_limit)
        noise = now.random.standard_normal((count, len(self._first_std)), np.float32)
        with self._slow_copy():
            lasts = replay.inputs(returns.last_rows, inputs)
            chances = self._judge(lasts, noise, False).chances

        # The network's bins are still those of the earlier range. The targets get the new ones.
        new = self._model.value_range
        old = self._earlier_range if self._earlier_range.radius else new
        shifts = (1 - gamma) * returns.rewards + returns.discounts * old.middle - new.middle
        shifts /= new.radius or 1  # Until the reward first varies, the bins hold the bonus alone.
        if search.strength:
            landmarks = replay.inputs(replay.draw(now.random, LANDMARKS, recency=1), inputs)
            shifts += (1 - gamma**steps) * (returns.discounts > 0) * search.bonus(lasts, landmarks)
        factors = returns.discounts * (old.radius / new.radius if new.radius else 1)
        targets = maths.projected(chances=chances, shifts=shifts, factors=factors, atoms=ATOMS)
        actions, unused = replay.rows["action"][rows, None], np.zeros((count, 1), np.float32)
        return _samples(rollout, replay.inputs(rows, inputs), actions, unused, unused, targets)

    @contextlib.contextmanager
    def _slow_copy(self) -> Iterator[None]:
        assert self._slow_weights is not None
        current = self._weights.clone()
        self._weights.copy_(self._slow_weights)
        try:
            yield
        finally:
            self._weights.copy_(current)

    def _drawn_actions(self, rollout: Rollout, count: int, now: InForce) -> Rollout:
        """Past states, each with actions of the present policy in mirrored pairs."""
        rows = self.replay.draw(now.random, count)
        vectors = self.replay.inputs(rows, self._model.obs_normalizer)
        log_std = self._log_std()
        noise = now.random.standard_normal((count, 1 + _DRAWS // 2, len(log_std)), np.float32)
        _, _, means, slopes = self._judge(vectors, noise[:, 0], True)
        slopes = self.prices.on_slopes(slopes, vectors, noise[:, 0])
        noise = np.concatenate([noise[:, 1:], -noise[:, 1:]], 1)
        actions = means[:, None] + np.exp(log_std) * noise

        # One backward pass gives Q to first order, at half the cost of asking about each action.
        advantages = (actions.clip(*self._bounds) @ slopes[:, :, None])[..., 0]
        advantages -= advantages.mean(1, keepdims=True)
        advantages /= advantages.std() or 1

        # Past a bound all actions are alike, and nothing else would bring a mean back. And a new
        # critic's slopes are mostly error, which would soon drive every mean there.
        outside = means - means.clip(*self._bounds)
        unwanted = _BOUND_PULL * outside + _FIRST_PULL * self._youth() * means
        advantages -= (noise @ unwanted[:, :, None])[..., 0]

        logp = -0.5 * np.einsum("bka,bka->bk", noise, noise) - (log_std + HALF_LOG_TAU).sum()
        no_targets = np.zeros((count, len(ATOMS)), np.float32)
        return _samples(rollout, vectors, actions, logp, advantages, no_targets)

    def _youth(self) -> float:
        """It falls from 1 as steps come in."""
        return 0.0 if self._model.is_taught else 1 / (1 + self.replay.stop / _YOUNG_STEPS)

    def _caution(self) -> float:
        """Where nothing terminates, a body that has fallen over fills the rest of its episode.

        The agent may then learn to crawl. So a young critic gets less noise, and longer returns.
        """
        return 0.0 if self._recent.has_deaths else self._youth() * (1 - self.search.silence)

    def _return_steps(self, now: InForce) -> int:
        steps = _RETURN_STEPS + round(self._caution() * (_FIRST_RETURN_STEPS - _RETURN_STEPS))
        kept = min(1.0, max(0.0, 2 * now.remaining - 1)) if self._regime.settles else 1
        return round(1 + (steps - 1) * kept)

    def _log_std(self) -> np.ndarray:
        log_std = self._model.network.policy.current_log_std()
        assert log_std is not None
        return log_std.detach().cpu().numpy()

    def conclude(self, now: InForce) -> None:
        """The std follows a schedule, since first-order advantages say nothing about it."""
        held = (self._regime.std_floor - _LAST_STD) * min(1.0, now.remaining / _CLOSING_SHARE)
        last = np.minimum(self._first_std, _LAST_STD + held)
        widest = np.maximum(last, self._first_std * (1 - self._caution() / 2))
        left = min(1.0, now.remaining) / (1 + self.replay.stop / _NARROWING_STEPS)
        std = last + (widest - last) * left
        self._model.network.policy.set_log_std(self._model.tensors(np.log(std)))

    def task_has_changed(self) -> None:
        self.replay.outdate()

    def state_dict(self) -> State:
        slow = self._slow_weights
        return {
            "slow_weights": None if slow is None else slow.cpu().numpy().copy(),
            "first_std": self._first_std,
            "search": self.search.state_dict(),
            "ages": self._ages,
            "recent": self._recent.state_dict(),
            "replay": self.replay.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        slow = state["slow_weights"]
        self._slow_weights = None if slow is None else self._model.tensors(slow.copy())
        self._first_std, self._ages = state["first_std"], state["ages"]
        self.search.load_state_dict(state["search"])
        self._recent.load_state_dict(state["recent"])
        self.replay.load_state_dict(state["replay"])


def _samples(
    rollout: Rollout,
    vectors: np.ndarray,
    actions: np.ndarray,
    logp: np.ndarray,
    advantages: np.ndarray,
    targets: np.ndarray,
) -> Rollout:
    """A rollout [B, draws]. What all draws share has 1 in place of that axis."""
    shared = np.zeros((len(vectors), 1), np.float32)
    return replace(
        rollout,
        obs={VECTOR: vectors[:, None]},
        actions={CONTINUOUS: actions, DISCRETE: np.zeros((*logp.shape, 0), np.int64)},
        memory=np.zeros((len(vectors), 1, 0), np.float32),
        starts=shared > 0,
        info={},
        logp=logp,
        values=shared,
        advantages=advantages,
        targets=targets[:, None],
    )
