"""The manual's links lead somewhere, its examples run, and it lists every setting."""

import json
import re
import shlex
import shutil
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command
from typer.testing import CliRunner

from lmtool import LanguageModel
from lmtool.cli.main import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These install, need a GPU or take minutes. The checks themselves run most of them.
OTHER_PROGRAMS = {"bash", "cd", "git", "make", "pip", "pytest", "python", "torchrun"}
# A Python block that mentions one of these needs that package.
NEEDS = {"lmtool.train": "torch", "pyctcdecode": "pyctcdecode", "flashlight": "flashlight"}


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [block for own, block in found if own == language]


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return list(filter(None, (shlex.split(line, comments=True) for line in lines)))


def pages(wanted):
    return pytest.mark.parametrize("page", list(filter(wanted, PAGES)), ids=lambda page: page.name)


@pytest.fixture
def folder(workshop, tmp_path, monkeypatch):
    """The files that the examples name."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(workshop.file(), "model.onnx")
    shutil.copy(workshop.file("chinese"), "chinese.onnx")
    hypotheses = [{"text": "the cat sad", "score": -1}, {"text": "the cat sat", "score": -1.2}]
    lists = json.dumps({"ref": "the cat sat", "hyps": hypotheses}) + "\n"
    text = workshop.corpus().read_text("utf-8")[:4000]
    texts = "book corpus lines mail poems books/a news/a ptb/train ptb/valid ptb/test"
    files = {f"{name}.txt": text for name in texts.split()}
    for name, content in (files | dict.fromkeys(["dev.jsonl", "test.jsonl"], lists * 5)).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content, "utf-8")


@pytest.fixture
def training(folder, workshop, monkeypatch):
    """Earlier runs, a recogniser's tokens, and trainings that are cut to one tiny epoch."""
    import lmtool.train

    def briefly(*corpus, settings, **options):
        tiny = {} if options["resume"] else settings | workshop.settings(epochs=1)
        return train(*corpus, settings=tiny, **options)

    train = lmtool.train.train
    monkeypatch.setattr(lmtool.train, "train", briefly)
    shutil.copytree(workshop.run("chinese"), "runs/zh")
    shutil.copytree(workshop.run(), "runs/books")
    tokenizer = workshop.model("subword").tokenizer
    Path("bpe.model").write_bytes(tokenizer.settings.subword_model)
    symbols = enumerate(["<blk>", *tokenizer.subwords.pieces])
    Path("tokens.txt").write_text("".join(f"{symbol} {n}\n" for n, symbol in symbols), "utf-8")


@pages(Path.exists)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.trains
def test_every_setting_is_in_the_manual():
    from lmtool.train.settings import ALL_KEYS

    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert [
        k for k in ALL_KEYS if f"`{k}`" not in text and f"--{k.replace('_', '-')}" not in text
    ] == []


@pages(lambda page: blocks(page, "python"))
def test_python_examples_run(folder, page):
    labels = [*"abcehmst ", ""]
    logits = np.log(np.eye(len(labels))[[labels.index(letter) for letter in "the cat"]] + 1e-4)
    # What the examples leave to the reader.
    names = {"LanguageModel": LanguageModel, "hypotheses": ["the cat", "a dog"]}
    names |= {"labels": labels, "logits": logits, "tokens": labels, "words": ["the", "cat"]}
    for block in blocks(page, "python"):
        code = compile(block.replace('device="cuda"', 'device="auto"'), page.name, "exec")
        installed = all(find_spec(package) for word, package in NEEDS.items() if word in block)
        if installed and "OnlineRecognizer" not in block:  # That needs a recogniser's model.
            exec(code, names)
    assert names["lm"].finish(names.get("state") or names["lm"].start()) < 0


@pytest.mark.trains
@pages(lambda page: page.name != "benchmarks.md" and any("lmtool" in c for c in commands(page)))
def test_commands_run(training, page):
    for words in commands(page):
        if words[0] in OTHER_PROGRAMS:
            continue
        stdin = ""
        if words[0] == "echo":
            _, stdin, _, *words = words
        if "<" in words:
            stdin, words = Path(words[-1]).read_text("utf-8"), words[:-2]
        assert words[0] == "lmtool"
        done = CliRunner().invoke(app, words[1:], input=stdin, catch_exceptions=False)
        assert done.exit_code == 0, (words, done.output)
        assert done.stdout.strip(), words


@pages(commands)
def test_slow_commands_name_real_options_and_scripts(page):
    assert not [block for block in blocks(page, "") if block.startswith("lmtool ")]
    for program, *words in commands(page):
        if program == "lmtool":
            name, *arguments = takewhile("<".__ne__, words)
            assert get_command(app).commands[name].make_context(name, arguments).params
        elif program == "python" and "benchmarks" in "".join(words[:2]):
            path = ROOT / (words[1].replace(".", "/") if words[0] == "-m" else words[0])
            path = path / "__main__.py" if path.is_dir() else path.with_suffix(".py")
            source = path.read_text("utf-8")
            assert [word for word in words if word[:2] == "--" and word not in source] == []
