"""One function for each command. Each imports what it needs, and returns the exit status."""

import collections
import contextlib
import json
import re
import shlex
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import trueppo
from trueppo.analysis.wording import costs_in_words, printable, score_in_words, verdict_in_words
from trueppo.cli.given import consents, given_by, one_player
from trueppo.cli.results import exit_status, show_check, show_diagnosis, show_plan, show_report
from trueppo.config import Config
from trueppo.config.files import preset_names, preset_text
from trueppo.config.settings import NETWORK_PARTS, OF_AN_EVALUATION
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
    from trueppo.envs.source import resolve, resolve_stored
    from trueppo.runs import folder
    from trueppo.runs.run import rehearse
    from trueppo.training.distributed.ranks import Ranks

    stored_env, given = given_by(args, args.env)
    if not (args.env or stored_env):
        raise ConfigError("Name an environment, as in `trueppo train CartPole-v1`.")
    if args.dry_run:
        with contextlib.redirect_stdout(sys.stderr):  # an environment may print
            if args.out:
                folder.refuse_overwrite(Path(args.out).expanduser())
            plan = rehearse(resolve(args.env or resolve_stored(stored_env)), given).as_dict()
        _print_json(plan | {"notes": args.notes + plan["notes"]}) if args.json else show_plan(plan)
        return 0
    if args.json:
        raise ConfigError("--json prints the plan of a --dry-run. Add that, or leave it out.")

    source, ranks = resolve(args.env or resolve_stored(stored_env)), Ranks.launched()
    place: Any = contextlib.nullcontext(args.out)
    is_new = ranks.leads and not args.out
    with folder.claimed(Path("runs"), source.short_name) if is_new else place as out:
        run = trueppo.Run(source, given, ranks.leaders(out))
    is_original = not args.config and run.config.preset == "atari" and source.game is not None
    return _train_to_end(run, is_original_atari=is_original)


def resume(args: Namespace) -> int:
    return _train_to_end(trueppo.Run.open(args.run, env=args.env, **args.settings))


def eval(args: Namespace) -> int:
    given = Config(**args.settings)
    options: Any = {"env": args.env, "seed": given.seed, "env_kwargs": given.env_kwargs}
    options |= {"deterministic": args.deterministic, "opponent": args.opponent}
    options |= {name: getattr(given, name) for name in OF_AN_EVALUATION if name in args.settings}
    with contextlib.redirect_stdout(sys.stderr):  # an environment may print
        is_function = usercode.names_code(args.agent) and not Path(args.agent).exists()
        agent = usercode.import_object(args.agent) if is_function else _load(args)
        if args.video and is_function:
            raise ConfigError("--video records an agent, and not a function. Leave it out.")
        if args.video:
            from trueppo.api import request_for
            from trueppo.export.video import record

            record(agent, Path(args.video), request_for(agent, episodes=1, **options))
            print(f"Recorded {args.video}.")
        result = trueppo.evaluate(agent, episodes=args.episodes, **options)
    if args.json:
        _print_json(
            {"mean": result.mean, "std": result.std, "interval": result.interval, **vars(result)}
            | {"costs": result.costs}
        )
        return 0
    print(f"Score {score_in_words(result)}", *costs_in_words(result), sep="\n")
    for player, row in result.players.items():
        results = ", ".join(f"{row[name]} {name}" for name in ("wins", "draws", "losses"))
        print(f"{printable(player)}: score {row['mean']:.4g}, {results}")
    if len(result.players) > 1 and args.opponent is None and max(map(abs, result.returns)) < 1e-9:
        print("The players' scores cancel out. To measure strength, add --opponent random.")
    if result.success_rate is not None:
        print(f"Success rate {result.success_rate:.0%}")
    return 0


def play(args: Namespace) -> int:
    from trueppo.agents.players import Agents
    from trueppo.agents.results import Request
    from trueppo.cli.play import play

    if not isinstance(agents := _load(args), Agents):
        raise ConfigError(f"{args.agent} plays alone, and no game. Watch it with `eval --video`.")
    given = Config(**args.settings)
    # A seat that no agent has learnt is the person's, or else is played at random.
    others = dict.fromkeys(agents.config.opponents, "random")
    request = Request(1, args.env, given.env_kwargs, given.seed, not args.sampled, None, others)
    play(agents, request, args.player or next(iter(others), None))
    return 0


def export(args: Namespace) -> int:
    if not (args.onnx or args.c):
        raise ConfigError("Name a file to write, with --onnx FILE or --c NAME.h.")
    agent = one_player(_load(args), args.player)
    for path, write in ((args.c, agent.export_c), (args.onnx, agent.export_onnx)):
        if path:
            print(write(path))
    return 0


def serve(args: Namespace) -> int:
    from trueppo.cli.serve import serve

    return serve(args)


def experiment(args: Namespace) -> int:
    from trueppo.cli.trials import follow
    from trueppo.experiments import plan
    from trueppo.experiments.study import Study

    _, given = given_by(args, *args.envs)
    methods = plan.methods(args.method, given, _variants(args.vary))
    study = Study(args.envs, args.trials, methods, args.out)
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

    _, given = given_by(args, args.env)
    ranges = dict(option.partition("=")[::2] for option in args.search)
    if len(ranges) < len(args.search):
        raise ConfigError("A setting is given twice to --search. Keep one.")
    budget = args.minutes, args.trials, ranges, args.jobs
    with contextlib.redirect_stdout(sys.stderr):  # an environment's file may print
        search = prepare(args.env, *budget, args.out, given)
        try:
            follow_search(search, args.ray)
        except KeyboardInterrupt:
            raise Interrupted("Paused. The same command goes on from here.") from None
    if args.json:
        _print_json(search.state["result"])
    else:
        best = search.path / "best.toml"
        command = shlex.join(
            ["trueppo", "train", args.env, "--config", str(best), *consents(best, given)]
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
    from trueppo.diagnosis.check import checked
    from trueppo.envs.source import resolve

    _, given = given_by(args, args.env)
    with contextlib.redirect_stdout(sys.stderr):  # an environment's file may print
        result = checked(resolve(args.env), given, args.seconds)
    _print_json(result) if args.json else show_check(result)
    return exit_status(result)


def diagnose(args: Namespace) -> int:
    with contextlib.redirect_stdout(sys.stderr):
        result = trueppo.diagnose(
            args.run,
            confirm=args.confirm,
            env=args.env,
            seconds=args.seconds,
            **_hints(args),
            **args.settings,
        )
    _print_json(result) if args.json else show_diagnosis(result)
    return exit_status(result)


def _hints(args: Namespace) -> dict[str, Any]:
    return {"env_name": args.env_name, "step_unit": args.step_unit}


def _load(args: Namespace) -> Any:
    return trueppo.load(args.agent, **{name: args.settings.get(name) for name in NETWORK_PARTS})


def _train_to_end(run: "trueppo.Run", is_original_atari: bool = False) -> int:
    from trueppo.cli.progress import follow
    from trueppo.runs.folder import resume_command
    from trueppo.training.distributed.ranks import Ranks

    assert run.path is not None
    if not Ranks.launched().leads:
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
    score = f" Evaluation score {score_in_words(run.evaluation)}." if run.evaluation else ""
    if run.evaluation and run.evaluation.success_rate is not None:
        score += f" Success rate {run.evaluation.success_rate:.0%}."
    print(f"Done at step {run.global_step:,}.{score} The run is in {run.path}")
    for sentence in costs_in_words(run.evaluation) if run.evaluation else ():
        print(sentence)
    return 0


def _print_json(value: Any) -> None:
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None)))  # NaN is null
