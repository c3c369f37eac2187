"""The Atari recipe as one loop on the emulator.

In the reference order: no-ops, frame skip with the maximum of two frames, score, life loss,
fire, resize, stack. An episode of this environment is a whole game, with raw rewards. What the
learner needs besides is in `info`: `life_lost`, and `action_reward`, which leaves out the points
won while the loop itself pressed the buttons.
"""

from typing import Any

import gymnasium as gym
import numpy as np

from trueppo.envs.atari.games import GameSettings
from trueppo.envs.atari.screen import Screen
from trueppo.envs.contract import CannotRestore, PreparedEnv
from trueppo.errors import ConfigError, require
from trueppo.system.storage import State

_NOOP, _FIRE, _AFTER_FIRE = 0, 1, 2
# Q*bert's emulator state restores wrongly within the first frames of a game, on either side.
_WARM_UP_FRAMES = 9
_MOST_RESTARTS = 100


class AtariEnv(PreparedEnv):
    """Observations are stacks of grey frames [size, size, stack], the newest last."""

    def __init__(self, rom: str, settings: GameSettings, render_mode: str | None = None) -> None:
        self._ale_py = require("ale_py", "atari")
        self._rom, self._settings, self.render_mode = rom, settings, render_mode
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 60 / settings.frame_skip}

        self._ale_py.ALEInterface.setLoggerMode(self._ale_py.LoggerMode.Error)
        self.ale = self._ale_py.ALEInterface()
        self.ale.setInt("random_seed", 0)
        # Ours instead: the emulator's saved state lacks the previous action.
        self.ale.setFloat("repeat_action_probability", 0.0)
        self.ale.setInt("max_num_frames_per_episode", settings.max_episode_frames)
        self.ale.loadROM(require("ale_py.roms", "atari").get_rom_path(rom))
        full = settings.full_action_space
        self._buttons = self.ale.getLegalActionSet() if full else self.ale.getMinimalActionSet()
        can_fire = len(self._buttons) > _AFTER_FIRE and self._buttons[_FIRE].name == "FIRE"
        self._start_actions = (_FIRE, _AFTER_FIRE) if settings.fire_on_reset and can_fire else ()

        shape = (settings.frame_size, settings.frame_size, settings.frame_stack)
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = gym.spaces.Discrete(len(self._buttons))
        self._stack = np.zeros(shape, np.uint8)
        self._screen = Screen(self.ale, settings.frame_size)
        self._lives = 0
        self._held = _NOOP
        self._unreported = 0.0  # points won since `step` last returned

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        most = self._settings.noop_max
        for _ in range(_MOST_RESTARTS):  # a game can end during the no-ops or the fire steps
            self.ale.reset_game()
            self._held, self._unreported = _NOOP, 0.0
            noops = self.np_random.integers(1, most + 1) if most else 0
            for _ in range((options or {}).get("noops", noops)):
                self._frame(_NOOP)
            self._screen.read_last(pooled=False)
            self._start_life()
            if not self.ale.game_over():
                return self._stack.copy(), {"lives": self._lives}
        raise ConfigError(
            "The game keeps ending before the agent's first action. Lower noop_max or "
            "frame_skip, or raise max_episode_frames."
        )

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        action_reward = self._skip(int(action))
        life_lost = self._lost_life()
        if life_lost:
            self._skip(_NOOP)
            self._start_life()
        else:
            flat = self._stack.reshape(-1)
            flat[:-1] = flat[1:]  # moves each pixel's frames down one place, in one copy
            self._stack[..., -1] = self._screen.small()
        reward, self._unreported = self._unreported, 0.0
        terminated = self.ale.game_over(with_truncation=False)
        info = {"lives": self._lives, "life_lost": life_lost, "action_reward": action_reward}
        return self._stack.copy(), reward, terminated, self.ale.game_truncated(), info

    def learning_signal(self, info: dict[str, Any]) -> tuple[float, bool]:
        return info["action_reward"], info["life_lost"]

    def render(self) -> Any:
        return self._screen.in_colour()

    def _frame(self, action: int) -> float:
        sticky = self._settings.sticky_actions
        if not sticky or self.np_random.random() >= sticky:
            self._held = action
        reward = float(self.ale.act(self._buttons[self._held]))
        self._unreported += reward
        return reward

    def _skip(self, action: int) -> float:
        reward, pooled = 0.0, False
        for left in range(self._settings.frame_skip, 0, -1):
            if self.ale.game_over():
                break
            reward += self._frame(action)
            if left == 2 and self._settings.max_pool_frames:
                self._screen.read_earlier()
                pooled = True
        self._screen.read_last(pooled)
        return reward

    def _lost_life(self) -> bool:
        before, self._lives = self._lives, self.ale.lives()
        # At 0 lives a game may run on for some frames, and then reports its own end.
        lost = 0 < self._lives < before and not self.ale.game_over()
        return lost and self._settings.terminal_on_life_loss

    def _start_life(self) -> None:
        self._lives = self.ale.lives()
        for action in self._start_actions:
            self._skip(action)
            if self._lost_life():
                self._skip(_NOOP)
                self._lives = self.ale.lives()
        frame = self._screen.small()
        self._stack[...] = frame[..., None] if self._settings.stack_padding == "repeat" else 0
        self._stack[..., -1] = frame

    def state_dict(self) -> State:
        emulator = self.ale.cloneState(include_rng=True).serialize()
        return {
            "emulator": np.frombuffer(emulator, np.uint8),
            "frame": self.ale.getEpisodeFrameNumber(),
            "stack": self._stack.copy(),
            "lives": self._lives,
            "held": self._held,
            "unreported": self._unreported,
        }

    def load_state_dict(self, state: State) -> None:
        if self._rom == "qbert" and state["frame"] < _WARM_UP_FRAMES:
            raise CannotRestore("Q*bert cannot be restored in a game's first frames")
        for _ in range(_WARM_UP_FRAMES):
            self.ale.act(self._buttons[_NOOP])
        self.ale.restoreState(self._ale_py.ALEState(state["emulator"].tobytes()))
        self._stack[...] = state["stack"]
        self._lives, self._held = state["lives"], state["held"]
        self._unreported = state["unreported"]
