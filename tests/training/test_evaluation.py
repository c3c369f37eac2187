import itertools
import math

import pytest

import trueppo
from tests.probes import Chain, Cue
from trueppo import Config, Run


@pytest.fixture(scope="module")
def agent():
    return trueppo.train(Chain, steps=1, rollout_steps=2, eval_episodes=0, eval_max_steps=7).agent


def test_short_episodes_are_not_favoured(agent):
    lengths = itertools.cycle([1, 6])
    result = trueppo.evaluate(agent, lambda: Chain([1] * next(lengths)), episodes=20)
    assert sorted(result.returns) == [1] * 10 + [6] * 10
    assert (result.mean, result.std) == (3.5, 2.5)


def test_endless_episodes_train_and_their_evaluation_ends(agent):
    def endless():
        return Chain([1] * 1000, ending=None)

    assert math.isnan(next(Run(endless, Config(rollout_steps=4))).mean_reward)
    result = trueppo.evaluate(agent, endless, episodes=13)
    assert (result.returns, result.unfinished) == ([7] * 13, 13)


def test_a_seed_repeats_and_success_is_a_rate(agent):
    first, again, other = (trueppo.evaluate(agent, Cue, episodes=40, seed=s) for s in (0, 0, 1))
    assert first.returns == again.returns != other.returns
    assert 0 < first.success_rate == first.mean < 1


def test_another_environments_spaces_are_refused(agent):
    with pytest.raises(trueppo.Error, match="Name the environment that it was trained on"):
        trueppo.evaluate(agent, "CartPole-v1")
