"""The healthy runs and the faults of `benchmarks.diagnosis`, in two halves by environment."""

import dataclasses
from pathlib import Path

HERE = Path(__file__).parent
HALVES = ("tuning", "held-out")


@dataclasses.dataclass(frozen=True)
class Case:
    half: str
    kind: str  # healthy, or the fault
    name: str  # of the real environment
    env: str
    settings: dict  # with the preset and the seed
    causes: tuple[str, ...] = ()  # the codes that name the true cause
    is_setting: bool = False
    trains: bool = True  # False where the check alone judges

    @property
    def id(self) -> str:
        return f"{self.half}/{self.kind}/{self.name}-{self.settings['seed']}"


GRID = {"preset": "default", "steps": 30_000, "epochs": 4, "num_minibatches": 4}
GRID["ignore_keys"] = ["mission"]
# Each environment's sound settings, and its healthy seeds. Seeds 101 up are for Atari's tuning.
HEALTHY = {
    "tuning": {
        "CartPole-v1": ({"preset": "classic", "steps": 60_000}, [1, 2, 3, 4]),
        "Pendulum-v1": ({"preset": "classic", "steps": 150_000}, [1, 2, 3]),
        "LunarLander-v3": ({"preset": "classic", "steps": 80_000}, [1, 2, 3]),
        "BipedalWalker-v3": ({"preset": "default", "steps": 100_000}, [1, 2]),
        "Hopper-v5": ({"preset": "mujoco", "steps": 45_000}, [1, 2]),
        "InvertedPendulum-v5": ({"preset": "mujoco", "steps": 45_000}, [1, 2, 3]),
        "Reacher-v5": ({"preset": "mujoco", "steps": 45_000}, [1, 2]),
        "MiniGrid-Empty-5x5-v0": (GRID, [1, 2]),
        "Pong": ({"preset": "atari-fast", "stop_at": 50_000}, [101]),
    },
    "held-out": {
        "Acrobot-v1": ({"preset": "classic", "steps": 60_000}, [1, 2, 3, 4]),
        "LunarLanderContinuous-v3": ({"preset": "default", "steps": 80_000}, [1, 2]),
        "Pusher-v5": ({"preset": "mujoco", "steps": 45_000}, [1, 2]),
        "HalfCheetah-v5": ({"preset": "mujoco", "steps": 60_000}, [1, 2, 3]),
        "Walker2d-v5": ({"preset": "mujoco", "steps": 45_000}, [1, 2]),
        "InvertedDoublePendulum-v5": ({"preset": "mujoco", "steps": 45_000}, [1, 2, 3, 4]),
        "Swimmer-v5": ({"preset": "mujoco", "steps": 45_000}, [1, 2]),
        "MiniGrid-DoorKey-5x5-v0": (GRID, [1, 2]),
        "Breakout": ({"preset": "atari-fast", "stop_at": 50_000}, [101]),
    },
}
# The environment that plays each role, in the tuning half and in the held-out one.
ROLES = {
    "discrete": ("CartPole-v1", "Acrobot-v1"),
    "falls": ("InvertedPendulum-v5", "InvertedDoublePendulum-v5"),
    "timed": ("Pendulum-v1", "HalfCheetah-v5"),
    "game": ("Qbert", "Breakout"),
}
RAW = {"normalize_reward": False}
BOTH = ("discrete", "falls")

# kind: the codes of its cause, the roles, the settings, and the arguments of `faults.make`
SETTING_FAULTS = {
    "rate-high": ("updates-too-large", BOTH, {"learning_rate": 0.1}, None),
    "rate-low": ("updates-too-small", BOTH, {"learning_rate": 1e-6}, None),
    "clip-off": ("updates-too-large", BOTH, {"clip": 100, "epochs": 30}, None),
    "clip-tiny": ("updates-too-small", ["discrete"], {"clip": 0.002}, None),
    "gradient-clip-tiny": ("updates-too-small", ["falls"], {"max_grad_norm": 1e-6}, None),
    "gamma-low": ("short-horizon", BOTH, {"gamma": 0.5}, None),
    "reward-delayed": ("short-horizon", ["timed"], {"gamma": 0.9}, {"fault": "delayed"}),
    "entropy-high": ("entropy-bonus-dominates", BOTH, {"entropy_coef": 1.0}, None),
    "std-tiny": ("entropy-gone", ["falls"], {"log_std_init": -5}, None),
    "std-huge": ("actions-at-bounds", ["falls"], {"log_std_init": 3}, None),
    "critic-untrained": ("critic-explains-nothing", BOTH, {"value_coef": 0}, None),
    "value-clip": (
        "value-clip-scale",
        ["falls"],
        {**RAW, "value_clip": 0.2},
        {"fault": "rewards", "factor": 10},
    ),
    "rewards-huge": ("value-loss-scale", ["discrete"], RAW, {"fault": "rewards", "factor": 1e3}),
    "rewards-tiny": ("value-loss-scale", ["discrete"], RAW, {"fault": "rewards", "factor": 1e-5}),
    "observations-huge": (
        "observation-scale saturated-units",
        BOTH,
        {"normalize_obs": False},
        {"fault": "observations", "factor": 1e4},
    ),
    "actions-narrow": ("actions-at-bounds", ["falls"], {}, {"fault": "actions", "factor": 0.01}),
    "actions-wide": ("actions-too-small", ["falls"], {}, {"fault": "actions", "factor": 1e3}),
    "too-few-steps": ("too-short", BOTH, {"steps": 4096}, None),
}
# kind: its code, the roles, whether it is also trained on, and the arguments of `faults.make`
ENV_FAULTS = {
    "old-api": ("api", ["discrete"], False, {}),
    "nan": ("not-finite", ["falls"], False, {}),
    "hang": ("hangs", ["discrete"], False, {}),
    "short-mask": ("bad-mask", ["discrete"], False, {}),
    "tight-space": ("outside-space", ["falls"], True, {}),
    "unseeded": ("seed-ignored", ["discrete"], True, {}),
    "leak": ("state-leak", ["falls"], True, {}),
    "shared": ("shared-state", ["discrete"], True, {}),
    "buffer": ("reused-buffer", ["discrete"], True, {}),
    "blind": ("observation-constant", ["discrete"], True, {}),
    "deaf": ("actions-ignored", ["discrete"], True, {}),
    "no-reward": ("no-reward", ["discrete"], True, {"fault": "rewards", "factor": 0}),
    "limit-kills": ("time-limit-as-termination", ["discrete", "timed"], True, {}),
    "endless": ("never-ends", ["timed"], True, {}),
}
GAME_FAULTS = {"twice": "atari-wrapped-twice", "clipped": "score-clipped", "lives": "score-split"}


def cases(half: str) -> list[Case]:
    found = [
        Case(half, "healthy", name, name, {**settings, "seed": seed})
        for name, (settings, seeds) in HEALTHY[half].items()
        for seed in seeds
    ]
    names = {role: pair[HALVES.index(half)] for role, pair in ROLES.items()}

    def faulty(kind, codes, role, settings, arguments, **rest) -> Case:
        name = env = names[role]
        settings = {**HEALTHY[half][name][0], "steps": 45_000, "seed": 1, **settings}
        if arguments is not None:
            env, settings["env_kwargs"] = f"{HERE}/faults.py:make", {"name": name, **arguments}
        return Case(half, kind, name, env, settings, tuple(codes.split()), **rest)

    for kind, (codes, roles, settings, arguments) in SETTING_FAULTS.items():
        found += [faulty(kind, codes, r, settings, arguments, is_setting=True) for r in roles]
    for kind, (code, roles, trains, arguments) in ENV_FAULTS.items():
        found += [
            faulty(kind, code, r, {}, {"fault": kind, **arguments}, trains=trains) for r in roles
        ]
    dropping = {"encoder": f"{HERE}/faulty_encoder.py:AlwaysDropping", "steps": 12_000, "epochs": 4}
    found.append(faulty("dropout", "first-ratio", "discrete", dropping, None))
    for kind, code in {**GAME_FAULTS, "none": None}.items():
        settings = {
            "preset": "default",
            "seed": 1,
            "env_kwargs": {"name": names["game"], "fault": kind},
        }
        kind, causes = (f"atari-{kind}", (code,)) if code else ("healthy", ())
        env = f"{HERE}/faults.py:game"
        found.append(
            Case(half, kind, f"wrapped-{names['game']}", env, settings, causes, trains=False)
        )
    return found
