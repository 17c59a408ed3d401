PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -c requirements.lock
export PATH := $(CURDIR)/.tools/minio/bin:$(PATH)

.PHONY: demo test test-system test-clusters test-slurm-and-ray test-kubernetes test-versions coverage lint docs lock

demo: .venv/.installed
	$(BIN)/rankmedic demo

test: .venv/.installed
	$(BIN)/pytest -q -n 3 --dist worksteal

test-system: .venv/.installed .venv-airflow/.installed
	$(BIN)/pytest -q -m system -n 2 --dist loadfile

test-clusters: test-slurm-and-ray test-kubernetes

# Slurm's ports are fixed, so all its tests share one worker.
test-slurm-and-ray: .venv/.ray
	$(BIN)/pytest -q -m cluster -n 2 --dist loadgroup

test-kubernetes: .venv/.installed .venv-oldest/.installed
	$(BIN)/python -m tests.support.kubernetes $(BIN)/pytest -q -m kubernetes

# What depends most on the versions of libraries and of Python. `VERSION_TESTS=tests` runs the whole quick suite.
VERSION_TESTS ?= tests/engines/test_kubernetes_login.py \
	tests/storage tests/journal/test_journal.py tests/workloads/test_datatrove_contract.py \
	tests/engines/test_local_engine.py::TestContract::test_the_mixed_night \
	tests/workloads/test_pipeline_files.py::test_an_extractor_starts_within_its_time_out_and_is_held_to_it

test-versions: .venv-oldest/.installed .venv-newest/.installed
	.venv-oldest/bin/pytest -q $(VERSION_TESTS)
	.venv-newest/bin/pytest -q $(VERSION_TESTS)

COVERAGE_TESTS ?= -m 'not cluster and not kubernetes'

coverage: export COVERAGE_FILE := $(CURDIR)/build/coverage/data
coverage: .venv/.installed .venv-airflow/.installed
	rm -rf build/coverage && mkdir -p build/coverage
	-$(BIN)/coverage run -m pytest -q -n 2 --dist loadfile $(COVERAGE_TESTS)
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report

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
	# The oldest Prefect's server does not start with later releases of FastAPI.
	echo 'fastapi<0.137' | $(BIN)/uv pip compile --quiet --python-version 3.11 --no-header --no-annotate \
		--resolution lowest-direct --constraint - pyproject.toml -o requirements-oldest.lock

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

.venv-oldest/.installed: pyproject.toml requirements-oldest.lock | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install --quiet --python .venv-oldest -c requirements-oldest.lock -e . --group test --group worker
	touch $@

.venv-newest/.installed: pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python .tools/python/bin/python .venv-newest
	$(BIN)/uv pip install --quiet --python .venv-newest -c requirements.lock -e . --group test
	touch $@

.venv/.ray: .venv/.installed
	$(INSTALL) -e '.[ray]'
	touch $@
