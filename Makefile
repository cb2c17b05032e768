MODE ?= quick
BIN := .venv/bin
READY := .venv/.installed
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup
OWN_UV := .uv/bin/uv
UV := $(or $(shell command -v uv),$(OWN_UV))
HOSTS := tests/pipelines/remote/test_hosts.py
ISOLATED := unshare --map-root-user --net

# Tests start hundreds of processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: env demo test test-quick test-cluster test-hosts bench lint format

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
	$(PYTEST) -m 'not cluster'

test-quick: env
	$(PYTEST) -m 'not (slow or ray or cluster)'

test-cluster: env
	$(BIN)/pytest -m cluster --ignore $(HOSTS)

# In a network with no route out. Where none can be made, or `weed` is missing, the tests skip.
test-hosts: env
	PATH="$$PATH:$(CURDIR)/.seaweedfs/bin:/usr/sbin" \
		$(shell $(ISOLATED) true 2>/dev/null && echo $(ISOLATED)) $(BIN)/pytest -rs $(HOSTS)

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
