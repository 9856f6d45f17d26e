#!/usr/bin/env bash
# The runtime's tests on ARM64, under qemu with the real aarch64 wheels. Run it after `make test`.
# It needs micromamba, and Debian's qemu-user and libc6-arm64-cross. Its times mean nothing.
#
#   tests/arm64.sh [MODEL TEXT]...    also compare the perplexity of your own models with x86's
#   ONNXRUNTIME=1.28.0 CPU=cortex-a53 tests/arm64.sh
set -euo pipefail
cd "$(dirname "$0")/.."
ONNXRUNTIME=${ONNXRUNTIME:-1.32.0} CPU=${CPU:-neoverse-n1} MODELS=${MODELS:-build/test-models}
ARM=$(realpath -m "${ARM:-build/arm64}") PYTHON=.venv/bin/python

wheels() {
    [ -d "$1" ] || $PYTHON -m pip install --quiet --only-binary :all: --python-version 3.11 \
        --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 \
        --platform manylinux2014_aarch64 --target "$@"
}
[ -d "$ARM/python" ] ||
    micromamba create -qy -p "$ARM/python" --platform linux-aarch64 -c conda-forge --no-pyc python=3.11
wheels "$ARM/packages" --constraint constraints.txt \
    hypothesis numpy onnx opencc psutil pydantic pytest regex sentencepiece sentencex typer xopen
# jieba has no wheel, but is all Python.
ln -sfn "$PWD"/.venv/lib/python*/site-packages/jieba "$ARM/packages/jieba"
wheels "$ARM/onnxruntime-$ONNXRUNTIME" --no-deps "onnxruntime==$ONNXRUNTIME"

# qemu looks for each absolute path under this folder first. ONNX Runtime reads /proc/cpuinfo,
# and crashes on the host's. It takes the instruction sets from qemu, and only names from here.
mkdir -p "$ARM/root/proc"
ln -sfn /usr/aarch64-linux-gnu/lib "$ARM/root/lib"
for core in $(seq 0 $(($(nproc --all) - 1))); do
    printf 'processor\t: %d\nCPU implementer\t: 0x41\nCPU architecture: 8\n' "$core"
    printf 'CPU variant\t: 0x3\nCPU part\t: 0xd0c\nCPU revision\t: 1\n\n'
done > "$ARM/root/proc/cpuinfo"

arm() {
    PYTHONPATH=.pkg:$ARM/packages:$ARM/onnxruntime-$ONNXRUNTIME \
        qemu-aarch64 -cpu "$CPU" -L "$ARM/root" "$ARM/python/bin/python3.11" "$@"
}

PERPLEXITIES='
import math, sys
from lmtool import LanguageModel
for path, text in zip(sys.argv[1::2], sys.argv[2::2]):
    lm, lines = LanguageModel(path, "cpu"), open(text, encoding="utf-8").read().splitlines()
    tokens = sum(len(lm.tokenize(line)) + 1 for line in lines)
    print(path, math.exp(-lm.score_batch(lines).sum() / tokens))'
for precision in int8 int4 fp32; do
    set -- "$@" "tests/formats/v1/$precision.onnx" tests/formats/v1/corpus.txt
done
$PYTHON -c "$PERPLEXITIES" "$@" > "$ARM/x86.txt"
arm -c "$PERPLEXITIES" "$@" > "$ARM/arm.txt"
paste "$ARM/x86.txt" "$ARM/arm.txt" | awk '
    { rise = 100 * ($4 / $2 - 1); printf "%s: perplexity %.3f on x86, %+.3f%% on ARM64\n", $1, $2, rise }
    !(rise > -0.5 && rise < 0.5) { failed = 1 }
    END { exit failed }'

# These files were exported on x86, with its scores. An emulated program cannot start another.
arm -m pytest -q --models="$MODELS" -m "not trains" -k "not bench and not compared_with_this_cpu" \
    tests/formats/test_stored_formats.py::test_a_stored_model_scores_as_it_did \
    tests/runtime/test_self_check.py tests/runtime/test_scoring.py \
    tests/export/test_parity.py::test_quantised_files_run_on_integer_kernels \
    tests/export/test_parity.py::test_a_sentence_a_batch_and_single_steps_make_the_same_states \
    tests/export/test_portable.py::test_every_precision_scores_as_in_python
