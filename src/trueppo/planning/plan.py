"""From an environment's description, what was given and the machine, to all that a run will do."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from trueppo.config import Config
from trueppo.config.settings import NETWORK_PARTS, PARTS, SETTINGS
from trueppo.config.stored import to_stored
from trueppo.engines import muon
from trueppo.engines.features import COMPILED, obstacle
from trueppo.engines.optimizer import takes_rate
from trueppo.envs import timing
from trueppo.envs.description import Description
from trueppo.envs.probing import pointer_advice
from trueppo.errors import ConfigError
from trueppo.networks.model import Model
from trueppo.planning import effects, paths
from trueppo.planning.critics import IS_GIVEN
from trueppo.planning.given import Compute, Earlier, Given
from trueppo.planning.paths import Machine
from trueppo.planning.policies import policies_of
from trueppo.planning.values import reason_for_critic, settle

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Policy:
    players: list[str]
    compute: Compute
    reasons: Mapping[str, str]  # for each field of `compute`
    board: tuple[int, ...] | None  # its height and width, where filters read one


@dataclasses.dataclass(frozen=True)
class Plan:
    env: Description
    given: Given
    machine: Machine
    config: Config
    policies: Mapping[str, Policy]  # by name. Unless it is a game, there is one
    critic: tuple[str, str]  # these three each come with their reason
    collector: tuple[str, str]
    workers: tuple[int, str]
    notes: Sequence[str]  # on values that have no effect, and on what had to be guessed

    def paths(self) -> dict[str, dict[str, Any]]:
        """Each choice, and its reason. Where a game's policies differ, it lists them."""
        choices: dict[str, tuple[Any, str]] = {}
        for field in dataclasses.fields(Compute):
            by_policy = {
                name: (getattr(policy.compute, field.name), policy.reasons[field.name])
                for name, policy in self.policies.items()
            }
            choices[field.name], *others = dict.fromkeys(by_policy.values())
            if others:
                values = ", ".join(str(value) for value, _ in by_policy.values())
                reasons = (f"{name}: {reason}" for name, (_, reason) in by_policy.items())
                choices[field.name] = values, "; ".join(reasons)
        choices |= {"critic": self.critic, "collector": self.collector, "workers": self.workers}
        return {name: {"value": value, "reason": why} for name, (value, why) in choices.items()}

    def as_dict(self) -> dict[str, Any]:
        """What `--dry-run --json` prints. Values are as `config.toml` holds them."""
        values = {"stop_at": self.config.stop_at or "off", **to_stored(self.config)}
        settings = {
            name: {"value": values[name], "source": self.config.sources.get(name, "default")}
            for name in SETTINGS
        }
        about = {"env": self.env.name, "preset": self.config.preset}
        return about | {
            "settings": settings,
            "paths": self.paths(),
            "notes": [*self.hints(), *self.notes],
        }

    def hints(self) -> list[str]:
        """Advice on a run that is right as it is."""
        hints = []
        if IS_GIVEN in self.critic[1] and self.critic[0] == "state":
            hints.append(
                f"This run has the state critic and its recipe, because {self.critic[1]}. Without "
                "that, continuous actions get an action critic, which usually needs fewer steps."
            )
        for policy in self.policies.values():
            if policy.board:
                hints.append("Filters read a board of {} by {} cells.".format(*policy.board))
            why, compute = policy.reasons["engine"], policy.compute
            is_chosen = why in (
                "as set",
                "as before",
                "the observation has an image",
                "the observation has a set",
            )
            if (compute.engine, compute.device) == ("torch", "cpu") and not is_chosen:
                hints.append(
                    "This run is on the torch engine, which is several times slower for a small "
                    f"network, because {why}."
                )
        return list(dict.fromkeys(hints))

    def announce(self, name: str) -> None:
        chosen, why = {k: path["value"] for k, path in self.paths().items()}, self.paths()["engine"]
        how = "{device}, {precision}, threads {threads}, workers {workers}".format_map(chosen)
        log.info(
            f"{name}, seed {self.config.seed}: {why['value']} engine ({why['reason']}), {how}."
        )
        if self.critic[0] == "action":
            log.info(f"It has an action critic ({self.critic[1]}), which keeps past steps.")
        for hint in self.hints():
            log.info(hint)
        for note in self.notes:
            log.warning(note)

    def notes_on_change(self, config: Config, settings: Mapping[str, Any]) -> list[str]:
        """For a run that is training with `config`. What it cannot take raises ConfigError."""
        computes = [policy.compute for policy in self.policies.values()]
        given = Given(base=config, options=settings, earlier=Earlier(config, computes, True))
        changed = settle(self.env, given, self.machine.processes)
        if (changed.value_learning_rate is None) != (config.value_learning_rate is None):
            raise ConfigError(
                "The critic cannot gain or lose its own optimiser while a run trains."
            )
        layouts = [self.env.layouts(changed, p.players[0]) for p in self.policies.values()]
        for layout, compute in zip(layouts, computes, strict=True):
            needs = paths.needs_in(
                self.env, changed, layout, compute.device, self.machine.processes
            )
            if compute.engine == "compiled" and (why := obstacle(needs, COMPILED)):
                raise ConfigError(
                    f"This run is on the compiled engine, which cannot serve once {why}. To make "
                    "this change, start or resume the run with engine torch."
                )
        return effects.notes_on(self.env, given, changed)


