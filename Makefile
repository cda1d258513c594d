PYTHON ?= python3
CONFIG ?= configs/cartpole.yaml
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: install train tensorboard test lint format

install: $(READY)

$(READY): setup.cfg constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -c constraints.txt -e ".[dev]"
	touch $@

train: $(READY)
	$(BIN)/python -m ppo.train $(CONFIG) $(ARGS)

tensorboard: $(READY)
	$(BIN)/tensorboard --logdir runs

test: $(READY)
	$(BIN)/python -m pytest -n auto --maxprocesses 4 $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy ppo

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
