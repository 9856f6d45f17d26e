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


@pytest.mark.trains
def test_the_adaptive_peer_skips_bands_and_still_gives_the_whole_distributions_answers(
    tmp_path, monkeypatch
):
    import numpy as np
    import torch

    monkeypatch.syspath_prepend(Path(__file__).parent.parent)
    from benchmarks import adaptive

    torch.manual_seed(0)
    counts = np.random.default_rng(0).integers(1, 1000, 60)
    model = adaptive.AdaptiveStock([(10, 16), (20, 8), (30, 4)], counts, embedding=8, hidden=16)
    tokens, targets = np.random.default_rng(0).integers(0, 60, (2, 9, 3))
    with torch.no_grad():
        head, features, *_ = model(torch.from_numpy(tokens), *model.zero_state(3))
        tails = [tail(features) + head[:, [10 + n]] for n, tail in enumerate(model.tails)]
    whole = torch.cat([head[:, :10], *tails], 1).numpy()
    assert np.exp(whole).sum(1) == pytest.approx(1, abs=1e-5)
    for name, way in adaptive.adaptive_ways(model, tmp_path).items():
        found = adaptive.target_log_probs(way, tokens, targets)
        tolerance = 0.05 if "int8" in name else 1e-4
        assert found == pytest.approx(whole[range(27), targets.ravel()], abs=tolerance)
        if "fp32" in name:
            head, features, *_ = way.core(tokens[:1, :1], *way.zero_state(1))
            assert adaptive.top(way, head, features)[1].tolist() == [*np.argsort(-whole[0])[:5]]
