import gzip
import lzma
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from lmtool.runtime.errors import InputError, RunError
from lmtool.runtime.text.tokenizer import Tokenizer
from lmtool.runtime.text.writer import Writer
from lmtool.runtime.vocabulary.ids import END, FIRST_WORD, PAD, START, UNKNOWN
from lmtool.train.corpus import encoding, splitting
from lmtool.train.corpus.corpus import Corpus


def test_a_corpus_describes_itself_and_reopens(build, write, story, contents, tmp_path):
    source = write("a.txt", story)
    corpus = build(source, out=tmp_path / "out")
    report = corpus.report
    assert [part.sentences for part in (report.train, report.valid, report.test)] == [320, 40, 40]
    assert corpus.train.dtype == np.int32
    assert corpus.train[-1] == END
    assert corpus.counts.tolist() == np.bincount(corpus.train).tolist()
    assert (np.diff(corpus.counts[FIRST_WORD:]) <= 0).all()
    assert report.train.unknown == 320  # The numbers, each seen once.
    assert (report.overlap, report.han_share, corpus.changed_sources()) == (0, 0, [])

    source.write_text("other")
    reopened = Corpus.open(tmp_path / "out")
    assert contents(reopened) == contents(corpus)
    assert reopened.report == report
    assert reopened.changed_sources() == [str(source)]
    source.unlink()
    assert reopened.changed_sources() == [str(source)]
    with pytest.raises(RunError, match="missing or damaged"):
        Corpus.open(tmp_path)


def test_how_a_file_was_saved_makes_no_difference(build, write, story, contents):
    expected = contents(build(write("a.txt", story)))
    variants = {
        "bom.txt": "\ufeff" + story,
        "crlf.txt": story.replace("\n", "\r\n"),
        "blank.txt": story.replace("\n", "\n\n"),
        "unended.txt": story.rstrip(),
        "wrapped.txt": textwrap.fill(story, 70),
        "a.txt.gz": gzip.compress(story.encode()),
        "a.txt.xz": lzma.compress(story.encode()),
    }
    for name, content in variants.items():
        assert contents(build(write(name, content))) == expected, name
    for codec in ("gb18030", "utf-16"):
        path = write("other.txt", story.encode(codec))
        assert contents(build(path, encoding=codec)) == expected
        with pytest.raises(InputError, match=r"other\.txt.*line \d+.*--encoding"):
            build(path)


def test_held_out_blocks_are_seeded_spread_and_capped(build, write, monkeypatch):
    source = write("a.txt", "".join(f"part{number // 400} of it\n" for number in range(4000)))
    corpus = build(source)
    assert len(set(corpus.test.tolist())) == len(set(corpus.train.tolist()))
    monkeypatch.setattr(splitting, "HELD_OUT_TOKENS", 400)
    assert np.count_nonzero(build(source).valid != END) == pytest.approx(400, rel=0.1)


def test_the_seed_chooses_the_split(build, write, story, contents):
    source = write("a.txt", story)
    assert contents(build(source)) == contents(build(source)) != contents(build(source, seed=1))


def test_the_vocabulary_is_from_training_alone_and_overlap_is_reported(build, write, story):
    test = write("texts/held.txt", "zebra zebra zebra\n" + story.splitlines()[0])
    corpus = build(write("texts/a.txt", story).parent, test=test)
    assert "zebra" not in corpus.vocabulary
    assert corpus.test[:4].tolist() == [UNKNOWN, UNKNOWN, UNKNOWN, END]
    assert corpus.report.train.sentences == 360

    corpus = build(write("b.txt", story), test=test, valid=test)
    assert corpus.report.overlap == 1
    assert any("1 of 2 test sentences" in line for line in corpus.report.lines())


@pytest.mark.parametrize("pretokenized", [False, True])
def test_control_tokens_in_text_are_plain_text(build, write, pretokenized):
    corpus = build(write("a.txt", "a </s> b <pad> <s> c\n" * 50), pretokenized=pretokenized)
    assert corpus.counts[[PAD, START, END]].tolist() == [0, 0, 40]


