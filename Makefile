# Each target makes .venv by itself, from the versions pinned in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: run test test-pretrained lint

run: .venv/.core
	$(BIN)/python run.py recipes/quickstart.yaml

test: .venv/.all
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-pretrained: .venv/.all
	$(BIN)/pytest -m pretrained

lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.core: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/.all: .venv/.core
	$(INSTALL) --editable ".[dynet,hf,onnx,subword,tensorboard,dev]"
	touch $@
