"""Two board games under the defaults: speed, and strength after a short run.

    python -m benchmarks.boards --fox FILE [--seeds 1] [--alone]

Each run is a fresh process. Its clock starts after its first iteration. A run that is not `--alone`
has one core, and its speed is not kept. The floor is the game alone, with random moves.
"""

import argparse
import runpy
import time

import numpy as np

import trueppo
from benchmarks import connect_four, results
from benchmarks.processes import in_a_new_process

CONNECT_FOUR = "pettingzoo.classic.connect_four.connect_four:raw_env"
STEPS = {"connect_four": 300_000, "fox": 80_000}


def floor(game, moves=5000) -> int:
    random, spent = np.random.default_rng(0), 0.0
    game.reset()
    for _ in range(moves):
        began = time.perf_counter()
        observation, _, terminated, _, _ = game.last()
        if terminated:
            game.reset()
            observation = game.last()[0]
        spent += time.perf_counter() - began
        action = random.choice(np.flatnonzero(observation["action_mask"]))
        began = time.perf_counter()
        game.step(action)
        spent += time.perf_counter() - began
    return round(moves / spent)


def one(name: str, seed: int, fox: str, alone: bool) -> dict:
    env, kwargs = (f"{fox}:FoxAndHounds", {"size": 8}) if name == "fox" else (CONNECT_FOUR, {})
    settings = {"steps": STEPS[name], "seed": seed, "env_kwargs": kwargs, "eval_episodes": 0}
    settings |= {} if alone else {"threads": 1, "workers": 0}
    with trueppo.Run(env, trueppo.Config.from_preset("games", **settings)) as run:
        first, began = next(run).global_step, time.perf_counter()
        last = [iteration.global_step for iteration in run][-1]
        speed = round((last - first) / (time.perf_counter() - began))
    game = run.agent[run.agent.players[0]].make_env(env)
    figures = {"steps_per_s": speed, "game_alone_on_a_core": floor(game)} if alone else {}
    if name == "connect_four":
        return figures | {"wins_against_2_plies": connect_four.win_share(run.agent, game, 2)}
    search = runpy.run_path(fox)["minimax4"]
    for label, opponent in (("random", "random"), ("4_plies", search)):
        match = trueppo.evaluate(run.agent, env, 200, opponent=opponent, deterministic=True, seed=0)
        figures[f"wins_against_{label}"] = {k: v["wins"] / 100 for k, v in match.players.items()}
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fox", metavar="FILE", required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=(1, 2, 3))
    parser.add_argument("--alone", action="store_true", help="with both cores, and nothing beside")
    given = parser.parse_args()
    for seed, name in ((seed, name) for seed in given.seeds for name in STEPS):
        if not results.has("boards", key := f"{name} {seed}"):
            results.keep("boards", key, in_a_new_process(one, name, seed, given.fox, given.alone))
