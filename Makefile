PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt

.PHONY: demo test

demo: .venv/.core
	@run=runs/demo-$$(date +%Y%m%d-%H%M%S) && \
	$(BIN)/trueppo train CartPole-v1 --seed 1 --out $$run && \
	$(BIN)/trueppo eval $$run --episodes 20

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable ".[atari]"
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable ".[dev]"
	@touch $@
