"""The settings. A new one's default must keep the old behaviour: stored runs rely on that."""

import copy
import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from types import NoneType
from typing import Any, Literal, Self, get_args

from trueppo.config.coercion import coerce
from trueppo.config.files import preset_name, preset_settings
from trueppo.config.other_names import advice_on
from trueppo.errors import ConfigError, suggest
from trueppo.system import usercode

# Where a value came from. `change` is a schedule or `run.set`.
Source = Literal["default", "preset", "environment", "init_from", "file", "option", "change"]
Schedule = Literal["constant", "linear"]
Code = str | Callable[..., Any]  # the user's own, or its name as file.py:name
# The settings that take code, with the names of their built-in choices.
PARTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("shape_rewards", "estimate_advantages", "policy_loss", "extra_loss"), ()),
    "optimizer": ("adam", "muon"),
    "encoder": (
        "auto",
        "mlp",
        "board",
        "nature",
        "nature-small",
        "compact",
        "grid",
        "impala",
        "joined",
    ),
    "memory": ("none", "lstm", "gru"),
}
TRACKERS = ("tensorboard", "mlflow", "wandb")
NETWORK_PARTS = ("encoder", "memory")
# What an evaluation may replace.
OF_AN_EVALUATION = ("max_episode_steps", "episode_cap", "eval_max_steps", "action_repeat", "limits")


