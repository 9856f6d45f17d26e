import json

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
