PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -c requirements.lock
export PATH := $(CURDIR)/.tools/minio/bin:$(PATH)

.PHONY: demo test test-system test-clusters lint docs lock

demo: .venv/.installed
	$(BIN)/rankmedic demo

test: .venv/.installed
	$(BIN)/pytest -q -n 3 --dist worksteal

test-system: .venv/.installed .venv-airflow/.installed
	$(BIN)/pytest -q -m system -n 2 --dist loadfile

test-clusters: .venv/.ray
	$(BIN)/pytest -q -m cluster -n 2 --dist loadfile

lint: .venv/.ray
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

docs: .venv/.installed
	$(BIN)/rankmedic spec --markdown > docs/exit-kinds.md

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --extra demo --extra ray --group dev -o requirements.lock
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --extra airflow -o requirements-airflow.lock

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.installed: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) -e '.[demo]' --group dev
	touch $@

# Airflow holds Prefect and others back, so it has an environment of its own.
.venv-airflow/.installed: pyproject.toml requirements-airflow.lock | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-airflow
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-airflow -c requirements-airflow.lock -e '.[airflow]'
	touch $@

.venv/.ray: .venv/.installed
	$(INSTALL) -e '.[ray]'
	touch $@
