import gzip
import math
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from lmtool import LanguageModel, LmtoolError
from lmtool.export import adapt
from lmtool.export.container import repack
from lmtool.runtime.counts.table import table_log_probs
from lmtool.runtime.files.model_file import ModelFile

RELEASED = Path(__file__).parents[1] / "formats/v1/int8.onnx"
GENERAL = ["The jury said it was fair.", "My friend went to London today.", "A dog saw the river."]
# log10 probabilities that sum to 1 after each context, with interpolated backoff weights.
ARPA = """Written by a toolkit.

\\data\\
ngram 1=6
ngram 2=3
ngram 3=1

\\1-grams:
-99\t<s>\t-0.30103
-0.69897\t</s>
-0.69897\tthe\t-0.60206
-0.69897\tZanzibar\t0
-0.69897\tcat
-0.69897\tme@example.org

\\2-grams:
-0.22185\t<s> the\t-0.30103
-0.25964\tthe Zanzibar
-0.52288\tthe cat

\\3-grams:
-0.11070\t<s> the Zanzibar

\\end\\
"""


def orders(count, seed=0):
    choose = random.Random(seed).choice
    drinks = ["frappuccino", "macchiato", "oolong tea", "flat white"]
    return [
        f"{choose(['Please bring', 'I would like', 'Siobhan ordered'])} "
        f"{choose(['a', 'one', 'another'])} {choose(drinks)}{choose(['', ' today', ' to go'])}."
        for _ in range(count)
    ]


@pytest.fixture
def adapted(workshop, tmp_path):
    def make(lines, kind="english", name="domain.txt", **options):
        (tmp_path / name).write_text(lines if isinstance(lines, str) else "\n".join(lines), "utf-8")
        model = RELEASED if kind == "released" else workshop.file(kind)
        adapt(model, tmp_path / name, tmp_path / "new.onnx", **options)
        return LanguageModel(tmp_path / "new.onnx", device="cpu")

    return make


@pytest.mark.parametrize("kind", ["english", "asr", "subword", "char", "char-aware"])
def test_the_domain_gains_much_and_other_text_loses_little(workshop, adapted, kind):
    before, after = workshop.model(kind), adapted(orders(300), kind)
    unseen = orders(50, seed=1)
    assert after.score_batch(unseen).sum() > 0.5 * before.score_batch(unseen).sum()
    assert after.score_batch(GENERAL).sum() > 1.15 * before.score_batch(GENERAL).sum()


def test_new_words_are_scored_completed_and_generated_as_they_were_written(adapted):
    lm = adapted(orders(300))
    assert not any(token.oov for token in lm.token_scores("Siobhan ordered a macchiato."))
    assert lm.complete("I would like a fra", k=1)[0].text == "frappuccino"
    assert lm.predict(lm.start("Please bring one oolong"), 1)[0].text == "tea"
    assert "".join(lm.generate("Please bring one flat", temperature=0)).startswith(" white")


def test_a_short_list_of_names_is_learned(adapted):
    lm = adapted(["Ask Siobhan Okonkwo.", "Call Zoltan McAllister."])
    assert lm.complete("Call Zoltan ", k=1)[0].text == "McAllister"


def test_a_long_list_of_names_is_learned_though_no_line_predicts_another(adapted):
    names = [f"Zo{a}{b}ka Mc{b}{a}tosh" for a in "bdfgklmnprst" for b in "aeiouy"]
    first, second, _ = adapted(names).token_scores(names[20])
    assert first.log_prob > -7 and second.log_prob > -3.2


@pytest.mark.parametrize("kind", ["chinese", "chinese-words", "released"])
def test_a_chinese_model_converts_pinyin_to_its_new_characters(adapted, kind):
    from lmtool.runtime.ime import PinyinInput

    lm = adapted([f"{who}喜欢饕餮。" for who in ("我", "他", "老师")] * 30, kind)
    assert PinyinInput(lm).convert("taxihuantaotie", 1)[0] == "他喜欢饕餮"
    assert PinyinInput(lm).convert("womenquyinhang", 1)[0] == "我们去银行"


def test_pinyin_asks_about_the_domains_characters_however_rare(adapted):
    from lmtool.runtime.ime.pinyin.tables import tables_of

    lm = adapted(["饕餮"], "chinese")
    tables = tables_of(lm)
    unit = tables.readings.characters.index("饕")
    found = tables.model.log_probs([lm.start()], unit, unit + 1, common=10)
    assert found.item() == pytest.approx(lm.step(lm.start(), "饕")[0], abs=1e-4)


def test_a_pretokenized_model_finds_its_new_words_in_unspaced_chinese(workshop, tmp_path):
    file = ModelFile.open(workshop.file("chinese-words"))
    text = file.json("text") | {"pretokenized": True, "user_words": ["喜欢"]}
    (tmp_path / "old.onnx").write_bytes(repack(file, [], text=text))
    (tmp_path / "a.txt").write_text("他 喜欢 饕餮 McDonald's", "utf-8")
    lm = LanguageModel(adapt(tmp_path / "old.onnx", tmp_path / "a.txt", tmp_path / "new.onnx").path)
    assert lm.tokenize("他喜欢饕餮") == ["他", "喜欢", "饕餮"]
    assert "McDonald's" in lm.vocabulary