def test_a_split_pretokenized_folder_keeps_its_closed_vocabulary(build, write):
    for part, text in {"train": " a <unk> N a mr. \n", "valid": "a\n", "test": "N b\n"}.items():
        folder = write(f"split/{part}.txt", text).parent
    corpus = build(folder, pretokenized=True)
    assert corpus.vocabulary.tokens[FIRST_WORD:] == ["a", "N", "mr."]
    assert corpus.test.tolist() == [corpus.vocabulary["N"], UNKNOWN, END]


def test_a_model_of_segmented_chinese_segments_unspaced_text(build, write):
    corpus = build(write("a.txt", "我们 喜欢 北京\n" * 20), pretokenized=True)
    assert Tokenizer(corpus.text).tokenize("我们喜欢北京") == ["我们", "喜欢", "北京"]
    assert corpus.report.han_share == 1


def test_a_folder_is_searched_and_its_files_listed(build, write, story, notes):
    for name in ("one.txt", "deep/two.md", "photo.png", ".git/three.txt"):
        path = write(f"texts/{name}", story)
    assert len(build(path.parent.parent).sources) == 2
    assert "one.txt" in notes[0]
    assert "skipping photo.png" in notes[1]


def test_no_sources_means_the_built_in_corpus(build, notes):
    assert len(build().train) > 30_000
    assert "built-in" in notes[0]


def test_empty_or_missing_text_is_refused(build, write, tmp_path):
    for text in ("", " \n\n", "<p></p> 👍"):
        with pytest.raises(InputError, match=r"no text in .*a\.txt"):
            build(write("a.txt", text))
    with pytest.raises(InputError, match="does not exist"):
        build(tmp_path / "absent.txt")
    with pytest.raises(InputError, match="holds no text files"):
        build(write("photos/a.png", "x").parent)
    with pytest.raises(InputError, match="not a text file"):
        build(write("a.pdf", "x"))


@pytest.mark.parametrize("tokens", ["auto", "char", "subword"])
def test_three_sentences_are_enough(build, write, notes, tokens):
    corpus = build(write("a.txt", "One came. Two left. Three stayed."), tokens=tokens)
    assert corpus.train.tolist() == corpus.test.tolist()
    assert corpus.report.train.unknown_rate < 0.25
    assert any("Too few sentences" in note for note in notes)


def test_usual_spellings(build, write, story):
    def spellings(text, tokens, **options):
        vocabulary = build(write("a.txt", text), **options).vocabulary
        return " ".join(vocabulary.spelling(vocabulary[token]) for token in tokens.split())

    assert spellings(story, "the my i london lee") == "the my I London Lee"
    assert spellings(story.upper(), "the my cat") == "THE MY CAT"
    assert spellings(story, "i london", shown_case="lower") == "i london"
    assert spellings("好，ＷｉＦｉ坏了。\n" * 20, ", wifi") == "， WiFi"


def test_a_size_cap_and_a_given_vocabulary(build, write, story):
    first = build(write("a.txt", story), vocabulary_size=10)
    assert len(first.vocabulary) == 10
    tuned = build(
        write("b.txt", "boats sink\n" * 20), vocabulary=first.vocabulary, vocabulary_size=10
    )
    assert tuned.train[:3].tolist() == [first.vocabulary["boats"], UNKNOWN, END]
    assert len(tuned.counts) == 10


@pytest.mark.parametrize(
    "listing",
    ["ZEBRA\r\nCAT\r\nBOATS\r\n", "<blk> 0\n<unk> 1\nZEBRA 2\nCAT 3\nBOATS 4\n 5\n#0 6\n"],
)
def test_a_token_list_is_put_in_frequency_order(build, write, story, listing):
    corpus = build(write("a.txt", story), token_list=write("tokens.txt", listing))
    assert corpus.vocabulary.tokens[FIRST_WORD:] == ["boats", "cat", "zebra"]


