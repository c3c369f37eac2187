"""The command line's grammar. Every setting becomes an option, documented by `Config`."""

import argparse
import logging
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn, get_origin

import trueppo
from trueppo.config import Config
from trueppo.config.coercion import choices
from trueppo.config.other_names import advice_on
from trueppo.config.settings import (
    CHANGEABLE_ON_RESUME,
    FIXED_AT_THE_START,
    NETWORK_PARTS,
    OF_AN_EVALUATION,
    SETTINGS,
    TABLES,
    checked,
)
from trueppo.config.stored import to_stored
from trueppo.errors import ConfigError, suggest

_ENV = "a Gymnasium id, an Atari game, module:Id-v0 or path/to/file.py:Name"
# Their entries are words, as in `--opponents a=random`.
_WORDS = ("opponents", "schedules", "policies", "pointers", "limits")
_TABLES = (*TABLES, *_WORDS)
COMMON = (
    *("steps", "seed", "env_kwargs", "max_episode_steps", "num_envs", "learning_rate", "gamma"),
    *("entropy_coef", "hidden_sizes", "memory", "eval_every", "target_score", "device"),
)
_ON_DEFAULTS = "Defaults are those of preset default. `trueppo presets NAME` prints another's."
_AGENT = "a run folder or an agent file"


class _Once(argparse.Action):
    """Entries of a table or a list add up. Of two other values the later holds, with a note."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: str | None = None) -> None:
        name, seen = self.dest.removeprefix("set_"), vars(namespace).setdefault("seen", {})
        value = ",".join(values) if isinstance(values, list) and name != self.dest else values
        value = self.const if values == [] else value
        earlier = seen.get(self.dest, value)
        lost = [] if earlier == value else [earlier]
        if self.dest in seen and name in _TABLES:
            earlier, value = checked(name, earlier), checked(name, value)
            if isinstance(earlier, dict) and isinstance(value, dict):
                lost = [f"{k}={v}" for k, v in earlier.items() if value.get(k, v) != v]
                value = earlier | value
        elif self.dest in seen and name in SETTINGS and SETTINGS[name].type == tuple[str, ...]:
            later = checked(name, value)  # which empties the list if it is `off`
            together = tuple(dict.fromkeys(checked(name, earlier) + later))
            lost, value = ([], together) if later else (lost, later)
        for overruled in lost:
            note = f"{name} {overruled} has no effect, because {option} is given again after it."
            vars(namespace).setdefault("notes", []).append(note)
        seen[self.dest] = value
        setattr(namespace, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation would break as soon as a later release adds a setting that shares it.
        super().__init__(allow_abbrev=False, **options)
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The arguments, with the settings among them gathered in `settings`."""
    parser = _Parser(prog="trueppo", description="Proximal Policy Optimization that you can trust.")
    parser.add_argument("--version", action="version", version=f"trueppo {trueppo.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for add in _COMMANDS:
        summary = str(add.__doc__)
        add(commands.add_parser(add.__name__.strip("_"), help=summary, description=summary))

    words = _respelt(sys.argv[1:] if argv is None else argv) or ["--help"]
    if not words[0].startswith("-") and words[0] not in commands.choices:
        raise ConfigError(
            f"There is no command {words[0]!r}. {suggest(words[0], commands.choices)}"
        )
    arguments, unknown = parser.parse_known_args(words)
    if unknown:
        command = commands.choices[arguments.command]
        option = next((word.partition("=")[0] for word in unknown if word.startswith("-")), None)
        if option is None:
            command.error(f"{unknown[0]!r} is one argument too many")
        known = re.findall(r"--[a-z-]+", command.format_help())
        advice = advice_on(option, as_option=True) or suggest(option, known)
        name = option[2:].replace("-", "_")
        if option == "--dry-run":
            advice = "`trueppo train` has, and makes the same plan of the same settings."
        elif arguments.command == "resume" and name in FIXED_AT_THE_START:
            advice = "That setting cannot change. Start a new run from this one with --init-from."
        elif arguments.command == "resume" and name in SETTINGS:
            advice = "To change that setting, edit the run's config.toml."
        elif name in SETTINGS and advice == suggest(option, known):
            advice = "That is a setting of training, and does not apply here."
        raise ConfigError(f"{command.prog} has no option {option}. {advice}")
    arguments.notes = getattr(arguments, "notes", [])
    for note in arguments.notes:
        logging.getLogger(__name__).warning(note)
    given = vars(arguments).items()
    arguments.settings = {k.removeprefix("set_"): v for k, v in given if k.startswith("set_")}
    return arguments


def _respelt(given: Sequence[str]) -> list[str]:
    """Options get hyphens. A negative value joins its option: argparse takes -1e-3 for another.

    A further `name=value` joins the environment's arguments before it.
    """
    words: list[str] = []
    for word in given:
        name, equals, value = word.partition("=")
        if re.match(r"-\.?\d", word) and words and re.fullmatch(r"--[\w-]+", words[-1]):
            words[-1] += f"={word}"
        elif (
            equals
            and name.isidentifier()
            and words[-2:-1] in (["--env-kwargs"], ["--eval-env-kwargs"])
        ):
            words[-1] += f",{word}"
        else:
            words.append(name.replace("_", "-") + equals + value if word.startswith("--") else word)
    return words


def _add_settings(parser: argparse.ArgumentParser, names: Iterable[str], new: bool = False) -> None:
    """For a `new` run the help shows each default, and the common settings come first."""
    groups: dict[str, Any] = {}
    defaults = to_stored(Config.from_preset("default")) if new else {}
    for name in [*COMMON, *(name for name in names if name not in COMMON)] if new else names:
        field, flag = SETTINGS[name], name.replace("_", "-")
        title = f"{'common' if new and name in COMMON else field.metadata['group']} settings"
        if title not in groups:
            groups[title] = parser.add_argument_group(
                title, _ON_DEFAULTS if new and not groups else None
            )
        common: dict[str, Any] = {"dest": f"set_{name}", "default": argparse.SUPPRESS}
        shape: dict[str, Any] = {"metavar": "|".join(choices(field.type)) or "X"}
        if field.type is bool:
            shape = {"nargs": "?", "const": True, "metavar": "true|false"}
            groups[title].add_argument(
                f"--no-{flag}", nargs=0, const=False, help=argparse.SUPPRESS, **common
            )
        elif get_origin(field.type) is tuple or name in _WORDS:
            shape["nargs"] = "+"
        text = field.metadata["help"] + (
            f" Default: {_spelt(defaults.get(name, 'off'))}." if new else ""
        )
        groups[title].add_argument(f"--{flag}", help=text, **shape, **common)


def _spelt(value: Any) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list | dict) else str(value)
    return text.lower() or "none"


def _add_recipe(parser: argparse.ArgumentParser, trains: bool = True) -> None:
    parser.add_argument("--preset", metavar="NAME", help="if absent, the environment picks")
    parser.add_argument(
        "--config",
        action="append",
        default=[],
        metavar="FILE",
        help="TOML or YAML, or an RL Zoo entry",
    )
    if trains:
        parser.add_argument("--init-from", metavar="AGENT", help="start from this agent's weights")
    _add_settings(parser, SETTINGS, new=True)


def _add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _train(parser: argparse.ArgumentParser) -> None:
    """Train an agent. Later wins: preset, --config, options. `off` turns a setting off."""
    parser.usage = "trueppo train ENV [--preset NAME] [--config FILE] [--out RUN] [--SETTING X]..."
    parser.add_argument("env", metavar="ENV", nargs="?", help=_ENV)
    parser.add_argument("--out", metavar="RUN", help="if absent, a new folder under runs/")
    plan = "print every setting with its source, and each choice with its reason; train nothing"
    parser.add_argument("--dry-run", action="store_true", help=plan)
    _add_json(parser)
    _add_recipe(parser)


def _resume(parser: argparse.ArgumentParser) -> None:
    """Go on from a run's checkpoint, for longer with --steps. This imports the run's code."""
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--env", help="in place of the one that config.toml names")
    _add_settings(parser, CHANGEABLE_ON_RESUME)


