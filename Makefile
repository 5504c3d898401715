PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test test-long test-interop test-browser bench lint format clean

run: $(VENV)/.installed
	$(abspath $(BIN))/gatewayd serve --console-link

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n 4

test-long: $(VENV)/.installed-dev
	$(BIN)/pytest -q -m long --timeout 1800

test-interop: $(VENV)/.installed-dev
	tests/interop/run.sh $(abspath $(BIN))/python

test-browser: $(VENV)/.installed-dev
	$(BIN)/pytest -q tests/browser

bench: $(VENV)/.installed-dev
	bench/run.sh $(abspath $(BIN))/python $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.installed-dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

clean:
	rm -rf $(VENV) .tools dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ $(VENV)/.installed
