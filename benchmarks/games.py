"""Games on seeds 1 to 3, each judged by something that is not ours.

    python -m benchmarks.games tictactoe connect_four kuhn leduc spread speaker every

The poker needs `open_spiel`, and `spread` needs `supersuit`. Runs are kept under `trials/games/`,
so a benchmark that was stopped goes on.
"""

import argparse
import importlib
import json
import statistics
import time
import warnings
from pathlib import Path

import numpy as np

import trueppo
from benchmarks import results

SEEDS = (1, 2, 3)
# Without PettingZoo's wrappers, which check each move and take half of a step's time.
TICTACTOE = "pettingzoo.classic.tictactoe.tictactoe:raw_env"
CONNECT_FOUR = "pettingzoo.classic.connect_four.connect_four:raw_env"
SPREAD = "mpe2.simple_spread_v4:parallel_env"
SPEAKER = "mpe2.simple_speaker_listener_v4:parallel_env"
POKER = f"{Path(__file__).with_name('poker.py')}:Poker"
# The best play is mixed, so the bonus stays, and the noise of the last steps is averaged away.
POKER_OPTIONS = {"steps": 1_500_000, "epochs": 3, "gae_lambda": 0.8}
POKER_OPTIONS["normalize_advantages"] = "off"
POKER_OPTIONS["schedules"] = {
    "entropy_coef": [0.25, 0.11, 0.11, 0.11],
    "learning_rate": [1.5e-3, 6e-4, 3e-4],
}
BOARD_OPTIONS = {"steps": 2_500_000, "normalize_obs": False, "hidden_sizes": [256, 128]}
BOARD_OPTIONS["averaged_share"] = 0.0
BOARD_EXTENDED = 3_600_000
SPREAD_STEPS = 98_304  # whole iterations on both sides
LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def trained(env: str, name: str, **settings) -> list[Path]:
    trials = trueppo.experiment(env, trials=3, out="trials/games", method=name, **settings)
    if failed := [trial.error for trial in trials if trial.status != "done"]:
        raise SystemExit(failed[0])
    return [trial.path for trial in trials]


def minutes(runs: list[Path]) -> list[float]:
    infos = (json.loads((run / "info.json").read_text()) for run in runs)
    return [round(60 * info["total_time_h"], 1) for info in infos]


def lines_lost(agent, ours=frozenset(), theirs=frozenset(), is_our_turn=True) -> int:
    """Of all the ways that the other player can go on, those in which the agent loses."""
    free = sorted(set(range(9)) - ours - theirs)
    won, lost = (any(side.issuperset(line) for line in LINES) for side in (ours, theirs))
    if won or lost or not free:
        return int(lost)
    if not is_our_turn:
        return sum(lines_lost(agent, ours, theirs | {square}) for square in free)
    planes = np.int8([[square in side for side in (ours, theirs)] for square in range(9)])
    obs = {"observation": planes.reshape(3, 3, 2), "action_mask": 1 - planes.sum(1, np.int8)}
    return lines_lost(agent, ours | {int(agent.act(obs, deterministic=True))}, theirs, False)


def tictactoe(steps=1_000_000) -> dict:
    runs = trained(TICTACTOE, "tictactoe", steps=steps)
    lost = [
        [lines_lost(agent, is_our_turn=not seat) for seat, agent in enumerate(agents.values())]
        for agents in map(trueppo.load, runs)
    ]
    return {"steps": steps, "lines_lost_in_each_seat": lost, "minutes": minutes(runs)}


def _after(board: np.ndarray, column: int, side: int) -> tuple[np.ndarray, bool]:
    """The board with one more piece, and whether that makes four in a row."""
    board = board.copy()
    board[np.flatnonzero(~board[:, column].any(1))[-1], column, side] = 1
    b = board[:, :, side]
    runs = [(b[:, :-3], b[:, 1:-2], b[:, 2:-1], b[:, 3:]), (b[:-3], b[1:-2], b[2:-1], b[3:])]
    runs += [(a[:-3, :-3], a[1:-2, 1:-2], a[2:-1, 2:-1], a[3:, 3:]) for a in (b, b[::-1])]
    return board, any((p & q & r & s).any() for p, q, r, s in runs)


def two_ply(observation, random=np.random.default_rng(0)) -> int:  # noqa: B008
    """It wins if it can, else avoids any move that can be answered by a win. Ties go by chance."""

    def value(column: int) -> int:
        board, wins = _after(observation["observation"], column, 0)
        replies = np.flatnonzero(~board[0].any(1))
        return 1 if wins else -any(_after(board, reply, 1)[1] for reply in replies)

    columns = np.flatnonzero(observation["action_mask"])
    values = np.array([value(column) for column in columns])
    return random.choice(columns[values == values.max()])


def win_share(run, opponent, games=400) -> float:
    players = trueppo.evaluate(
        run, None, games, opponent=opponent, deterministic=True, seed=0
    ).players
    return sum(row["wins"] for row in players.values()) / games


