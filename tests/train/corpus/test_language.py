import random

import pytest

from lmtool.runtime.text.tokenizer import Tokenizer

ASR = {"numbers": "spell", "punctuation": "drop", "contractions": "keep", "unit": "utterance"}


@pytest.mark.parametrize(
    ("language", "line"),
    [
        ("de", "Das kostet 1.250,50 Euro, und wir zahlen in bar."),
        ("ru", "Он сказал, что это стоит 1.250,50 евро."),
        ("und", "Se maksaa 1.250,50 euroa ja maksamme käteisellä."),
        ("und", "Det koster 1.250,50 kroner at have en bil, og det er dyrt."),
        ("und", "To kosztuje 1.250,50 euro i my to wiemy."),
    ],
)
def test_other_languages_get_no_english_numbers(build, write, language, line):
    corpus = build(write("a.txt", f"{line}\n" * 30), **ASR)
    assert corpus.text.language == language
    assert not {"one", "point", "fifty"} & set(corpus.vocabulary)
    assert "Numbers stay as digits" in "\n".join(corpus.report.lines())


def test_the_language_is_the_corpus_s_and_not_a_fragment_s(build, write):
    lines = "".join(f"第{n}季度的增幅如下：3.5%；4.2%\n" for n in range(50))
    write("texts/LICENSE.txt", "This is the licence, and you have it.")
    corpus = build(write("texts/news.txt", lines).parent, **ASR)
    assert corpus.text.language == "zh"
    assert "percent" not in corpus.vocabulary
    assert "".join(Tokenizer(corpus.text).tokenize("4.2%")) == "百分之四点二"


def test_terse_english_is_english(build, write):
    source = write("a.txt", "Item 3 costs $5\nvolume up\nI paid 3 dollars\n" * 30)
    assert "three" in build(source, **ASR).vocabulary


def test_a_given_language_stands(build, write):
    source = write("a.txt", "volume 3 lamp kitchen\n" * 30)
    assert "three" in build(source, language="en", **ASR).vocabulary


@pytest.mark.parametrize(
    "words",
    ["ฉัน เขา กิน ข้าว ไป ตลาด วันนี้ ชอบ แมว มาก", "わたし は ねこ が すき です 今日 みせ に いく"],
)
def test_a_language_without_spaces_gets_subwords(build, write, words):
    choose = random.Random(0).choices
    lines = "".join("".join(choose(words.split(), k=7)) + "\n" for _ in range(300))
    corpus = build(write("a.txt", lines))
    assert corpus.report.test.unknown_rate < 0.01
    assert "the tokens are subwords" in "\n".join(corpus.report.lines())
