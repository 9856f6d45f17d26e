import runpy
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[3] / "examples" / "shallow_fusion.py"


@pytest.mark.parametrize("kind", ["asr", "subword", "char"])
def test_the_example_recovers_what_was_said(workshop, kind, monkeypatch, capsys):
    lm, said = workshop.model(kind), "the cat sat on the mat"
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, str(lm.path), said])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    without, fused = (line.split(":")[1].split() for line in capsys.readouterr().out.splitlines())
    assert fused == lm.tokenize(said) != without
