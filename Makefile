PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed
RUNNABLE := .venv/installed-without-tools
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e

.PHONY: install demo ui test test-slow lint pytest install-check bench gpu-check soak up down

install: $(READY)

$(RUNNABLE): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) '.[dev]'
	touch $@ $(RUNNABLE)

demo: $(RUNNABLE)
	$(BIN)/evalq submit --model distilbert/distilgpt2 --model HuggingFaceTB/SmolLM2-135M --suite smoke
	@echo 'In this checkout, `make ui` runs it, and `. $(BIN)/activate` puts evalq on the path.'

ui: $(RUNNABLE)
	$(BIN)/evalq ui

test: $(READY)
	$(MAKE) --no-print-directory -j2 lint pytest

# ruff runs on "." and mypy on "evalq": the other way round, each would misread the package's links.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: $(READY)
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder -m "not slow"

test-slow: $(READY)
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder -m slow

install-check: $(READY)
	.ci/install-check

bench: $(READY)
	$(BIN)/python -m bench.engine
	$(BIN)/python -m bench.engine_llama
	$(BIN)/python -m bench.engine_decoding
	$(BIN)/python -m bench.engine_flips
	$(BIN)/python -m bench.decoding_step
	$(BIN)/python -m bench.busy
	$(BIN)/python -m bench.commands --model distilbert/distilgpt2 --only smallest --runs 2

# It installs nothing: torch, transformers, nvidia-ml-py and pytest are enough, unless MODEL is given.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m bench.gpu_check $(if $(MODEL),--model $(MODEL))

FAULTS ?= 100
SEEDS ?= 1 2
soak: $(READY)
	$(BIN)/python -m bench.soak --faults $(FAULTS) --seeds $(SEEDS)

up:
	deploy/write-env .env
	docker compose up --build --detach --wait

down:
	docker compose down
