PYTHON ?= python3.14
BIN := .venv/bin
UV := $(BIN)/uv

.PHONY: demo test gpu-check install lock

demo: install
	$(BIN)/kerasnames tune --units 32 --epochs 8 --members 1

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2 --dist loadfile

# Set KERAS_BACKEND to choose the backend. This writes gpu-report.md.
gpu-check: install
	$(BIN)/python benchmarks/gpu_check.py

install: .venv/installed

$(UV):
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info[:2] == (3, 14) else \
		"kerasnames and its TensorFlow need Python 3.14, and $(PYTHON) is %d.%d. " \
		"Name another, as in: make $(MAKECMDGOALS) PYTHON=/usr/bin/python3.14" % sys.version_info[:2])'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

# Without byte-code, importing TensorFlow takes three times as long.
.venv/installed: pyproject.toml requirements.lock | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.lock -e .
	touch $@

lock: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.14 --no-header --no-annotate \
		--extra jax --extra ray --group dev pyproject.toml -o requirements.lock
