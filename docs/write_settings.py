"""Write docs/reference/settings.md from `Config`, where each setting is documented.

python docs/write_settings.py
"""

import itertools
from collections.abc import Iterable
from pathlib import Path

from trueppo.cli.parser import COMMON
from trueppo.config.coercion import choices
from trueppo.config.files import preset_names, preset_settings, preset_text
from trueppo.config.settings import SETTINGS, Config
from trueppo.config.stored import to_stored

PAGE = Path(__file__).parent / "reference/settings.md"
INTRODUCTION = """<!-- docs/write_settings.py writes this page. -->

# Settings

A setting has the same name everywhere. It is `--gae-lambda` on the command line, and `gae_lambda`
in Python and in a config file. An option wins over a config file, which wins over the preset.

```bash
trueppo train CartPole-v1 --steps 50k --seed 1 --hidden-sizes 64 64
```

The value `off`, which is `None` in Python, turns an optional setting off. You may write a count as
`10M` or `1e7`. A config file, given as `--config FILE`, is TOML or YAML of at most 1 MB. It may
also name `env` and `preset`, or be [an entry of the RL Zoo](../guides/coming-from.md).

## The settings that most people need

Most runs need only the first four of these. The values are those of preset `default`, which adapts
some of them to your environment. `--dry-run` prints the values that your run would have.

With continuous actions, giving `entropy_coef` or another setting of PPO's usual update
[selects another critic](default-recipe.md#which-critic). The run then has the values that discrete
actions have.
"""
PRESETS = """## Presets

A preset is a named recipe of settings. Without `--preset`, an Atari game gets `atari`, a game of
several players gets `games`, and any other environment gets [`default`](default-recipe.md).
Gymnasium's classic control tasks and LunarLander then train for 100,000 steps.
`trueppo presets NAME` prints a preset with its source. A preset that is *laid over* another is
added to it automatically, and its values win.
"""
ALL_SETTINGS = """## All settings

The defaults below are those of preset `default`, for discrete actions. Where a bare `Config()` has
another value, the row says so. That value holds under any preset that does not name the setting.

A run has `steps // (num_envs * rollout_steps)` iterations, and at least one. Its loss is
`policy + value_coef * 0.5 * squared_error - entropy_coef * entropy`.
"""


HEADINGS = {"course": "Schedules and imitation", "part": "Your own code"}


def settings_table(names: Iterable[str], default: Config, other: Config, where: str) -> str:
    """The value of `other` is told only where it differs. A fourth column would not fit a phone."""
    lines = ["| setting | default | meaning |", "| --- | --- | --- |"]
    stored = to_stored(default), to_stored(other)
    for field in (SETTINGS[name] for name in names):
        value, others = (f"`{values.get(field.name, 'off')}`".lower() for values in stored)
        one_of = f" One of {', '.join(choices(field.type))}." if choices(field.type) else ""
        unless = f" {where}, it is {others}." if others != value else ""
        lines.append(f"| `{field.name}` | {value} | {field.metadata['help']}{one_of}{unless} |")
    return "\n".join(lines) + "\n"


def presets_table() -> str:
    lines = ["| preset | what it is for |", "| --- | --- |"]
    for name in preset_names():
        lines.append(f"| `{name}` | {preset_text(name).splitlines()[0].removeprefix('# ')} |")
    return "\n".join(lines) + "\n"


def page() -> str:
    default = Config.from_preset("default")
    continuous = default.replace(**preset_settings("action-critic"))
    sections = [
        INTRODUCTION,
        settings_table(COMMON, default, continuous, "With continuous actions"),
    ]
    sections += [PRESETS, presets_table(), ALL_SETTINGS]
    for group, names in itertools.groupby(SETTINGS, lambda name: SETTINGS[name].metadata["group"]):
        table = settings_table(names, default, Config(), "Without a preset")
        sections += [f"### {HEADINGS.get(group, group.capitalize())}\n", table]
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
