import gc
import os

# Tests run side by side, so each keeps to one core. `workers` and `threads` on auto then give the
# same on every machine. A test of what auto does with more cores asks for `every_core`.
os.environ["TRUEPPO_CORES"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Nor may idle threads spin for long, where a test asks for two.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")
# Ray then keeps to loopback. It reads this on import.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")

import hypothesis
import pytest

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

# Imports and compiling make millions of objects that never die. Searching them for garbage is slow.
gc.set_threshold(200_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture
def every_core(monkeypatch):
    monkeypatch.delenv("TRUEPPO_CORES")
