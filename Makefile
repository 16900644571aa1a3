# Each target sets up what it needs in .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu

.PHONY: demo test pytest lint docs benchmarks gpu

demo: .venv/.smerl
	$(BIN)/smerl demo

test: lint pytest

# Each worker has a core, so the libraries' own threads would only wait for each other.
# -rsfE ends the output with the reason for each skipped test, and then the failures.
pytest: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet -rsfE --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build
	@echo "Open site/index.html. For its search box, run $(BIN)/mkdocs serve."

benchmarks: .venv/.benchmarks
	for name in learners simulation updates memory time_to_goal half_cheetah supervised_loop large_table large_logs study_overhead report; do $(BIN)/python benchmarks/speed/$$name.py || exit; done

# This one installs nothing, so that it works offline and keeps the machine's own build of torch.
gpu:
	$(firstword $(wildcard $(BIN)/python) $(PYTHON)) benchmarks/gpu.py $(ARGS)

# PyPI's torch for Linux brings gigabytes of CUDA. Without a GPU, take a wheel that is at hand or else the CPU build.
.venv/.smerl: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "smerl needs Python 3.11 or later: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv
	@if [ "$$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then \
		$(INSTALL) --no-deps --no-index torch 2>/dev/null || \
		$(INSTALL) --no-deps --retries 1 --index-url $(TORCH_CPU_INDEX) torch || \
		echo "The CPU build of torch is out of reach, so PyPI's is taken."; \
	fi
	$(INSTALL) --editable .
	touch $@

.venv/.dev .venv/.docs .venv/.benchmarks: .venv/.%: .venv/.smerl
	$(INSTALL) --editable ".[$*]"
	touch $@
