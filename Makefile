# Each target makes .venv by itself, from the versions pinned in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile
PEER := pip install --quiet --constraint benchmarks/peers/constraints.txt

.PHONY: run test test-real lint docs bench

run: .venv/.core
	$(BIN)/python run.py recipes/quickstart.yaml

test: .venv/.all
	$(PYTEST)

test-real: .venv/.all
	$(PYTEST) -m "pretrained or corpora"

lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.all
	$(BIN)/python docs/write_reference.py

# For example: make bench ARGS="trees tagger --turns 5"
bench: .venv/.all .peers/.installed
	$(BIN)/python benchmarks/bench $(ARGS)

# Joey NMT imports importlib_metadata without requiring it.
.peers/.installed: benchmarks/peers/constraints.txt | .venv/.all
	$(PYTHON) -m venv .peers/joeynmt
	.peers/joeynmt/bin/$(PEER) torch joeynmt importlib_metadata
	$(PYTHON) -m venv .peers/dynet
	.peers/dynet/bin/$(PEER) dynet38
	$(BIN)/$(PEER) --no-deps --upgrade --target .peers/textbrewer textbrewer
	touch $@

.venv/.core: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/.all: .venv/.core
	$(INSTALL) --editable ".[dynet,hf,onnx,subword,tensorboard,dev]"
	touch $@
