PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PIP = pip
INSTALL = $(BIN)/python -m $(PIP) install --quiet --no-compile --constraint constraints.txt --editable
STARTER = netgraph/cli/starter.yaml

# Compiling every library's bytecode is half of an install, so Python is left to cache what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint benchmark

# A fluid ring gives this all-reduce the time of the full one, and is too small to need the compiled engine.
demo: $(VENV)/.installed
	$(BIN)/netgraph run scenarios/wafer_all_reduce.yaml --set workload.0.detail=fluid -o traces/demo
	@printf '\n# Two jobs on a small mesh, under two routing policies\n'
	$(BIN)/netgraph compare $(STARTER) --routing xy,yx
	@printf '\n# Why they differ\n'
	$(BIN)/netgraph run $(STARTER) --set routing=xy -o traces/xy > /dev/null
	$(BIN)/netgraph run $(STARTER) --set routing=yx -o traces/yx > /dev/null
	$(BIN)/netgraph diff traces/xy traces/yx | sed '/^$$/,$$d'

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
	@touch $@

$(VENV)/.installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	@$(BIN)/python -m compileall -q netgraph
	@touch $@
