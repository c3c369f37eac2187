import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PRINTS = {
    "own_environment.py": "success rate 100%",
    "batched_simulator.py": "(9[5-9]|100)% of the pucks",
    "inventory.py": r"(?s)The rule scores -.*best agent -.*agent\.onnx",
    "own_parts.py": "with a score of [5-9]",
    "curiosity.py": "100% of the episodes",
    "print_shop.py": r"(?s)rule .*wastes 1\.[4-9].*agent .*wastes 1\.([0-2]|30).*Of \d\d orders",
    "other_surrogate.py": r"score [3-5]\d\d",
    "no_critic.py": r"score [2-5]\d\d",
    "auxiliary_head.py": r"fell \d\d+ times",
    "own_memory.py": "100% of the answers",
    "check_your_ppo.py": "advantages: differs.*\npolicy loss: agrees",
}


BIN = Path(sys.executable).parent
# With this environment in place of the one that make would install.
MAKE = f"make -f {ROOT}/Makefile BIN={BIN} -o .venv/.core -o .venv/.dev -o .venv/.docs"
TUTORIAL = sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/tutorial/*.md"))
BLOCK = re.compile(r"^```(?:\{code-block\} )?(\w+)\n(?::caption: (\S+)\n)?(.*?)^```", re.M | re.S)
SHORTENED = {
    "README.md": {
        "\nmake demo": f"\n{MAKE} demo OPTIONS='--steps 1024 --max-episode-frames 400'",
        "\nmake test": f"\n{MAKE} --dry-run test",  # which would else run this test again
        "--trials 1": "--trials 1 --steps 64 --rollout-steps 8 --max-episode-frames 24",
    },
    "docs/tutorial/first-agent.md": {
        "pip install .\n": f"pip install --dry-run --no-index --no-build-isolation {ROOT}\n"
    },
}
# What each page says that its reader will see.
PROMISED = {
    "README.md": r"pong\.mp4.*pytest.*BeamRider",
    "docs/tutorial/first-agent.md": r"Would install trueppo.*\n500\.0\n",
    "docs/tutorial/own-environment.md": r"Paused.*Success rate.*updates-too-small.*tank_act",
    "docs/tutorial/compare.md": r"learning_rate=3e-3 +ppo,learning_rate=3e-5 +1\.000 \[0\.5[1-9]",
}


def shell(script, folder):
    variables = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(["bash", "-ec", script], cwd=folder, env=variables, **streams)


@pytest.mark.parametrize("example", sorted(path.name for path in ROOT.glob("examples/*.py")))
def test_each_example_runs(example, capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", [example, str(tmp_path)])
    runpy.run_path(str(ROOT / "examples" / example), run_name="__main__")
    assert re.search(PRINTS[example], capsys.readouterr().out)


def test_the_settings_page_is_current():
    page = runpy.run_path(str(ROOT / "docs/write_settings.py"))["page"]()
    assert (ROOT / "docs/reference/settings.md").read_text() == page


def test_links_outside_the_site_lead_to_files():
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md"):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (ROOT / target).exists(), f"{page.name}: {target}"


def test_the_site_builds_and_a_broken_link_fails_it(tmp_path):
    for name in ("examples", "src"):
        (tmp_path / name).symlink_to(ROOT / name)
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    links = "[a page](gone.md) [a heading](index.md#gone) [a file](../examples/gone.py)"
    (tmp_path / "docs/broken.md").write_text(f"---\norphan: true\n---\n# Broken\n{links}\n")

    build = shell(f"{MAKE} docs", tmp_path)

    warnings = [line for line in build.stdout.splitlines() if "WARNING" in line or "ERROR" in line]
    assert build.returncode and len(warnings) == 3 and all("broken.md" in w for w in warnings)
    assert "vec_norm" in (tmp_path / "build/docs/searchindex.js").read_text()


@pytest.mark.parametrize("page", ["README.md", *TUTORIAL])
def test_every_command_and_snippet_of_a_page_runs(page, tmp_path, monkeypatch, capsys):
    text = (ROOT / page).read_text()
    for long, short in SHORTENED.get(page, {}).items():
        assert long in text
        text = text.replace(long, short)
    monkeypatch.chdir(tmp_path)

    variables = {}
    for language, file_name, code in BLOCK.findall(text):
        if file_name:
            Path(file_name).write_text(code)
        elif language == "python":
            exec(code, variables)
        else:
            assert language == "bash"
            result = shell(code, tmp_path)
            assert result.returncode == 0, result.stdout
            print(result.stdout)

    assert re.search(PROMISED[page], capsys.readouterr().out, re.DOTALL)