def _eval(parser: argparse.ArgumentParser) -> None:
    """Score an agent on whole episodes."""
    parser.add_argument("agent", metavar="AGENT", help=f"{_AGENT}; or file.py:function, with --env")
    parser.add_argument("--env", help=f"{_ENV}; if absent, the agent's own")
    parser.add_argument("--episodes", type=int, default=100, metavar="N", help="default: 100")
    parser.add_argument("--deterministic", action="store_true", help="take the likeliest actions")
    opponent = "in a game: random, an agent or file.py:function; our players take turns against it"
    parser.add_argument("--opponent", metavar="WHO", help=opponent)
    parser.add_argument("--video", metavar="FILE", help="record one episode, as .mp4 or .gif")
    _add_json(parser)
    _add_settings(parser, ["seed", "env_kwargs", *OF_AN_EVALUATION, *NETWORK_PARTS])


def _play(parser: argparse.ArgumentParser) -> None:
    """Play one game against a run's agents, in the terminal."""
    parser.add_argument("agent", metavar="RUN", help=_AGENT)
    parser.add_argument("--env", help="the game, where it is code of your own")
    parser.add_argument("--player", metavar="NAME", help="your seat; default: the first")
    mixed = "the agents draw their moves, as they must where cards are hidden"
    parser.add_argument("--sampled", action="store_true", help=mixed)
    _add_settings(parser, ["seed", "env_kwargs", *NETWORK_PARTS])


def _export(parser: argparse.ArgumentParser) -> None:
    """Write an agent as an ONNX graph or a C header: raw observations in, valid actions out."""
    parser.add_argument("agent", metavar="AGENT", help=_AGENT)
    parser.add_argument("--onnx", metavar="FILE")
    parser.add_argument(
        "--c", metavar="NAME.h", help="C99, with no allocation; it defines name_act"
    )
    parser.add_argument("--player", metavar="NAME", help="in a game whose players differ")
    _add_settings(parser, NETWORK_PARTS)


def _serve(parser: argparse.ArgumentParser) -> None:
    """Train on a simulator that calls in over TCP, or answer it with a finished agent."""
    parser.usage = "trueppo serve SPACES|AGENT [--port N] [--out RUN] [--SETTING X]..."
    what = f"a TOML, YAML or JSON file that declares the spaces; or {_AGENT}"
    parser.add_argument("what", metavar="SPACES|AGENT", help=what)
    host = "default: 127.0.0.1. Any but the loopback address needs TRUEPPO_TOKEN to be set"
    parser.add_argument("--host", default="127.0.0.1", help=host)
    parser.add_argument("--port", type=int, default=7766, help="default: 7766; 0 takes a free one")
    parser.add_argument("--out", metavar="RUN", help="a run that is there already goes on")
    parser.add_argument("--wait", action="store_true", help="calls wait for each update")
    parser.add_argument("--sampled", action="store_true", help="a finished agent draws its actions")
    parser.add_argument("--player", metavar="NAME", help="of a game's agents")
    _add_recipe(parser)


def _experiment(parser: argparse.ArgumentParser) -> None:
    """Run trials side by side. The same command again skips what is done and resumes the rest."""
    parser.usage = "trueppo experiment ENV... [--trials N] [--vary NAME=A,B]... [--SETTING X]..."
    suites = "atari57, atari5, mujoco or classic"
    parser.add_argument("envs", metavar="ENV", nargs="+", help=f"{_ENV}; or a suite: {suites}")
    seeds, grid = "seeds count up from --seed, or 1", "a method for each value; several make a grid"
    parser.add_argument("--trials", type=int, default=5, metavar="N", help=f"{seeds}; default: 5")
    parser.add_argument("--method", default="ppo", help="the name that reports show; default: ppo")
    parser.add_argument("--vary", action="append", default=[], metavar="NAME=A,B", help=grid)
    parser.add_argument("--jobs", type=int, metavar="N", help="trials at once; default: one a core")
    parser.add_argument("--ray", metavar="ADDRESS", help="local, auto, or a cluster's host:port")
    parser.add_argument("--out", default="trials", metavar="DIR", help="default: trials")
    _add_recipe(parser)


