PYTHON ?= python3
CONFIG ?= configs/cartpole.yaml
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: install train tensorboard test lint format bench gpu-check

install: $(READY)

$(READY): setup.cfg constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -c constraints.txt -e ".[dev]"
	touch $@

$(VENV)/.bench: $(READY)
	$(BIN)/python -m pip install -c constraints.txt -e ".[bench]"
	touch $@

train: $(READY)
	$(BIN)/python -m ppo.train $(CONFIG) $(ARGS)

tensorboard: $(READY)
	$(BIN)/tensorboard --logdir runs

test: $(READY)
	$(BIN)/python -m pytest -n auto --maxprocesses 4 $(ARGS)

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.speed $(ARGS)
	$(BIN)/python -m benchmarks.backends
	$(BIN)/python -m benchmarks.memory

gpu-check: $(VENV)/.bench
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch finds no GPU')"
	$(BIN)/python -m pytest tests/engines/test_cuda.py
	$(BIN)/python -m benchmarks.gpu
	$(BIN)/python -m benchmarks.speed pixels --device cuda --rounds 3

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy ppo

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
