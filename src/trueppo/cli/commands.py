"""One function for each command. Each imports what it needs, and returns the exit status."""

import collections
import contextlib
import json
import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import trueppo
from trueppo.analysis.wording import format_score, printable, verdict_in_words
from trueppo.cli.results import exit_status, show_check, show_diagnosis, show_report
from trueppo.config import Config, zoo
from trueppo.config.files import preset_names, preset_text, read_settings
from trueppo.config.settings import NETWORK_PARTS, overlay
from trueppo.errors import ConfigError, Error, Interrupted
from trueppo.system import usercode


def presets(args: Namespace) -> int:
    if args.name:
        print(preset_text(args.name), end="")
        return 0
    for name in preset_names():
        print(f"{name:13} {preset_text(name).splitlines()[0].removeprefix('# ')}")
    return 0


def train(args: Namespace) -> int:
    from trueppo.envs.source import resolve_stored
    from trueppo.runs.folder import claimed
    from trueppo.training.start import configured, examined, read_start
    from trueppo.training.team import Team

    stored_env, settings = _recipe(args, args.env)
    if not (args.env or stored_env):
        raise ConfigError("Name an environment, as in `trueppo train CartPole-v1`.")
    source, team = examined(args.env or resolve_stored(stored_env), settings), Team.launched()
    config = configured(source, args.preset, settings, start := read_start(args.init_from))
    place: Any = contextlib.nullcontext(args.out)
    with claimed(Path("runs"), source.short_name) if team.leads and not args.out else place as out:
        run = trueppo.Run(source, config, team.leaders(out), init_from=start)
    is_original = not args.config and (args.preset or source.preset) == "atari"
    if not (args.preset or args.config) and source.preset == "mujoco" and team.leads:
        print(
            "Preset mujoco replicates published PPO. --preset default scores higher.",
            file=sys.stderr,
        )
    return _train_to_end(run, is_original_atari=is_original and source.preset == "atari")


def resume(args: Namespace) -> int:
    return _train_to_end(trueppo.Run.open(args.run, env=args.env, **args.settings))


def eval(args: Namespace) -> int:
    given = Config(**args.settings)
    options: Any = {"env": args.env, "seed": given.seed, "env_kwargs": given.env_kwargs}
    options |= {"deterministic": args.deterministic, "opponent": args.opponent}
    with contextlib.redirect_stdout(sys.stderr):  # an environment may print
        is_function = usercode.names_code(args.agent) and not Path(args.agent).exists()
        agent = usercode.import_object(args.agent) if is_function else _load(args)
        if args.video and is_function:
            raise ConfigError("--video records an agent, and not a function. Leave it out.")
        if args.video:
            from trueppo.export.video import record

            record(agent, Path(args.video), **options)
            print(f"Recorded {args.video}.")
        result = trueppo.evaluate(agent, episodes=args.episodes, **options)
    if args.json:
        _print_json({"mean": result.mean, "std": result.std, **vars(result)})
        return 0
    print(f"Score {result.mean:.6g} +/- {result.std:.4g} (std) in {len(result.returns)} episodes")
    for player, row in result.players.items():
        results = ", ".join(f"{row[name]} {name}" for name in ("wins", "draws", "losses"))
        print(f"{printable(player)}: score {row['mean']:.4g}, {results}")
    if result.success_rate is not None:
        print(f"Success rate {result.success_rate:.0%}")
    if result.unfinished:
        print(f"{result.unfinished} episodes were cut at {max(result.lengths):,} steps")
    return 0


def export(args: Namespace) -> int:
    agent = _load(args)
    if isinstance(agent, Mapping):
        if args.player is None and len(agent.policies) > 1:  # type: ignore[attr-defined]
            raise ConfigError(f"The players differ. Name one with --player: {', '.join(agent)}.")
        agent = agent[args.player or next(iter(agent))]
    elif args.player is not None:
        raise ConfigError("--player is for games, and this agent plays alone. Leave it out.")
    print(agent.export_onnx(args.onnx))
    return 0


def experiment(args: Namespace) -> int:
    from trueppo.cli.trials import follow
    from trueppo.experiments import plan
    from trueppo.experiments.study import Study

    _, settings = _recipe(args, args.envs[0] if len(args.envs) == 1 else None)
    methods = plan.methods(args.method, settings, _variants(args.vary))
    study = Study(args.envs, args.trials, methods, args.preset, args.out, args.init_from)
    try:
        states = follow(study, args.jobs, args.ray)
    except KeyboardInterrupt:
        raise Interrupted("Paused. The same command goes on from here.") from None
    failed = {name: state.error for name, state in states.items() if state.error}
    for name, error in failed.items():
        print(f"{name} failed: {error.splitlines()[-1]}", file=sys.stderr)
    done = sum(state.status == "done" for state in states.values())
    command = f"trueppo report {shlex.quote(str(study.path))}"
    print(f"{done} of {len(states)} trials are done. See: {command}")
    return 1 if failed else 0


