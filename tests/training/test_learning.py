"""Tasks that can only be solved by reading one kind of input, or using one kind of output."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box

import trueppo
from tests.probes import Chain, Cue, Recall

QUICK = {"num_envs": 8, "rollout_steps": 16, "num_minibatches": 1, "epochs": 4, "seed": 1}
QUICK |= {"learning_rate": 3e-3, "lr_schedule": "constant", "steps": 1280, "eval_episodes": 30}
QUICK |= {"eval_deterministic": True, "threads": 1}


def score(make, **settings):
    return trueppo.train(make, **QUICK | settings).evaluation.mean


def marked(shape, dtype, value):
    def show(cue):
        image = np.zeros(shape, dtype)
        image[
            tuple(slice(0, 1 + side // 3) if cue else slice(-1 - side // 3, None) for side in shape)
        ] = value
        return image

    return Box(0, value, shape, dtype), show


SMALL = marked((7, 7, 3), np.uint8, 5)
OBSERVATIONS = {
    "scalar": (Box(0, 1, (), np.float32), np.float32),
    "float64, unbounded": (Box(-np.inf, np.inf, (1,), np.float64), lambda c: np.array([1e4 + c])),
    "integer": (Box(0, 900, (1,), np.int32), lambda c: np.array([900 * c], np.int32)),
    "bool": (Box(0, 1, (2,), bool), lambda c: np.array([c, 1], bool)),
    "matrix": (Box(-1, 1, (2, 3)), lambda c: np.array([[0, 0, 0], [0, 0, c]], np.float32)),
    "Discrete": (spaces.Discrete(2, start=-5), lambda c: c - 5),
    "MultiDiscrete": (
        spaces.MultiDiscrete([[2, 3], [3, 3]]),
        lambda c: np.array([[0, 0], [1, 2 * c]]),
    ),
    "MultiBinary": (spaces.MultiBinary(3), lambda c: np.array([1, c, 0], np.int8)),
    "nested": (
        spaces.Dict(
            a=spaces.Tuple([spaces.Discrete(3), spaces.Dict(b=spaces.Discrete(2))]),
            t=spaces.Text(9),
        ),
        lambda c: {"a": (1, {"b": c}), "t": "mission"},
    ),
    "grid": SMALL,
    "channels first": marked((3, 9, 9), np.uint8, 255),
    "2-D float": marked((10, 10), np.float32, 1),
    "photograph": marked((36, 36, 1), np.uint8, 255),
    "image beside a vector": (
        spaces.Dict(image=SMALL[0], other=spaces.Discrete(2)),
        lambda c: {"image": SMALL[1](c), "other": 0},
    ),
    "vector beside an image": (
        spaces.Dict(image=SMALL[0], other=spaces.Discrete(2)),
        lambda c: {"image": SMALL[1](0), "other": c},
    ),
}


@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_every_kind_of_observation_is_read(kind):
    # Once every action is right, advantages are the critic's noise, scaled up. At a constant rate
    # that can undo the policy for an iteration, and a CPU's rounding decides when.
    annealed = {"learning_rate": 1e-3, "lr_schedule": "linear", "steps": 1024, "rollout_steps": 8}
    assert score(lambda: Cue(*OBSERVATIONS[kind]), **annealed) == 1


def near(target):
    return lambda cue, action: float(np.all(np.sign(action - target) == 2 * cue - 1))


FAR = Box(1000, 3000, (2, 1), np.float64)
ACTIONS = {
    "Discrete": (spaces.Discrete(3, start=7), lambda cue, action: float(action == 7 + 2 * cue), {}),
    "MultiDiscrete": (spaces.MultiDiscrete([2, 3]), lambda c, a: float(list(a) == [c, 2 - c]), {}),
    "MultiBinary": (spaces.MultiBinary(2), lambda c, a: float(list(a) == [c, 1 - c]), {}),
    "gaussian": (FAR, near(2000), {}),
    "squashed": (FAR, near(2000), {"distribution": "squashed"}),
    "beta": (FAR, near(2000), {"distribution": "beta"}),
    "scalar": (Box(-1, 1, ()), near(0), {}),
    "integer": (Box(0, 100, (1,), np.int16), near(50), {}),
    "mixed": (
        spaces.Dict(a=spaces.Discrete(2), b=spaces.Tuple([Box(-1, 1, (1,))])),
        lambda cue, action: (action["a"] == cue) * near(0)(cue, action["b"][0]),
        {},
    ),
}


@pytest.mark.parametrize("kind", ACTIONS)
def test_every_kind_of_action_is_used(kind):
    space, pay, settings = ACTIONS[kind]
    assert score(lambda: Cue(action_space=space, pay=pay), **settings) == 1


def test_the_impala_encoder_learns():
    assert score(lambda: Cue(*SMALL), encoder="impala", learning_rate=1e-3, steps=640) == 1


@pytest.mark.parametrize(("pixels", "engine"), [(0, "compiled"), (0, "torch"), (1, "torch")])
def test_true_values_are_learned_in_raw_units(pixels, engine):
    env, settings = Chain([0, 0, 100], pixels=pixels), {"gamma": 0.5, "lr_schedule": "linear"}
    settings |= {
        "epochs": 5 if pixels else 15,
        "steps": 1920,
        "rollout_steps": 6,
        "activation": "relu",
    }
    agent = trueppo.train(env, **QUICK | settings, engine=engine).agent
    assert [agent.value(env.show(k)) for k in range(3)] == pytest.approx([25, 50, 100], abs=4)


@pytest.mark.parametrize("settings", [{"memory": "lstm"}, {"memory": "gru"}, {"frame_stack": 4}])
def test_recall_is_solved_with_memory(settings):
    assert score(Recall, steps=3200, sequence_length=8, **settings) == 1


def test_recall_is_not_solved_without():
    assert score(Recall, steps=3200, eval_episodes=200) < 0.65


def test_what_only_the_critic_sees_moves_the_value_and_not_the_action():
    space = spaces.Dict(seen=spaces.Discrete(2), secret=spaces.Discrete(2))
    env = Cue(space, lambda c: {"seen": 0, "secret": c}, Box(-1, 1, (1,)), lambda cue, _: cue)
    agent = trueppo.train(env, **QUICK, critic_only_keys=["secret"]).agent
    assert [agent.value(env.show(cue)) for cue in (0, 1)] == pytest.approx([0, 1], abs=0.2)
    assert agent.act(env.show(0), deterministic=True) == agent.act(env.show(1), deterministic=True)


@pytest.mark.parametrize("preset", ["classic", "spinningup"])
def test_cartpole_improves(preset):
    short = {"steps": 20_000, "seed": 1, "eval_deterministic": True, "eval_episodes": 3}
    short |= {"rollout_steps": 1000, "value_epochs": 20} if preset == "spinningup" else {}
    assert trueppo.train("CartPole-v1", preset=preset, **short).evaluation.mean > 100  # random: 22
