PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test test-oldest lint

demo: .venv/ready
	$(BIN)/cosdisc compare --word bank "She sat on the bank of the river." "The bank raised its rates."

test: .venv/ready
	$(BIN)/python -m pytest

test-oldest: .venv-oldest/ready
	.venv-oldest/bin/python -m pytest -m "not real_model"

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

.venv-oldest/ready: pyproject.toml constraints-oldest.txt
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet --constraint constraints-oldest.txt --editable ".[test]"
	touch $@