def _tune(parser: argparse.ArgumentParser) -> None:
    """Search for better settings, and test the winner on new seeds. The same command goes on."""
    parser.usage = (
        "trueppo tune ENV [--minutes N | --trials N] [--search NAME=...]... [--SETTING X]..."
    )
    parser.add_argument("env", metavar="ENV", help=_ENV)
    parser.add_argument("--minutes", type=float, metavar="N", help="for it all; default: 30")
    parser.add_argument("--trials", type=int, metavar="N", help="candidates, in place of a clock")
    space = (
        "NAME=LOW:HIGH or NAME=A,B, of a setting or env.ARGUMENT; default: those that matter most"
    )
    parser.add_argument(
        "--search", action="extend", nargs="+", default=[], metavar="NAME=...", help=space
    )
    parser.add_argument("--jobs", type=int, metavar="N", help="runs at once; default: one a core")
    parser.add_argument("--ray", metavar="ADDRESS", help="local, auto, or a cluster's host:port")
    parser.add_argument("--out", metavar="DIR", help="default: tuning/ENV")
    _add_json(parser)
    _add_recipe(parser)


def _report(parser: argparse.ArgumentParser) -> None:
    """Compare methods, with intervals and beside published scores."""
    kinds = "experiments, runs, other libraries' logs, or tables of scores"
    parser.add_argument("paths", metavar="PATH", nargs="+", help=kinds)
    parser.add_argument("--html", metavar="FILE", help="also write one self-contained page")
    figures = "also write PDF and PNG figures, and LaTeX and CSV tables"
    parser.add_argument("--figures", metavar="DIR", help=figures)
    scores = "which episodes count; default: training"
    parser.add_argument(
        "--scores", choices=("training", "evaluation"), default="training", help=scores
    )
    intervals = "default: robust, which holds with few trials. bootstrap is rliable's"
    parser.add_argument(
        "--intervals", choices=("robust", "bootstrap"), default="robust", help=intervals
    )
    pool = "take a method's trials as seeds, even where their settings or folders differ"
    parser.add_argument("--pool", action="store_true", help=pool)
    _add_hints(parser)
    _add_json(parser)


def _add_hints(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--env-name", metavar="NAME", help="for logs that name no environment")
    unit = "what the lengths in an Atari monitor file count"
    parser.add_argument("--step-unit", choices=("steps", "frames"), help=unit)


def _add_seconds(parser: argparse.ArgumentParser, usual: int) -> None:
    meaning = f"the time for experiments on the environment; default: {usual}"
    parser.add_argument("--seconds", type=float, metavar="S", help=meaning)


def _check(parser: argparse.ArgumentParser) -> None:
    """Probe an environment for some seconds, with the settings that it would be trained with."""
    parser.usage = "trueppo check ENV [--json] [--preset NAME] [--config FILE] [--SETTING X]..."
    parser.add_argument("env", metavar="ENV", help=_ENV)
    _add_seconds(parser, 5)
    _add_json(parser)
    _add_recipe(parser, trains=False)


def _diagnose(parser: argparse.ArgumentParser) -> None:
    """Say why a run is not learning."""
    parser.add_argument("run", metavar="RUN", help="a run folder, or another library's log")
    parser.add_argument(
        "--env",
        help="experiment on this environment, watch the agent in it, and use it for --confirm",
    )
    reruns = "test the advice by short reruns; this imports the code that config.toml names"
    parser.add_argument("--confirm", action="store_true", help=reruns)
    _add_seconds(parser, 22)
    _add_hints(parser)
    _add_json(parser)
    names = (name for name in CHANGEABLE_ON_RESUME if name not in ("steps", "stop_at"))
    _add_settings(parser, (*names, "num_envs"))


def _presets(parser: argparse.ArgumentParser) -> None:
    """List the recipes, or print one."""
    parser.add_argument("name", metavar="NAME", nargs="?")


_COMMANDS = (
    _train,
    _resume,
    _eval,
    _play,
    _export,
    _serve,
    _experiment,
    _tune,
    _report,
    _check,
    _diagnose,
    _presets,
)
