"""The benchmark command runs. Its figures are not judged here."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")
@pytest.mark.trains
def test_the_command_prints_a_table_and_its_targets():
    options = ["--parts", "speed", "--cases", "500-subwords", "--work", "step", "sherpa-online"]
    command = [sys.executable, "-m", "benchmarks", *options]
    printed = subprocess.check_output(command, cwd=Path(__file__).parent.parent, encoding="utf-8")
    assert "| 500-subwords | sherpa-online | " in printed
    assert "| `step`, 500 tokens | at least 1× | " in printed
