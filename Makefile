PYTHON ?= python3
BIN := .venv/bin

.PHONY: up install docs lint test test-lab test-extended

up: .venv/.requirements
	$(BIN)/pulumi stack select dev --create --secrets-provider passphrase
	$(BIN)/pulumi up --yes --skip-preview

install: .venv/.requirements-dev

docs: install
	$(BIN)/python -m trainup.reference

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy components scripts
	$(BIN)/mypy payloads
	$(BIN)/lint-imports --no-logo

test: lint
	$(BIN)/pytest -q -n 3 --dist worksteal -m "not slow and not extended"

test-lab: install
	$(BIN)/pytest -v -m "slow and not extended" tests/engine
	$(BIN)/pytest -v --durations 15 -m "not extended" tests/lab

test-extended: install
	$(BIN)/pytest -v -m extended tests

.venv/.requirements-dev: requirements.txt

.venv/.%: %.txt pyproject.toml
	$(PYTHON) scripts/install.py $<
	@touch $@