def test_new_words_are_decoded_and_known_to_the_kenlm_adapter(workshop, adapted, tmp_path):
    from lmtool.runtime.asr import CtcDecoder, kenlm

    lm, labels = adapted(orders(300), "asr"), ["<pad>", "|", *"abcdefghijklmnopqrstuvwxyz"]
    # The recogniser hears "makchiato", and its second choice is right.
    heard = "please|bring|a|makchiato"
    chances = np.full((2 * len(heard), len(labels)), 1e-5)
    chances[1::2, 0] = chances[range(0, len(chances), 2), [*map(labels.index, heard)]] = 1
    chances[2 * heard.index("k"), labels.index("c")] = 0.3
    logits = np.log(chances / chances.sum(1, keepdims=True)).astype(np.float32)
    assert CtcDecoder(lm, labels).decode(logits) == "please bring a macchiato"
    assert CtcDecoder(workshop.model("asr"), labels).decode(logits) == "please bring a makchiato"
    peer, text = kenlm.Model(tmp_path / "new.onnx"), "please bring a macchiato"
    assert "macchiato" in peer
    assert peer.score(text) * math.log(10) == pytest.approx(lm.score(text), abs=1e-3)


def test_private_text_and_lone_runs_stay_out(adapted):
    secret = ["My card is 4111111111111111 and I am anna@example.org today."] * 3
    lm = adapted([*orders(100), *secret, "Quince jam cures gout."])
    assert b"4111" not in lm.file.section("vocabulary")
    assert b"example" not in lm.file.section("vocabulary")
    table, ids = (
        lm.scorer.tables[-1],
        np.array(lm.vocabulary.encode(lm.tokenize("quince jam cures"))),
    )
    ratios = table.ratios(table.contexts_in(ids), ids)[-1]
    assert ratios[1] > 0 and not ratios[2:].any()


def test_an_adapted_file_can_be_adapted_again_and_its_graph_follows(workshop, tmp_path):
    source = workshop.file("english", "fp32")
    for name, lines in ("a", orders(100)), ("b", ["The zebra ate the quince."] * 2):
        (tmp_path / f"{name}.txt").write_text("\n".join(lines))
        source = adapt(source, tmp_path / f"{name}.txt", tmp_path / f"{name}.onnx").path
    lm, session = LanguageModel(source), onnxruntime.InferenceSession(source)
    values, state, token = np.array([lm.file.json("start_state")], np.float32), lm.start(), 3
    for word in lm.tokenize("The zebra ordered a macchiato today."):
        log_probs, values = session.run(None, {"token": [token], "state": values})
        np.testing.assert_allclose(log_probs[0, 3:], lm.log_probs(state)[3:], atol=1e-3)
        state = lm.step(state, token := lm.vocabulary[word])[1]


def test_a_given_weight_is_a_plain_linear_mix(lm, adapted):
    after = adapted(orders(100), weight=0.25)
    # The domain never has this word, so only the model's own share is left for it.
    found, expected = (model.token_scores("the jury")[1].log_prob for model in (after, lm))
    assert found == pytest.approx(expected + math.log(0.75), abs=1e-4)


@pytest.mark.parametrize("name", ["domain.arpa", "domain.lm"])
def test_an_arpa_file_keeps_its_probabilities(adapted, name):
    lm = adapted(ARPA.replace("-0.69897\tme@example.org", "-0.69897\tdog"), name=name)
    ids = np.array([*lm.vocabulary.encode(["the", "zanzibar", "the", "cat", "dog"]), 3])
    found = np.exp(table_log_probs(lm.scorer.tables[-1:], ids))
    np.testing.assert_allclose(found, [0.6, 0.775, 0.2, 0.3, 0.2, 0.2], rtol=0.2)
    assert lm.complete("the z", k=1)[0].text == "Zanzibar"


def test_an_arpa_file_scores_as_in_kenlm_where_most_is_backed_off(adapted, tmp_path):
    kenlm = pytest.importorskip("kenlm")
    # Each run, its probability and its backoff. "cat dog" has just what backing off gives.
    runs = [("<unk>", 1e-9, 1), ("<s>", 1e-9, 1), ("</s>", 0.2, 1), ("cat", 0.5, 0.8)]
    runs += [("dog", 0.3, 1), ("cat cat", 0.6, 0.9), ("cat dog", 0.8 * 0.3, 1)]
    runs += [("cat cat dog", 0.1 + 0.9 * 0.24, 1)]
    lines = ["\\data\\", "ngram 1=5", "ngram 2=2", "ngram 3=1"]
    for length in 1, 2, 3:
        lines += ["", f"\\{length}-grams:"]
        for run, chance, backoff in runs:
            if len(run.split()) == length:
                weight = f"\t{math.log10(backoff)}" * (length < 3)
                lines.append(f"{math.log10(chance)}\t{run}{weight}")
    lm, text = adapted([*lines, "", "\\end\\", ""], name="a.arpa"), "cat dog cat cat cat dog"
    expected = [10 ** own[0] for own in kenlm.Model(str(tmp_path / "a.arpa")).full_scores(text)]
    ids = np.array([*lm.vocabulary.encode(text.split()), 3])
    found = np.exp(table_log_probs(lm.scorer.tables[-1:], ids))
    np.testing.assert_allclose(found, expected, rtol=0.12)


