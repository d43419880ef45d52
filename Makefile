PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: run test test-slow test-agents test-servers test-faults test-upgrades test-live check bench screenshot reference translations lock

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@

run: $(READY)
	$(BIN)/foldctl serve

test: $(READY)
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow"
	$(BIN)/pytest -q -rs tests/browser -m "not slow"

test-slow: $(READY)
	$(BIN)/pytest -q -n 2 --dist loadfile -m slow
	$(BIN)/pytest -q -rs tests/browser -m slow

test-agents: $(READY)
	$(BIN)/pytest -q tests/agents

test-servers: $(READY)
	$(BIN)/pytest -q tests/servers

test-faults: $(READY)
	$(BIN)/pytest -q tests/faults

test-upgrades: $(READY)
	$(BIN)/pytest -q -rs tests/upgrades

test-live: $(READY)
	$(BIN)/pytest -q -rs tests/live

check: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/djlint templates --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks.gateway

screenshot: $(READY)
	$(BIN)/python -m benchmarks.screenshot

reference: $(READY)
	$(BIN)/python -m tests.reference

translations: $(READY)
	$(BIN)/python -m tests.pages.catalogue

# pyproject.toml gives Intel Macs another cryptography.
lock:
	$(PYTHON) -m venv --clear .venv/lock
	.venv/lock/bin/pip install --quiet '.[dev]'
	.venv/lock/bin/pip freeze --exclude foldctl \
		| sed 's/^cryptography==.*/&; sys_platform != "darwin" or platform_machine != "x86_64"/' > requirements.lock
