PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Packages are installed uncompiled, which is quicker only if Python may compile them on use.
unexport PYTHONDONTWRITEBYTECODE

PYTEST := $(BIN)/pytest -q -n 4 --dist worksteal

.PHONY: demo test test-all lint

demo: $(VENV)/.embedded
	$(BIN)/ksi demo $(ARGS)

test: $(VENV)/.dev
	$(PYTEST) -m "not slow" $(ARGS)
	@echo "Left out: the slow tests (containers, real agents, Ray, Jupyter, long examples). To run them too: make test-all"

test-all: $(VENV)/.dev
	$(PYTEST) $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# The stamps .embedded and .dev are named after the extras that they install.
$(VENV)/.embedded $(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e ".[$(subst .,,$(@F))]"
	touch $@
