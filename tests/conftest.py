"""Tiny corpora, runs and models, each made once for the whole session."""

import os
import random
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import settings

from lmtool import LanguageModel
from lmtool.runtime.files.atomic import write_atomically
from lmtool.runtime.files.model_file import ModelFile

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
# Tiny networks only lose time to more threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def english_sentences(count, seed=0):
    choose = random.Random(seed).choice
    people = ["The jury", "The cat", "A dog", "My friend", "Anna", "The old judge", "I"]
    deeds = ["sat on the mat", "said nothing", "went to London", "saw the river", "read a book"]
    times = ["", "", " today", " yesterday", " in the morning", ", and then left", " at home"]
    stock = ["See you tomorrow.", "Hello, world.", "It's here.", "The jury said it was fair."]
    for number in range(count):
        rare = "".join(choose("bcdfgmpqz") + choose("aeiou") for _ in range(4))
        if number % 25 == 0:
            yield f"{choose(people)} met {rare}."
        elif number % 6 == 0:
            yield choose(stock)
        else:
            yield f"{choose(people)} {choose(deeds)}{choose(times)}."


def chinese_sentences(count, seed=0):
    choose = random.Random(seed).choice
    people = ["我", "我们", "他", "老师", "李先生", "朋友"]
    times = ["今天", "明天", "昨天", "现在", ""]
    deeds = ["去银行", "在西安行走", "喜欢中国", "打开WiFi", "先看书", "为旅游学习", "有绿茶"]
    for number in range(count):
        rare = chr(0x9A00 + number) if number % 40 == 0 else ""
        yield f"{choose(['', '', '你好，'])}{choose(people)}{rare}{choose(times)}{choose(deeds)}。"


TINY = {"embedding": 32, "hidden": 48, "bands": [16, 30], "band_divisors": [2], "dropout": 0}
QUICK = {"epochs": 4, "batch_size": 16, "window": 16, "learning_rate": 0.01, "weight_decay": 0}
KINDS = {
    "english": ("english", {}),
    "asr": ("english", {"punctuation": "drop", "numbers": "spell", "contractions": "keep"}),
    "subword": ("english", {"tokens": "subword", "vocabulary_size": 90}),
    "char": ("english", {"tokens": "char", "epochs": 3}),
    "char-aware": ("english", {"input": "characters", "filters": [8, 12, 12], "highways": 1}),
    "chinese": ("chinese", {"ngrams": 500, "ngram_embedding": 16}),
    "chinese-words": ("chinese", {"tokens": "word"}),
}
CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, ({0} << 20, {0} << 20))
resource.setrlimit(resource.RLIMIT_CPU, ({1}, {1}))
import lmtool.cli.__main__
"""


class Workshop:
    """Makes what tests ask for, by the names in `KINDS`. Several processes may share its folder."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def corpus(self, language="english"):
        sentences = english_sentences if language == "english" else chinese_sentences
        path = self.folder / f"{language}.txt"
        if not path.exists():
            write_atomically(path, "".join(f"{line}\n" for line in sentences(1500)).encode())
        return path

    def settings(self, **changes):
        return TINY | QUICK | changes

    def run(self, kind="english"):
        from filelock import FileLock

        from lmtool.train import train

        language, changes = KINDS[kind]
        path, chosen = self.folder / kind, self.settings(counts="yes", **changes)
        with FileLock(self.folder / f"{kind}.lock"):
            if not path.exists():
                train(self.corpus(language), run=path, settings=chosen, device="cpu")
        return path

    def file(self, kind="english", precision="int8", *, counts=True):
        """Without `counts`, the file is the network alone."""
        path = self.folder / f"{kind}.{precision}{'' if counts else '.network'}.onnx"
        if not path.exists() and not counts:
            from lmtool.export.container import repack

            write_atomically(path, repack(ModelFile.open(self.file(kind, precision)), []))
        elif not path.exists():
            from lmtool.export import export

            export(path, run=self.run(kind), precision=precision)
        return path

    def model(self, kind="english", precision="int8", *, counts=True):
        return LanguageModel(self.file(kind, precision, counts=counts), device="cpu")


def pytest_addoption(parser):
    parser.addoption("--models", type=Path, help="Keep the tests' models here, or reuse them.")


@pytest.fixture(scope="session")
def workshop(request, tmp_path_factory):
    kept = request.config.getoption("--models")
    return Workshop(kept.absolute() if kept else tmp_path_factory.mktemp("workshop"))


@pytest.fixture(scope="session")
def lm(workshop):
    """The English word model, in int8."""
    return workshop.model()


@pytest.fixture(scope="session", params=KINDS)
def any_lm(request, workshop):
    """A model of each kind in turn."""
    return workshop.model(request.param)


@pytest.fixture
def lmtool(tmp_path):
    """Run the real command in the test's own folder. `cap` is in megabytes and CPU seconds."""

    def run(*arguments, stdin="", ok=True, cap=None):
        start = ["-m", "lmtool.cli"]
        if cap and sys.platform == "linux":  # Other systems do not enforce a cap on memory.
            start = ["-c", CAPPED.format(*cap)]
        command = [sys.executable, *start, *map(str, arguments)]
        # As bytes, since on Windows a text pipe would double the \r of a line's ending.
        done = subprocess.run(command, input=stdin.encode(), capture_output=True, cwd=tmp_path)
        done.stdout, done.stderr = (
            data.decode().replace(os.linesep, "\n") for data in (done.stdout, done.stderr)
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert "Out of memory" not in done.stderr
        assert done.returncode in ((0,) if ok else (1, 2)), done.stderr
        return done

    return run


@pytest.fixture
def full_disk():
    """Within `full_disk(size)`, the system refuses to write any file past that size."""
    resource = pytest.importorskip("resource")

    @contextmanager
    def limited(size):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited
