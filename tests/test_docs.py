"""The manual's links lead somewhere, its examples run, and it lists every setting.

No block is passed over in silence. It runs, or it is checked as far as it can be without running,
or pytest reports it as skipped for want of a package.
"""

import inspect
import json
import re
import shlex
import shutil
import tomllib
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from typer.main import get_command
from typer.testing import CliRunner

from lmtool import LanguageModel
from lmtool.cli.main import EXTRAS, app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
# Output, formulas and other hosts' code, which have tests of their own.
SHOWN_LANGUAGES = {"text", "cpp", "js", "lua", "yaml"}
# These fetch or unpack data, build other hosts, or set up the shell.
OTHER_PROGRAMS = {"cd", "cp", "curl", "export", "g++", "git", "ibus", "micromamba", "mkdir"}
OTHER_PROGRAMS |= {"node", "npm", "npx", "pytest", "gunzip", "head", "shuf", "sudo", "tar", "unzip"}
# These need a terminal or a desktop, so only their options are checked.
INTERACTIVE = {"type", "ibus"}
# `make test` has all of these but pyctcdecode, which `make test-light` has.
OPTIONAL_PACKAGES = {
    "flashlight",
    "torchaudio",
    "pyctcdecode",
    "sherpa_onnx",
    *EXTRAS["train"],
    "onnx",
}
LABELS = [*"abcehmst ", ""]
LOGITS = np.log(np.eye(len(LABELS))[[LABELS.index(letter) for letter in "the cat"]] + 1e-4)


def fences(page):
    return [t for t in MarkdownIt().parse(page.read_text("utf-8")) if t.type == "fence"]


def blocks(page, language):
    return [fence.content for fence in fences(page) if fence.info == language]


def commands(page):
    """Return each command's words, without its pipe and redirections, and where its input is."""
    found = []
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        words, source = [], None
        rest = iter([*shlex.split(line, comments=True), "&&"])
        for word in rest:
            if word == "|" and words[0] == "echo":
                words, source = [], " ".join(words[1:]) + "\n"
            elif word == "<":
                source = Path(next(rest))
            elif word == ">":
                next(rest)
            elif word in ("&&", "|"):
                found += [(words, source)] * bool(words)
                words, source = [], None
            elif words or not re.match(r"[A-Z_]+=", word):
                words.append(word)
    return found


def pages(wanted):
    return pytest.mark.parametrize("page", list(filter(wanted, PAGES)), ids=lambda page: page.name)


@pytest.fixture
def folder(workshop, tmp_path, monkeypatch):
    """The files that the examples name."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(workshop.file(), "model.onnx")
    shutil.copy(workshop.file("chinese"), "chinese.onnx")
    np.savez("logits.npz", first=LOGITS)
    hypotheses = [{"text": "the cat sad", "score": -1}, {"text": "the cat sat", "score": -1.2}]
    lists = json.dumps({"ref": "the cat sat", "hyps": hypotheses}) + "\n"
    text = workshop.corpus().read_text("utf-8")[:4000]
    texts = "book corpus librispeech lines mail poems books/a news/a ptb/train ptb/valid ptb/test"
    files = {f"{name}.txt": text for name in texts.split()}
    files["subtitles.txt"] = workshop.corpus("chinese").read_text("utf-8")[:4000]
    files |= dict.fromkeys(["dev.jsonl", "test.jsonl", "tuning.jsonl"], lists * 5)
    files |= dict.fromkeys(["words.txt", "hotwords.txt"], "Zygmunt\nSiobhan\n")
    files |= {"labels.json": json.dumps(LABELS), "references.txt": "first the cat\n"}
    files |= dict.fromkeys(["lat.1.txt", "lat.2.txt"], "first\n0 1 the\n1 2 cat\n1 2 mat\n2\n")
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content, "utf-8")


@pytest.fixture
def training(folder, workshop, monkeypatch):
    """Earlier runs, a recogniser's tokens, and trainings that are cut to one tiny epoch."""
    import pyarrow.parquet

    import lmtool.train

    def briefly(*corpus, settings, **options):
        tiny = {} if options["resume"] else settings | workshop.settings(epochs=1)
        return train(*corpus, settings=tiny, **options)

    shutil.copytree(workshop.run("chinese"), "runs/zh")
    shutil.copytree(workshop.run(), "runs/books")
    articles = pyarrow.table({"title": ["銀行"], "text": ["我們明天去銀行。老師喜歡中國。"]})
    pyarrow.parquet.write_table(articles, "wikipedia.parquet")
    tokenizer = workshop.model("subword").tokenizer
    Path("bpe.model").write_bytes(tokenizer.settings.subword_model)
    symbols = enumerate(["<blk>", *tokenizer.subwords.pieces])
    Path("tokens.txt").write_text("".join(f"{symbol} {n}\n" for n, symbol in symbols), "utf-8")
    train = lmtool.train.train
    monkeypatch.setattr(lmtool.train, "train", briefly)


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


