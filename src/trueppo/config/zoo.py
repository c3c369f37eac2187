"""An entry of the RL Baselines3 Zoo's `ppo.yml`, as the settings that Stable-Baselines3 would use.

Source: DLR-RM/rl-baselines3-zoo, rl_zoo3/exp_manager.py. The Zoo runs an entry's Python with
`eval`. Here it is only parsed.
"""

import ast
import re
from collections.abc import Mapping
from typing import Any

from trueppo.config.other_names import OTHER_NAMES
from trueppo.config.settings import SETTINGS, checked
from trueppo.errors import ConfigError, suggest

_RENAMED = (
    "n_timesteps",
    "total_timesteps",
    "timesteps",
    "n_envs",
    "n_steps",
    "n_epochs",
    "batch_size",
    "ent_coef",
    "eval_freq",
    "n_eval_episodes",
    "save_freq",
)
_ENV_KEYS, _TABLES = ("env", "env_id"), ("normalize", "policy_kwargs")
_OUR_SECTIONS = ("ppo", "train", "training", "trainer", "run", "budget", "env", "experiment")
_OTHER_SECTIONS = ("eval", "evaluation", "test", "a2c", "dqn", "sac", "td3", "ddpg", "trpo")
_SCHEDULED = {
    "learning_rate": ("learning_rate", "lr_schedule"),
    "clip_range": ("clip", "clip_schedule"),
}
_ACTIVATIONS = {"Tanh": "tanh", "ReLU": "relu", "LeakyReLU": "leaky_relu", "ELU": "elu"}
_ACTIVATIONS |= {"SiLU": "silu", "GELU": "gelu"}
_POLICIES: dict[str, dict[str, Any]] = {
    "MlpPolicy": {"encoder": "mlp"},
    "CnnPolicy": {"encoder": "nature", "shared_encoder": True},
    "MultiInputPolicy": {},
}
# The defaults of sb3-contrib's RecurrentPPO, where they are not PPO's.
_RECURRENT = {"memory": "lstm", "memory_size": 256, "rollout_steps": 128, "minibatch_size": 128}
_ATARI_WRAPPER = ["stable_baselines3.common.atari_wrappers.AtariWrapper"]


def _is_entry(table: Any) -> bool:
    marks = {"policy", "n_timesteps", "total_timesteps", "n_steps"}
    return isinstance(table, Mapping) and not marks.isdisjoint(table)


def entry_in(stored: Mapping[str, Any], env: str | None, is_atari: bool) -> tuple[str, Any] | None:
    """The name and contents of the entry for `env`. None if this is no file of the Zoo's."""
    if stored.keys() & {"policy", "n_timesteps"}:
        return "", _joined(stored)
    entries = {k: v for k, v in stored.items() if _is_entry(v) and k not in SETTINGS}
    if not entries:
        return None
    if not any(name in ("atari", "default") or _is_id(name) for name in entries):
        return "", _joined(stored)  # sections, as Hydra has
    ids = env or "", (env or "").rpartition(":")[2]
    wanted = [name for name in ids if isinstance(stored.get(name), Mapping)]
    wanted += ["atari"] * is_atari + ["default", *(entries if len(entries) == 1 else ())]
    if (name := next((name for name in wanted if name in stored), None)) is None:
        raise ConfigError(f"The file has no entry for {env!r}. {suggest(ids[1], entries)}")
    for_all = {k: v for k, v in stored.items() if k in SETTINGS or not isinstance(v, Mapping)}
    return name, for_all | dict(stored[name])


def _is_id(name: str) -> bool:
    return bool(re.search(r"-v\d+$", name))


def _joined(sections: Mapping[str, Any], path: str = "", is_ours: bool = True) -> dict[str, Any]:
    """Their keys as one entry. A key that is not read keeps its path, to be named.

    A section may be about evaluation or another algorithm, so only PPO's and the run's are read.
    """
    entry: dict[str, Any] = {}
    for key, value in sections.items():
        dotted = "env" if f"{path}{key}" in ("env.id", "env.name") else f"{path}{key}"
        if isinstance(value, Mapping) and key not in (*SETTINGS, *_TABLES):
            is_of_ppo = _is_entry(value) and "ppo" not in sections and key not in _OTHER_SECTIONS
            inner = _joined(value, f"{dotted}.", is_ours and (is_of_ppo or key in _OUR_SECTIONS))
        else:
            is_known = key in (*SETTINGS, *OTHER_NAMES, *_TABLES, *_ENV_KEYS, "policy", "use_sde")
            inner = {key if is_known and is_ours and key != "lr" else dotted: value}
        for name, item in inner.items():
            if entry.setdefault(name, item) != item:
                raise ConfigError(
                    f"The file gives {name} as {entry[name]!r:.40} and as {item!r:.40}. Keep one."
                )
    return entry


def env_of(name: str, entry: Mapping[str, Any]) -> str:
    return str(next((entry[k] for k in _ENV_KEYS if k in entry), name if _is_id(name) else ""))


