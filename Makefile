PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt

# Packages are compiled as they are first imported, so the result must be kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint pytest

# OPTIONS are added to the training command, as in `make demo OPTIONS=--seed=2`.
demo: .venv/.core
	@run=runs/demo-$$(date +%Y%m%d-%H%M%S) && \
	$(BIN)/trueppo train Pong --preset atari-fast --seed 1 --target-score 18 --eval-episodes 0 \
		--out $$run $(OPTIONS) && \
	$(BIN)/trueppo eval $$run --episodes 5 --video $$run/pong.mp4

test: lint pytest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

pytest: .venv/.dev
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable ".[atari,video]"
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable ".[dev]"
	@touch $@
