import json
import math
import os
import pickle
import subprocess
import sys
import tracemalloc
from functools import cache

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from lmtool.runtime.errors import InputError
from lmtool.runtime.text.settings import TextSettings
from lmtool.runtime.text.tokenizer import Tokenizer
from lmtool.runtime.vocabulary.encoder import Encoder
from lmtool.runtime.vocabulary.ids import (
    CONTROL_TOKENS,
    END,
    FIRST_WORD,
    PAD,
    START,
    UNKNOWN,
    Vocabulary,
)

SPELLINGS = {"i": "I", "london": "London", ",": "，", "iphone": "iPhone"}


@pytest.fixture
def vocabulary():
    return Vocabulary(["the", *SPELLINGS], SPELLINGS, capitalized=True)


def test_tokens_and_ids_map_both_ways(vocabulary):
    assert [vocabulary[token] for token in vocabulary] == list(range(len(vocabulary)))
    assert [vocabulary[i] for i in (PAD, START, END, FIRST_WORD)] == ["<pad>", "<s>", "</s>", "the"]
    assert "london" in vocabulary
    assert "paris" not in vocabulary
    with pytest.raises(IndexError, match="-1"):
        vocabulary[-1]
    assert vocabulary[np.int32(FIRST_WORD)] == "the"


@pytest.mark.parametrize("key", [None, 4.0, b"the", ["the"], slice(4), np.array([4, 5])])
def test_a_key_that_is_neither_token_nor_id_is_refused(vocabulary, key):
    with pytest.raises(InputError, match="a token or its id"):
        vocabulary[key]


def test_text_never_reaches_a_control_id(vocabulary):
    tokens = ["the", "</s>", "<s>", "<pad>", "<unk>", "paris"]
    assert vocabulary.encode(tokens) == [FIRST_WORD] + [UNKNOWN] * 5


def test_json_keeps_everything(vocabulary):
    loaded = Vocabulary.from_json(json.loads(json.dumps(vocabulary.to_json())))
    assert loaded.ids == vocabulary.ids
    assert loaded.capitalized
    assert [loaded.spelling(loaded[token]) for token in SPELLINGS] == list(SPELLINGS.values())


@given(
    st.lists(st.text('",\\]a好', min_size=1, max_size=4), unique=True),
    st.integers(1, 20),
    st.sampled_from([(",", ":"), (", ", ": ")]),
)
def test_json_is_parsed_alike_wherever_it_is_cut(tokens, size, separators):
    stored = Vocabulary(tokens, {token: token + "," for token in tokens[:3]}).to_json()
    data = json.dumps(stored, ensure_ascii=False, separators=separators).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lmtool.runtime.vocabulary.ids._JSON_BYTES_AT_ONCE", size)
        assert Vocabulary.parse(data).to_json() == stored
        for end in data.index(b"cases"), data.index(b"</s>") + 5:
            with pytest.raises(json.JSONDecodeError):
                Vocabulary.parse(data[:end])


def test_a_large_vocabulary_is_parsed_in_a_few_times_its_own_size():
    stored = Vocabulary([f"w{number}" for number in range(40_000)], {}).to_json()
    data = json.dumps(stored, separators=(",", ":")).encode()
    tracemalloc.start()
    vocabulary = Vocabulary.parse(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(data)  # The list of tokens alone takes six times.
    assert vocabulary.encode(["w39999", "w39999", "w0"]) == [40_003, 40_003, FIRST_WORD]


def test_a_repeated_token_is_refused():
    with pytest.raises(InputError, match="'a' twice"):
        Vocabulary(["a", "b", "a"], {})


def test_unknown_spellings_form_a_distribution(vocabulary):
    def probability(word):
        return math.exp(vocabulary.unknown_log_prob(word))

    seen = set("".join(vocabulary.tokens[FIRST_WORD:]))
    one_letter = sum(map(probability, seen)) + (0x110000 - len(seen)) * probability("ж")
    one_more = one_letter * probability("tt") / probability("t") ** 2
    assert one_letter / (1 - one_more) == pytest.approx(1)


def test_a_likely_spelling_costs_less(vocabulary):
    assert 0 > vocabulary.unknown_log_prob("note") > vocabulary.unknown_log_prob("xqzv")


@given(st.lists(st.text(min_size=1), unique=True), st.text())
def test_any_tokens_are_found_by_their_text_and_no_others(tokens, other):
    assume(other not in tokens and not set(CONTROL_TOKENS) & {other, *tokens})
    vocabulary = Vocabulary(tokens, {})
    assert vocabulary.tokens[FIRST_WORD:] == tokens
    assert vocabulary.encode([*tokens, other]) == [*range(FIRST_WORD, len(vocabulary)), UNKNOWN]


def test_a_vocabulary_works_in_a_process_that_hashes_differently(vocabulary):
    code = "import pickle, sys; print(*pickle.load(sys.stdin.buffer).encode(['london', 'x']))"
    options = {"input": pickle.dumps(vocabulary), "env": os.environ | {"PYTHONHASHSEED": "7"}}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, **options)
    assert list(map(int, done.stdout.split())) == [vocabulary["london"], UNKNOWN]


def test_tokens_whose_hashes_collide_are_told_apart(monkeypatch):
    monkeypatch.setattr(
        "lmtool.runtime.vocabulary.ids.hash", lambda token: -len(token), raising=False
    )
    tokens = ["ab", "c", "de", "fg"]
    assert Vocabulary(tokens, {}).encode([*tokens, "hi"]) == [4, 5, 6, 7, UNKNOWN]
    with pytest.raises(InputError, match="'de' twice"):
        Vocabulary([*tokens, "de"], {})


PLAIN = ["the", "CAT", "Anna", "xqz", "it's", "we'll", "yesterday", "tomorrow", "a" * 20, " "]
ODD = ["mr", "Dr", "'s", "dogs'", "12", "<unk>", "</s>", "é", "?", ",", "我们", "a\tb", "a\0"]


@pytest.mark.parametrize("kind", ["english", "asr", "char-aware", "pretokenized"])
@given(odd=st.lists(st.lists(st.sampled_from(PLAIN + ODD), max_size=5).map(" ".join), max_size=9))
def test_many_texts_are_encoded_as_each_is_alone(workshop, kind, odd):
    encoder = encoder_of(workshop, kind)
    texts = [" ".join(PLAIN[number % 10 : number % 13]) for number in range(160)]
    texts[21 : 21 + 2 * len(odd) : 2] = odd
    sequences, charges = encoder.encode_batch(texts)
    tokens, expected = zip(*(encoder.encode(encoder.tokenize(t)) for t in texts), strict=True)
    assert sequences.tokens.tolist() == [token for own in tokens for token in own]
    assert sequences.lengths.tolist() == list(map(len, tokens))
    assert charges.tolist() == pytest.approx(expected)
    assert "_plain_words" in vars(encoder)


@cache
def encoder_of(workshop, kind):
    if kind != "pretokenized":
        return workshop.model(kind).encoder
    tokenizer = Tokenizer(TextSettings(pretokenized=True))
    return Encoder(tokenizer, workshop.model().vocabulary, spells=False)
