# Each target makes the environment that it needs, in VENV. Only Python 3.11 or later is assumed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FOUND := import numpy; print(*numpy.show_config("dicts")["SIMD Extensions"].get("found", []))

.PHONY: example test test-plain lint bench install

example: install  ## solve the first example
	$(BIN)/estcli solve specs/basics/first-success.yaml

test: install $(VENV)/.with-test  ## run the tests, and check every example spec
	$(BIN)/pytest -q
	$(BIN)/estcli check specs

# NumPy picks its loops by processor, and they round differently. No verdict may hang on that.
test-plain: install $(VENV)/.with-test  ## run the tests with NumPy's wider vector instructions switched off
	NPY_DISABLE_CPU_FEATURES="$$($(BIN)/python -c '$(FOUND)')" $(BIN)/pytest -q

lint: $(VENV)/.with-dev  ## check style, types and layers
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: install $(VENV)/.with-bench  ## time estcli beside the scripts that it replaces
	$(BIN)/python benchmarks/bench.py $(WORKLOADS)

# An editable install is not compiled, and where Python may not write bytecode, every run would compile it again.
install: $(VENV)/.with-plot $(VENV)/.with-derive
	@$(BIN)/python -m compileall -q estcli

$(VENV)/.with-%: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)
