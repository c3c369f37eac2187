"""Write docs/settings.md from `Config`, where each setting is documented.

python docs/write_settings.py
"""

import itertools
from pathlib import Path

from trueppo.config.coercion import choices
from trueppo.config.settings import SETTINGS, Config
from trueppo.config.stored import to_stored

INTRODUCTION = """# Settings

A setting has one name: `gae_lambda` in Python and TOML, `--gae-lambda` on the command line.
Later wins: the preset, then `--config FILE`, then options, as [the plan](plan.md) shows.
`off` (`None` in Python) turns an
optional setting off. Counts may be written as `10M` or `1e7`. A config file is TOML or YAML of
at most 1 MB, and may also name `env` and `preset`. It may be [an RL Zoo entry](coming-from.md).

Without `--preset` the environment picks one: `atari` for an Atari game, `games` for several
players, and [`default`](default-recipe.md) for any other. Gymnasium's classic control tasks and
LunarLander then get 100,000 steps.
`trueppo presets` lists them all, and `trueppo presets NAME` prints one with its source.

The loss is `policy + value_coef * 0.5 * squared_error - entropy_coef * entropy`. A run has
`steps // (num_envs * rollout_steps)` iterations, and at least one.

The defaults below hold where the preset is silent. `write_settings.py` writes this page.
"""


def page() -> str:
    defaults, lines = to_stored(Config()), [INTRODUCTION]
    for group, fields in itertools.groupby(SETTINGS.values(), lambda f: f.metadata["group"]):
        lines += [f"## {group.capitalize()}\n", "| setting | default | |", "| --- | --- | --- |"]
        for field in fields:
            default = str(defaults.get(field.name, "off")).lower()
            one_of = f" One of {', '.join(choices(field.type))}." if choices(field.type) else ""
            lines.append(f"| `{field.name}` | `{default}` | {field.metadata['help']}{one_of} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page())
