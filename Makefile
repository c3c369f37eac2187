PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt

# Packages are compiled as they are first imported, so the result must be kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint pytest

demo: .venv/.core
	@run=runs/demo-$$(date +%Y%m%d-%H%M%S) && \
	$(BIN)/trueppo train CartPole-v1 --seed 1 --out $$run && \
	$(BIN)/trueppo eval $$run --episodes 20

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
	$(INSTALL) --editable ".[atari]"
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable ".[dev]"
	@touch $@
