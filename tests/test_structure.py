import ast
import builtins
import re
from pathlib import Path

import pytest

import lmtool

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


def test_the_runtime_has_no_lock_that_a_fork_could_copy_while_held():
    assert offenders("runtime", {"functools.cached_property"}) == set()


def test_only_the_scorer_touches_an_engine_or_a_states_fields():
    hidden = {"_before", "_after", "_token"}
    found = {
        path.name
        for path in (ROOT / "runtime").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute)
        and (
            (node.attr in hidden and ast.unparse(node.value) != "self")
            or ast.unparse(node).endswith("scorer.engine")
        )
    }
    assert found == {"scorer.py"}


def test_every_error_that_the_manual_names_can_be_imported():
    text = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    names = {name for name in re.findall(r"\b[A-Z]\w+Error\b", text) if not hasattr(builtins, name)}
    assert "DeviceError" in names
    assert all(issubclass(getattr(lmtool, name), lmtool.LmtoolError) for name in names)
