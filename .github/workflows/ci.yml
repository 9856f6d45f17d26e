name: checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    env:
      PYTHON: python
    steps:
      - run: git config --global core.symlinks true && git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - if: runner.os == 'Windows'
        run: choco install make --yes --no-progress
      - if: runner.os == 'Linux' # Ubuntu's chromium is a snap, which is slow to install.
        run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends $(grep -v chromium .ci/debian-packages)
      - run: bash .ci/run