def test_a_user_dictionary_is_carried_in_the_settings(build, write, notes):
    source = write("a.txt", "李堃来了。\n" * 20)
    corpus = build(source, user_dictionary=write("words.txt", "李堃 10 nr\n卡拉OK\n"))
    assert "李堃" in corpus.vocabulary
    assert Tokenizer(corpus.text).tokenize("李堃来了")[0] == "李堃"
    assert "卡拉OK" in notes[0]
    with pytest.raises(InputError, match="Save it as UTF-8"):
        build(source, user_dictionary=write("words.txt", "李堃".encode("gb18030")))


def test_subwords_are_trained_or_given(build, write, story, contents):
    source = write("a.txt", story)
    corpus = build(source, tokens="subword", vocabulary_size=110)
    assert len(corpus.vocabulary) == 110
    line = "Then my cat didn't walk past the boats, twice."
    ids = corpus.vocabulary.encode(Tokenizer(corpus.text).tokenize(line))
    written = "".join(map(Writer(corpus.text, corpus.vocabulary).write, ids))
    assert written.lower() == line.lower()

    given = build(source, subword_model=write("bpe.model", corpus.text.subword_model))
    assert contents(given) == contents(corpus)
    with pytest.raises(InputError, match="Raise --vocabulary-size"):
        build(source, tokens="subword", vocabulary_size=8)
    with pytest.raises(InputError, match="not a SentencePiece model"):
        build(source, subword_model=source)


def test_counts_stay_bounded(monkeypatch):
    monkeypatch.setattr(encoding, "MOST_TYPES", 10)
    total = encoding.Counter()
    for number in range(100):
        encoding.add_counts(total, {"the": 2, f"once{number}": 1})
    assert len(total) <= 10
    assert total["the"] == 200


def test_workers_give_the_same_corpus_from_an_unguarded_script(build, write, story, contents):
    source = write("a.txt", story)
    script = """
import sys
from pathlib import Path
from lmtool.train.corpus import build, cleaning, encoding, workers
workers.LOCAL_BATCHES, cleaning.BATCH_SIZE, encoding._BATCH_BYTES = 1, 2000, 2000
print("started")
build.build_corpus(
    [Path("a.txt")], Path("out"), text=build.TextSettings(), reading=build.ReadingSettings(),
    settings=build.CorpusSettings(), seed=0, note=len,
)
assert "torch" not in sys.modules
"""
    command = [sys.executable, write("script.py", script)]
    assert subprocess.check_output(command, cwd=source.parent).split() == [b"started"]
    assert contents(Corpus.open(source.parent / "out")) == contents(build(source))


def test_a_vocabulary_with_nothing_to_learn_is_refused(build, write, story):
    with pytest.raises(InputError, match="training text has no token but <unk>"):
        build(write("a.txt", "<unk> <unk>"))
    with pytest.raises(InputError, match=r"tokens\.txt has no token"):
        build(write("a.txt", story), token_list=write("tokens.txt", "<blk> 0\n#0 1\n"))


@pytest.mark.parametrize("value", [-1, 10**6])
def test_an_id_outside_the_vocabulary_is_damage(build, write, story, tmp_path, value):
    build(write("a.txt", story), out=tmp_path / "out")
    with (tmp_path / "out" / "valid.ids").open("r+b") as file:
        file.write(np.int32(value).tobytes())
    with pytest.raises(RunError, match="ids or counts do not fit"):
        Corpus.open(tmp_path / "out")


def test_a_folder_is_read_in_one_order_and_without_the_logs_of_its_runs(build, write, story):
    for name in "runs/one/run.json", "runs/one/metrics.jsonl":
        write(f"texts/{name}", '{"step": 1}')
    files = [write(f"texts/{name}", story) for name in ("B.txt", "a.txt")]
    assert list(build(files[0].parent).sources) == list(map(str, files))
