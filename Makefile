PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check

.PHONY: setup demo lint quick test test-all

setup: .venv/.installed
	$(BIN)/clivsmcp setup --yes

# The plugin alone, at the locked versions. Python compiles only the modules that are used.
.venv/.plugin: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(PIP) --no-compile --constraint requirements-dev.txt --editable .
	touch $@

# The plugin, with all that its tests need.
.venv/.installed: pyproject.toml $(wildcard requirements-*.txt)
	$(PYTHON) -m venv .venv
	$(PIP) -r requirements-dev.txt
	$(PIP) --require-hashes -r requirements-test-server.txt
	$(PIP) --no-deps --ignore-requires-python -r requirements-test-harbor.txt
	$(PIP) --no-deps --upgrade --target .venv/oldest -r requirements-test-oldest.txt
	$(PIP) --no-deps --editable .
	touch $@ .venv/.plugin

demo: .venv/.plugin
	$(BIN)/clivsmcp setup --yes experiments/playwright
	$(BIN)/pytest experiments/playwright --rehearse -n 2 --clivsmcp-report --clivsmcp-html

test: SELECTION := -m "not weekly"
test test-all: setup
	$(BIN)/clivsmcp setup --yes --agent codex,opencode
	$(BIN)/python -c "from pytest_clivsmcp.sandbox import bridge; bridge.install()"
	$(BIN)/pytest -n 4 --dist worksteal $(SELECTION)

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

quick: lint
	$(BIN)/pytest -n 2 --dist worksteal --quiet --ignore tests/real -m "not slow"