@pages(fences)
def test_every_block_names_a_language_that_is_checked(page):
    for fence in fences(page):
        if fence.info == "json":
            rest = fence.content.strip()
            while rest:  # One value, or JSON Lines.
                rest = rest[json.JSONDecoder().raw_decode(rest)[1] :].strip()
        elif fence.info == "toml":
            tomllib.loads(fence.content)
        elif fence.info not in ("python", "sh"):
            assert fence.info in SHOWN_LANGUAGES, fence.content
            assert not re.search(r"^(lmtool \w|from lmtool)", fence.content, re.MULTILINE)


@pytest.fixture
def recogniser(monkeypatch):
    """sherpa-onnx needs an acoustic model, so its calls are only held against their signatures."""
    if not find_spec("sherpa_onnx"):
        return {}
    import sherpa_onnx

    for kind in sherpa_onnx.OnlineRecognizer, sherpa_onnx.OfflineRecognizer:
        check = inspect.signature(kind.from_transducer).bind_partial
        monkeypatch.setattr(kind, "from_transducer", staticmethod(check))
    return {"sherpa_onnx": sherpa_onnx}


@pages(lambda page: blocks(page, "python"))
def test_python_examples_run(folder, recogniser, page, subtests):
    # What the examples leave to the reader.
    names = {"LanguageModel": LanguageModel, "lm": LanguageModel("model.onnx"), **recogniser}
    names |= {"hypotheses": ["the cat", "a dog"], "words": ["the", "cat"]}
    names |= {"labels": LABELS, "logits": LOGITS, "tokens": LABELS}
    for block in blocks(page, "python"):
        with subtests.test(block.splitlines()[0]):
            try:
                exec(compile(block.replace('"cuda"', '"auto"'), page.name, "exec"), names)
            except (ModuleNotFoundError, NameError) as error:
                package = error.name.partition(".")[0]
                if package not in OPTIONAL_PACKAGES or find_spec(package):
                    raise
                pytest.skip(f"needs {package}")


@pytest.mark.trains
@pages(lambda page: any(words[0] == "lmtool" for words, _ in commands(page)))
def test_commands_run(training, page):
    for (program, *words), source in commands(page):
        if program == "lmtool" and words[0] not in INTERACTIVE:
            stdin = source.read_text("utf-8") if isinstance(source, Path) else source
            words = [word for word in words if word != "OPTIONS"]
            done = CliRunner().invoke(app, words, input=stdin, catch_exceptions=False)
            assert done.exit_code == 0, (words, done.output)
            assert done.stdout.strip(), words


@pages(commands)
def test_commands_name_real_options_scripts_targets_and_extras(page):
    for (program, *words), _ in commands(page):
        if program in ("lmtool", "torchrun"):
            name, *arguments = words[words.index("--") + 1 :] if program == "torchrun" else words
            assert get_command(app).commands[name].make_context(name, arguments).params
        elif program in ("python", "bash") and words[:2] != ["-m", "http.server"]:
            path = ROOT / (words[1].replace(".", "/") if words[0] == "-m" else words[0])
            if words[0] == "-m":
                path = path / "__main__.py" if path.is_dir() else path.with_suffix(".py")
            source = path.read_text("utf-8")
            assert [word for word in words if word[:2] == "--" and word not in source] == []
        elif program == "make":
            assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text("utf-8")
        elif program == "pip":
            for extras in re.findall(r"(?:\.|lmtool)\[(.*?)\]", " ".join(words)):
                assert set(extras.split(",")) <= PROJECT["optional-dependencies"].keys()
        elif not program.startswith("./"):
            assert program in OTHER_PROGRAMS | {"python"}


def test_the_message_for_a_missing_module_names_the_extra_that_brings_it():
    for extra, requirements in PROJECT["optional-dependencies"].items():
        names = {re.match(r"[\w-]+", line)[0].replace("-", "_") for line in requirements}
        if extra not in ("cpu", "gpu", "dev"):
            assert set(EXTRAS[extra]) == names - {"lmtool"}