def connect_four() -> dict:
    runs = trained(CONNECT_FOUR, "connect_four", **BOARD_OPTIONS)
    for run in runs:
        trueppo.resume(run, steps=BOARD_EXTENDED)
    shares = {"wins_against_random": "random", "wins_against_two_ply": two_ply}
    shares = {name: [win_share(run, opponent) for run in runs] for name, opponent in shares.items()}
    return {"options": BOARD_OPTIONS, "steps": BOARD_EXTENDED, **shares, "minutes": minutes(runs)}


def _poker(name: str) -> dict:
    from benchmarks.poker import nash_conv

    runs = trained(POKER, name, env_kwargs={"name": name}, **POKER_OPTIONS)
    values = [round(nash_conv(trueppo.load(run), name), 3) for run in runs]
    return {"options": POKER_OPTIONS, "nash_conv": values, "minutes": minutes(runs)}


def kuhn() -> dict:
    return _poker("kuhn_poker")


def leduc() -> dict:
    return _poker("leduc_poker")


def _score(act, games=100) -> float:
    """A player's mean score in simple_spread, on seeds of its own."""
    game, total = importlib.import_module("mpe2.simple_spread_v4").parallel_env(), 0.0
    for seed in range(1000, 1000 + games):
        obs, _ = game.reset(seed=seed)
        while game.agents:
            actions = act(np.array(list(obs.values())))
            obs, rewards, *_ = game.step(dict(zip(obs, actions, strict=True)))
            total += statistics.fmean(rewards.values())
    return total / games


def _spread_by_us(seed: int):
    agent = trueppo.train(SPREAD, steps=SPREAD_STEPS, seed=seed, eval_episodes=0).agent["agent_0"]
    return lambda obs: agent.act(obs, deterministic=True)


def _spread_by_sb3(seed: int):
    """As PettingZoo's tutorial builds it, with SB3's own settings."""
    import supersuit
    from stable_baselines3 import PPO
    from stable_baselines3.common.utils import set_random_seed

    game = importlib.import_module("mpe2.simple_spread_v4").parallel_env()
    games = supersuit.pettingzoo_env_to_vec_env_v1(game)
    games = supersuit.concat_vec_envs_v1(games, 2, num_cpus=0, base_class="stable_baselines3")
    set_random_seed(seed)  # SuperSuit's vector cannot be seeded through SB3
    model = PPO("MlpPolicy", games, device="cpu").learn(SPREAD_STEPS)
    return lambda obs: model.predict(obs, deterministic=True)[0]


def spread() -> dict:
    trueppo.train(SPREAD, steps=1, eval_episodes=0)  # so that kernels are compiled
    figures = {"steps": SPREAD_STEPS}
    for seed in SEEDS:
        for name, train in {"trueppo": _spread_by_us, "sb3": _spread_by_sb3}.items():
            started = time.perf_counter()
            act, row = train(seed), figures.setdefault(name, {"scores": [], "seconds": []})
            row["seconds"].append(round(time.perf_counter() - started, 1))
            row["scores"].append(round(_score(act), 2))
    return figures


def speaker(steps=120_000) -> dict:
    figures = {"steps": steps}
    for name, central in {"own_critics": False, "central_critic": True}.items():
        runs = trained(SPEAKER, name, steps=steps, central_critic=central)
        figures[name] = [round(trueppo.evaluate(run, seed=0).mean, 1) for run in runs]
    untrained = trueppo.train(SPEAKER, steps=1, learning_rate=0, seed=1, eval_episodes=0).agent
    return figures | {"untrained": round(trueppo.evaluate(untrained, seed=0).mean, 1)}


def every() -> dict:
    """A few iterations on each of PettingZoo's classic games and of mpe2, or why there are none."""
    outcomes, small = {}, {"steps": 96, "num_envs": 2, "rollout_steps": 16, "eval_episodes": 0}
    for package in ("pettingzoo.classic", "mpe2"):
        folder = Path(importlib.import_module(package).__file__).parent
        for module in sorted(file.stem for file in folder.glob("*_v[0-9].py")):
            for factory in ["env", "parallel_env"][: 1 + (package == "mpe2")]:
                try:
                    run = trueppo.train(f"{package}.{module}:{factory}", seed=1, **small)
                    outcomes[f"{module}:{factory}"] = f"{len(run.agent.policies)} policies trained"
                except (trueppo.Error, ImportError) as error:
                    outcomes[f"{module}:{factory}"] = f"{type(error).__name__}: {error}"
    return outcomes


if __name__ == "__main__":
    warnings.simplefilter("ignore", DeprecationWarning)
    parts = {f.__name__: f for f in (tictactoe, connect_four, kuhn, leduc, spread, speaker, every)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=parts)
    for name in parser.parse_args().names:
        results.keep("games", name, parts[name]())
