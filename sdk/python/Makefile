PYTHON ?= python3
OUT ?= dist
BIN := .venv/bin

.PHONY: build lint test dist

build: .venv/built

.venv/built: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --no-deps -r requirements-dev.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --editable .
	touch $@

lint: build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: build
	$(BIN)/pytest -q

dist: build
	$(BIN)/hatchling build --target wheel --directory "$(OUT)"
