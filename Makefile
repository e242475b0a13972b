PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo small test test-slow test-cards soak lint release-check

demo: .venv/installed
	$(BIN)/python -m context_jax.predict docs/photos --output=runs/photos
	@echo "Compare docs/photos with $(CURDIR)/runs/photos/erased"

# XLA maps fresh memory for each step on a CPU; with glibc, huge pages make that far cheaper.
small: .venv/installed
	$(if $(BACKGROUNDS),,$(error Name a folder of pictures without text: make small BACKGROUNDS=FOLDER))
	test -e runs/material/words.txt || launch/fonts.sh runs/material
	GLIBC_TUNABLES=glibc.malloc.hugetlb=1 $(BIN)/python -m context_jax.train --config=configs/small.py \
		--config.data.synthetic.backgrounds="$(BACKGROUNDS)" \
		--config.data.synthetic.fonts=runs/material/fonts \
		--config.data.synthetic.words=runs/material/words.txt
	$(BIN)/python -m context_jax.training.steering runs/small --output=runs/small.safetensors \
		--backgrounds="$(BACKGROUNDS)" --fonts=runs/material/fonts --words=runs/material/words.txt \
		--keep-samples=runs/samples.npz

# The tests never go online, so the shipped model's backbone is fetched first. Without it, they skip.
test: TIER := not slow and not cards
test-slow: TIER := slow
test test-slow: .venv/installed-dev
	-$(BIN)/python -c "import context_jax; context_jax.Predictor.load()"
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal -m "$(TIER)"

# XLA's GPU compiler, 700 MB, is kept apart, so that no other command has to load it.
test-cards: .venv/installed-dev
	test -e .venv/cuda || $(BIN)/pip install --quiet --no-deps --target .venv/cuda nvidia-cuda-nvcc nvidia-nvvm \
		$$($(BIN)/python -c "from jax import __version__ as v; print(f'jax-cuda13-pjrt=={v} jax-cuda13-plugin=={v}')")
	PYTHONPATH=.venv/cuda $(BIN)/python -m pytest --numprocesses=2 tests/kernels/test_absent_cards.py

soak: .venv/installed-dev
	KILLS=20 $(BIN)/python -m pytest tests/e2e/test_faults.py -k killed_at_random

release-check:
	PYTHON=$(PYTHON) .ci/release

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

.venv/installed-dev: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed
