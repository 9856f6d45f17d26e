"""Each limit of docs/limits.md, at its value and just beyond, under a cap on memory and time."""

import gzip
import hashlib
import json
import random
import subprocess
import sys
from dataclasses import asdict

import pytest

from lmtool.runtime.asr import Hypothesis, Rescorer, Utterance, Weights
from lmtool.runtime.asr.rescoring import rescorer
from lmtool.runtime.errors import InputError
from lmtool.runtime.files import model_file
from lmtool.runtime.ime import UserMemory
from lmtool.runtime.ime.user_file import Entry

# Megabytes and seconds of CPU. An idle command takes about 100 MB, or 300 with PyTorch.
CAP = 600, 30
LINE = 16_777_216


@pytest.fixture
def check(lmtool, tmp_path):
    """Run a command on `make(size)`, saved as `input`, at a limit and then beyond it."""

    def check(limit, make, *arguments, message, piped=False):
        found = []
        for size in limit, limit + 1:
            text = make(size)
            (tmp_path / "input").write_bytes(text.encode())
            found.append(lmtool(*arguments, stdin=text * piped, ok=size == limit, cap=CAP))
        assert message in found[1].stderr
        assert len(found[1].stderr) < 400
        return found[0].stdout

    return check


@pytest.mark.parametrize("piped", [False, True])
def test_a_line(check, lm, piped):
    arguments = "score", lm.path, "-" if piped else "input", "--json"
    message = "line 1, is longer than 16,777,216"
    printed = check(
        LINE, lambda n: "the cat".ljust(n) + "\n", *arguments, message=message, piped=piped
    )
    assert json.loads(printed)["score"] == pytest.approx(lm.score("the cat"), abs=1e-3)


def test_an_archive_of_one_endless_line_is_not_unpacked(lmtool, lm, tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b"a" * (1 << 20)) * 4096)
    for command in ["score"], ["eval"], ["rescore", "--lm-weight", 1]:
        done = lmtool(*command, lm.path, "a.jsonl.gz", ok=False, cap=CAP)
        assert "line 1, is longer than" in done.stderr


def test_a_corpus_of_one_100_mb_line_trains(lmtool, tmp_path):
    choose = random.Random(0).choice
    words = ["internationally", "recognised", "meteorologists", "underestimated", "thunderstorms"]
    block = "".join(f"{choose(words)} " for _ in range(100_000))[:1_000_000].encode()
    (tmp_path / "line.txt").write_bytes(block * 100)
    options = "--minutes", 0.01, "--set", "hidden=16", "--set", "embedding=16", "--device", "cpu"
    done = lmtool("train", "line.txt", "--run", "run", "--json", *options, cap=(700, 120))
    report = json.loads((tmp_path / "run/corpus/corpus.json").read_bytes())["report"]
    parts = [report[part] for part in ("train", "valid", "test")]
    assert sum(p["tokens"] - p["sentences"] for p in parts) == pytest.approx(
        100 * len(block.split()), abs=100
    )
    assert json.loads(done.stdout)["test_perplexity"] < report["vocabulary_size"]


A_MILLION_STEPS = """
import sys, psutil, lmtool
lm = lmtool.LanguageModel(sys.argv[1])
state = lm.start()
for steps in 10_000, 1_000_000:
    for number in range(steps):
        _, state = lm.step(state, 4 + number % 30)
    print(psutil.Process().memory_info().rss)
"""


def test_a_million_steps_leave_memory_as_it_was(lm):
    # In a process of its own: the size of one that has run other tests drifts by megabytes.
    printed = subprocess.check_output([sys.executable, "-c", A_MILLION_STEPS, lm.path])
    before, after = map(int, printed.split())
    assert after - before < 4_000_000


def json_list(*texts):
    return json.dumps({"hyps": [{"text": text, "score": 0} for text in texts]})


def test_a_transcript(check, lm):
    printed = check(
        100_000,
        lambda n: json_list(("the cat sat " * n)[:n]),
        *("rescore", lm.path, "input", "--lm-weight", 1),
        message="over 100,000 characters",
    )
    assert len(printed) == len("1 \n") + 100_000


def test_the_hypotheses_of_a_list(check, lm):
    printed = check(
        100_000,
        lambda n: json_list(*["a cat"] * (n - 1), "the cat"),
        *("rescore", lm.path, "input", "--lm-weight", 1),
        message="line 1: a list may have 100,000 hypotheses",
    )
    assert printed == "1 the cat\n"


