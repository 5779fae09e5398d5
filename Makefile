PYTHON ?= python3
BIN := .venv/bin
LOWEST_TESTS ?= tests

.PHONY: demo test lint lowest fuzz install

demo: install
	$(BIN)/hepatree demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The oldest version of each dependency that pyproject.toml allows, but for torch, in front of the installed ones.
lowest: install .venv/lowest
	PYTHONPATH=.venv/lowest $(BIN)/pytest -q $(LOWEST_TESTS)

fuzz: install
	$(BIN)/python tests/fuzz.py

.venv/lowest: pyproject.toml
	rm -rf $@
	$(BIN)/pip install --quiet --no-deps --only-binary :all: --target $@ \
		$$(sed -n '/^dependencies/,/^]/s/^ *"\([^>]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml | grep -v ^torch)

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch==2.13.0 --editable ".[dev]"
	touch $@
