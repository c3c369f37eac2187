import cv2
import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from tests.support import discrete, vectorised
from trueppo import Config
from trueppo.envs.atari import games
from trueppo.envs.atari.env import AtariEnv
from trueppo.envs.atari.screen import Screen
from trueppo.envs.description import Specimen
from trueppo.envs.source import resolve

ATARI = Config.from_preset("atari", num_envs=1, workers=0)


@pytest.mark.parametrize(
    ("game", "steps"), [("Pong", 1100), ("Breakout", 500), ("Qbert", 900), ("Seaquest", 900)]
)
def test_frames_rewards_and_endings_equal_sb3s(game, steps, monkeypatch):
    noops, reset = 17, AtariEnv.reset
    monkeypatch.setattr(
        AtariEnv, "reset", lambda e, seed: reset(e, seed=seed, options={"noops": noops})
    )
    wrapped = AtariWrapper(Monitor(gym.make(f"ale_py:{game}NoFrameskip-v4")))
    assert wrapped.set_wrapper_attr("override_num_noops", noops, force=False)
    theirs = VecFrameStack(DummyVecEnv([lambda: wrapped]), 4)
    random, endings, scores = np.random.default_rng(0), 0, []
    with vectorised(game, ATARI) as ours:
        frames = ours.latest.obs["image/obs"]
        np.testing.assert_array_equal(frames, theirs.reset())
        for action in random.integers(theirs.action_space.n, size=steps):
            obs, reward, ended, infos = theirs.step([action])
            step = ours.step(discrete([action]))
            assert np.array_equal(frames, obs)
            assert np.sign(ours.latest.rewards[0]) == reward[0]
            assert (ours.latest.terminated[0], ours.latest.truncated[0]) == (ended[0], False)
            # SB3's monitor lies below its wrappers, so it too counts raw, whole games.
            expected = [infos[0]["episode"]["r"]] if "episode" in infos[0] else []
            assert step.scores[step.finished].tolist() == expected
            endings, scores = endings + ended[0], scores + expected
    assert scores
    assert endings > len(scores) or game == "Pong"  # which has no lives


@pytest.mark.parametrize("game", games.human_and_random())
def test_every_benchmark_game_runs(game):
    config = ATARI.replace(noop_max=2)
    with vectorised(game, config) as envs:
        for step in range(12):
            envs.step(discrete([step % envs.layouts.actions.options]))
        frames = envs.latest.obs["image/obs"]
        assert frames.shape == (1, 84, 84, 4)
        assert frames.std() > 0


def test_there_are_57_benchmark_games():
    assert len(games.human_and_random()) == 57


@pytest.mark.parametrize("game", ["Atlantis", "BankHeist", "YarsRevenge"])
def test_games_that_end_while_the_loop_presses_fire_go_on(game):
    # A step of 200 frames makes lives short, and often ends one inside the fire steps.
    with vectorised(game, ATARI.replace(frame_skip=200)) as envs:
        endings = 0
        for step in range(25):
            envs.step(discrete([step % envs.layouts.actions.options]))
            endings += envs.latest.terminated[0]
    assert endings >= 2


@pytest.mark.parametrize("size", [84, 42, 64, 105])
def test_resizing_only_the_changed_rows_equals_resizing_all(size):
    env = AtariEnv("seaquest", ATARI.replace(frame_size=size))
    env.reset(seed=0)
    for step in range(60):
        obs = env.step(step % 18)[0]
        grey = cv2.cvtColor(env.render(), cv2.COLOR_RGB2GRAY)
        assert np.array_equal(
            obs[..., -1], cv2.resize(grey, (size, size), interpolation=cv2.INTER_AREA)
        )


@pytest.mark.parametrize("rom", ["enduro", "carnival", "journey_escape"])  # 210, 214 and 230 rows
def test_the_screen_has_the_emulators_own_colours(rom):
    ale = AtariEnv(rom, ATARI).ale
    screen, actions = Screen(ale, 42), ale.getMinimalActionSet()
    for step in range(100):
        ale.act(actions[step % len(actions)])
        earlier = ale.getScreenRGB()
        screen.read_earlier()
        ale.act(actions[1])
        screen.read_last(pooled=step % 3 > 0)
        expected = np.maximum(ale.getScreenRGB(), earlier if step % 3 else 0)
        assert np.array_equal(screen.in_colour(), expected)
        if step % 4:  # some screens are read and never shown, as after a lost life
            grey = cv2.cvtColor(expected, cv2.COLOR_RGB2GRAY)
            small = cv2.resize(grey, (42, 42), interpolation=cv2.INTER_AREA)
            assert np.array_equal(screen.small(), small)


def test_the_frame_limit_truncates_and_keeps_the_final_frames():
    with vectorised("Pong", ATARI.replace(max_episode_frames=100, noop_max=0)) as envs:
        finished = [envs.step(discrete([0])).finished[0] for _ in range(23)]
        # Two fire steps take 8 frames, which leaves 92 = 23 steps of 4.
        assert finished == [False] * 22 + [True]
        assert (envs.latest.lengths[0], envs.latest.died[0]) == (23, False)
        assert envs.latest.truncated[0] and not envs.latest.terminated[0]
        assert envs.latest.final_obs["image/obs"][..., 0].any()
        assert not envs.latest.obs["image/obs"][..., 0].any()


def test_sticky_actions_make_seeds_differ():
    def last_frame(sticky, seed):
        env = AtariEnv("pong", ATARI.replace(sticky_actions=sticky, noop_max=0))
        env.reset(seed=seed)
        return [env.step(2 + step % 2)[0] for step in range(30)][-1]

    assert np.array_equal(last_frame(0, 1), last_frame(0, 2))
    assert not np.array_equal(last_frame(0.25, 1), last_frame(0.25, 2))


@pytest.mark.parametrize("name", ["Pong", "pong", "PongNoFrameskip-v4", "ALE/Pong-v5"])
def test_any_usual_spelling_names_the_game(name):
    assert (resolve(name).game, Specimen(resolve(name), Config()).description.preset) == (
        "Pong",
        "atari",
    )
