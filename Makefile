# Each target sets up what it needs in .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint benchmarks gpu

demo: .venv/.smerl
	$(BIN)/smerl demo

test: lint
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/.benchmarks
	for name in learners simulation updates memory time_to_goal half_cheetah supervised_loop large_table large_logs study_overhead report; do $(BIN)/python benchmarks/speed/$$name.py || exit; done

# This one installs nothing, so that it works offline and keeps the machine's own build of torch.
gpu:
	$(firstword $(wildcard $(BIN)/python) $(PYTHON)) benchmarks/gpu.py $(ARGS)

.venv/.smerl: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/.dev .venv/.benchmarks: .venv/.%: .venv/.smerl
	$(INSTALL) --editable ".[$*]"
	touch $@
