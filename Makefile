# Each target installs what it needs into $(VENV). Only Python 3.10 or later and make are assumed.

PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST_ARGS ?= -n 4

# The install is editable, so with this set every daemon and exporter would compile rankcast again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-composer lint chaos bench bench-ranks

demo: $(VENV)/demo.installed
	WANDB_MODE=offline WANDB_ERROR_REPORTING=false OMP_NUM_THREADS=1 $(BIN)/torchrun --nproc-per-node 2 \
		--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 examples/autoencoder.py runs/demo
	@echo "Those commands are in $(BIN)."

test: $(VENV)/test.installed
	$(BIN)/pytest $(PYTEST_ARGS)

test-slow: $(VENV)/test.installed
	$(BIN)/pytest -m slow

test-composer:
	$(MAKE) VENV=$(VENV)-composer $(VENV)-composer/composer.installed
	$(VENV)-composer/bin/python -m pytest tests/adapters -k composer

lint: $(VENV)/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: $(VENV)/test.installed
	$(BIN)/python -m tests.chaos --kills 500

bench: $(VENV)/bench.installed
	$(BIN)/python -m benchmarks

bench-ranks: $(VENV)/bench.installed
	$(BIN)/python -m benchmarks.ranks

$(VENV)/%.installed: requirements/%.txt requirements/demo.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --requirement $<
	touch $@
