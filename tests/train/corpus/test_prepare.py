import gzip
import json
import os
from collections import defaultdict
from functools import partial

import pytest

from lmtool.runtime.errors import InputError
from lmtool.runtime.text.sentences import read_sentences
from lmtool.runtime.text.tokenizer import Tokenizer
from lmtool.runtime.vocabulary.ids import END
from lmtool.train.corpus.prepare import prepare


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tokens": "char"},
        {"tokens": "subword", "punctuation": "drop", "numbers": "spell"},
        {"tokens": "word", "vocabulary_size": 30},
        {"pretokenized": True},
    ],
)
def test_a_prepared_folder_trains_as_the_raw_text_does(
    build, write, story, contents, tmp_path, options
):
    source = write("a.txt", story + "我们喜欢北京，你呢？\n" * 30 + "长" * 15_000)
    out = tmp_path / "out"
    report = build(source, run=prepare, out=out, **options)
    raw, prepared = build(source, **options), build(out)
    assert contents(prepared) == contents(raw)
    assert report == raw.report
    assert (out / "report.txt").read_text(encoding="utf-8").splitlines() == report.lines()

    tokenize = Tokenizer(prepared.text).tokenize
    sentences = read_sentences(out / "test.txt", prepared.reading, prepared.text)
    evaluated = [i for line in sentences for i in (*raw.vocabulary.encode(tokenize(line)), END)]
    assert evaluated == raw.test.tolist()


def test_the_parts_hold_spaced_tokens(build, write, tmp_path):
    source = write("a.txt", "<p>Tom &amp; Ann</p><script>x()</script>\nIt’s 3.50, isn't it?")
    build(source, run=prepare, out=tmp_path)
    assert (tmp_path / "train.txt").read_text() == "tom & ann\nit 's 3.50 , isn 't it ?\n"


def test_nothing_is_overwritten(build, write, story, tmp_path):
    mine = write("out/test.txt", "mine")
    with pytest.raises(InputError, match=r"already holds test\.txt"):
        build(write("a.txt", story), run=prepare, out=mine.parent)
    assert list(mine.parent.iterdir()) == [mine]
    assert mine.read_text() == "mine"


def test_settings_that_come_too_late_are_refused(build, write, story, tmp_path):
    source, out = write("a.txt", story), tmp_path / "out"
    build(source, run=prepare, out=out, punctuation="drop")
    with pytest.raises(InputError, match="other settings: case"):
        build(out, case="keep")
    with pytest.raises(InputError, match="Give it alone"):
        build(out, source)
    model = build(source)
    with pytest.raises(InputError, match="other settings than the model's"):
        build(out, text=model.text, vocabulary=model.vocabulary)


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [
        ("vocabulary", "spellings", "a"),
        ("vocabulary", "tokens", ["a", 1]),
        ("vocabulary", "cases", "="),
        ("text", "user_words", [1]),
        ("text", "pretokenized", "no"),
        ("reading", "text_field", []),
    ],
)
def test_a_damaged_record_is_named(build, write, story, tmp_path, part, key, value):
    build(write("a.txt", story), run=prepare, out=tmp_path / "out")
    record = json.loads((tmp_path / "out" / "prepared.json").read_bytes())
    record[part][key] = value
    write("out/prepared.json", json.dumps(record))
    with pytest.raises(InputError, match=r"prepared\.json is damaged"):
        build(tmp_path / "out")


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_only_its_owner_may_read_the_prepared_text(build, write, story, tmp_path):
    build(write("a.txt", story), run=prepare, out=tmp_path / "out")
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "out").iterdir()} == {0o600}


def test_progress_rises_through_each_stage(build, write, story):
    shares = defaultdict(list)
    run = partial(prepare, progress=lambda stage, share: shares[stage].append(share))
    build(write("a.txt.gz", gzip.compress(story.encode() * 40)), write("b.txt", story), run=run)
    assert len(shares["reading the text"]) > 3
    for stage in "reading the text", "counting tokens", "encoding the train part":
        assert shares[stage] == sorted(shares[stage])
        assert shares[stage][-1] == 1


def test_the_command_reports_each_file_and_takes_a_format(lmtool, write):
    write("a.txt", "".join(f"utt{number} call 5550123456 now\n" for number in range(10)))
    printed = lmtool("prepare", "a.txt", "--out", "auto").stdout
    assert "a.txt: read as Kaldi text; cleaning removed 66.7%." in printed
    assert "Private text: 10 " in printed
    write("settings.toml", 'private = "keep"')
    options = "--format", "text", "--config", "settings.toml"
    printed = lmtool("prepare", "a.txt", "--out", "given", *options).stdout
    assert "a.txt: read as plain text; cleaning removed 0.0%." in printed
