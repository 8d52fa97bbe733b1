PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test lint

demo: .venv/installed
	$(BIN)/gffzarr demo demo-output

docs: .venv/installed
	$(BIN)/mkdocs build

test: .venv/installed
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
