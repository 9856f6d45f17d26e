PYTHON ?= python3
VENV ?= .venv
SCRIPTS := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN := $(VENV)/$(SCRIPTS)
DEMO := build/demo
MODELS := build/test-models
LIGHT := build/light
KENLM := build/kenlm
PYTHON_PATH = $(shell "$(BIN)/python" -c "import sysconfig; print(sysconfig.get_path('$(1)'))")
# The runtime's tests that import the train or dev extra.
HEAVY := cuda test_model_file.py asr/test_seen.py asr/test_flashlight.py

.PHONY: demo test test-light lint kenlm

# Train on the built-in corpus, export, then score and generate.
demo: $(VENV)/installed
	rm -rf $(DEMO)
	"$(BIN)/lmtool" train --run $(DEMO)/run --minutes 0.6
	"$(BIN)/lmtool" export $(DEMO)/model.onnx --run $(DEMO)/run
	printf 'the function returns a new object\nobject new a returns function the\n' | "$(BIN)/lmtool" score $(DEMO)/model.onnx
	"$(BIN)/lmtool" generate $(DEMO)/model.onnx "If the" --count 3 --max-tokens 30 --seed 1

test: $(VENV)/installed
	rm -rf $(MODELS)
	"$(BIN)/python" -m pytest tests -q -n 2 --models=$(MODELS)

# After `make test`, on its models: the runtime as a built wheel with no PyTorch, on the lowest
# versions that it declares. These include numpy 1, which pyctcdecode needs.
test-light:
	rm -rf $(LIGHT)
	$(PYTHON) -m venv $(LIGHT)
	sed -nE '/^dependencies/,/^cpu/ s/.*"([a-z0-9-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml > $(LIGHT)/lowest.txt
	$(LIGHT)/$(SCRIPTS)/python -m pip install --quiet --constraint $(LIGHT)/lowest.txt ".[cpu]" hypothesis pyctcdecode pytest pytest-xdist
	$(LIGHT)/$(SCRIPTS)/python -m pytest \
		tests/runtime tests/cli tests/formats tests/test_docs.py \
		-q -n 2 --models=$(MODELS) -m "not trains" $(HEAVY:%=--ignore=tests/runtime/%)

lint: $(VENV)/installed
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	"$(BIN)/python" -m pip install --quiet --constraint constraints.txt --editable ".[cpu,train,dev]"
	touch $@

# The benchmarks' peer: lmplz and build_binary in $(BIN), and the Python module. It needs cmake, a
# C++ compiler and Boost (Debian: libboost-{program-options,system,thread,test}-dev).
kenlm: $(BIN)/lmplz

$(BIN)/lmplz: | $(VENV)/installed
	rm -rf $(KENLM)
	"$(BIN)/python" -m pip download --quiet --no-deps --no-binary kenlm --dest $(KENLM) kenlm==0.3.0
	tar -xf $(KENLM)/kenlm-*.tar.gz -C $(KENLM) --strip-components 1
	cmake -S $(KENLM) -B $(KENLM)/build -DENABLE_PYTHON=ON -DENABLE_INTERPOLATE=OFF \
		-DPYTHON_EXECUTABLE="$(abspath $(BIN))/python" -DPYTHON_INCLUDE_DIR="$(call PYTHON_PATH,include)"
	cmake --build $(KENLM)/build --parallel 2 --target kenlm_python build_binary lmplz
	cp $(KENLM)/build/lib/kenlm.so "$(call PYTHON_PATH,platlib)"
	cp $(KENLM)/build/bin/build_binary $(KENLM)/build/bin/lmplz "$(BIN)"
