PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
# A file stays on one worker, which compares the bits of its tests' modes.
SUITE := -q -n 2 --dist loadfile --no-loadscope-reorder
# The workers share the cores, so a waiting thread must not spin.
quick test test-two-ranks test-device test-torch test-bounds test-solvers: export OMP_WAIT_POLICY = PASSIVE

.PHONY: install quick test test-two-ranks test-device test-torch test-bounds test-ranks test-solvers opinfo lint kernels wheel demo bench

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	$(BIN)/python -m compileall -q meshdp
	touch $@

# The dense mode alone, without the slow tests.
quick: $(READY)
	$(BIN)/pytest $(SUITE) --quick $(ARGS)

test: $(READY)
	$(BIN)/pytest $(SUITE) $(ARGS)

# The third mode of most tests. On two ranks, a ring's neighbours on both sides are one.
test-two-ranks: $(READY)
	$(BIN)/pytest $(SUITE) --two-ranks $(ARGS)

# The tests that have modes, on a stand-in for a GPU or on a real one: make test-device DEVICE=cuda
test-device: $(READY)
	$(BIN)/pytest $(SUITE) --device $(or $(DEVICE),standin) $(ARGS)

# The suite on another torch, in an environment of its own: make test-torch TORCH=2.11.0
test-torch: OTHER = .venv-torch-$(TORCH)
test-torch: $(READY)
	$(if $(TORCH),,$(error name a version, as in TORCH=2.11.0))
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(OTHER)
	grep -v '^torch==' constraints.txt > $(OTHER)/constraints.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(OTHER) \
		--constraint $(OTHER)/constraints.txt --editable ".[dev]" torch==$(TORCH)
	$(OTHER)/bin/pytest $(SUITE) $(ARGS)

# The tests of the kernels, which then stop at an index that is out of range.
test-bounds: $(READY)
	MESHDP_CHECK_BOUNDS=1 $(BIN)/pytest $(SUITE) -k "dense or 3ranks" --ignore tests/sharded \
		--ignore tests/comm --ignore tests/cli \
		--ignore tests/examples --ignore tests/datapipes --ignore tests/storage

# The suite's core on many ranks, with each transport.
test-ranks: RANKS = 16
test-ranks: $(READY)
	for transport in ring p2p all_to_all one_sided; do \
		$(BIN)/pytest -q --ranks $(RANKS) --transport $$transport -k $(RANKS)ranks $(ARGS) \
			tests/comm/test_exchange.py tests/geometry tests/boundaries tests/fields \
			tests/spatial/test_neighbors.py tests/poly/test_calculus.py || exit 1; \
	done

# OpenFOAM and SU2 run on what meshdp writes. micromamba installs them, outside this folder.
SOLVERS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/meshdp-solvers
test-solvers: $(READY) $(SOLVERS)/openfoam/.installed $(SOLVERS)/su2/.installed
	MESHDP_SOLVERS=$(SOLVERS) $(BIN)/pytest $(SUITE) tests/real_solvers $(ARGS)

$(SOLVERS)/%/.installed:
	micromamba create --quiet --yes --override-channels --channel conda-forge --prefix $(@D) \
		$(filter $*=%,openfoam=2412 su2=8)
	touch $@

opinfo: $(READY)
	$(BIN)/python -m tools.opinfo $(ARGS)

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
	$(BIN)/python -m benchmarks --device $(or $(DEVICE),cpu) $(ARGS)