def test_the_characters_of_a_list(check, lm):
    def rows(size):
        return "".join("a".ljust((size + row) // 256) + "\t0\n" for row in range(256))

    options = "--lm-weight", 1, "--beam-size", 256
    printed = check(LINE, rows, "rescore", lm.path, "input", *options, message="line 256: a list")
    assert printed.split() == ["1", "a"]


def test_the_hypotheses_to_tune_on(lm, monkeypatch):
    monkeypatch.setattr(rescorer, "MOST_HYPOTHESES", 10)  # Five million would take minutes.
    lists = [Utterance("u", [Hypothesis("cat the", 1), Hypothesis("the cat", 0)], "the cat")]
    assert Rescorer(lm, Weights(0)).tune(lists * 5, ["lm_weight"]).lm_weight > 0
    with pytest.raises(InputError, match="over 10 hypotheses"):
        Rescorer(lm, Weights(0)).tune(lists * 6)


@pytest.mark.parametrize(
    ("limit", "unit", "message"), [(100, "a ", "1 to 100 words"), (1000, "a", "line 1: over 1,000")]
)
def test_a_hotword(check, lm, tmp_path, limit, unit, message):
    (tmp_path / "nbest").write_text(json_list("the cat", unit * limit))
    options = "--lm-weight", 0, "--hotwords", "input"
    printed = check(limit, unit.__mul__, "rescore", lm.path, "nbest", *options, message=message)
    assert printed == f"1 {unit * limit}\n"


@pytest.mark.parametrize("keys", ["women", "z"])
def test_pinyin(check, workshop, keys):
    printed = check(
        2000,
        lambda n: (keys * n)[:n],
        *("convert", workshop.file("chinese")),
        message="At most 2,000 keys",
        piped=True,
    )
    assert len(printed.strip()) == {"women": 800, "z": 2000}[keys]


def user_file(*entries):
    rows = [*entries, ["李堃", "li kun", "", 1, False]]
    return json.dumps({"format": "lmtool user words", "version": 1, "entries": rows})


@pytest.mark.parametrize(
    ("limit", "make", "message"),
    [
        (64, lambda n: user_file(["a" * n, "", "", 1, False]), "damaged entry, number 1"),
        (32 << 20, lambda n: user_file().ljust(n), "over 32 MB"),
        (
            200_000,
            lambda n: user_file(*([f"w{i}", "", "", 1, i < 9000] for i in range(n - 1))),
            "over 200,000 entries",
        ),
    ],
    ids=["word", "bytes", "entries"],
)
def test_the_users_file(check, workshop, limit, make, message):
    arguments = "convert", workshop.file("chinese"), "likun", "--user-file", "input"
    assert check(limit, make, *arguments, message=message) == "李堃\n"


def test_a_users_file_that_could_not_be_read_again_is_not_written(tmp_path):
    entries = [Entry(f"{n:𠮷>64}", " ".join(["zhuang"] * 64)) for n in range(47_500)]
    memory = UserMemory(tmp_path / "user.json", limit=200_000)
    memory.add(entries[:46_000])
    with pytest.raises(OSError, match="Over 32 MB"):
        memory.add(entries[46_000:])
    assert len(UserMemory(tmp_path / "user.json", limit=200_000)) == 46_000


@pytest.mark.parametrize(
    ("limit", "make", "option", "message"),
    [
        (1000, lambda n: "cat\n" + "a" * n, "--token-list", "line 2, has an entry of over 1,000"),
        (1 << 20, "vocabulary_size = 6".ljust, "--config", "over 1 MB"),
        (1 << 24, "vocabulary_size = {}".format, "--config", "at most 16,777,216"),
    ],
    ids=["entry", "settings", "vocabulary"],
)
def test_the_files_that_training_takes(lmtool, tmp_path, limit, make, option, message):
    (tmp_path / "a.txt").write_text("the cat")
    for size in limit, limit + 1:
        (tmp_path / "input").write_bytes(make(size).encode())
        done = lmtool("prepare", "a.txt", option, "input", "--out", size, ok=size == limit, cap=CAP)
        assert "Vocabulary: 6 tokens" in done.stdout if size == limit else message in done.stderr


def test_a_section_of_a_model_file(lmtool, lm, tmp_path):
    file, limit = lm.file, 256 << 20
    body = file.data[: -model_file.TRAILER_LENGTH]
    offset = len(body)
    body += file.section("vocabulary").ljust(limit + 1)
    (tmp_path / "model.onnx").write_bytes(body)
    of_body = hashlib.sha256(body)
    for size in limit, limit + 1:
        header = asdict(file.header)
        header["sections"]["vocabulary"] = [offset, size]
        tail = json.dumps(header).encode()
        tail += model_file.TRAILER_FIELDS % (file.format_version, len(body), len(tail))
        digest = of_body.copy()
        digest.update(tail)
        with (tmp_path / "model.onnx").open("r+b") as out:
            out.seek(len(body))
            out.write(tail + digest.hexdigest().encode())
        done = lmtool("predict", "model.onnx", "see you", ok=size == limit, cap=(1000, 30))
        assert "tomorrow" in done.stdout if size == limit else "over 256 MB" in done.stderr
    (tmp_path / "model.onnx").unlink()


def test_a_model_file_over_2_gb_is_not_read(lmtool, tmp_path):
    with (tmp_path / "model.onnx").open("wb") as file:
        file.truncate(1 << 31)
    assert "over 2 GB" in lmtool("info", "model.onnx", ok=False, cap=CAP).stderr
    (tmp_path / "model.onnx").unlink()
