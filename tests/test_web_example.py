import json
import shutil
import subprocess
from pathlib import Path

import pytest

from lmtool.export import export

FOLDER = Path(__file__).parent.parent / "examples" / "web"
pytestmark = pytest.mark.skipif(
    not (shutil.which("node") and (FOLDER / "node_modules").is_dir()),
    reason="needs Node.js, and `npm install` in examples/web",
)


def predict(*arguments):
    command = ["node", FOLDER / "predict.js", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


@pytest.mark.parametrize(
    ("kind", "precision", "tokens", "best"),
    [("english", "int8", ["see", "you"], "tomorrow"), ("chinese", "fp32", ["去", "银"], "行")],
)
def test_the_same_file_runs_without_python(workshop, tmp_path, kind, precision, tokens, best):
    path = export(
        tmp_path / "m.onnx", run=workshop.run(kind), precision=precision, assets=tmp_path
    ).path
    done = predict(path, tmp_path, *tokens)
    assert done.stdout.split("\t")[0] == best, done.stderr

    start = json.loads((tmp_path / "start_state.json").read_text())
    (tmp_path / "start_state.json").write_text(json.dumps([5.0] * len(start)))
    assert "Scores differ" in predict(path, tmp_path).stderr