def tune(args: Namespace) -> int:
    from trueppo.cli.trials import follow_search
    from trueppo.experiments.tuning import prepare

    _, settings = _recipe(args, args.env)
    ranges = dict(option.partition("=")[::2] for option in args.search)
    if len(ranges) < len(args.search):
        raise ConfigError("A setting is given twice to --search. Keep one.")
    budget = args.minutes, args.trials, ranges, args.jobs
    with contextlib.redirect_stdout(sys.stderr):  # an environment's file may print
        search = prepare(args.env, *budget, args.out, args.preset, args.init_from, settings)
        try:
            follow_search(search, args.ray)
        except KeyboardInterrupt:
            raise Interrupted("Paused. The same command goes on from here.") from None
    if args.json:
        _print_json(search.state["result"])
    else:
        command = shlex.join(
            ["trueppo", "train", args.env, "--config", str(search.path / "best.toml")]
        )
        print(
            printable(verdict_in_words(search.state["result"])), f"Train with: {command}", sep="\n"
        )
    return 0


def _variants(options: list[str]) -> dict[str, list[str]]:
    variants = {}
    for option in options:
        name, _, values = option.partition("=")
        if name in variants or not values.strip(", "):
            raise ConfigError(f"Cannot read --vary {option}. Give each setting once, as NAME=A,B.")
        # A comma in brackets belongs to its value: hidden_sizes=[64,64],[256,256].
        variants[name] = [v.strip() for v in re.findall(r"(?:\[.*?\]|\{.*?\}|[^,])+", values)]
    return variants


def report(args: Namespace) -> int:
    options = {
        name: getattr(args, name) for name in ("html", "pool", "figures", "scores", "intervals")
    }
    summary = trueppo.report(*args.paths, **options, **_hints(args))
    _print_json(summary) if args.json else show_report(summary)
    return 0


def check(args: Namespace) -> int:
    _, settings = _recipe(args, args.env)
    with contextlib.redirect_stdout(sys.stderr):  # an environment's file may print
        result = trueppo.check(args.env, preset=args.preset, **settings)
    _print_json(result) if args.json else show_check(result)
    return exit_status(result)


def diagnose(args: Namespace) -> int:
    with contextlib.redirect_stdout(sys.stderr):
        result = trueppo.diagnose(
            args.run, confirm=args.confirm, env=args.env, **_hints(args), **args.settings
        )
    _print_json(result) if args.json else show_diagnosis(result)
    return exit_status(result)


def _hints(args: Namespace) -> dict[str, Any]:
    return {"env_name": args.env_name, "step_unit": args.step_unit}


def _load(args: Namespace) -> Any:
    return trueppo.load(args.agent, **{name: args.settings.get(name) for name in NETWORK_PARTS})


def _recipe(args: Namespace, env: str | None) -> tuple[str, dict[str, Any]]:
    """The environment that `--config` names, if any; and its settings under the options."""
    stored = read_settings(Path(args.config).expanduser()) if args.config else {}
    if stored and (entry := zoo.entry_in(stored, env, is_atari=_is_atari(env))):
        settings, lost = zoo.translated(entry[1])
        name = f"The entry {entry[0]}" if entry[0] else "This entry"
        left_out = f" It trains without: {'; '.join(lost)}." if lost else ""
        print(
            printable(f"{name} of the RL Zoo is laid over preset sb3.{left_out}"), file=sys.stderr
        )
        stored = {"env": entry[0], "preset": "sb3", **settings}
    special = {k.lower(): stored.pop(k) for k in list(stored) if k.lower() in ("env", "preset")}
    args.preset, stored = args.preset or special.get("preset"), overlay({}, stored)
    if usercode.names_code(str(stored.get("eval_env"))) and "eval_env" not in args.settings:
        raise ConfigError(
            f"{args.config} names the eval_env {stored['eval_env']!r}, and trueppo imports no "
            "environment that a file names. If you trust it, name it yourself with --eval-env."
        )
    return str(special.get("env", "")), overlay(stored, args.settings)


def _is_atari(env: str | None) -> bool:
    from trueppo.envs.atari.games import benchmark_game

    return bool(env and benchmark_game(env))


def _train_to_end(run: "trueppo.Run", is_original_atari: bool = False) -> int:
    from trueppo.cli.progress import follow
    from trueppo.runs.folder import resume_command
    from trueppo.training.team import Team

    assert run.path is not None
    if not Team.launched().leads:
        with run:
            collections.deque(run, 0)
        return 0
    try:
        follow(run, is_original_atari)
    except Error as error:
        if run.path.exists():
            error.args = (f"{error} To go on from the last checkpoint: {resume_command(run.path)}",)
        raise
    if run.status == "paused":
        print(f"Paused at step {run.global_step:,}. Go on with: {resume_command(run.path)}")
        return 0
    score = f" Evaluation score {format_score(run.evaluation.mean)}." if run.evaluation else ""
    print(f"Done at step {run.global_step:,}.{score} The run is in {run.path}")
    return 0


def _print_json(value: Any) -> None:
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None)))  # NaN is null
