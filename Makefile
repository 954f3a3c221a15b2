PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo lint quick test

setup: .venv/.installed
	$(BIN)/clivsmcp setup

.venv/.installed: pyproject.toml $(wildcard requirements-*.txt)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements-dev.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --require-hashes -r requirements-test-server.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --ignore-requires-python -r requirements-test-harbor.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --upgrade --target .venv/oldest -r requirements-test-oldest.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --editable .
	touch $@

demo: setup
	$(BIN)/pytest experiments/playwright --rehearse -n 2 --clivsmcp-report --clivsmcp-html

test: setup
	scripts/install-bubblewrap
	$(BIN)/clivsmcp setup --agent codex,opencode
	$(BIN)/pytest -n 3 --dist worksteal

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

quick: lint
	$(BIN)/pytest -n 2 --dist worksteal --quiet --ignore tests/real -m "not slow"
