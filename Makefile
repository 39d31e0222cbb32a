PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench

demo: $(VENV)/.has-jaxuq
	$(BIN)/jaxuq demo

test: $(VENV)/.has-test
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# These two variables, where set, pin BLAS to an older and slower kernel.
bench: $(VENV)/.has-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The stem names an extra, or the package alone.
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter-out jaxuq,$*),[$*])"
	touch $@
