PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PIP = pip
INSTALL = $(BIN)/python -m $(PIP) install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint benchmark

demo: $(VENV)/.installed
	$(BIN)/netgraph run scenarios/wafer_all_reduce.yaml -o traces/demo

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest -q -n auto --dist worksteal

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.installed
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@$(BIN)/python -m compileall -q netgraph
	@touch $@

$(VENV)/.installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]" --no-compile
	@$(BIN)/python -m compileall -q netgraph
	@touch $@