def translated(entry: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Settings to lay over preset sb3, and whatever cannot be carried over."""
    policy = str(entry.get("policy", "")).replace("Lstm", "")
    is_recurrent = policy != entry.get("policy", "")
    settings: dict[str, Any] = dict(_RECURRENT) if is_recurrent else {}
    given: dict[str, str] = {}
    lost = []
    for key, value in entry.items():
        if key in _ENV_KEYS:
            continue
        if key in _RENAMED or (key in SETTINGS and key not in _SCHEDULED):
            name = OTHER_NAMES.get(key, key)
            if (other := given.setdefault(name, key)) != key and entry[other] != value:
                raise ConfigError(f"The file gives {name} as {other} and as {key}. Keep one.")
            settings[name] = value
        elif key in _SCHEDULED:
            name, schedule = _SCHEDULED[key]
            settings[name] = str(value).removeprefix("lin_")
            settings[schedule] = "linear" if str(value).startswith("lin_") else "constant"
        elif key == "clip_range_vf" and not str(value).startswith("lin_"):
            settings["value_clip"] = None if str(value).startswith("-") else value
        elif key == "vf_coef":  # it weighs the whole squared error, and ours half of it
            settings["value_coef"] = 2 * checked("value_coef", value)
        elif key == "normalize_advantage":
            settings["normalize_advantages"] = "minibatch" if value else "off"
        elif key == "policy" and policy in _POLICIES:
            settings = _POLICIES[policy] | settings
        elif key == "env_wrapper" and value in (_ATARI_WRAPPER, *_ATARI_WRAPPER):
            settings["sign_rewards"] = True
        elif key in ("normalize", "policy_kwargs") and isinstance(
            table := _parsed(value), dict | bool
        ):
            lost += (_normalize if key == "normalize" else _network)(table, entry, settings)
        elif value or key not in ("use_sde", "env_wrapper", "callback"):
            lost.append(f"{key} {value!r:.80}")
    settings = {name: checked(name, value) for name, value in settings.items()}
    batch = settings.get("num_envs", 1) * settings.get("rollout_steps", 2048)
    settings["minibatch_size"] = min(settings.get("minibatch_size", 64), batch)  # as SB3 cuts it
    if is_recurrent:  # it is trained through a minibatch's whole stretch of each copy
        longest = min(settings["rollout_steps"], settings["minibatch_size"])
        settings.setdefault("sequence_length", longest)
    return settings, lost


def _normalize(given: Any, entry: Mapping[str, Any], settings: dict[str, Any]) -> list[str]:
    table = given if isinstance(given, dict) else {}
    settings |= dict.fromkeys(("normalize_obs", "normalize_reward"), given is not False)
    known = table.keys() & {"norm_obs", "norm_reward", "clip_obs", "clip_reward"}
    settings |= {OTHER_NAMES[key]: table[key] for key in known}
    return [f"normalize's {key}" for key in table.keys() - known]


def _network(given: Any, entry: Mapping[str, Any], settings: dict[str, Any]) -> list[str]:
    lost, has_layers = [], not str(entry.get("policy")).startswith("Cnn")
    for key, value in given.items() if isinstance(given, dict) else ():
        is_older = isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict)
        layers = value[0] if is_older else value
        towers = [layers.get("pi"), layers.get("vf")] if isinstance(layers, dict) else [layers] * 2
        if (
            key == "net_arch"
            and has_layers
            and towers[0] == towers[1]
            and isinstance(towers[0], list)
            and all(isinstance(size, int) for size in towers[0])
        ):
            settings["hidden_sizes"] = towers[0]
        elif key == "activation_fn" and has_layers and str(value) in _ACTIVATIONS:
            settings["activation"] = _ACTIVATIONS[value]
        elif key == "lstm_hidden_size" and settings.get("memory") == "lstm":
            settings["memory_size"] = value
        elif key == "ortho_init":
            settings["weight_init"] = "orthogonal" if value else "pytorch"
        elif key == "log_std_init" and not entry.get("use_sde"):  # under gSDE it is another std
            settings["log_std_init"] = value
        else:
            lost.append(f"policy_kwargs' {key} {value!r:.80}")
    return lost


def _parsed(value: Any) -> Any:
    """Python's literals and `dict(...)`. `nn.ReLU` becomes "ReLU", and other code stays text."""

    def read(node: ast.expr) -> Any:
        match node:
            case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
                return {keyword.arg: read(keyword.value) for keyword in keywords}
            case ast.Dict(keys=keys, values=values) if all(keys):
                return {str(read(k)): read(v) for k, v in zip(keys, values, strict=True) if k}
            case ast.List(elts=items):
                return list(map(read, items))
            case ast.Attribute(attr=name):
                return name
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError):
            return ast.unparse(node)

    try:
        return read(ast.parse(value.strip(), mode="eval").body) if isinstance(value, str) else value
    except (SyntaxError, RecursionError, MemoryError, ValueError):
        return value
