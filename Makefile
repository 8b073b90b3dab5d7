PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[all,dev]'
	$(BIN)/python -m compileall -q src
	touch $@

demo: .venv/ready
	$(BIN)/unstick fix -- nvcc -std=c++17 -arch=sm_90 -c examples/inline_tree.cu

test: .venv/ready
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Takes a few hours on two cores. docs/benchmarks.md has the runs that need a peer, real code or a GPU.
bench: .venv/ready
	for part in guard commands cases answers real_code scaling build reduce; do $(BIN)/python benchmarks/$$part.py || exit; done
	$(BIN)/python benchmarks/compare.py report
	$(BIN)/python benchmarks/compare.py check
