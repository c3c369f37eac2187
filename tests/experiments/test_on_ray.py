import json
import time

import pytest
import ray
from ray.cluster_utils import Cluster

import trueppo
from tests.support import assert_same_run
from trueppo.experiments.study import Study
from trueppo.planning.given import Given

EVENTS = "events.out.tfevents.trueppo"
SETTINGS = {"steps": 1920, "num_envs": 2, "rollout_steps": 16, "epochs": 1, "threads": 1}
SETTINGS |= {"checkpoint_every": 96, "eval_episodes": 0}


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # Only the head has a GPU, or says so. The other node must get a trial all the same.
    small = {"object_store_memory": 100 << 20}
    cluster = Cluster(
        True, head_node_args={"num_cpus": 1, "num_gpus": 1, "include_dashboard": False, **small}
    )
    try:
        doomed = cluster.add_node(num_cpus=1, **small)
        ray.init(cluster.address, log_to_driver=False)
        yield lambda: cluster.remove_node(doomed, allow_graceful=False)
    finally:
        ray.shutdown()
        cluster.shutdown()


def test_trials_outlive_their_node_and_end_as_local_ones(cluster, tmp_path):
    def slow():
        """It is slow until a node is killed, so that the kill lands mid-trial."""
        import gymnasium as gym

        def linger(obs):
            if not (tmp_path / "killed").exists():
                time.sleep(0.03)
            return obs

        env = gym.make("CartPole-v1")
        return gym.wrappers.TransformObservation(env, linger, env.observation_space)

    study, ids = Study([slow], 2, {"ppo": Given(options=SETTINGS)}, tmp_path / "ray"), []
    for _ in study.run(None, "auto"):
        states = [study.state(trial) for trial in study.trials]
        if not ids and all(state.global_step for state in states):
            assert all(state.status != "done" for state in states)
            ids = [json.loads((state.path / "info.json").read_text())["id"] for state in states]
            inodes = [(state.path / EVENTS).stat().st_ino for state in states]
            (mailbox,) = ray._private.state.actors().values()
            assert mailbox["Address"]["NodeID"] == ray.get_runtime_context().get_node_id()
            cluster()
            (tmp_path / "killed").touch()
    for trial, started_as, inode in zip(study.trials, ids, inodes, strict=True):
        path = study.path / trial.name
        info = json.loads((path / "info.json").read_text())
        assert (info["status"], info["id"]) == ("done", started_as)  # resumed, and not begun again
        assert (path / EVENTS).stat().st_ino == inode  # or TensorBoard would not follow it
        local = trueppo.train(slow, out=tmp_path / trial.name, seed=trial.config.seed, **SETTINGS)
        assert_same_run(local.path, path)
