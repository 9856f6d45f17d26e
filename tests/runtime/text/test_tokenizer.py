import json
import os
import pickle
import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmtool.runtime.errors import InputError
from lmtool.runtime.text.settings import TextSettings
from lmtool.runtime.text.tokenizer import Tokenizer

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)
TRICKY = [*"aZ019 .,'’\"-—…<>$%:/\n\x1c你好發，。é\u0301“", "'s", "n't", "<unk>", "</s>", "1,000"]
texts = st.one_of(st.text(st.characters()), st.lists(st.sampled_from(TRICKY)).map("".join))
options = st.fixed_dictionaries(
    {
        "tokens": st.sampled_from(["auto", "char"]),
        "case": st.sampled_from(["fold", "keep"]),
        "width": st.sampled_from(["fold", "keep"]),
        "punctuation": st.sampled_from(["keep", "drop"]),
        "contractions": st.sampled_from(["split", "keep"]),
    }
)


def tokenize(text, **options):
    return Tokenizer(TextSettings(**options)).tokenize(text)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("It’s 3.50, isn't it?", {}, "it 's 3.50 , isn 't it ?"),
        ("It’s O'Brien's", {"contractions": "keep"}, "it's o'brien's"),
        ("O'Brien's 1,000,20 'dogs'", {}, "o'brien 's 1,000 , 20 ' dogs '"),
        ("ＡＢＣ１２３\u3000x", {}, "abc123 x"),
        ("ＡＢ，c", {"width": "keep", "case": "keep"}, "ＡＢ ， c"),
        ("隨著發展 显著 原著", {"script": "simplified"}, "随 着 发 展 显 著 原 著"),
        ("这是什么显著的發现", {"script": "simplified"}, "这 是 什 么 显 著 的 发 现"),
        ("头发 發展", {"script": "traditional"}, "頭 髮 發 展"),
        ("𠮷", {}, "𠮷"),
        ("打开WiFi", {}, "打 开 wifi"),
        ("打开 wifi", {}, "打 开 wifi"),
        ("打 开 WIFI", {}, "打 开 wifi"),
        ("the <UNK> said </s>", {}, "the <unk> said < / s >"),
        ("Hello, world. <unk> 你好！", {"punctuation": "drop"}, "hello world <unk> 你 好"),
        ("see https://x.com 👍", {"punctuation": "drop"}, "see https x com 👍"),
        ("हिन्दी भाषा น้ำ cafe\u0301", {}, "हिन्दी भाषा น้ำ café"),
        ("हिन्दी, น้ำ", {"punctuation": "drop"}, "हिन्दी น้ำ"),
        ("我们喜欢北京的WiFi", {"tokens": "word"}, "我们 喜欢 北京 的 wifi"),
        ("李堃来了", {"tokens": "word", "user_words": ("李堃",)}, "李堃 来 了"),
        ("It's 打开wifi, <unk>", {"tokens": "char"}, "▁ i t ' s 打 开 ▁ w i f i , ▁ <unk>"),
        (" Mr. N  isn’t，", {"pretokenized": True}, "Mr. N isn’t，"),
        ("我们用WiFi", {"pretokenized": True, "user_words": ("我们", "用")}, "我们 用 WiFi"),
        ("我们 用过", {"pretokenized": True, "user_words": ("我们", "用")}, "我们 用过"),
    ],
)
def test_tokens(text, options, expected):
    assert tokenize(text, **options) == expected.split()


@quick
@given(texts)
def test_nothing_but_space_is_lost_by_default(text):
    tokenizer = Tokenizer(TextSettings())
    assert "".join(tokenizer.tokenize(text)) == "".join(tokenizer.normalize(text).split())


@quick
@given(texts, options)
def test_word_by_word_equals_the_whole(text, options):
    fed = [token for word in text.split() for token in tokenize(word, **options)]
    assert fed == tokenize(text, **options)


@quick
@given(texts, options)
def test_prepared_text_gives_the_same_tokens(text, options):
    tokenizer = Tokenizer(TextSettings(**options))
    line = tokenizer.prepare(text)
    assert tokenizer.split_prepared(line) == tokenizer.tokenize(line) == tokenizer.tokenize(text)


@quick
@given(texts, options)
def test_the_fast_paths_agree_with_the_general_one(text, options):
    assert tokenize(f"{text} ж", **options) == tokenize(text, **options) + tokenize("ж", **options)


@quick
@given(texts)
def test_any_text_survives_every_rewrite(text):
    tokens = tokenize(text, tokens="word", script="simplified", numbers="spell")
    assert " ".join(tokens).split() == tokens
    assert not set("".join(tokens)) & set("0123456789")


@quick
@given(st.text())
def test_composed_and_decomposed_text_agree(text):
    assert tokenize(unicodedata.normalize("NFD", text)) == tokenize(text)


@pytest.mark.parametrize("tokens", ["auto", "char"])
@pytest.mark.parametrize("invisible", ["\u200b", "\xad", "\u200e", "\u202b", "\ufeff", "\x07"])
def test_what_training_drops_unseen_is_dropped_in_scoring(tokens, invisible):
    marked = f"the {invisible}va{invisible}lue 你{invisible}好"
    assert tokenize(marked, tokens=tokens) == tokenize("the value 你好", tokens=tokens)
    assert invisible in "".join(tokenize(marked, tokens=tokens, control_characters="keep"))


@settings(quick, max_examples=600)
@given(
    st.lists(st.sampled_from([*"aZ  '.,!-_<", "Mr", "a's", "'ll", "unk>"]), max_size=5).map(
        "".join
    ),
    options,
    st.sampled_from(["keep", "spell"]),
)
def test_plain_sentences_are_tokenised_as_any_text_is(text, options, numbers):
    tokenize = Tokenizer(TextSettings(numbers=numbers, **options)).tokenize
    assert tokenize(f"{text} ж") == tokenize(text) + tokenize("ж")


def test_normalize_leaves_a_prefix_whole():
    assert Tokenizer(TextSettings(numbers="spell")).normalize("Ｉt’ 2") == "it' 2"


def test_settings_survive_json_and_tokenizers_pickling():
    chosen = TextSettings(tokens="char", user_words=("李堃",), subword_model=b"\0\xff")
    assert TextSettings.from_json(json.loads(json.dumps(chosen.to_json()))) == chosen
    tokenizer = Tokenizer(chosen)
    assert tokenizer.tokenize("a b") == pickle.loads(pickle.dumps(tokenizer)).tokenize("a b")


def test_a_bad_setting_names_the_choices():
    with pytest.raises(InputError, match=r"case cannot be 'up'.*fold, keep"):
        TextSettings(case="up")


def test_heavy_libraries_load_late_and_write_nothing(tmp_path):
    script = """
import sys
from lmtool.runtime.text import sentences, settings, tokenizer, writer
words = tokenizer.Tokenizer(settings.TextSettings(tokens="word", numbers="spell"))
words.tokenize("It's here.")
heavy = "jieba opencc sentencepiece sentencex xopen regex cn2an markdown_it pyarrow".split()
assert not set(heavy) & set(sys.modules)
assert len(words.tokenize("\\u5317\\u4eac")) == 1
"""
    folders = dict.fromkeys(("HOME", "TMPDIR", "TEMP"), str(tmp_path))
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | folders, capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert not list(tmp_path.iterdir())
