"""Which critic a run gets, and what an action critic cannot serve."""

from collections.abc import Collection, Iterator
from typing import Any

from trueppo.config import Config
from trueppo.config.files import preset_settings
from trueppo.config.settings import PARTS
from trueppo.envs.description import ALONE, Description
from trueppo.errors import ConfigError
from trueppo.planning.given import Given
from trueppo.ppo import replay
from trueppo.system import machine

PRESET = "action-critic"
MANY_COPIES = 128  # With so many, fresh steps are cheaper than a replay.
# These have no effect beside an action critic.
OF_THE_STATE_CRITIC = (
    *("gae_lambda", "value_target", "value_clip", "value_clip_mode", "recompute_advantages"),
    *("normalize_advantages", "advantage_std", "advantage_epsilon", "reshuffle"),
    *("normalize_reward", "center_reward", "reward_window", "reward_clip"),
    *("entropy_coef", "entropy_schedule", "std_ratio"),
)
# These serve either critic. But whoever gives one without naming a critic has PPO's usual in mind.
_OF_A_ROLLOUTS_UPDATE = (
    *("rollout_steps", "epochs", "minibatch_size", "num_minibatches", "value_learning_rate"),
    *("shape_rewards", "policy_loss", "extra_loss", "rollout_info_keys", "imitate"),
    *("scale_actions", "normalize_obs", "optimizer", "reset_each_rollout"),
)
IS_GIVEN = "is given"  # in the reason, where a setting alone has kept an action critic away
_FEWEST_ROLLOUT_STEPS, _USUAL_BYTES, _LONGEST_WARMUP = 16, 2 * 10**9, 10_000


def choose(env: Description, given: Given, config: Config, processes: int) -> tuple[str, str]:
    """The critic, and why. `config` has all that was given, and may still say auto."""
    if given.earlier is not None:
        if config.critic not in ("auto", then := given.earlier.config.critic):
            raise ConfigError(
                f"critic cannot change on resume: it was {then}, and now it is {config.critic}. "
                "Undo the change, or start a run from this agent with --init-from."
            )
        return then, "as before"
    if config.critic != "auto":
        is_given = given.value("critic", None) is not None
        return config.critic, "as set" if is_given else "as in the preset"

    file, options = given.layers()
    # To give a part as None, or the built-in one that it is anyway, asks for nothing.
    named = [name for name, value in (file | options).items() if value not in (None, (), "muon")]
    reasons = _reasons_for_state(env, given, config, processes, [*named, *config.schedules])
    if reason := next(reasons, None):
        return "state", reason
    return "action", "the actions are continuous, and nothing that was given needs GAE"


def _reasons_for_state(
    env: Description, given: Given, config: Config, processes: int, named: Collection[str]
) -> Iterator[str]:
    if not env.spaces:
        yield "the environment could not be built"
    try:
        yield from (why for why, _ in _obstacles(env, config, processes))
    except ConfigError:  # whoever reads the spaces next says what is wrong with them
        yield "its spaces cannot be read"
    if config.num_envs >= MANY_COPIES:
        yield f"there are {config.num_envs:,} copies, whose fresh steps are cheaper than a replay"
    if given.start is not None and given.start.config.critic == "state":
        yield "the agent of init_from has one"
    for name in (name for name in OF_THE_STATE_CRITIC if name in named):
        yield f"{name} {IS_GIVEN}, which is a setting of the state critic"
    for name in (name for name in _OF_A_ROLLOUTS_UPDATE if name in named):
        yield f"{name} {IS_GIVEN}, and keeps the meaning that it has with GAE"


def _obstacles(env: Description, config: Config, processes: int) -> Iterator[tuple[str, str]]:
    """What rules an action critic out, and the other way to cure that, if there is one."""
    if env.kind == "game":
        yield "it is a game", ""
        return
    layouts = env.layouts(config, ALONE)
    gammas = [config.gamma, *config.schedules.get("gamma", ())]
    obstacles = [
        (layouts.actions.options, "some actions are discrete", ""),
        (layouts.observations.sets, "the observation has a set", ""),
        (layouts.observations.images, "the observation has an image", "image_layout to flat"),
        (config.encoder not in PARTS["encoder"], "the encoder is your own", "encoder to auto"),
        (config.memory != "none", "the agent has memory", "frame_stack in place of memory"),
        (config.shared_encoder, "the encoder is shared", "shared_encoder to false"),
        (
            config.distribution != "gaussian",
            f"distribution is {config.distribution}",
            "distribution to gaussian",
        ),
        (config.estimate_advantages, "estimate_advantages is given", "estimate_advantages off"),
        (
            config.kl_goal and config.kl_steering == "each_minibatch",
            "kl_steering is each_minibatch",
            "kl_steering to each_iteration",
        ),
        (1 in gammas, "gamma is 1, so that returns have no bound", "gamma below 1"),
        (processes > 1, "several processes share the run", ""),
    ]
    yield from ((why, cure) for holds, why, cure in obstacles if holds)


def recipe(env: Description, given: Given, config: Config) -> dict[str, Any]:
    """The values that come with an action critic, under all that was given."""
    values = preset_settings(PRESET)
    copies = env.copies if env.kind == "batched" else given.value("num_envs", values["num_envs"])
    batch = values["num_envs"] * values["rollout_steps"]
    values["rollout_steps"] = max(_FEWEST_ROLLOUT_STEPS, batch // copies)
    if env.spaces and env.kind != "game":
        values["replay_steps"] = min(config.replay_steps, _USUAL_BYTES // _row_bytes(env, config))
    if given.start is not None or config.imitate is not None:
        # The replay starts empty, and a critic that has seen little would undo a good policy.
        values["critic_warmup"] = min(config.steps // 10, _LONGEST_WARMUP)
    return values


def brought() -> list[str]:
    """The settings that `recipe` may give or displace."""
    return [*preset_settings(PRESET), "replay_steps", "critic_warmup", "num_minibatches"]


def refuse_misfits(env: Description, config: Config, processes: int) -> None:
    if config.critic != "action" or not env.spaces:
        return
    obstacles = list(_obstacles(env, config, processes))
    for why, cure in sorted(obstacles, key=lambda obstacle: bool(obstacle[1])):
        other = f", or {cure}" if cure and len(obstacles) == 1 else ""
        raise ConfigError(f"An action critic cannot serve here: {why}. Set critic to state{other}.")
    if config.value_learning_rate is None:
        raise ConfigError(
            "An action critic has its own optimiser, and value_learning_rate is off. Give it a "
            "rate. If a config file is a state critic's, leave that file out."
        )
    size = replay.capacity(config) * _row_bytes(env, config)
    machine.require_memory(size, f"A replay of {config.replay_steps:,} steps", "replay_steps")


def _row_bytes(env: Description, config: Config) -> int:
    """The critic of each cost has a replay too."""
    layouts = env.layouts(config, ALONE)
    return replay.row_type(layouts.observations.width, layouts.actions.continuous).itemsize * (
        1 + len(config.limits)
    )
