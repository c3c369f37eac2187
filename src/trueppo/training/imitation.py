"""Teaching a new agent to act as a function does, or as demonstrations show.

A function is asked about the states that its pupil reaches, as in DAgger (Ross et al. 2011,
arXiv:1011.0686). Otherwise the pupil's first slip leads it where it has never been taught.
"""

import itertools
import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from trueppo.config import Config
from trueppo.envs.players.opponents import ByFunction
from trueppo.envs.players.table import Turn
from trueppo.envs.source import EnvSource
from trueppo.envs.spaces import given, tree
from trueppo.envs.spaces.actions import CONTINUOUS, DISCRETE
from trueppo.envs.spaces.layouts import Layouts
from trueppo.envs.spaces.observations import MASK, VECTOR, Arrays, BadValue
from trueppo.errors import ConfigError
from trueppo.networks.model import Model, torch_threads
from trueppo.system import usercode
from trueppo.training import demonstrations, heuristics
from trueppo.training.agent import Agent
from trueppo.training.specs import Streams

log = logging.getLogger(__name__)

_ROUNDS, _UPDATES, _MINIBATCH, _RATE = 4, 2400, 256, 3e-3
_SEQUENCE = 64  # steps that an agent with memory is taught through
_NOISE, _LEAST_STD = 0.15, 0.02  # the first std: a share of the spread of the teacher's actions


def imitate(agent: Agent, source: EnvSource, config: Config) -> None:
    teacher, model = config.imitate, agent._model
    if isinstance(teacher, str) and usercode.names_code(teacher):
        teacher = usercode.import_object(teacher)
    pupil = _Pupil(model, np.random.default_rng(Streams.of(config.seed).imitation))
    with torch_threads(1):
        if callable(teacher):
            _watch(ByFunction(teacher).act, pupil, agent, source, config)
        else:
            for stretch in demonstrations.read(teacher, Layouts(model.observations, model.actions)):
                pupil.see(stretch)
            pupil.practise(_UPDATES)
    agent.reset()
    log.info(f"The agent has imitated {pupil.steps:,} steps. {pupil.verdict}")


