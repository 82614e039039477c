PYTHON ?= python3
BIN := .venv/bin

.PHONY: up install docs lint types-of-library types-of-payloads test test-lab test-extended test-newer-pulumi test-gpu bench

up: .venv/.requirements
	$(BIN)/pulumi stack select dev --create --secrets-provider passphrase
	$(BIN)/pulumi up --yes --skip-preview

install: .venv/.requirements-dev

docs: install
	$(BIN)/python -m scripts.manual

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --no-print-directory -j 2 types-of-library types-of-payloads
	$(BIN)/lint-imports --no-logo

types-of-library:
	$(BIN)/mypy components scripts benchmarks/*.py

types-of-payloads:
	$(BIN)/mypy --cache-dir .mypy_cache/payloads payloads benchmarks/peers

test: lint
	$(BIN)/pytest -q -n 3 --dist worksteal -m "not slow and not extended"

# By file, since the tests of one file share a lab and build on each other.
test-lab: install
	$(BIN)/pytest -v -n 2 --dist loadfile --durations 30 -m "slow and not extended" tests

# Whole files, since an extended test may build on the ordinary ones before it.
test-extended: install
	$(BIN)/pytest -v $$($(BIN)/pytest -q --collect-only --disable-warnings -m extended tests | sed -n 's/::.*//p' | uniq)

test-newer-pulumi: install
	cli=$$($(BIN)/python -m tests.lab.newer_pulumi) && PULUMI_TRAINUP_CLI=$$cli $(BIN)/pytest -v tests/engine

# It installs nothing, since a machine with a GPU may have no network.
test-gpu:
	$(if $(filter file,$(origin PYTHON)),$(or $(wildcard $(BIN)/python),$(PYTHON)),$(PYTHON)) -m unittest -v tests.gpu.checks

bench: install
	$(BIN)/python -m benchmarks

.venv/.requirements-dev: requirements.txt

.venv/.%: %.txt pyproject.toml
	$(PYTHON) scripts/install.py $<
	@touch $@
