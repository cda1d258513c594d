PYTHON ?= python3
CONFIG ?= configs/cartpole.yaml
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install -c constraints.txt -e

.PHONY: install train tensorboard test lint format schema bench soak gpu-check

install: $(VENV)/.base

$(VENV)/.base: setup.cfg constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) .
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: $(VENV)/.base
	$(INSTALL) ".[$*]"
	touch $@

train: install
	$(BIN)/python -m ppo.train $(CONFIG) $(ARGS)

tensorboard: install
	@echo "Open http://localhost:6006/#custom_scalars"
	$(BIN)/tensorboard --logdir runs

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n auto --maxprocesses 4 $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy ppo

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

schema: install
	$(BIN)/python docs/make_schema.py

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.speed $(ARGS)
	$(BIN)/python -m benchmarks.backends
	$(BIN)/python -m benchmarks.memory
	$(BIN)/python -m benchmarks.ranks

soak: $(VENV)/.dev
	$(BIN)/python -m tests.soak $(ARGS)

gpu-check: $(VENV)/.dev $(VENV)/.bench
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch finds no GPU')"
	$(BIN)/python -m pytest tests/engines/test_cuda.py
	$(BIN)/python -m benchmarks.gpu
	$(BIN)/python -m benchmarks.speed pixels --device cuda --rounds 3
