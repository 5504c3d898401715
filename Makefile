PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := .venv-lowest
# Between them these use every library that has a lower bound.
LOWEST_TESTS ?= tests/test_conversation.py tests/test_python_sdk.py tests/access/test_handshake.py \
	tests/access/test_http.py tests/access/test_tls.py tests/access/test_remote_bridge.py tests/cli/test_attach.py \
	tests/cli/test_text.py tests/processes/test_process_table.py tests/protocol/test_bad_input.py \
	tests/service/test_config.py tests/service/test_monitoring.py tests/subagents/test_mcp.py tests/formats

.PHONY: run test test-lowest test-long test-interop test-browser bench lint format clean

run: $(VENV)/.installed
	$(abspath $(BIN))/gatewayd serve --console-link

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n 4

test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/lint-imports --no-cache
	$(LOWEST)/bin/pytest -q -n 4 $(LOWEST_TESTS)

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
	rm -rf $(VENV) $(LOWEST) .tools dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ $(VENV)/.installed

# Every "NAME>=VERSION" of pyproject.toml, the build's and the tools' too, becomes NAME==VERSION.
$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	sed -nE 's/.*"([A-Za-z0-9_-]+)(\[.*\])?>=([0-9.]+).*/\1==\3/p' pyproject.toml > $(LOWEST)/bounds.txt
	$(LOWEST)/bin/pip install --quiet --disable-pip-version-check uv
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --compile-bytecode --editable '.[dev]' \
		--constraints $(LOWEST)/bounds.txt --build-constraints $(LOWEST)/bounds.txt
	touch $@
