PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: install quickstart test check format schema

install: .venv/.base

quickstart: .venv/.quickstart
	$(BIN)/infersweep run quickstart

test: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

schema: .venv/.base
	$(BIN)/infersweep schema > docs/recipe.schema.json

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.quickstart: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[quickstart]'
	touch $@

# mypy cannot follow setuptools' package-dir, so it gets a link with the namespace's name.
.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	mkdir -p .venv/typing
	ln -sfn ../.. .venv/typing/infersweep
	touch $@
