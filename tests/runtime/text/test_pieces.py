import io

import pytest
import sentencepiece
from hypothesis import given, settings
from hypothesis import strategies as st

from lmtool.runtime.errors import InputError
from lmtool.runtime.text.settings import TextSettings
from lmtool.runtime.text.tokenizer import Tokenizer

LINES = ["THE CAT ISN'T THERE", "THE OTHER CATS SAT ON THE MAT", "THAT IS THE CAT'S HAT"]


@pytest.fixture(scope="module")
def model():
    """Made as icefall makes its bpe.model."""
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES * 5),
        model_writer=written,
        vocab_size=40,
        hard_vocab_limit=False,
        user_defined_symbols=["<blk>", "<sos/eos>"],
        unk_id=2,
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
    )
    return written.getvalue()


@pytest.fixture(scope="module")
def tokenizer(model):
    return Tokenizer(TextSettings(tokens="subword", subword_model=model))


@pytest.mark.parametrize("line", LINES)
def test_an_upper_case_model_cuts_any_case_as_the_recogniser_does(model, tokenizer, line):
    theirs = sentencepiece.SentencePieceProcessor(model_proto=model).encode(line, out_type=str)
    for text in (line, line.lower(), line.title()):
        assert tokenizer.tokenize(text) == [piece.lower() for piece in theirs]


def test_han_that_the_model_lacks_goes_by_character(tokenizer):
    assert tokenizer.tokenize("打开the") == ["打", "开", *tokenizer.tokenize("the")]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.text(st.characters()))
def test_word_by_word_equals_the_whole(tokenizer, text):
    fed = [token for word in text.split() for token in tokenizer.tokenize(word)]
    assert fed == tokenizer.tokenize(text)


@pytest.mark.parametrize("model", [b"", b"not a model"])
def test_a_missing_or_foreign_model_names_the_option(model):
    with pytest.raises(InputError, match="--subword-model"):
        Tokenizer(TextSettings(tokens="subword", subword_model=model)).tokenize("a")
