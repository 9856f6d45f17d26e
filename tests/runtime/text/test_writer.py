import numpy as np
import pytest

from lmtool.runtime.text.settings import TextSettings
from lmtool.runtime.text.tokenizer import Tokenizer
from lmtool.runtime.text.writer import Script, Writer
from lmtool.runtime.vocabulary.ids import END, Vocabulary

NAMES = {"i": "I", "london": "London"}


def rewrite(text, spellings=NAMES, before="", capitalized=True, **options):
    settings = TextSettings(**options)
    tokens = Tokenizer(settings).tokenize(text)
    vocabulary = Vocabulary(sorted(set(tokens) - {"<unk>"}), spellings, capitalized=capitalized)
    writer = Writer(settings, vocabulary, before)
    return "".join(map(writer.write, [*vocabulary.encode(tokens), END]))


@pytest.mark.parametrize(
    "text",
    [
        "It's 3.50, isn't it? I paid $5 (in London).",
        '"A well-known <unk>," she said, "is \'odd\'."',
        "The boys' dog--a pug--barked.",
    ],
)
def test_english_is_written_back(text):
    assert rewrite(text) == text


@pytest.mark.parametrize("tokens", ["auto", "word", "char"])
def test_chinese_is_written_back(tokens):
    text = "他说：“打开wifi，好吗？”"
    spellings = {":": "：", ",": "，", "?": "？", '"': "”"}
    assert rewrite(text, spellings, capitalized=False, tokens=tokens) == text


def test_characters_are_written_back():
    text = "She said, “it's 2 - 1.” Good."
    assert rewrite(text, {'"': "“"}, tokens="char").lower() == text.lower()


@pytest.mark.parametrize(
    ("before", "text", "expected"),
    [
        ("the", "cat", " cat"),
        ("the ", "cat", "cat"),
        ("it", "'s", "'s"),
        ("Done.", "then", " Then"),
        ("done\n", "then", "Then"),
        ('He said "', 'go"', 'go"'),
        ('He said "go', '" now', '" now'),
        ("你好", "吗", "吗"),
    ],
)
def test_it_carries_on_from_the_text_before(before, text, expected):
    assert rewrite(text, before=before) == expected


def test_case_follows_the_corpus_or_the_setting():
    assert rewrite("so i left", {}, capitalized=False) == "so i left"
    assert rewrite("So I left", shown_case="lower") == "so i left"
    assert rewrite("So I left", shown_case="upper") == "SO I LEFT"


@pytest.mark.parametrize("count", [1, 50, 200])
def test_streams_side_by_side_are_written_as_each_is_alone(count):
    tokens = ["boys", "'", '"', "it", "'s", ".", "(", "好"]
    settings, vocabulary = TextSettings(), Vocabulary(tokens, {}, capitalized=True)
    steps = np.random.default_rng(0).integers(END, len(vocabulary), size=(12, count))
    alone = ["".join(map(Writer(settings, vocabulary, "So").write, s)) for s in steps.T.tolist()]
    assert Script(settings, vocabulary).write_streams("So", count, steps) == alone