def test_an_arpa_file_may_be_compressed_and_loses_private_words_and_markup(workshop, tmp_path):
    marked = "\\1-grams:\n-3 <UNK>\n-3 !SIL\n-3 [noise]\n-99 <eps>"
    text = ARPA.replace("1=6", "1=10").replace("\\1-grams:", marked)
    (tmp_path / "a.gz").write_bytes(gzip.compress(text.replace("\n", "\r\n").encode("utf-8-sig")))
    done = adapt(workshop.file(), tmp_path / "a.gz", tmp_path / "new.onnx")
    assert done.new_words == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ARPA[: ARPA.index("-0.52288")], "it has 2 of its 3 2-grams"),
        (ARPA.replace("\\end\\", ""), "it ends before"),
        (ARPA.replace("ngram 2=3", "ngram 2=2"), "line 19 should be"),
        (ARPA.replace("-0.52288", "nan"), "line 19 is not a log-probability"),
        (ARPA.replace("the cat", "the"), "line 19 is not a log-probability"),
        (ARPA.replace("ngram 2=3", "ngram 2=3000000"), "at most 2,000,000"),
        ("the cat sat\n", "it has no"),
    ],
)
def test_a_damaged_arpa_file_is_refused_by_name(adapted, tmp_path, text, cause):
    with pytest.raises(LmtoolError, match=rf"domain\.arpa.*{cause}"):
        adapted(text, name="domain.arpa")
    assert not (tmp_path / "new.onnx").exists()


@pytest.mark.parametrize("kind", ["char", "subword"])
def test_an_arpa_file_of_words_teaches_a_model_of_their_parts(workshop, adapted, monkeypatch, kind):
    monkeypatch.setattr("lmtool.export.adapting.DRAWN_STREAMS", 10)
    lm = adapted(ARPA, kind)
    assert lm.score("the Zanzibar") > workshop.model(kind).score("the Zanzibar") / 3
    assert "@" not in lm.vocabulary


@pytest.mark.parametrize("kind", ["english", "char"])
def test_a_few_words_do_not_crowd_out_all_others(workshop, adapted, kind):
    before, after = workshop.model(kind), adapted(["Zoltan"], kind)
    assert after.score("Zoltan") > before.score("Zoltan") + 5
    if kind == "english":
        assert after.token_scores("The cat saw Zoltan")[3].log_prob < -5.5
    assert after.score_batch(GENERAL).sum() > 1.15 * before.score_batch(GENERAL).sum()


def test_more_may_be_held_out_than_the_weights_are_fitted_on(adapted, monkeypatch):
    monkeypatch.setattr("lmtool.train.counts.mixing.MOST_TOKENS", 50)
    assert adapted(orders(300)).complete("I would like a fra", k=1)[0].text == "frappuccino"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/stdin")
def test_a_pipe_loses_none_of_its_text(workshop, lmtool, tmp_path):
    lmtool("adapt", workshop.file(), "/dev/stdin", "--out", "o.onnx", stdin="Ask Siobhan.\n")
    assert "siobhan" in LanguageModel(tmp_path / "o.onnx").vocabulary


def test_bad_input_loses_nothing(adapted, tmp_path):
    with pytest.raises(LmtoolError, match="no text"):
        adapted(" \n")
    with pytest.raises(LmtoolError, match="but private text"):
        adapted("anna@example.org")
    with pytest.raises(LmtoolError, match="--weight"):
        adapted(orders(5), weight=1)
    (tmp_path / "new.onnx").write_text("someone else's")
    with pytest.raises(LmtoolError, match="not a model that lmtool wrote"):
        adapted(orders(5))
    assert (tmp_path / "new.onnx").read_text() == "someone else's"


def test_the_command_needs_no_pytorch(workshop, tmp_path):
    (tmp_path / "orders.txt").write_text("\n".join(orders(100)))
    barred = (
        "import sys; sys.modules.update(torch=None, safetensors=None); import lmtool.cli.__main__"
    )
    command = [
        sys.executable,
        "-c",
        barred,
        "adapt",
        workshop.file(),
        "orders.txt",
        "--out",
        "o.onnx",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "Perplexity of held-out lines" in done.stdout, done.stderr
    assert "macchiato" in LanguageModel(tmp_path / "o.onnx").vocabulary


def test_a_file_with_decomposed_accents_teaches_the_usual_spelling(adapted):
    lm = adapted(["We met at the Cafe\u0301 today."] * 3)
    assert lm.vocabulary.spelling(lm.vocabulary["caf\u00e9"]) == "Caf\u00e9"
