import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FORBIDDEN = {
    "runtime": {"torch", "pydantic", "pypinyin", "lmtool.train", "lmtool.export", "lmtool.cli"},
    "train": {"lmtool.export", "lmtool.cli", "onnxruntime", "lmtool.runtime.engines"},
    "export": {"lmtool.cli"},
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = ["lmtool", *path.relative_to(ROOT).parts][: -node.level] if node.level else []
            module = [*package, *filter(None, [node.module])]
            yield from (".".join([*module, alias.name]) for alias in node.names)


def offenders(folder, names):
    return {
        path.relative_to(ROOT).as_posix()
        for path in (ROOT / folder).rglob("*.py")
        for found in imports(path)
        if any(f"{found}.".startswith(f"{name}.") for name in names)
    }


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_each_folder_imports_only_what_it_may(folder):
    assert offenders(folder, FORBIDDEN[folder]) == set()


def test_only_the_engines_touch_onnx_runtime():
    users = offenders("runtime", {"onnx", "onnxruntime", "lmtool.runtime.engines.onnx_runtime"})
    assert users
    assert all(path.startswith(("runtime/engines/", "runtime/graph/")) for path in users)
