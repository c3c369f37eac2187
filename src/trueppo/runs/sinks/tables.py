"""progress.csv and episodes.csv."""

from collections.abc import Mapping
from pathlib import Path

from trueppo.envs.contract import Episode
from trueppo.runs.reading.history import EPISODES
from trueppo.runs.sinks import Sink
from trueppo.runs.sinks.csv_log import CsvLog
from trueppo.system.storage import State
from trueppo.training.progress import Iteration


class Tables(Sink):
    hears_after_body = True

    def __init__(self, folder: Path) -> None:
        self._progress = CsvLog(folder, "progress", ["global_step", "mean_reward", "elapsed_s"])
        self._episodes = CsvLog(folder, "episodes", EPISODES)

    def hear(self, iteration: Iteration) -> None:
        self._progress.append([iteration.metrics])
        self._episodes.append(map(_episode_row, iteration.episodes))

    def state_dict(self) -> State:
        return self._progress.state_dict() | self._episodes.state_dict()

    def load_state_dict(self, state: State) -> None:
        self._progress.load_state_dict(state)
        self._episodes.load_state_dict(state)


def _episode_row(episode: Episode) -> dict[str, float]:
    cells = (episode.global_step, episode.score, episode.length, int(episode.terminated))
    row = dict(zip(EPISODES, cells, strict=True))
    return with_info(row, episode.info) if episode.info else row


def with_info(row: dict[str, float], info: Mapping[str, float]) -> dict[str, float]:
    return row | {f"info_{k}" if k.lower() in row else k: value for k, value in info.items()}
