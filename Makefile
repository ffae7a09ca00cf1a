PYTHON ?= python3
BIN := .venv/bin
# Files keep their order, so that each worker starts a folder's servers only once.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: install demo test test-quick test-node lint docs

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Rouse needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q cache watchers controlplane
	@touch $@

demo: install
	$(BIN)/rouse demo $(ARGS)

test: install
	$(PYTEST) $(ARGS)

test-quick: install
	$(PYTEST) -m 'not slow' $(ARGS)

# Needs root, to make the namespaces of its node.
test-node: install
	$(BIN)/pytest tests/node --timeout 900 $(ARGS)

docs: install
	$(BIN)/cog --verbosity 1 -r -P -I docs -p 'import tables' docs/reference/*.md
	$(BIN)/sphinx-build --quiet --fail-on-warning docs site

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
