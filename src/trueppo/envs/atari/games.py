"""Atari games by any usual spelling, their settings, and the scores that normalise them."""

import csv
import dataclasses
import functools
import re
from importlib import resources

from trueppo.errors import ConfigError, require, suggest

_DECORATION = re.compile(r"^(ale_py:)?(ale/|ale[-_])?|(noframeskip|deterministic)?([-_]?v\d+)?$")


@dataclasses.dataclass(frozen=True)
class GameSettings:
    frame_skip: int
    max_pool_frames: bool
    frame_size: int
    frame_stack: int
    stack_padding: str
    noop_max: int
    sticky_actions: float
    terminal_on_life_loss: bool
    fire_on_reset: bool
    full_action_space: bool
    max_episode_frames: int


@functools.cache
def human_and_random() -> dict[str, tuple[float, float]]:
    """For each of the 57 benchmark games: a human's score, and a random policy's."""
    text = (resources.files("trueppo") / "data/atari_human_random.csv").read_text()
    rows = csv.DictReader(text.splitlines())
    return {row["game"]: (float(row["human"]), float(row["random"])) for row in rows}


@functools.cache
def random_frames() -> dict[str, float]:
    """For each benchmark game: the frames that a random policy lasts."""
    text = (resources.files("trueppo") / "data/atari_random_frames.csv").read_text()
    return {row["game"]: float(row["frames"]) for row in csv.DictReader(text.splitlines())}


@functools.cache
def benchmark_game(name: str) -> str | None:
    """`ALE/MsPacman-v5`, `ms_pacman` and `Ms. Pac-Man` are all `MsPacman`."""
    if re.search(r"[<(]|(?<!ale_py):", name):  # the user's own, whatever it is called
        return None
    wanted = _letters(name).replace("montezumas", "montezuma")
    return next((game for game in human_and_random() if game.lower() == wanted), None)


def find_game(name: str) -> str | None:
    """As `benchmark_game`, among all the games that the emulator has."""
    if game := benchmark_game(name):
        return game
    try:
        from ale_py import ALEInterface, roms
    except ImportError:
        return None
    games = (rom.title().replace("_", "") for rom in roms.get_all_rom_ids())
    game = next((game for game in games if game.lower() == _letters(name)), None)
    if game and not ALEInterface.isSupportedROM(roms.get_rom_path(rom_id(game))):
        raise ConfigError(
            f"The emulator lists {game}, but cannot run it for one player. Pick another."
        )
    return game


def nearest_game(env_id: str) -> str | None:
    """A suggestion, if the id is in the style of a game's."""
    if not re.search(r"^ALE/|NoFrameskip", env_id):
        return None
    return suggest(re.sub(r"^ALE/|NoFrameskip|-v\d+", "", env_id), human_and_random())


def rom_id(game: str) -> str:
    ids = require("ale_py.roms", "atari").get_all_rom_ids()
    return str(next(rom for rom in ids if rom.replace("_", "") == game.lower()))


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", _DECORATION.sub("", name.strip().lower()))