def _setting(group: str, default: Any, help: str, **bounds: float) -> Any:
    metadata = {"group": group, "help": help, **bounds}
    if default == {}:
        return dataclasses.field(default_factory=dict, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


_GROUPS = "run machine environment Atari game rollout update course part network".split()  # noqa: SIM905
_run, _machine, _env, _atari, _game, _rollout, _update, _course, _part, _network = (
    functools.partial(_setting, group) for group in _GROUPS
)


class _Provenance:
    """These lie in slots, so that `vars(config)` has the settings alone."""

    __slots__ = ("preset", "sources")
    preset: str | None
    sources: Mapping[str, Source]  # of each value that is no default

    def _remember(self, preset: str | None, sources: Mapping[str, Source]) -> None:
        object.__setattr__(self, "preset", preset)
        object.__setattr__(self, "sources", sources)

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        vars(self).update(state[0])
        self._remember(**state[1])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(_Provenance):
    """Every setting of a run. Start from a recipe with `Config.from_preset`.

    It remembers its `preset` and each value's source, so that the plan can tell what you gave.
    """

    steps: int = _run(
        1_000_000,
        "How long to train, in actions over all copies. It is rounded down to whole rollouts.",
        least=1,
    )
    stop_at: int | None = _run(None, "Pause at the first iteration's end at or past this.", least=1)
    target_score: float | None = _run(
        None, "Training ends once the last 20 scores average this much."
    )
    seed: int | None = _run(
        None,
        "It makes the run repeat. If it is off, a random seed is drawn and recorded.",
        least=0,
        most=2**63 - 1,
    )
    checkpoint_every: int | None = _run(None, "Steps between checkpoints.", least=1)
    checkpoint_every_s: float | None = _run(60.0, "Seconds between checkpoints.", above=0)
    log_every: int | None = _run(
        None, "Steps between TensorBoard's points and printed lines. Off is automatic.", least=1
    )
    histograms_every: int | None = _run(None, "Steps between TensorBoard histograms.", least=1)
    trackers: tuple[str, ...] = _run(("tensorboard",), "Any of tensorboard, mlflow and wandb.")
    live_diagnosis: bool = _run(True, "Warn during training of what `diagnose` would find.")
    eval_every: int | None = _run(
        None, "Evaluate after so many steps, again and again, and keep the best agent.", least=1
    )
    eval_episodes: int = _run(
        10, "Episodes in an evaluation. With 0, there is no final one.", least=0
    )
    eval_deterministic: bool = _run(False, "Evaluate the likeliest action, not a sampled one.")
    eval_env: Any = _run(None, "Evaluate in this environment, named as ENV is.")
    eval_env_kwargs: dict[str, Any] | None = _run(
        None, "Arguments that replace those of env_kwargs in evaluations."
    )
    eval_opponent: Any = _run(
        None, "In a game, evaluate against this: random, an agent's path or file.py:function."
    )
    eval_max_steps: int = _run(
        10_000, "Actions after which an evaluation episode with no time limit is cut.", least=1
    )

    device: str = _machine("auto", "Where the network runs: auto, cpu, cuda, cuda:N or mps.")
    engine: Literal["auto", "torch", "compiled"] = _machine(
        "auto", "compiled runs MLPs, small grids and memory on a CPU; torch runs anything."
    )
    precision: Literal["auto", "fp32", "tf32", "bf16"] = _machine(
        "auto", "auto is fp32, or bf16 for images on a CPU that has it natively. tf32 needs CUDA."
    )
    threads: int | Literal["auto"] = _machine(
        "auto", "Threads that share the update.", least=1, most=1024
    )
    workers: int | Literal["auto"] = _machine(
        "auto", "Processes that step environments; 0 steps them in this one.", least=0
    )
    worker_timeout_s: float | None = _machine(
        300.0, "A worker that is silent this long has hung.", above=0, most=1e6
    )

    env_kwargs: dict[str, Any] = _env({}, "Arguments for the environment's constructor.")
    max_episode_steps: int | None = _env(
        None, "An episode's time limit, which replaces any registered one.", least=1
    )
    episode_cap: int | None = _env(
        None, "A time limit that leaves any shorter one in force.", least=1
    )
    action_repeat: int = _env(
        1,
        "The environment's steps that an action lasts. `steps` counts actions.",
        least=1,
        most=10_000,
    )
    observe_reward: bool = _env(False, "The observation gains the key previous_reward.")
    frame_stack: int = _env(1, "Recent observations that the agent sees.", least=1, most=256)
    stack_padding: Literal["repeat", "zeros"] = _env("repeat", "What fills a new frame stack.")
    image_layout: Literal["auto", "channels_first", "channels_last", "flat"] = _env(
        "auto", "How to read a Box of two or more axes; flat means that it is no image."
    )
    critic_only_keys: tuple[str, ...] = _env((), "Observation keys hidden from the policy.")
    ignore_keys: tuple[str, ...] = _env((), "Observation keys hidden from the whole agent.")
    pointers: dict[str, str] = _env(
        {}, "ACTION=SET: this Discrete picks an element of that Sequence, Graph or Box of rows."
    )
    limits: dict[str, float] = _env(
        {}, "KEY=BOUND: the sum of this key of `info` over an episode is kept under it, on average."
    )
    scale_actions: bool = _env(False, "The policy's -1 to 1 spans a Box's bounds.")
    count_scale: Literal["linear", "log"] = _env(
        "linear", "Of a wide integer Box action. With log, 1 to 10 is as far as 10 to 100."
    )
    normalize_obs: bool = _env(False, "Standardise Box observations by running statistics.")
    unit_free: bool = _env(False, "Read and standardise observations so that no unit can matter.")
    obs_statistics: Literal["each_step", "each_rollout"] = _env(
        "each_step", "When they are updated. each_rollout lets workers collect on their own."
    )
    subtract_background: bool = _env(
        False, "Show a large uint8 image as its difference from each pixel's usual value."
    )
    obs_clip: float | None = _env(10.0, "Bound on a normalised observation.", above=0)
    normalize_reward: bool = _env(False, "Divide rewards by the std of the discounted return.")
    center_reward: bool = _env(
        False, "Also take out the mean reward, so that adding a constant changes nothing."
    )
    reward_window: float = _env(
        1.0, "The latest share of the run that this std describes.", above=0, least=0, most=1
    )
    reward_clip: float | None = _env(10.0, "Bound on a normalised reward.", above=0)
    replay_on_resume: bool = _env(True, "Replay open episodes on resume; off for real hardware.")

    frame_skip: int = _atari(4, "Frames that an action lasts.", least=1, most=1000)
    max_pool_frames: bool = _atari(True, "Show the maximum of a step's last two frames.")
    frame_size: int = _atari(84, "Side of the grey frame.", least=7, most=210)
    noop_max: int = _atari(30, "A game starts with 1 to this many no-ops.", least=0, most=10_000)
    sticky_actions: float = _atari(0.0, "Chance a frame keeps the last action.", least=0, most=1)
    terminal_on_life_loss: bool = _atari(True, "A lost life ends the learning episode.")
    fire_on_reset: bool = _atari(True, "Press fire at the start of each learning episode.")
    sign_rewards: bool = _atari(False, "Learn from each reward's sign. Scores stay raw.")
    full_action_space: bool = _atari(False, "All 18 actions, not the game's minimal set.")
    max_episode_frames: int = _atari(108_000, "A game's time limit.", least=1, most=2**31 - 1)

    policies: Literal["auto", "separate"] | dict[str, Any] = _game(
        "auto", "auto: players with equal spaces share one. separate; or name=[players],..."
    )
    central_critic: bool = _game(False, "The critic sees env.state(), or everyone's observation.")
    observe_player: bool = _game(False, "A policy that players share is told which one it plays.")
    self_play: Literal["latest", "pool"] = _game("latest", "pool: earlier versions play too.")
    random_openings: float = _game(
        0.0, "The share of zero-sum games that start at random. It falls to 0.", least=0, most=1
    )
    barrier_coef: float = _game(
        0.0,
        "Keeps every legal move of a zero-sum game in use. With turns, 0.02 to 0.06 is usual.",
        least=0,
        most=1,
    )
    handicap: bool = _game(False, "A side that nearly always loses meets opponents that err.")
    pool_size: int = _game(10, "Earlier versions that the pool keeps.", least=1, most=1000)
    opponents: dict[str, Any] = _game(
        {}, "player=random, an agent's path or file.py:function. These do not learn."
    )

    critic: Literal["state", "action", "auto"] = _rollout(
        "state",
        "state is V(s) with GAE. action is Q(s, a), learned from past rollouts too. auto is action "
        "for continuous actions, unless a setting that you give needs the other.",
    )
    replay_steps: int = _rollout(
        1_000_000,
        "Past steps that an action critic keeps. A last observation counts as one.",
        least=1,
    )
    num_envs: int = _rollout(
        8,
        "Copies of the environment, stepped side by side. With 1, it is treated as hardware.",
        least=1,
        most=65_536,
    )
    rollout_steps: int = _rollout(
        128, "Steps that each copy takes in an iteration.", least=1, most=10**6
    )
    reset_each_rollout: bool = _rollout(False, "Cut all episodes at each rollout's end.")
    gamma: float | Literal["auto"] = _rollout(
        0.99,
        "The discount. The agent looks about 1 / (1 - gamma) steps ahead. auto is 0.99, and with "
        "continuous actions it adapts to the episodes' length.",
        least=0,
        most=1,
    )
    longest_horizon: int | None = _rollout(
        300, "The horizon that gamma auto may reach by the run's end.", least=1
    )
    gae_lambda: float | Literal["auto"] = _rollout(
        0.95,
        "0 trusts the critic, 1 the rewards. auto is 0.95, or with continuous actions 0.8, rising "
        "with gamma auto.",
        least=0,
        most=1,
    )
    bootstrap_time_limit: bool = _rollout(True, "Off treats a time limit as death.")
    value_target: Literal["gae", "rewards_to_go"] = _rollout("gae", "What the critic is fitted to.")

    epochs: int = _update(4, "Passes over each rollout; usually 3 to 10.", least=1)
    reshuffle: bool = _update(True, "Off keeps an iteration's first minibatches for every epoch.")
    minibatch_size: int | None = _update(None, "Steps in a minibatch.", least=1)
    num_minibatches: int | None = _update(
        None, "Minibatches an epoch, in place of minibatch_size; 4 if neither is set.", least=1
    )
    learning_rate: float = _update(
        3e-4, "The optimiser's step size, usually 1e-4 to 3e-3.", least=0
    )
    lr_schedule: Schedule = _update("constant", "linear falls to 0 over `steps`.")
    value_learning_rate: float | None = _update(
        None, "Gives the critic an optimiser of its own, run after the policy's.", least=0
    )
    value_epochs: int | None = _update(None, "Passes of that optimiser; off is `epochs`.", least=1)
    kl_goal: float | None = _update(
        None, "Steers the step size, so that updates have about this KL.", above=0
    )
    kl_steering: Literal["each_iteration", "each_minibatch"] = _update(
        "each_iteration", "each_iteration steers the policy alone; each_minibatch is rsl_rl's rule."
    )
    muon_ratio: float = _update(3.0, "Muon's step size, over learning_rate.", least=0)
    policy_head_ratio: float = _update(
        1.0, "The step size of the policy's last weights, over the rest's.", above=0
    )
    std_ratio: float = _update(1.0, "The step size of a Gaussian's std, over the rest's.", least=0)
    adam_epsilon: float = _update(1e-5, "Added to Adam's denominator.", above=0)
    adam_style: Literal["pytorch", "tensorflow"] = _update(
        "pytorch", "tensorflow adds epsilon before the bias correction."
    )
    clip: float = _update(0.2, "How far the probability ratio may leave 1.", above=0)
    clip_schedule: Schedule = _update("constant", "linear falls to 0 over `steps`.")
    value_clip: float | None = _update(None, "How far a value may leave the old one.", above=0)
    value_clip_mode: Literal["max", "clipped"] = _update(
        "max", "The larger of the clipped and unclipped errors, or the clipped alone."
    )
    dual_clip: float | None = _update(None, "Caps the ratio at a negative advantage.", above=1)
    value_coef: float = _update(0.5, "Weight on half the squared value error.", least=0)
    entropy_coef: float = _update(
        0.0,
        "The bonus for exploring, as a weight on the entropy. It is usually 0 to 0.01.",
        least=0,
    )
    entropy_schedule: Schedule = _update("constant", "linear falls to 0 over `steps`.")
    habit_std: float = _update(
        0.0,
        "Until its first reward, a new policy tries random biases of this std; 3 suits choices.",
        least=0,
        most=100,
    )
    max_grad_norm: float | None = _update(0.5, "Gradients are scaled down to this norm.", above=0)
    grad_norm_of: Literal["both_networks", "each_network"] = _update(
        "both_networks", "each_network bounds the policy's and the critic's gradients apart."
    )
    target_kl: float | None = _update(None, "Ends an update whose KL passes it.", above=0)
    kl_stop: Literal["before_step", "after_epoch"] = _update(
        "before_step", "before_step stops at 1.5 x target_kl; after_epoch at target_kl."
    )
    kl_estimator: Literal["k1", "k2", "k3"] = _update(
        "k3", "With r the ratio: k1 is -log r, k2 is (log r)^2 / 2, k3 is r - 1 - log r."
    )
    normalize_advantages: Literal["minibatch", "batch", "off"] = _update(
        "minibatch", "Over what advantages are standardised."
    )
    advantage_std: Literal["unbiased", "biased"] = _update("unbiased", "Divide by n - 1, or n.")
    advantage_epsilon: float = _update(1e-8, "Added to the advantages' std.", above=0)
    critic_warmup: int | Literal["auto"] = _update(
        "auto",
        "First steps in which only the critic learns. auto is none, unless it imitates.",
        least=0,
    )
    recompute_advantages: bool = _update(False, "Estimate them again before each epoch.")

    schedules: dict[str, Any] = _course(
        {}, "NAME=[A,B,...] or env.NAME=[...]: values spread evenly over `steps`, joined by lines."
    )
    averaged_share: float = _course(
        0.0, "The run ends with the mean of its weights over this last share.", least=0, most=1
    )
    imitate: Any = _course(
        None, "Start by imitating file.py:function, a Minari dataset or an .npz of demonstrations."
    )
    imitation_steps: int = _course(20_000, "Steps that such a function is watched for.", least=1)

    shape_rewards: Code | None = _part(None, "(rollout) -> rewards, before they are normalised.")
    estimate_advantages: Code | None = _part(None, "(rollout) -> (advantages, targets).")
    policy_loss: Code | None = _part(None, "(minibatch, outputs) -> a loss in place of PPO's.")
    extra_loss: Code | None = _part(None, "(minibatch, outputs) -> a loss to add, or named ones.")
    optimizer: Literal["adam", "muon"] | Code = _part(
        "adam", "adam; muon, for hidden matrices with Adam on the rest; or (parameters) -> one."
    )
    rollout_info_keys: tuple[str, ...] = _part((), "Numbers of each step's info, for rollout.info.")

    encoder: Code = _network("auto", f"{', '.join(PARTS['encoder'])}, or file.py:Name of a module.")
    hidden_sizes: tuple[int, ...] = _network(
        (64, 64), "The width of each hidden layer of the MLP.", least=1, most=16_384
    )
    activation: Literal["tanh", "relu", "leaky_relu", "elu", "silu", "gelu", "auto"] = _network(
        "tanh", "Of the MLP. auto is relu for continuous actions, else tanh. Convolutions use ReLU."
    )
    layer_norm: bool = _network(False, "Normalise each layer of the MLP, before its activation.")
    image_features: int = _network(
        256,
        "Of each image under encoder joined, which the MLP reads beside the vector.",
        least=1,
        most=16_384,
    )
    image_layer_norm: bool = _network(False, "Normalise the last layer of an image's network.")
    weight_init: Literal["orthogonal", "pytorch"] = _network(
        "orthogonal", "Gains sqrt 2, 0.01 (policy) and 1 (value), or PyTorch's default."
    )
    shared_encoder: bool = _network(False, "Policy and critic share one encoder.")
    memory: Literal["none", "lstm", "gru"] | Code = _network(
        "none", "A recurrent layer on the encoder: none, lstm, gru, or file.py:Name of a module."
    )
    memory_size: int = _network(64, "Units of that layer.", least=1, most=16_384)
    sequence_length: int | Literal["auto"] = _network(
        16, "Steps that memory is trained through. auto fits whole episodes in a rollout.", least=1
    )
    memory_horizon: int | None = _network(
        None, "A new memory's units hold their values for up to so many steps.", least=2
    )
    observe_action: bool = _network(False, "The memory is also given the previous action.")
    distribution: Literal["gaussian", "squashed", "beta"] = _network("gaussian", "Of Box actions.")
    log_std_init: float | Literal["auto"] = _network(
        0.0, "A Gaussian's first log std. auto is narrower for more actions.", least=-20, most=20
    )
    std_parameter: Literal["log", "direct"] = _network("log", "Learn the std's log, or itself.")

    def __new__(cls, /, **settings: Any) -> Self:
        for name in settings.keys() - SETTINGS.keys():
            raise no_such_setting(name)
        config = super().__new__(cls)
        # Nobody types most of the settings. Such a table is a copy of another run's.
        source: Source = "option" if len(settings) < len(SETTINGS) / 2 else "file"
        config._remember(None, dict.fromkeys(settings, source))
        return config

    def __post_init__(self) -> None:
        vars(self).update({name: checked(name, getattr(self, name)) for name in self.sources})
        self._check_together()

    @classmethod
    def from_preset(cls, preset: str, /, **settings: Any) -> "Config":
        """A recipe, with any of its settings changed."""
        return cls.under(preset).overlaid(("preset", preset_settings(preset)), ("option", settings))

    @classmethod
    def under(cls, preset: str) -> "Config":
        """The defaults, on which the values of this preset are still to be laid."""
        config = cls()
        config._remember(preset_name(preset), {})
        return config

    def replace(self, /, **settings: Any) -> "Config":
        """A copy with these settings changed."""
        return self.overlaid(("option", settings))

    def overlaid(self, *layers: tuple[Source, Mapping[str, Any]]) -> "Config":
        """A copy with each layer's values, in turn, over the earlier ones."""
        config, sources = copy.copy(self), dict(self.sources)
        for source, settings in layers:
            values = {name: checked(name, value) for name, value in respelt(settings).items()}
            values = displaced_by(values, source) | values
            vars(config).update(values)
            sources |= dict.fromkeys(values, source)
        config._remember(self.preset, sources)
        config._check_together()
        return config

    def with_code(self, names: tuple[str, ...] = tuple(PARTS)) -> "Config":
        """A copy with the user's code in place of its name, in these settings.

        A module is imported once in a process, so objects are copied: each run starts from their
        first state. Parts that share an object share its copy.
        """
        named = [n for n in names if isinstance(v := getattr(self, n), str) and v not in PARTS[n]]
        config = copy.copy(self)
        code = {name: usercode.import_object(getattr(self, name)) for name in named}
        vars(config).update(copy.deepcopy(code))
        return config

    def scheduled(self, share: float) -> dict[str, float]:
        """The value of each schedule, this far through the run."""
        values = {}
        for name, points in self.schedules.items():
            place = share * (len(points) - 1)
            before, after = points[int(place)], points[min(int(place) + 1, len(points) - 1)]
            values[name] = _rounded_if_count(name, before + (place % 1) * (after - before))
        return values

    def along_the_run(self) -> list["Config"]:
        """The settings in force at each point of the schedules."""
        counts = [len(points) - 1 for points in of_settings(self.schedules).values()]
        shares = sorted({0.0, *(i / count for count in counts for i in range(1, count + 1))})
        return [self.overlaid(("change", of_settings(self.scheduled(share)))) for share in shares]

    @property
    def batch_size(self) -> int:
        """Steps in one rollout."""
        return self.num_envs * self.rollout_steps

    @property
    def steps_a_minibatch(self) -> int:
        return self.minibatch_size or max(1, self.batch_size // (self.num_minibatches or 4))

    @property
    def longest_sequence(self) -> int:
        """Of the steps that memory is trained through."""
        wanted = self.rollout_steps if self.sequence_length == "auto" else self.sequence_length
        return 1 if self.memory == "none" else min(wanted, self.rollout_steps)

    @property
    def info_keys(self) -> tuple[str, ...]:
        """Those that are read from each step's `info`."""
        return tuple(dict.fromkeys((*self.limits, *self.rollout_info_keys)))

    def epochs_of(self, half: str) -> int:
        """Of the optimiser of this half of the network."""
        return self.value_epochs or self.epochs if half == "value" else self.epochs

    @property
    def iterations(self) -> int:
        return max(1, self.steps // self.batch_size)

    def _check_together(self) -> None:
        if self.minibatch_size is not None and self.num_minibatches is not None:
            raise ConfigError("minibatch_size and num_minibatches are both set. Keep one of them.")
        is_drawn = self.critic == "action"  # from all past rollouts
        if (self.minibatch_size or 0) > self.batch_size and not is_drawn:
            raise ConfigError(
                f"minibatch_size is {self.minibatch_size}, but a rollout holds only "
                f"{self.batch_size} steps (num_envs {self.num_envs} x rollout_steps "
                f"{self.rollout_steps}). Lower minibatch_size to {self.batch_size} or less, or "
                "raise num_envs or rollout_steps."
            )
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", self.device):
            raise ConfigError(f"device is {self.device!r}. Use auto, cpu, cuda, cuda:N or mps.")
        has_own_optimizer = self.value_learning_rate is not None or self.critic != "state"
        if self.value_epochs is not None and not has_own_optimizer:
            raise ConfigError(
                "value_epochs counts the passes of the critic's own optimiser, and there is none. "
                "Set value_learning_rate too."
            )
        if self.shared_encoder and self.critic == "action":
            raise ConfigError(
                "An action critic cannot serve here: the encoder is shared. Set critic to state, "
                "or shared_encoder to false."
            )
        for name in ("value_learning_rate", "critic_only_keys", "central_critic"):
            value = getattr(self, name)
            if self.shared_encoder and value is not False and value not in (None, ()):
                raise ConfigError(f"{name} needs a separate critic. Set shared_encoder to false.")
        is_exact = self.kl_goal is not None and self.kl_steering == "each_minibatch"
        if is_exact and self.distribution == "beta":
            raise ConfigError("kl_steering each_minibatch needs a Gaussian. Use each_iteration.")
        if "value_learning_rate" in self.schedules and not has_own_optimizer:
            raise ConfigError(
                "To schedule it, give the critic its own optimiser: set value_learning_rate."
            )
        if max(self.schedules.get("minibatch_size", [0])) > self.batch_size and not is_drawn:
            raise ConfigError(
                f"A rollout has {self.batch_size} steps. Schedule no larger minibatch_size."
            )
        for name in ("eval_env", "eval_opponent", "imitate"):
            if isinstance(given := getattr(self, name), int | float | list | tuple):
                raise ConfigError(f"{name} is {given!r:.60}. {SETTINGS[name].metadata['help']}")
        for tracker in set(self.trackers) - set(TRACKERS):
            raise ConfigError(f"There is no tracker {tracker!r}. {suggest(tracker, TRACKERS)}")
        if self.eval_every is not None and self.eval_episodes == 0:
            raise ConfigError("eval_every is set, but eval_episodes is 0. Raise eval_episodes.")
        for name, built_in in PARTS.items():
            text = given if isinstance(given := getattr(self, name), str) else ":"
            if not (text in built_in or usercode.names_code(text) or usercode.is_placeholder(text)):
                ours = (
                    f"{suggest(text, built_in)} Use {' or '.join(built_in)}. " if built_in else ""
                )
                raise ConfigError(
                    f"There is no {name} {text!r}. {ours}Name your own as file.py:name."
                )


SETTINGS = {field.name: field for field in dataclasses.fields(Config)}
_ALTERNATIVES = {"minibatch_size": "num_minibatches", "num_minibatches": "minibatch_size"}
# A schedule of one of these, or `run.set`, says what it is. So nothing else may change it as well.
REPLACED_BY_A_CHANGE: dict[str, dict[str, Any]] = {
    "learning_rate": {"lr_schedule": "constant", "kl_goal": None},
    "clip": {"clip_schedule": "constant"},
    "entropy_coef": {"entropy_schedule": "constant"},
}
# What gives an agent's weights and normalisers their meaning. `init_from` inherits these.
OF_THE_WEIGHTS = (
    *("encoder", "hidden_sizes", "activation", "shared_encoder", "memory", "memory_size"),
    *("distribution", "scale_actions", "full_action_space", "frame_size", "frame_stack"),
    *("stack_padding", "image_layout", "critic_only_keys", "ignore_keys", "subtract_background"),
    *("central_critic", "policies", "observe_player"),
    *("layer_norm", "normalize_obs", "unit_free", "obs_clip", "normalize_reward"),
    *("std_parameter", "count_scale", "image_layer_norm", "action_repeat", "pointers"),
    *("observe_action", "observe_reward", "image_features"),
)
# These shape the network or the rollout, or have done all their work before the first step.
FIXED_AT_THE_START = (
    *OF_THE_WEIGHTS,
    *("critic", "seed", "num_envs", "rollout_steps", "optimizer", "self_play"),
    *("weight_init", "log_std_init", "imitate", "imitation_steps"),
)
OF_THE_MACHINE = tuple(name for name, f in SETTINGS.items() if f.metadata["group"] == "machine")
# What a run is made of. The others say where, how watchfully and with which seed it ran.
OF_THE_RECIPE = tuple(
    name
    for name, f in SETTINGS.items()
    if f.metadata["group"] not in ("run", "machine") and name != "replay_on_resume"
)
TABLES = ("env_kwargs", "eval_env_kwargs", "opponents")  # which may hold any Python object
CHANGEABLE_ON_RESUME = (
    *("steps", "stop_at", "target_score", "trackers", "eval_env", "eval_opponent"),
    *OF_THE_MACHINE,
    *PARTS,
    *TABLES,
    *("replay_on_resume", "replay_steps", "limits"),
)


# What a schedule or `run.set` may change. The rest shape the network, the rollout or the run.
CHANGEABLE_LIVE = (
    *("gamma", "gae_lambda", "bootstrap_time_limit", "reward_clip", "reward_window"),
    *(n for n, f in SETTINGS.items() if f.metadata["group"] == "update" and n != "critic_warmup"),
)
ENV_PREFIX = "env."


def can_be_off(name: str) -> bool:
    return SETTINGS[name].type is Any or NoneType in get_args(SETTINGS[name].type)


def group_of(name: str) -> str:
    return str(SETTINGS[name].metadata["group"])


def live_name(given: str) -> str:
    """A setting that may change while a run trains, or an attribute of its environment."""
    if given.lower().startswith(ENV_PREFIX):
        return ENV_PREFIX + given[len(ENV_PREFIX) :]
    if (name := next(iter(respelt({given: None})))) not in CHANGEABLE_LIVE:
        raise ConfigError(
            f"{name} cannot change while a run trains. The settings of the update can, and gamma, "
            "gae_lambda and env.NAME. Start another run from this agent, with init_from."
        )
    return name


def of_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are no attributes of the environment."""
    return {name: value for name, value in values.items() if not name.startswith(ENV_PREFIX)}


def displaced_by(values: Mapping[str, Any], source: Source) -> dict[str, Any]:
    """What these values take the place of. Where both are given, both hold, or are refused."""
    given = [name for name, value in values.items() if value is not None]
    displaced = {_ALTERNATIVES[name]: None for name in given if name in _ALTERNATIVES}
    for name in given if source == "change" else ():
        displaced |= REPLACED_BY_A_CHANGE.get(name, {})
    return displaced


def _rounded_if_count(name: str, value: float) -> float:
    is_count = name in SETTINGS and int in (SETTINGS[name].type, *get_args(SETTINGS[name].type))
    return round(value) if is_count else value


def _checked_schedules(table: Mapping[str, Any]) -> dict[str, list[float]]:
    schedules: dict[str, list[float]] = {}
    for key, given in table.items():
        if isinstance(given, Mapping):  # TOML reads `env.size = [...]` as a table within the table
            schedules |= _checked_schedules({f"{key}.{k}": inner for k, inner in given.items()})
            continue
        name = live_name(key)
        try:
            listed = given.tolist() if hasattr(given, "tolist") else given
            values = list(coerce(listed, tuple[float, ...]))
        except ValueError:
            values = []
        if not values:
            raise ConfigError(f"The schedule of {name} is {given!r:.60}. Give numbers, as [1,0].")
        for value in values if name in SETTINGS else ():
            checked(name, _rounded_if_count(name, value))
        schedules[name] = values
    return schedules


def no_such_setting(name: str) -> ConfigError:
    advice = advice_on(name) or suggest(name, SETTINGS)
    return ConfigError(f"There is no setting {name!r}. {advice}")


def respelt(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Names may be in any case, with hyphens or underscores."""
    spelt = {key.strip().lower().replace("-", "_"): value for key, value in settings.items()}
    if len(spelt) < len(settings):
        raise ConfigError(f"A setting is given twice among {', '.join(settings)}. Keep one.")
    for name in spelt.keys() - SETTINGS.keys():
        raise no_such_setting(name)
    return spelt


def added_up(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """Later wins, also over an alternative. But the entries of a table join the earlier ones."""
    merged, later = respelt(earlier), {n: checked(n, value) for n, value in respelt(later).items()}
    for name in merged.keys() & later.keys() & {*TABLES, "schedules", "pointers", "limits"}:
        if later[name] is not None:
            later[name] = (checked(name, merged[name]) or {}) | later[name]
    displaced = displaced_by(later, "option")
    return {name: value for name, value in merged.items() if name not in displaced} | later


def checked(name: str, given: Any) -> Any:
    field = SETTINGS[name]
    try:
        is_by_player = name in ("opponents", "policies") and isinstance(given, Mapping)
        # Players may be numbers. They are known by their text.
        value = coerce({str(k): v for k, v in given.items()} if is_by_player else given, field.type)
    except ValueError as expected:
        raise ConfigError(f"{name} is {given!r:.80}, but must be {expected}.") from None
    limits = field.metadata
    for number in value if isinstance(value, tuple) else [value]:
        if not isinstance(number, int | float):
            continue
        if "above" in limits and number <= limits["above"]:
            off = ", or off" if field.default is None else ""
            raise ConfigError(f"{name} is {number}, but must be above {limits['above']}{off}.")
        least, most = limits.get("least", number), limits.get("most", number)
        if not least <= number <= most:
            span = f"from {limits.get('least', 0)} to {most}" if "most" in limits else None
            raise ConfigError(f"{name} is {number}, but must be {span or f'{least} or more'}.")
    if name == "trackers":
        return tuple(dict.fromkeys(map(str.lower, value)))
    return _checked_schedules(value) if name == "schedules" else value
