.PHONY: demo test lint services bench gpu dev

UV := $(or $(shell command -v uv),.tools/uv/bin/uv)
# --inexact, so that one target does not uninstall what another one needs.
SYNC := UV_PROJECT_ENVIRONMENT=.venv $(UV) sync --frozen --inexact

demo: $(UV)
	$(SYNC) --no-default-groups
	.venv/bin/driftrec demo $(ARGS)

test: dev
	.venv/bin/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: dev
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

services: dev
	.venv/bin/python -m infra.services $(ARGS)

bench: $(UV)
	$(SYNC) --group bench
	.venv/bin/python -m benchmarks $(ARGS)

# Installs nothing, since a machine with a GPU may have no network. docs/gpu.md has the details.
PYTHON ?= $(firstword $(wildcard .venv/bin/python) python3)
gpu:
	$(PYTHON) -m pytest --confcutdir=tests/models/rating tests/models/rating
	$(PYTHON) -m benchmarks.gpu $(ARGS)

dev: $(UV)
	$(SYNC)

.tools/uv/bin/uv:
	python3 -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv
