# Needs Python 3.11 or newer. Each target creates or updates the environment first.
PYTHON ?= python3
VENV ?= .venv
CORES ?= all
ARGS ?=

BIN := $(abspath $(VENV))/bin
LOCK := envs/lock.txt
# The system's certificates are the ones that a site's proxy or mirror is signed with.
UV := UV_SYSTEM_CERTS=1 "$(BIN)/uv"

# uv is several times quicker; pip remains for sites where only pip is set up to reach the packages.
install = $(UV) pip install --quiet --compile-bytecode --python "$(BIN)/python" --constraint $(LOCK) --editable '$(1)' \
	|| "$(BIN)/python" -m pip install --quiet --constraint $(LOCK) --editable '$(1)'

.PHONY: demo test lint format test-package test-cluster test-conda test-faults benchmark lock env test-env

demo: env $(VENV)/.installed-example
	@"$(BIN)/python" -c 'from cubetally.example.data import prepare; prepare()'
	"$(BIN)/cubetally" run config/config.yaml --cores $(CORES) $(ARGS)

test: lint
	"$(BIN)/pytest" --numprocesses auto $(ARGS)

lint: test-env
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/snakefmt" --check Snakefile workflow
	"$(BIN)/snakemake" --lint

format: test-env
	"$(BIN)/ruff" check --select I --fix .
	"$(BIN)/ruff" format .
	"$(BIN)/snakefmt" Snakefile workflow

test-package: test-env
	"$(BIN)/pytest" -m package tests/package $(ARGS)

test-cluster: test-env
	"$(BIN)/pytest" -m cluster tests/cluster $(ARGS)

test-conda: test-env
	"$(BIN)/pytest" -m conda tests/workflow $(ARGS)

test-faults: test-env
	"$(BIN)/pytest" -m faults --capture=no tests/faults $(ARGS)

benchmark: test-env
	"$(BIN)/python" -m benchmarks $(ARGS)

# Keeps the present versions where it can; ARGS=--upgrade takes the newest.
lock: $(VENV)/.created
	$(UV) pip compile pyproject.toml --quiet --universal --python-version 3.11 --extra test --no-annotate \
		--custom-compile-command 'make lock' --output-file $(LOCK) $(ARGS)

env: $(VENV)/.installed

test-env: env $(VENV)/.installed-test

$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo "cubetally needs Python 3.11 or newer. Name one: make $(MAKECMDGOALS) PYTHON=python3.13" >&2; exit 1; }
	$(PYTHON) -m venv "$(VENV)"
	-"$(BIN)/python" -m pip install --quiet --disable-pip-version-check uv
	@touch "$@"

$(VENV)/.installed: $(VENV)/.created pyproject.toml $(LOCK)
	@echo "Installing cubetally and its dependencies in $(VENV)"
	@$(call install,.)
	@touch "$@"

$(VENV)/.installed-example: $(VENV)/.installed
	@echo "Installing the example's data in $(VENV)"
	@$(call install,.[example])
	@touch "$@"

$(VENV)/.installed-test: $(VENV)/.installed
	@echo "Installing the test tools in $(VENV)"
	@$(call install,.[test])
	@touch "$@"
