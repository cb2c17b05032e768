MODE ?= quick
BIN := .venv/bin
READY := .venv/.installed
OWN_UV := .uv/bin/uv
UV := $(or $(shell command -v uv),$(OWN_UV))

.PHONY: env demo test bench lint format

env: $(READY)

# uv finds the interpreter that .python-version names, and downloads it if it is missing.
$(READY): .python-version pyproject.toml constraints.txt | $(filter $(OWN_UV),$(UV))
	$(UV) venv --quiet --clear --seed .venv
	$(UV) pip install --quiet --compile-bytecode --python .venv -c constraints.txt -e '.[dev]'
	touch $@

# From another folder: in this one, pyenv's python3 would insist on having 3.14 already.
$(OWN_UV):
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/pip install --quiet --disable-pip-version-check uv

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
