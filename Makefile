PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: serve demo test bench

serve: $(VENV)/with-core
	$(BIN)/clickodds serve $(ARGS)

demo: $(VENV)/with-core
	$(BIN)/clickodds demo $(ARGS)

test: $(VENV)/with-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy
	$(BIN)/pytest -n auto --maxprocesses 4 $(ARGS)

bench: $(VENV)/with-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(if $(filter core,$*),,[$*])'
	touch $@
