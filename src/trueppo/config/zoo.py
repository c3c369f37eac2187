"""An entry of the RL Baselines3 Zoo's `ppo.yml`, as the settings that Stable-Baselines3 would use.

Source: DLR-RM/rl-baselines3-zoo, rl_zoo3/exp_manager.py. The Zoo runs an entry's Python with
`eval`. Here it is only parsed.
"""

import ast
from collections.abc import Mapping
from typing import Any

from trueppo.config.other_names import OTHER_NAMES
from trueppo.config.settings import checked
from trueppo.errors import ConfigError, suggest

_ALIKE = (
    "gamma",
    "gae_lambda",
    "max_grad_norm",
    "target_kl",
    "frame_stack",
    "env_kwargs",
    "device",
)
_RENAMED = ("n_timesteps", "n_envs", "n_steps", "n_epochs", "batch_size", "ent_coef")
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
_ATARI_WRAPPER = ["stable_baselines3.common.atari_wrappers.AtariWrapper"]


def _is_entry(table: Any) -> bool:
    return isinstance(table, Mapping) and ("n_timesteps" in table or "policy" in table)


def entry_in(stored: Mapping[str, Any], env: str | None, is_atari: bool) -> tuple[str, Any] | None:
    """The name and contents of the entry for `env`. None if this is no file of the Zoo's."""
    if _is_entry(stored):
        return "", stored
    entries = {name: table for name, table in stored.items() if _is_entry(table)}
    if not entries or stored.keys() & {"env", "env_kwargs", "policies", "schedules"}:
        return None
    wanted = (
        env or "",
        "atari" if is_atari else "default",
        *(entries if len(entries) == 1 else ()),
    )
    if (name := next((name for name in wanted if name in entries), None)) is None:
        raise ConfigError(f"The file has no entry for {env!r}. {suggest(env or '', entries)}")
    return name, entries[name]


def translated(entry: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Settings to lay over preset sb3, and whatever cannot be carried over."""
    settings: dict[str, Any] = {}
    lost = []
    for key, value in entry.items():
        if key in _ALIKE or key in _RENAMED:
            settings[OTHER_NAMES.get(key, key)] = value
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
        elif key == "policy" and str(value) in _POLICIES:
            settings |= _POLICIES[value]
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
    return settings, lost


def _normalize(given: Any, entry: Mapping[str, Any], settings: dict[str, Any]) -> list[str]:
    table = given if isinstance(given, dict) else {}
    settings |= dict.fromkeys(("normalize_obs", "normalize_reward"), given is not False)
    known = table.keys() & {"norm_obs", "norm_reward", "clip_obs", "clip_reward"}
    settings |= {OTHER_NAMES[key]: table[key] for key in known}
    return [f"normalize's {key}" for key in table.keys() - known]


def _network(given: Any, entry: Mapping[str, Any], settings: dict[str, Any]) -> list[str]:
    lost, has_layers = [], entry.get("policy") != "CnnPolicy"
    for key, value in given.items() if isinstance(given, dict) else ():
        towers = [value.get("pi"), value.get("vf")] if isinstance(value, dict) else [value] * 2
        if (
            key == "net_arch"
            and has_layers
            and towers[0] == towers[1]
            and isinstance(towers[0], list)
        ):
            settings["hidden_sizes"] = towers[0]
        elif key == "activation_fn" and has_layers and str(value) in _ACTIVATIONS:
            settings["activation"] = _ACTIVATIONS[value]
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
