# Every target sets up what it needs in .venv; only Python and a C++ compiler have to be there.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
WORKERS := -n auto --maxprocesses 4 --dist worksteal
CPP := $(shell find cpp -name '*.[ch]pp')
BUILD_REQUIREMENTS = $(shell $(BIN)/python -c \
	"import tomllib; print(*map(repr, tomllib.load(open('pyproject.toml', 'rb'))['build-system']['requires']))")

.PHONY: setup demo test test-wrds test-versions test-variants cross sanitize lint docs bench compare packages clean
.PRECIOUS: $(VENV)/with-%

# What the demo, the manual, the linters and the tests need, in one install.
setup: $(VENV)/with-docs,lint,test
	cd $(VENV) && touch with-demo with-docs with-lint with-test

demo: $(VENV)/with-demo
	$(BIN)/python examples/demo.py

test: $(VENV)/with-test
	$(BIN)/python -m pytest $(WORKERS) $(PYTEST)

# The tests again on each instruction set that this machine can run.
test-variants: $(VENV)/with-test
	set -e; for variant in $$($(BIN)/python -c \
		"from factorkit._kernels.dispatch import runnable_variants as v; print(*v())"); \
	do FACTORKIT_BACKEND=$$variant $(MAKE) test; done

# The wrds client holds pandas at 2.2. Its environment lies over the usual one, so nothing is rebuilt.
test-wrds: $(VENV)/with-test
	$(BIN)/python tools/environments.py wrds $(WORKERS) $(PYTEST)

# At the lowest version of every dependency, then with the latest of each on the Python NEWEST.
NEWEST ?= python3.15
test-versions: $(VENV)/with-test
	$(BIN)/python tools/environments.py lowest $(WORKERS) $(PYTEST)
	$(MAKE) test PYTHON=$(NEWEST) VENV=build/newest

# The kernels, built for ARM and Windows and run under emulators.
cross: $(VENV)/with-test
	$(BIN)/python tools/cross/check.py $(ONLY) -- $(WORKERS) $(PYTEST)

sanitize: $(VENV)/with-test
	$(BIN)/python tools/sanitize.py $(WORKERS) $(PYTEST)

lint: $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CPP)

# From nothing, since Sphinx does not repeat a cached page's warnings or drop a removed name's page.
docs: $(VENV)/with-docs
	rm -rf docs/api build/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --jobs auto docs build/docs
	@echo "The manual is in build/docs/index.html."

bench: $(VENV)/with-bench
	$(BIN)/python -m benchmarks $(ONLY)

# make compare OLD=main NEW=HEAD ONLY=robust
OLD ?= HEAD~1
NEW ?= HEAD
compare: $(VENV)/with-bench
	$(BIN)/asv machine --yes
	$(BIN)/asv continuous --factor 1.1 --show-stderr --bench '$(or $(ONLY),usual)' $(OLD) $(NEW)

packages: $(VENV)/with-release
	$(BIN)/python tools/check_packages.py $(ONLY)

clean:
	rm -rf $(VENV) build dist wheelhouse .asv

# The build tools live in the environment, so that a rebuild compiles only what has changed.
# A test peer ships as source, which the setuptools of a fresh Python 3.11 environment cannot build.
$(VENV)/build-tools: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --upgrade pip
	$(BIN)/python -m pip install --quiet --no-compile --upgrade setuptools cmake ninja $(BUILD_REQUIREMENTS)
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-%: $(VENV)/build-tools CMakeLists.txt $(CPP)
	@echo "Installing factorkit[$*]; compiling the core takes a few minutes the first time."
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m pip install --quiet --no-compile \
		--no-build-isolation --config-settings build-dir=$(VENV)/build --editable '.[$*]'
	touch $@
