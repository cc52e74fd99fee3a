PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: install test lint kernels wheel demo bench

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

test: $(READY)
	$(BIN)/pytest -q

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

kernels: $(READY)
	$(BIN)/python tools/compile_for_cuda.py

wheel: $(READY)
	tools/check_install.sh

demo: $(READY)
	$(BIN)/python examples/demo.py

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)
