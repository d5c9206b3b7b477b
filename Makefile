# Each target installs what it needs into $(VENV). Only Python 3.10 or later and make are assumed.

PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST_ARGS ?= -n 4

# The install is editable, so with this set every daemon and exporter would compile rankcast again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-system test-slow test-composer test-gpu lint chaos faults bench bench-ranks

demo: $(VENV)/demo.installed
	WANDB_MODE=offline WANDB_ERROR_REPORTING=false OMP_NUM_THREADS=1 $(BIN)/torchrun --nproc-per-node 2 \
		--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 examples/autoencoder.py runs/demo --steps 150 --variants
	@echo "Those commands are in $(BIN)."

test: $(VENV)/test.installed
	$(BIN)/pytest $(PYTEST_ARGS) tests/unit tests/integration

test-system: $(VENV)/test.installed
	$(BIN)/pytest $(PYTEST_ARGS) tests/system

test-slow: $(VENV)/test.installed
	$(BIN)/pytest -m slow

test-composer:
	$(MAKE) VENV=$(VENV)-composer $(VENV)-composer/composer.installed
	$(VENV)-composer/bin/python -m pytest tests/system/adapters -k composer

test-gpu: $(VENV)/test.installed
	WANDB_ERROR_REPORTING=false WANDB_BASE_URL=http://127.0.0.1:9 $(BIN)/python -m tests.gpu

lint: $(VENV)/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: $(VENV)/test.installed
	$(BIN)/python -m tests.chaos --kills 500

faults: $(VENV)/test.installed
	$(BIN)/pytest -q $(PYTEST_ARGS) tests/unit/daemon/test_bad_values.py tests/unit/daemon/test_slow_ranks.py tests/unit/daemon/test_crashes.py
	$(BIN)/python -m tests.faults

bench: $(VENV)/bench.installed
	$(BIN)/python -m benchmarks

bench-ranks: $(VENV)/bench.installed
	$(BIN)/python -m benchmarks.ranks

$(VENV)/%.installed: requirements/%.txt requirements/demo.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --requirement $<
	touch $@
