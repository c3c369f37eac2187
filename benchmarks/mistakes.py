"""Put each of twelve published mistakes into a copy of trueppo, and see that its test fails.

python -m benchmarks.mistakes
"""

import importlib
import inspect
import multiprocessing
import sys
from pathlib import Path

import pytest
import torch  # noqa: F401  (imported once, for every forked process)

from benchmarks import results

STEPPING, CRITICS, FORMULAS = "training.collect.stepping", "ppo.critics", "maths.formulas"
BATCH, ENGINE = "envs.vector.batch", "engines.torch.engine"
FILL = "    step, recording, bootstraps = "
MISTAKES = {  # the module, the right text, and the wrong one
    "1 broadcast": (FORMULAS, '    check_shapes("B", values=values, old_values=old_values, targets=targets)\n', ""),
    "2 stale first observation": (STEPPING, FILL, '    envs.latest.obs["vector"][:] = buffer.obs["vector"][0]\n' + FILL),
    "3 reward a step off": ("envs.recording", 'outcomes["rewards"].copy()', 'np.roll(outcomes["rewards"], 1, 0)'),
    "4 time limit as death": (CRITICS, "config.bootstrap_time_limit", "False"),
    "4 time limit from the next episode": (STEPPING, "step.final_obs", "step.obs"),
    "5 last step from the wrong state": (STEPPING, "bootstrap(step.obs,", "bootstrap({key: array[-1] for key, array in buffer.obs.items()},"),
    "6 the old value as target": (CRITICS, "= advantages + rollout.values", "= rollout.values"),
    "7 a ratio of exponentials": (FORMULAS, "(logp - old_logp).exp()", "logp.exp() / old_logp.exp()"),
    "8 KL after the step": (ENGINE, "if not undoable and stopped:\n", "if stopped:\n                self._step(loss, epoch, optimizer, step)\n"),
    "9 unseeded": ("envs.gymnasium_api", "env.reset(seed=seed)", "env.reset()"),
    "10 clipped score": (BATCH, "            step.endings = _score(", "            step.rewards[:] = np.sign(step.rewards)\n            step.endings = _score("),
    "11 stack across episodes": (BATCH, "encode_first(simulator.raw_obs, step.obs, rows)", "encode(simulator.raw_obs, step.obs)"),
    "12 the clipped action's logp": (ENGINE, "policy.logp(actions)", 'policy.logp({**actions, "continuous": actions["continuous"].clamp(-0.1, 0.1)})'),
}  # fmt: skip


def run_test(number: str, change: tuple[str, str, str] | None) -> None:
    if change is not None:
        name, right, wrong = change
        importlib.import_module("trueppo.api")
        module = sys.modules[f"trueppo.{name}"]
        text = Path(module.__file__).read_text()
        assert text.count(right) == 1, f"{name} no longer has {right!r} once"
        changed = {"__name__": module.__name__}
        exec(text.replace(right, wrong), changed)
        # Others hold the module's functions and classes already, so their code is swapped.
        for key, new in changed.items():
            if getattr(new, "__module__", None) == module.__name__:
                old = getattr(module, key)
                members = vars(new).items() if isinstance(new, type) else []
                for target, source in [(old, new), *((vars(old)[k], v) for k, v in members)]:
                    if inspect.isfunction(source) and not inspect.unwrap(source).__closure__:
                        inspect.unwrap(target).__code__ = inspect.unwrap(source).__code__
    words = [
        "tests/training/test_mistakes.py",
        "-k",
        f"test_{number}_" if number else "",
        "-qq",
        "--tb=line",
        "--no-summary",
    ]
    sys.exit(10 + pytest.main(words))


def status(number: str, change: tuple[str, str, str] | None) -> int:
    process = multiprocessing.get_context("fork").Process(target=run_test, args=(number, change))
    process.start()
    process.join()
    return process.exitcode - 10


if __name__ == "__main__":
    assert status("", None) == pytest.ExitCode.OK
    caught = {
        name: status(name.split()[0], change) == pytest.ExitCode.TESTS_FAILED
        for name, change in MISTAKES.items()
    }
    results.keep("mistakes", "caught", caught)
    sys.exit(not all(caught.values()))
