PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --ignore tests/integration/test_memory.py

.PHONY: demo test test-slow test-gpu test-memory test-deployed lint docs benchmark sweep

demo: .venv/has-all
	$(BIN)/daskcluster demo --picture demo.png --overwrite

test: .venv/has-test
	$(PYTEST) -m "not slow"

# Tests that start processes or servers, or compile further variants of the kernels.
test-slow: .venv/has-test
	$(PYTEST) -m slow

# Runs on a GPU if there is one, and otherwise under Triton's interpreter. Installs 5 GB.
test-gpu: .venv/has-test-gpu
	$(BIN)/pytest --numprocesses 2 tests/gpu

# Fits gigabytes in fresh processes, and measures their peaks. Needs Linux.
test-memory: .venv/has-test
	$(BIN)/pytest --numprocesses 2 tests/integration/test_memory.py

# Needs Linux, and the servers that .ci/run installs. It sees no network but its own.
test-deployed: .venv/has-test-deployed
	DASKCLUSTER_TEST_NAMESPACES=1 unshare --map-root-user --net --mount $(BIN)/pytest tests/deployed $(ARGS)

lint: .venv/has-lint .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-all
	$(BIN)/python docs/make_reference.py

benchmark: .venv/has-peers
	$(BIN)/python -m benchmarks $(CASES)

sweep: .venv/has-peers
	$(BIN)/python -m benchmarks.sweep $(CASES)

# Installs the package with one extra, and again whenever the requirements change.
.venv/has-%: pyproject.toml .python-version | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

$(BIN)/pip: .python-version
	$(PYTHON) -m venv --clear .venv
