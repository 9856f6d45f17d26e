PYTHON ?= python3
VENV ?= .venv
SCRIPTS := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN := $(VENV)/$(SCRIPTS)
MODELS := build/test-models
LIGHT := build/light
KENLM := build/kenlm
# A folder of the main environment, by sysconfig's name for it.
PYTHON_PATH = $(shell "$(BIN)/python" -c "import sysconfig; print(sysconfig.get_path('$(1)'))")

# Compiling only the modules that get imported saves most of the time that PyTorch takes to install.
INSTALL := -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

# The main job: train on the built-in corpus, export, then score and generate. Its arguments are
# the folder of the `lmtool` command, a folder to work in, and the options of the training.
define MAIN_JOB
	rm -rf $(2)
	"$(1)/lmtool" train --run $(2)/run $(3)
	"$(1)/lmtool" export $(2)/model.onnx --run $(2)/run
	printf 'the function returns a new object\nobject new a returns function the\n' | "$(1)/lmtool" score $(2)/model.onnx
	"$(1)/lmtool" generate $(2)/model.onnx "If the" --count 3 --max-tokens 30 --seed 1
endef

.PHONY: demo test test-light test-avx2 lint kenlm

demo: $(VENV)/installed-for-demo
	$(call MAIN_JOB,$(BIN),build/demo,--minutes 0.6)

test: $(VENV)/installed
	rm -rf $(MODELS)
	"$(BIN)/python" -m pytest tests -q -n 2 --models=$(MODELS)

# After `make test`, on its models: the integer kernels of a processor without VNNI, emulated.
test-avx2:
	qemu-x86_64 -cpu Haswell "$(BIN)/python" -m pytest -q --models=$(MODELS) \
		tests/export/test_parity.py -k "same_states and int"

LIGHT_BIN := $(LIGHT)/$(SCRIPTS)
LIGHT_INSTALL := $(LIGHT_BIN)/python $(INSTALL) --constraint $(LIGHT)/floors.txt
LIGHT_TEST := $(LIGHT_BIN)/python -m pytest -q -n 2 --models=$(MODELS)
WHEEL = $$(ls $(LIGHT)/lmtool-*.whl)
# The runtime's tests that import the train or dev extra.
HEAVY = tests/runtime/cuda $(shell grep -rlE --include='test_*.py' \
	'^(from|import) (onnx|torch|flashlight|sherpa_onnx|jeepney|lmtool\.(export|train))\b' tests/runtime tests/cli)
BRIEFLY := --preset tiny --minutes 0.05

# After `make test`, on its models: lmtool as users install it, on the lowest version of every
# dependency that it declares. These include numpy 1, which pyctcdecode needs.
test-light:
	rm -rf $(LIGHT)
	$(PYTHON) -m venv $(LIGHT)
	$(PYTHON) .ci/floors.py > $(LIGHT)/floors.txt
	$(LIGHT_BIN)/python -m pip wheel --quiet --no-deps --wheel-dir $(LIGHT) .
	@echo "The wheel with no extra scores."
	$(LIGHT_INSTALL) "$(WHEEL)" onnxruntime
	echo "the cat sat" | $(LIGHT_BIN)/lmtool score $(MODELS)/english.int8.onnx
	@echo "The runtime needs no PyTorch."
	$(LIGHT_INSTALL) "$(WHEEL)[cpu,ibus,jieba]" hypothesis pyctcdecode pytest pytest-xdist
	$(LIGHT_TEST) tests/runtime tests/cli tests/formats tests/test_docs.py -m "not trains" $(HEAVY:%=--ignore=%)
	$(LIGHT_INSTALL) "$(WHEEL)[adapt]"
	$(LIGHT_BIN)/lmtool adapt $(MODELS)/english.int8.onnx LICENSE --out $(LIGHT)/adapted.onnx
	@echo "The wheel trains. PyTorch is lent by $(VENV), where it is at its lowest version too."
	$(LIGHT_BIN)/python -c "import site, sys; open(site.getsitepackages()[-1] + '/lent.pth', 'w').write(sys.argv[1])" "$(call PYTHON_PATH,platlib)"
	$(LIGHT_INSTALL) "$(WHEEL)[train]"
	$(LIGHT_TEST) tests/formats tests/train/test_settings.py tests/train/corpus tests/export/test_readings.py
	$(call MAIN_JOB,$(LIGHT_BIN),$(LIGHT)/wheel,$(BRIEFLY))
	@echo "So does the last commit, installed by its URL."
	$(LIGHT_INSTALL) --force-reinstall --no-deps "git+$$($(PYTHON) -c 'import pathlib; print(pathlib.Path.cwd().as_uri())')"
	$(call MAIN_JOB,$(LIGHT_BIN),$(LIGHT)/git,$(BRIEFLY))

lint: $(VENV)/installed
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"

# The demo does without the dev extra, so it needs no compiler.
$(VENV)/installed-for-demo: EXTRAS := cpu,train
$(VENV)/installed: EXTRAS := cpu,train,dev
$(VENV)/installed $(VENV)/installed-for-demo: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	"$(BIN)/python" $(INSTALL) --constraint constraints.txt --editable ".[$(EXTRAS)]"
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