def _watch(
    teacher: Callable[[Turn], Any], pupil: "_Pupil", agent: Agent, source: EnvSource, config: Config
) -> None:
    def act(turn: Turn) -> Any:
        pupil.see_one(turn, advice := teacher(turn), is_first=pupil.steps == began_at)
        return agent.act(turn.obs, mask=turn.mask) if round_ else advice

    with heuristics.one_env(source, config) as env:
        limit = heuristics.limit_of(env, config)
        for round_ in range(_ROUNDS):
            due = math.ceil(config.imitation_steps * (round_ + 1) / _ROUNDS)
            while (began_at := pupil.steps) < due:
                agent.reset(seed := int(pupil.random.integers(2**31)))
                heuristics.play(env, act, seed, min(limit, due - began_at))
            pupil.practise(_UPDATES // (2 if round_ + 1 == _ROUNDS else 2 * _ROUNDS - 2))


class _Pupil:
    def __init__(self, model: Model, random: np.random.Generator) -> None:
        self._model, self.random, self.steps, self.verdict = model, random, 0, ""
        self._seen: list[Arrays] = []  # flat observations and actions, and `starts`
        self._frames: Arrays | None = None
        self._has_measured = model.obs_normalizer.moments[0].any()  # as with init_from

    def see_one(self, turn: Turn, action: Any, is_first: bool) -> None:
        masks = None if turn.mask is None else [turn.mask]
        self._add(turn.obs, action, masks, np.array([is_first]))

    def see(self, stretch: demonstrations.Stretch) -> None:
        layouts, count = self._model, len(stretch.starts)
        in_obs = given.mask_in(stretch.observations)
        masks = in_obs if stretch.masks is None else stretch.masks
        # A stack of frames is built up step by step.
        edges = range(count + 1) if layouts.observations.stack > 1 else (0, count)
        for span in itertools.starmap(slice, itertools.pairwise(edges)):
            obs, actions = (_rows(nested, span, count) for nested in stretch[:2])
            self._add(obs, actions, None if masks is None else masks[span], stretch.starts[span])

    def _add(self, observations: Any, actions: Any, masks: Any, starts: np.ndarray) -> None:
        model, count = self._model, len(starts)
        earlier = None if starts[0] or model.observations.stack == 1 else self._frames
        try:
            obs, rows, _ = given.observations(model.observations, observations, earlier)
            if rows != count:
                raise BadValue(f"there are {rows:,} observations for {count:,} actions")
            flat = model.actions.encode(actions, count)
            if not np.isfinite(flat[CONTINUOUS]).all():
                raise BadValue("an action holds NaN or infinity")
            self._frames = obs
            if model.masked and masks is not None:
                obs = obs | {MASK: given.masks(model.actions, masks, count)}
        except (BadValue, ValueError, TypeError, LookupError) as problem:
            raise ConfigError(
                f"What is to be imitated does not fit the environment: {problem}. Give "
                f"observations of {model.observations.space!s:.100} "
                f"and actions of {model.actions.space!s:.100}."
            ) from None
        self._seen.append({**obs, **flat, "starts": starts})
        self.steps += count

    def _measure(self, obs: Arrays) -> None:
        """The statistics are the teacher's, and hold still from then on."""
        model, self._has_measured = self._model, True
        model.obs_normalizer.holds_still = True
        model.obs_normalizer.learn_all(obs[VECTOR], np.ones(self.steps, bool), False)
        model.measure_images(obs)
        for _, pixels in model.pixels():
            if pixels.subtracts:
                pixels.is_settled.fill_(True)

    def practise(self, updates: int) -> None:
        if not self.steps:
            raise ConfigError("There is no step to imitate. Record some demonstrations.")
        model, network = self._model, self._model.network
        seen = {key: np.concatenate([part[key] for part in self._seen]) for key in self._seen[0]}
        self._seen, seen = [seen], dict(seen)
        starts, actions = seen.pop("starts"), {key: seen.pop(key) for key in (DISCRETE, CONTINUOUS)}
        if not self._has_measured:
            self._measure(seen)
        obs, length = (
            model.normalized(seen),
            min(self.steps, _SEQUENCE if network.memory_width else 1),
        )
        firsts = np.flatnonzero(starts | (np.arange(self.steps) % length == 0))
        memory = model.tensors(model.blank_memory(_MINIBATCH // length))
        parameters = [
            p
            for p in (*network.actor.parameters(), *network.policy.linear.parameters())
            if p.requires_grad
        ]
        optimizer, errors = torch.optim.Adam(parameters, _RATE, fused=True), []
        for update in range(updates):
            optimizer.param_groups[0]["lr"] = _RATE * (1 - update / updates)
            rows = (
                self.random.choice(firsts, len(memory)) + np.arange(length)[:, None]
            ) % self.steps
            batch, wanted = (
                model.tensors({k: a[rows.ravel()] for k, a in d.items()}) for d in (obs, actions)
            )
            with torch.enable_grad():
                policy = network.act_only(batch, memory, model.tensors(starts[rows]))
                optimizer.zero_grad()
                policy.imitation_loss(wanted).backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            if update >= updates - 20:
                likeliest = policy.sample(None)
                errors.append(
                    [(likeliest[key] - wanted[key]).detach().cpu().numpy() for key in actions]
                )
        optimizer.zero_grad()
        self._settle(*map(np.concatenate, zip(*errors, strict=True)), actions[CONTINUOUS])  # type: ignore[call-arg]

    def _settle(self, of_choices: np.ndarray, of_numbers: np.ndarray, taught: np.ndarray) -> None:
        """A Gaussian gets noise enough to learn from, and too little to lose much of the score."""
        error, head = np.sqrt(np.square(of_numbers).mean(axis=0)), self._model.network.policy
        std = self._model.tensors(np.maximum(_NOISE * taught.std(axis=0), _LEAST_STD))
        for parameter, value in ((head.log_std, std.log()), (head.std, std)):
            if parameter is not None:
                parameter.data.copy_(value)
        chosen = (
            f"It makes {np.mean(of_choices == 0):.1%} of the same choices. "
            if of_choices.size
            else ""
        )
        off = (
            f"Its actions are off by {error.mean():.2g}, in the policy's units."
            if error.size
            else ""
        )
        self.verdict = f"{chosen}{off}".strip()


def _rows(nested: Any, span: slice, count: int) -> Any:
    """An episode's observations may end with one more, which no action followed."""
    if isinstance(nested, dict | tuple):
        keys = nested if isinstance(nested, dict) else range(len(nested))
        return {key: _rows(tree.pick(nested, (key,)), span, count) for key in keys}
    return nested[span] if np.ndim(nested) and len(nested) in (count, count + 1) else nested
