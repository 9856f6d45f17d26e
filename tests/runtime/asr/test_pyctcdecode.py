"""The adapter, in the real pyctcdecode. That pins numpy<2, so it runs in a Python of its own."""

import json
import os
import subprocess
from pathlib import Path

import pytest

PYTHON = os.environ.get("PYCTCDECODE_PYTHON")
SCRIPT = Path(__file__).parents[2] / "adapters_apart" / "decode_with_pyctcdecode.py"

pytestmark = pytest.mark.skipif(
    not PYTHON, reason="Set PYCTCDECODE_PYTHON to a Python that has pyctcdecode and lmtool."
)


def test_the_model_corrects_a_letter_and_its_scores_are_weighted(speech):
    task = [str(speech.lm.path), speech.labels, speech.emissions.tolist()]
    done = subprocess.run([PYTHON, SCRIPT], input=json.dumps(task), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    words = len(speech.said.split() if speech.said.isascii() else speech.said)
    assert found == {
        "without": speech.heard,
        "with": speech.said,
        "lm_score": pytest.approx(0.5 * speech.lm.score(speech.said) + 1.5 * words, abs=1e-3),
        "pruning_history": speech.said,
        "in_a_pool": [speech.said] * 2,
        "weights_of_zero": speech.heard,
        "as_kenlm": speech.said,
    }
