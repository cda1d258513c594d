PYTHON ?= python3
CONFIG ?= configs/cartpole.yaml
VENV ?= .venv
BIN := $(VENV)/bin
# Python compiles and keeps the modules that are imported, a small share of those installed.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --no-compile -c constraints.txt -e

.PHONY: install install-dev train tensorboard test lint format schema bench soak gpu-check

install: $(VENV)/.base

install-dev: $(VENV)/.dev

# A current pip installs in half the time of the one that comes with Python 3.11.
$(BIN)/pip:
	$(PYTHON) -m venv --upgrade-deps $(VENV)

$(VENV)/.base: setup.cfg constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

# An extra brings the base with it, so one call of pip is enough.
$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: setup.cfg constraints.txt | $(BIN)/pip
	$(INSTALL) ".[$*]"
	touch $@ $(VENV)/.base

train: install
	$(BIN)/python -m ppo.train $(CONFIG) $(ARGS)

tensorboard: install
	@echo "Open http://localhost:6006/#custom_scalars"
	$(BIN)/tensorboard --logdir runs

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy ppo examples

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

schema: install
	$(BIN)/python docs/make_schema.py

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.speed $(ARGS)
	$(BIN)/python -m benchmarks.launch
	$(BIN)/python -m benchmarks.backends
	$(BIN)/python -m benchmarks.memory
	$(BIN)/python -m benchmarks.ranks

soak: $(VENV)/.dev
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal -m soak
	$(BIN)/python -m tests.soak $(ARGS)

# It installs nothing. PYTHON must have ppo's dependencies; ARGS="--device cpu" rehearses it.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(ARGS)
