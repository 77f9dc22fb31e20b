PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= dev
BIN = $(VENV)/bin
INSTALL ?= $(BIN)/pip install --quiet
BUILT_FROM = pyproject.toml setup.py $(wildcard fedjax_sim/kernels/cpp/*.* fedjax_sim/kernels/cpp/builds/*)

.PHONY: demo test lint docs

demo: $(VENV)/.installed
	$(BIN)/fedjax-sim sweep configs/demo.yaml --out out/demo
	$(BIN)/fedjax-sim report out/demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(BUILT_FROM) | $(BIN)/pip
	$(INSTALL) -e .
	touch $@

$(VENV)/.installed-dev: $(BUILT_FROM) | $(BIN)/pip
	$(INSTALL) -e '.[$(EXTRAS)]'
	touch $@ $(VENV)/.installed
