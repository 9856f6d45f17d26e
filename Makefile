PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
DEMO := build/demo

.PHONY: demo test lint

# Train on the built-in corpus, export, then score and generate.
demo: $(VENV)/installed
	rm -rf $(DEMO)
	"$(BIN)/lmtool" train --run $(DEMO)/run --minutes 0.6
	"$(BIN)/lmtool" export $(DEMO)/model.onnx --run $(DEMO)/run
	printf 'the function returns a new object\nobject new a returns function the\n' | "$(BIN)/lmtool" score $(DEMO)/model.onnx
	"$(BIN)/lmtool" generate $(DEMO)/model.onnx "If the" --count 3 --max-tokens 30 --seed 1

test: $(VENV)/installed
	"$(BIN)/python" -m pytest -q -n 2

lint: $(VENV)/installed
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	"$(BIN)/python" -m pip install --quiet --constraint constraints.txt --editable ".[cpu,train,dev]"
	touch $@
