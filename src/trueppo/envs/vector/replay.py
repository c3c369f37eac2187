"""Saving an open episode, and returning to it.

Pickling drops the state of MuJoCo, Box2D and Atari without a word. So an episode is stored as
its seed and its actions, unless the environment has `state_dict` and `load_state_dict`.
"""

import collections
from typing import Any

import gymnasium as gym
import numpy as np

from trueppo.envs.atari.env import CannotRestore
from trueppo.envs.spaces.actions import CONTINUOUS, DISCRETE
from trueppo.envs.spaces.observations import Arrays
from trueppo.envs.vector.slot import Slot
from trueppo.system.storage import State, encode_state

TURNED_OFF = "replay_on_resume is off"
LONGEST_REPLAY = 100_000


class History:
    """The actions of recent vector steps, as far back as an open episode reaches."""

    def __init__(self, slots: list[Slot]) -> None:
        self._slots = slots
        self._steps: collections.deque[tuple[bytes, bytes]] = collections.deque()
        self._trim_at = 0

    def record(self, actions: Arrays) -> None:
        if len(self._steps) >= self._trim_at:
            lengths = [slot.length for slot in self._slots if slot.length <= LONGEST_REPLAY]
            for _ in range(len(self._steps) - max(lengths, default=0)):
                self._steps.popleft()
            self._trim_at = len(self._steps) + 1024
        self._steps.append((actions[DISCRETE].tobytes(), actions[CONTINUOUS].tobytes()))

    def episodes(self) -> list[Arrays]:
        """For each slot, the actions of its open episode (the latest, if it is too long)."""
        count, stacked = len(self._steps), {}
        for i, (key, (shape, dtype)) in enumerate(self._slots[0].actions.shapes().items()):
            data = b"".join(step[i] for step in self._steps)
            stacked[key] = np.frombuffer(data, dtype).reshape(count, len(self._slots), *shape)
        return [
            {key: array[max(0, count - slot.length) :, row] for key, array in stacked.items()}
            for row, slot in enumerate(self._slots)
        ]

    def restart(self, episodes: list[Arrays | None]) -> None:
        """Hold these open episodes, which all end at the present step."""
        count = max((len(episode[DISCRETE]) for episode in episodes if episode), default=0)
        stacked = {
            key: np.zeros((count, len(episodes), *shape), dtype)
            for key, (shape, dtype) in self._slots[0].actions.shapes().items()
        }
        for row, episode in enumerate(episodes):
            for key, actions in (episode or {}).items():
                stacked[key][count - len(actions) :, row] = actions
        pairs = zip(stacked[DISCRETE], stacked[CONTINUOUS], strict=True)
        self._steps = collections.deque((d.tobytes(), c.tobytes()) for d, c in pairs)


def has_hooks(env: gym.Env[Any, Any]) -> bool:
    return env.has_wrapper_attr("state_dict") and env.has_wrapper_attr("load_state_dict")


def save(slot: Slot, actions: Arrays | None) -> State:
    """`actions` are those of the open episode, or None where they were not recorded."""
    state: State = {
        "episode": slot.episode,
        "score": slot.score,
        "length": slot.length,
        "obs": {key: array.copy() for key, array in slot.row.items()},
        "changes": [change for change in slot.changes if _storable(change)],
    }
    if len(state["changes"]) < len(slot.changes):
        state["obstacle"] = "set_attr was given a value that a file cannot hold"
    elif has_hooks(slot.env):
        own = slot.env.get_wrapper_attr("state_dict")()
        if _storable(own):
            state |= {"own": own, "random": slot.env.unwrapped.np_random.bit_generator.state}
        else:
            state["obstacle"] = "its state_dict holds more than arrays and JSON values"
    elif actions is None:
        state["obstacle"] = TURNED_OFF
    elif slot.length > LONGEST_REPLAY:
        state["obstacle"] = f"its episode is longer than {LONGEST_REPLAY:,} steps"
    else:
        state["actions"] = actions
    return state


def restore(slot: Slot, state: State, obstacle: str | None) -> str | None:
    """Return to the saved episode, or start a fresh one and say why."""
    obstacle = obstacle or state.get("obstacle")
    slot.changes = [tuple(change) for change in state["changes"]]
    if obstacle is None:
        _apply(slot, [change for change in slot.changes if change[0] < state["episode"]])
        slot.episode = state["episode"] - 1
        slot.reset()
        obstacle = _load_own(slot, state) if "own" in state else _replay(slot, state)
    if obstacle is not None:
        _apply(slot, slot.changes)
        slot.episode = state["episode"]
        slot.reset()
    return obstacle


def _load_own(slot: Slot, state: State) -> str | None:
    if not has_hooks(slot.env):
        return "it no longer has load_state_dict"
    _apply(slot, slot.changes)
    try:
        slot.env.get_wrapper_attr("load_state_dict")(state["own"])
    except CannotRestore as reason:
        return str(reason)
    slot.env.unwrapped.np_random.bit_generator.state = state["random"]
    layer = slot.env
    while isinstance(layer, gym.Wrapper):  # gym.make adds a time limit that the hooks cannot see
        if isinstance(layer, gym.wrappers.TimeLimit):
            layer._elapsed_steps = state["length"]
        layer = layer.env
    slot.score, slot.length = state["score"], state["length"]
    for key, array in slot.row.items():
        array[...] = state["obs"][key]
    return None


def _replay(slot: Slot, state: State) -> str | None:
    differs = "replaying its episode gave another result, so it is not deterministic"
    due = collections.defaultdict(list)
    for change in slot.changes:
        due[change[0], change[1]].append(change)
    for action in slot.actions.decode(state["actions"]):
        _apply(slot, due[slot.episode, slot.length])
        if slot.step(action) is not None:
            return differs
    _apply(slot, due[slot.episode, slot.length])
    same = all(np.array_equal(array, state["obs"][key]) for key, array in slot.row.items())
    return None if same and slot.score == state["score"] else differs


def _apply(slot: Slot, changes: list[tuple[int, int, str, Any]]) -> None:
    for _, _, name, value in changes:
        slot.env.set_wrapper_attr(name, value)


def _storable(value: Any) -> bool:
    try:
        encode_state("probe", {"value": value})
    except Exception:  # safetensors and json each have errors of their own
        return False
    return True
