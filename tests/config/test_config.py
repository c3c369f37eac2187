import tomllib

import pytest
import tomli_w

from trueppo import Config, Error
from trueppo.config.files import preset_names
from trueppo.config.stored import to_stored
from trueppo.runs.folder import read_settings_file


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_as_people_write_it(tmp_path, encoding):
    lines = ["# mine", "gae-lambda = 0.9", "", "steps = 10M", 'Gamma = "0.5"', "stop_at = 1e6"]
    lines += ["max_grad_norm = off", "normalize_obs = True", "hidden_sizes = 32,16"]
    (tmp_path / "mine.toml").write_bytes("\r\n".join(lines).encode(encoding))
    assert Config().replace(**read_settings_file(tmp_path / "mine.toml")) == Config(
        gae_lambda=0.9,
        steps=10_000_000,
        gamma=0.5,
        stop_at=1_000_000,
        max_grad_norm=None,
        normalize_obs=True,
        hidden_sizes=(32, 16),
    )


@pytest.mark.parametrize("preset", preset_names())
def test_stored_settings_read_back_the_same(preset):
    config = Config.from_preset(preset, env_kwargs={"size": (2, 3), "goal": None}, seed=3)
    assert Config(**tomllib.loads(tomli_w.dumps(to_stored(config)))) == config


def test_a_later_minibatch_size_replaces_a_presets_count():
    config = Config.from_preset("atari", minibatch_size=32)
    assert (config.minibatch_size, config.num_minibatches) == (32, None)


def test_the_atari_preset_is_the_published_recipe():
    config = Config.from_preset("atari")
    assert (config.batch_size, config.epochs, config.num_minibatches) == (1024, 4, 4)
    assert (config.learning_rate, config.clip, config.value_clip) == (2.5e-4, 0.1, 0.1)
    assert config.iterations == 9765  # 10,000,000 // 1024


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gama": 1}, "Did you mean 'gamma'"),
        ({"gamma": 1.5}, "gamma is 1.5, but must be from 0 to 1"),
        ({"gamma": float("nan")}, "must be a number"),
        ({"steps": 1.5}, "must be a whole number"),
        ({"steps": "1,000"}, "must be a whole number"),
        ({"memory": "rnn"}, "none or lstm or gru"),
        ({"minibatch_size": 2000}, "holds only 1024"),
        ({"encoder": "natur"}, "Did you mean 'nature'"),
        ({"shared_encoder": True, "critic_only_keys": "a"}, "needs a separate critic"),
    ],
)
def test_a_bad_setting_names_its_cause(settings, message):
    with pytest.raises(Error, match=message):
        Config(**settings)
