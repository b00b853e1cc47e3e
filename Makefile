PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

# Where the system allows it, tests have loopback as their only network. Elsewhere those that start Ray are skipped.
OFFLINE = $(shell $(BIN)/python tools/offline.py true 2>/dev/null && echo $(BIN)/python tools/offline.py)

.PHONY: run dist deploy-demo faults hosts caddy test lint docs tutorials generated picture segmenter representation lock

run: .venv/installed
	$(BIN)/flwr-cardio simulate $(ARGS)

# What every party of a consortium installs: the wheel, and the versions that it was tested with.
dist: | .venv/bin/pip
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .
	cp requirements.lock dist/

deploy-demo: caddy
	$(OFFLINE) $(BIN)/python -m tools.deploy_demo $(ARGS)

faults: .venv/installed-dev caddy
	$(OFFLINE) $(BIN)/pytest -v tests/deployment/faults.py $(ARGS)

hosts: .venv/installed-dev caddy
	$(OFFLINE) $(BIN)/pytest -v tests/deployment/hosts.py $(ARGS)

caddy: .venv/installed
	@sh tools/fetch_caddy.sh "$(BIN)"

# Two workers of one core each: more processes would only import torch again.
test: lint docs caddy
	OMP_NUM_THREADS=1 LOKY_MAX_CPU_COUNT=1 $(OFFLINE) $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Any broken link or anchor fails the build, and so does a docstring that disagrees with its function.
docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict

# The tutorials at their full size. `make test` runs them on fewer patients and rounds.
tutorials: .venv/installed-dev
	FLWR_CARDIO_FULL_TUTORIALS=1 $(OFFLINE) $(BIN)/pytest -v tests/test_tutorials.py $(ARGS)

generated: .venv/installed-dev
	$(BIN)/python tools/generate.py

picture: .venv/installed
	$(BIN)/python tools/readme_picture.py

segmenter: .venv/installed
	$(BIN)/python -m flwr_cardio.tasks.cine.pretraining $(ARGS)

representation: .venv/installed
	$(BIN)/python -m flwr_cardio.tasks.cine.pretrained.training $(ARGS)

# Records the versions in .venv, without local build tags, so that the lock suits any platform.
lock:
	{ echo "# The tested versions, for pip's --constraint. Written by \`make lock\`."; \
	  $(BIN)/pip list --format=freeze --exclude flwr-cardio --exclude pip | sed 's/+.*//'; } > requirements.lock

.venv/bin/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.lock | .venv/bin/pip
	$(BIN)/pip install --quiet --constraint requirements.lock --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@
