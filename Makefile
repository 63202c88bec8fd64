VENV ?= .venv
BIN := $(VENV)/bin
# The tests mostly wait on brokers and timers, so more processes than cores pay off.
TEST_WORKERS ?= 4

NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$p $(NEW_ENOUGH) 2>/dev/null && echo $$p && exit; done; echo python3)

.PHONY: help demo test lint chaos bench

help: ## List these commands
	@sed -n 's/^\([a-z]*\):.*## /make \1: /p' Makefile

demo: $(VENV)/.installed ## Run a simulated fleet on an embedded RabbitMQ
	@$(BIN)/inturn demo $(ARGS)

test: $(VENV)/.installed-dev ## Run the tests; ARGS go to pytest
	$(BIN)/pytest -n $(TEST_WORKERS) --dist loadgroup $(ARGS)

lint: $(VENV)/.installed-dev ## Check style, types and import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

chaos: $(VENV)/.installed-dev ## Break real workers and brokers, then check order; ARGS=--help
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(VENV)/.installed-dev ## Run the benchmarks; ARGS=--help
	$(BIN)/python -m bench $(ARGS)

$(BIN)/pip:
	@$(PYTHON) $(NEW_ENOUGH) 2>/dev/null || { \
		echo "inturn needs Python 3.11 or later, but $(PYTHON) is: $$($(PYTHON) --version 2>&1)"; \
		echo "Install a newer one, or name it: make $(MAKECMDGOALS) PYTHON=/path/to/python3.11"; \
		exit 1; } >&2
	@$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null || { \
		echo "$(PYTHON) cannot make a virtual environment. On Debian or Ubuntu: sudo apt install python3-venv"; \
		exit 1; } >&2
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	@echo "Installing inturn into $(VENV)"
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

# The stem names an extra in pyproject.toml.
$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	@echo "Installing inturn[$*] into $(VENV)"
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@ $(VENV)/.installed