def plan(env: Description, given: Given, machine: Machine) -> Plan:
    """The same arguments give the same plan. It raises ConfigError for what cannot run."""
    config = settle(env, given, machine.processes)
    # Only the network's shape matters here, so its weights are drawn in the quickest way.
    sketch = config.with_code(NETWORK_PARTS).replace(weight_init="pytorch")
    earlier = iter(given.earlier.computes if given.earlier else ())
    policies, models, share = {}, [], config.num_envs // machine.processes
    for name, players in policies_of(env, config).items():
        layouts = env.layouts(config, players[0])
        layouts.require_memory(share, config.rollout_steps)
        models.append(model := Model(layouts, sketch))
        choice = paths.choose_compute(env, config, model, machine, next(earlier, None))
        cells = model.network.actor.cells
        board = None if cells is None else cells.board.columns.shape[:2]
        policies[name] = Policy(players, *choice, board)

    first = next(iter(policies.values()))
    collector = paths.choose_collector(env, config, models[0], first.compute, machine)
    between = config.rollout_steps if collector[0] == "whole_rollouts" else 1
    workers = timing.worker_count(env, config, share, machine.cores, planned_steps(config), between)

    more = list(_idle_on_these_paths(config, models, workers[0]))
    notes = effects.notes_on(env, given, config, more)
    notes += dict.fromkeys(note for model in models for note in model.notes())
    if env.device is not None and collector[0] != "on_device":
        notes.append(
            f"Each of the simulator's steps is copied to the host, because {collector[1]}."
        )
    if env.likely_pointers and not given.earlier:
        notes.append(pointer_advice(env.likely_pointers))
    critic = config.critic, reason_for_critic(env, given, machine.processes)
    return Plan(env, given, machine, config, policies, critic, collector, workers, notes)


def planned_steps(config: Config) -> int:
    return min(config.steps, config.stop_at or config.steps)


def _idle_on_these_paths(
    config: Config, models: list[Model], workers: int
) -> Iterator[effects.Rule]:
    yield not workers, "worker_timeout_s", "it bounds a call in a worker, and this run starts none"
    shapes = [(len(m), m[0].numel()) for model in models for m in model.network.hidden_matrices()]
    is_idle = config.optimizer == "muon" and not any(muon.is_affordable(*shape) for shape in shapes)
    yield is_idle, "optimizer muon_ratio", "no hidden matrix suits Muon, so Adam takes them all"
    if config.optimizer not in PARTS["optimizer"]:
        has_own_rate = not takes_rate(config.with_code(("optimizer",)).optimizer)
        has_own_rate &= "learning_rate" not in config.schedules
        yield has_own_rate, "learning_rate", "your optimizer chooses its own rate"
