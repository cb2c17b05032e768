PYTHON ?= python3
MODE ?= quick
BIN := .venv/bin
READY := .venv/.installed

.PHONY: env demo test bench lint format

env: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@

demo: env
	$(BIN)/nextstop demo

test: env
	$(BIN)/pytest

bench: env
	$(BIN)/python -m benchmarks $(MODE) \
		$(if $(HUMOB),--humob "$(HUMOB)") $(if $(YJMOB),--yjmob "$(YJMOB)") \
		$(if $(GEOLIFE),--geolife "$(GEOLIFE)") $(if $(SCORER),--scorer "$(SCORER)")

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: env
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
