"""The manual's links lead somewhere, its quick examples run, and it lists every setting."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lmtool.train.settings import ALL_KEYS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    text = (ROOT / page).read_text("utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.fixture
def folder(workshop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(workshop.file(), "model.onnx")
    shutil.copy(workshop.file("chinese"), "chinese.onnx")
    shutil.copy(workshop.corpus(), "corpus.txt")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_every_setting_is_in_the_manual():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert [
        k for k in ALL_KEYS if f"`{k}`" not in text and f"--{k.replace('_', '-')}" not in text
    ] == []


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_python_examples_run(folder, page):
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert names["lm"].finish(names["state"]) < 0


@pytest.mark.skipif(not shutil.which("sh"), reason="needs a shell")
def test_commands_that_only_need_a_model_run(folder):
    quick = re.compile(r"lmtool (score|generate|predict|info|convert) (model|chinese)\.onnx")
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = list(filter(quick.search, lines))
    assert len(commands) >= 4
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for command in commands:
        options = {"env": os.environ | {"PATH": path}, "capture_output": True, "input": b""}
        done = subprocess.run(["sh", "-c", command], **options)
        assert done.returncode == 0, (command, done.stderr)
        assert done.stdout.strip(), command
