# Needs Python 3.11 or later. Every target sets up what it uses.
PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11 python3.14 python; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
TYPED := hatch_build.py $(wildcard sdk server worker migrations scripts benchmarks examples)

.PHONY: help demo test test-slow test-all test-exhaustive lint web install node

help:
	@echo "make demo              train three jobs and leave the dashboard up; ARGS=--exit exits at the end"
	@echo "make test              run the fast tests; ARGS goes to pytest"
	@echo "make test-slow         run the slow tests: PostgreSQL, the browser, the state machine, several hosts"
	@echo "make test-all          run both, as CI does"
	@echo "make test-exhaustive   run what is too long for CI: the images, the lowest versions, a 40-job sweep"
	@echo "make lint              check the Python and the dashboard"
	@echo "make web               build the dashboard, if its sources have changed"
	@echo "make install           set up $(VENV) and the dashboard"

# It needs none of the tools for development, which are most of a full install.
demo: $(if $(wildcard $(INSTALLED)),web,$(VENV)/.demo)
	@exec $(BIN)/epochal demo $(ARGS)

test: MARKS := not slow and not exhaustive
test-slow: MARKS := slow and not exhaustive
test-all: MARKS := not exhaustive
test-exhaustive: MARKS := exhaustive
test-exhaustive: $(VENV)/.exhaustive

# Many tests wait for a lease or a poll, so a third process keeps two cores busy.
# The tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE each would compile the source again.
test test-slow test-all test-exhaustive: web
	$(BIN)/python -m compileall -q sdk server worker migrations
	$(BIN)/python -m pytest -n 3 -m "$(MARKS)" $(ARGS)

lint: node
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy $(TYPED)
	$(BIN)/lint-imports
	$(BIN)/python -c "import json; from epochal_server.api.app import openapi_document as d; print(json.dumps(d()))" \
		> web/openapi.json
	$(BIN)/python hatch_build.py npm run check

web: node
	@$(BIN)/python hatch_build.py build

install: web

# A machine without a recent Node gets one inside the environment.
node: $(INSTALLED)
	@needed=$$($(BIN)/python hatch_build.py requires) && { test -z "$$needed" || $(BIN)/pip install -q "$$needed"; }

$(INSTALLED): pyproject.toml constraints-dev.txt | $(BIN)/pip
	@echo "Installing Epochal and the tools for development. This takes a few minutes, once."
	@$(BIN)/python -m pip install -q "pip>=25.1"
	@$(BIN)/python -m pip install -q -c constraints-dev.txt -e ".[all]" --group dev
	@touch $@

$(VENV)/.exhaustive: $(INSTALLED)
	@$(BIN)/python -m pip install -q -c constraints-dev.txt --group exhaustive
	@touch $@

$(VENV)/.demo: pyproject.toml constraints-dev.txt | $(BIN)/pip
	@echo "Installing Epochal and torch, and building the dashboard. This takes a few minutes, once."
	@$(BIN)/python -m pip install -c constraints-dev.txt -e ".[server,recipes]" > $(VENV)/install.log 2>&1 \
		|| { tail -n 20 $(VENV)/install.log; echo "That failed. $(VENV)/install.log has all of pip's output."; exit 1; }
	@touch $@

$(BIN)/pip:
	@echo "Making a virtual environment in $(VENV)."
	@$(or $(PYTHON),$(error Epochal needs Python 3.11 or later. Install it, or name it: make PYTHON=/path/to/python)) \
		-m venv $(VENV)
