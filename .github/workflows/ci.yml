name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: sudo apt-get update && sudo apt-get install --yes libosmesa6
      - run: make test docs PYTHON=python

  lowest-versions:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install uv
      - run: uv pip install --system --torch-backend cpu --resolution lowest-direct --editable ".[augment,dm-control,export,offline,pretrained,ray,robotics,video]"
      - run: uv pip freeze --system --exclude-editable > lowest.txt
      - run: uv pip install --system --torch-backend cpu --constraint lowest.txt hypothesis onnxruntime openpyxl pandas pytest pytest-xdist pyyaml stable-baselines3
      # The golden files hold bits that other versions of the libraries may round otherwise.
      - run: pytest --quiet -rsfE --numprocesses auto --ignore tests/golden

  other-systems:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        system: [windows-latest, macos-latest]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install --constraint constraints.txt --editable ".[dev]"
      - run: pytest --quiet -rsfE --numprocesses auto tests/cli tests/stored tests/test_estimators.py
