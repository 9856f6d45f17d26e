import math

import pytest

from lmtool import LmtoolError, evaluate
from lmtool.runtime.vocabulary.ids import END, UNKNOWN

LINES = ["The cat sat on the mat.", "Anna met xqz.", "Hello, world."]


@pytest.mark.parametrize("stream", [False, True])
def test_figures_count_one_end_a_sentence_and_the_plain_unknown(lm, tmp_path, stream):
    (tmp_path / "test.txt").write_text(" ".join(LINES) + " https://example.com\n\n")
    scores, state = [], lm.start()
    for line in LINES:
        state = state if stream else lm.start()
        for token in [*lm.vocabulary.encode(lm.tokenize(line)), END]:
            log_prob, state = lm.step(state, token)
            scores.append((token, log_prob))
    total, known = sum(s for _, s in scores), [s for token, s in scores if token != UNKNOWN]

    found = evaluate(lm, tmp_path / "test.txt", stream=stream)
    assert (found.tokens, found.oov, found.sentences) == (18, 1, 3)
    assert found.perplexity == pytest.approx(math.exp(-total / 18))
    assert found.perplexity_without_oov == pytest.approx(math.exp(-sum(known) / 17))
    assert found.bits_per_character == pytest.approx(
        -(total + lm.vocabulary.unknown_log_prob("xqz")) / math.log(2) / (len("".join(LINES)) + 3)
    )


def test_a_file_with_no_text_is_named(lm, tmp_path):
    (tmp_path / "empty.txt").write_text("\n\n")
    with pytest.raises(LmtoolError, match=r"empty\.txt has no text"):
        evaluate(lm, tmp_path / "empty.txt")


def test_text_in_another_language_costs_more_and_is_said_to_be_unknown(lm, lmtool, tmp_path):
    (tmp_path / "en.txt").write_text("The cat sat on the mat.\n" * 3)
    (tmp_path / "ru.txt").write_text("Кошка сидела на коврике.\n" * 3, "utf-8")
    english, russian = (evaluate(lm, tmp_path / name) for name in ("en.txt", "ru.txt"))
    assert russian.bits_per_character > 5 * english.bits_per_character
    assert lmtool("eval", lm.path, "ru.txt").stdout.startswith("80% of the tokens are unknown")


def test_the_state_is_carried_from_chunk_to_chunk(lm, tmp_path, monkeypatch):
    (tmp_path / "test.txt").write_text("\n".join(LINES))
    whole = evaluate(lm, tmp_path / "test.txt", stream=True).perplexity
    monkeypatch.setattr("lmtool.runtime.evaluation.SENTENCES_AT_ONCE", 1)
    assert evaluate(lm, tmp_path / "test.txt", stream=True).perplexity == pytest.approx(whole)
