PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test soak lint release-check

# XLA maps fresh memory for each step on a CPU; with glibc, huge pages make that far cheaper.
demo: .venv/installed
	GLIBC_TUNABLES=glibc.malloc.hugetlb=1 $(BIN)/python -m context_jax.train --config=configs/demo.py

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal

soak: .venv/installed-dev
	KILLS=20 $(BIN)/python -m pytest tests/test_faults.py -k killed_at_random

release-check:
	PYTHON=$(PYTHON) .ci/release

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed
