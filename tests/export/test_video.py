import imageio_ffmpeg
import pytest

import trueppo
from trueppo.cli import main


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    out = tmp_path_factory.mktemp("video") / "run"
    return trueppo.train("CartPole-v1", out=out, steps=1, max_episode_steps=6, eval_episodes=0).path


@pytest.mark.parametrize("name", ["episode.mp4", "episode.gif"])
def test_a_video_has_a_frame_for_each_step(cartpole, tmp_path, name):
    assert main(["eval", str(cartpole), "--episodes", "1", "--video", str(tmp_path / name)]) == 0
    header, *frames = imageio_ffmpeg.read_frames(str(tmp_path / name))
    assert header["size"] == (600, 400)
    assert len(frames) == 6  # no pole falls sooner
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_an_unknown_format_is_refused(cartpole, tmp_path, capsys):
    assert main(["eval", str(cartpole), "--video", str(tmp_path / "episode.txt")]) == 2
    assert ".mp4" in capsys.readouterr().err
