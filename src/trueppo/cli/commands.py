"""One function for each command. Each imports what it needs, and returns the exit status."""

import contextlib
import itertools
import json
import math
import re
import shlex
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trueppo.config import Config
from trueppo.config.files import preset_names, preset_text, read_settings
from trueppo.config.settings import NETWORK_PARTS, overlay
from trueppo.errors import ConfigError, Error, Interrupted

if TYPE_CHECKING:
    from trueppo.diagnosis.training.live import Run


def presets(arguments: Namespace) -> int:
    if arguments.name:
        print(preset_text(arguments.name), end="")
        return 0
    for name in preset_names():
        print(f"{name:12} {preset_text(name).splitlines()[0].removeprefix('# ')}")
    return 0


def train(arguments: Namespace) -> int:
    from trueppo.envs.source import resolve, resolve_stored

    stored_env, settings = _recipe(arguments)
    if not (arguments.env or stored_env):
        raise ConfigError("Name an environment, as in `trueppo train CartPole-v1`.")
    source = resolve(arguments.env) if arguments.env else resolve_stored(stored_env)
    config = Config.from_preset(arguments.preset or source.preset, **settings)
    fresh = (Path("runs", f"{source.short_name}-{number}") for number in itertools.count(1))
    out = arguments.out or next(path for path in fresh if not path.exists())

    from trueppo.diagnosis.training.live import Run

    run = Run(source.name, config, out, init_from=arguments.init_from)
    is_original = not arguments.config and (arguments.preset or source.preset) == "atari"
    return _train_to_end(run, is_original_atari=is_original and source.preset == "atari")


def resume(arguments: Namespace) -> int:
    from trueppo.diagnosis.training.live import Run

    return _train_to_end(Run.open(arguments.run, env=arguments.env, **arguments.settings))


def eval(arguments: Namespace) -> int:
    from trueppo import api

    given = Config(**arguments.settings)
    options: dict[str, Any] = {
        "deterministic": arguments.deterministic,
        "seed": given.seed,
        "env_kwargs": given.env_kwargs,
    }
    with contextlib.redirect_stdout(sys.stderr):  # an environment may print
        agent = _load(arguments)
        if arguments.video:
            from trueppo.export.video import record

            record(agent, arguments.env, Path(arguments.video), **options)
            print(f"Recorded {arguments.video}.")
        result = api.evaluate(agent, arguments.env, arguments.episodes, **options)
    if arguments.json:
        _print_json({"mean": result.mean, "std": result.std, **vars(result)})
        return 0
    print(f"Score {result.mean:.6g} +/- {result.std:.4g} (std) in {len(result.returns)} episodes")
    if result.success_rate is not None:
        print(f"Success rate {result.success_rate:.0%}")
    if result.unfinished:
        print(f"{result.unfinished} episodes were cut at {agent.config.eval_max_steps:,} steps")
    return 0


def export(arguments: Namespace) -> int:
    from trueppo.export.onnx import write_onnx

    agent = _load(arguments)
    print(write_onnx(agent, Path(arguments.onnx)))
    return 0


def experiment(arguments: Namespace) -> int:
    from trueppo.cli.trials import follow
    from trueppo.experiments.study import Study

    _, settings = _recipe(arguments)
    study = Study(
        arguments.envs,
        trials=arguments.trials,
        method=arguments.method,
        vary=_variants(arguments.vary),
        preset=arguments.preset,
        out=arguments.out,
        init_from=arguments.init_from,
        settings=settings,
    )
    try:
        states = follow(study, arguments.jobs, arguments.ray)
    except KeyboardInterrupt:
        raise Interrupted("Paused. The same command goes on from here.") from None
    failed = {name: state.error for name, state in states.items() if state.error}
    for name, error in failed.items():
        print(f"{name} failed: {error.splitlines()[-1]}", file=sys.stderr)
    done = sum(state.status == "done" for state in states.values())
    command = f"trueppo report {shlex.quote(str(study.path))}"
    print(f"{done} of {len(states)} trials are done. See: {command}")
    return 1 if failed else 0


def _variants(options: list[str]) -> dict[str, list[str]]:
    variants = {}
    for option in options:
        name, _, values = option.partition("=")
        if name in variants or not values.strip(", "):
            raise ConfigError(f"Cannot read --vary {option}. Give each setting once, as NAME=A,B.")
        # A comma in brackets belongs to its value: hidden_sizes=[64,64],[256,256].
        variants[name] = [v.strip() for v in re.findall(r"(?:\[.*?\]|\{.*?\}|[^,])+", values)]
    return variants


def report(arguments: Namespace) -> int:
    from trueppo.analysis.report import report
    from trueppo.cli.tables import show

    summary = report(*arguments.paths, html=arguments.html)
    _print_json(summary) if arguments.json else show(summary)
    return 0


def check(arguments: Namespace) -> int:
    from trueppo.cli.findings import exit_status, show_check
    from trueppo.diagnosis.check import check

    _, settings = _recipe(arguments)
    with contextlib.redirect_stdout(sys.stderr):  # an environment's file may print
        result = check(arguments.env, preset=arguments.preset, **settings)
    _print_json(result) if arguments.json else show_check(result)
    return exit_status(result)


def diagnose(arguments: Namespace) -> int:
    from trueppo.cli.findings import exit_status, show_diagnosis
    from trueppo.diagnosis.diagnose import diagnose

    with contextlib.redirect_stdout(sys.stderr):
        result = diagnose(
            arguments.run, confirm=arguments.confirm, env=arguments.env, **arguments.settings
        )
    _print_json(result) if arguments.json else show_diagnosis(result)
    return exit_status(result)


def _load(arguments: Namespace) -> Any:
    from trueppo import api

    return api.load(
        arguments.agent, **{name: arguments.settings.get(name) for name in NETWORK_PARTS}
    )


def _recipe(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    """The environment that `--config` names, if any; and its settings under the options."""
    stored = read_settings(Path(arguments.config).expanduser()) if arguments.config else {}
    special = {key.lower(): stored.pop(key) for key in list(stored) if key.lower() in _NOT_SETTINGS}
    arguments.preset = arguments.preset or special.get("preset")
    return str(special.get("env", "")), overlay(overlay({}, stored), arguments.settings)


_NOT_SETTINGS = ("env", "preset")


def _train_to_end(run: "Run", is_original_atari: bool = False) -> int:
    from trueppo.analysis.wording import format_score
    from trueppo.cli.progress import follow
    from trueppo.runs.folder import resume_command

    assert run.path is not None
    try:
        follow(run, is_original_atari)
    except Error as error:
        error.args = (f"{error} To go on from the last checkpoint: {resume_command(run.path)}",)
        raise
    if run.status == "paused":
        print(f"Paused at step {run.global_step:,}. Go on with: {resume_command(run.path)}")
        return 0
    score = f" Evaluation score {format_score(run.evaluation.mean)}." if run.evaluation else ""
    print(f"Done at step {run.global_step:,}.{score} The run is in {run.path}")
    return 0


def _print_json(value: Any) -> None:
    def strict(node: Any) -> Any:  # JSON has no NaN
        if isinstance(node, dict):
            return {key: strict(child) for key, child in node.items()}
        if isinstance(node, list | tuple):
            return [strict(child) for child in node]
        return None if isinstance(node, float) and not math.isfinite(node) else node

    print(json.dumps(strict(value)))
