import math
import pickle
from collections import defaultdict
from itertools import groupby, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmtool import LanguageModel
from lmtool.runtime.asr import CtcDecoder, Rescorer, Weights
from lmtool.runtime.asr.ctc import search
from lmtool.runtime.asr.ctc.spelling import _frequencies
from lmtool.runtime.errors import InputError
from lmtool.runtime.state_tree import StateTree

LETTERS = ["<pad>", "|", *"ABCDEFGHIJKLMNOPQRSTUVWXYZ'"]
SEEDS = st.integers(0, 2**32 - 1)


def spoken(said, heard=None, labels=LETTERS, lead=1.0):
    """Return two frames for each label: one where `heard` leads `said` by `lead`, and a blank."""
    logits = np.full((2 * len(said), len(labels)), -30, np.float32)
    logits[1::2, 0] = 0
    for row, right, wrong in zip(logits[::2], said, heard or said, strict=True):
        row[labels.index(right.replace(" ", "|"))] = -lead
        row[labels.index(wrong.replace(" ", "|"))] = 0
    return logits


def noisy(seed, text="THE CAT SAT ON THE MAT I SAW THE RIVER TODAY"):
    logits = spoken(text) / 5
    return logits + np.random.default_rng(seed).normal(0, 1.3, logits.shape).astype(np.float32)


def every_text(logits, texts):
    """Return each text's log-probability, by adding up every alignment."""
    probabilities = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    sums = defaultdict(float)
    for path in product(range(len(texts)), repeat=len(logits)):
        text = "".join(texts[label] for label, _ in groupby(path)).replace("▁", " ")
        sums[" ".join(text.split())] += probabilities[range(len(path)), path].prod()
    return {text: math.log(total) for text, total in sums.items() if total}


@pytest.fixture(scope="module")
def asr(workshop):
    return workshop.model("asr")


@given(
    seed=SEEDS,
    frames=st.integers(0, 5),
    spread=st.sampled_from([0.3, 1, 3]),
    labels=st.sampled_from([["", " ", "a", "i"], ["a", "▁a", "▁", "aa", ""], ["", "我", "们"]]),
)
def test_with_no_weight_a_wide_beam_finds_the_likeliest_text(asr, seed, frames, spread, labels):
    logits = np.random.default_rng(seed).normal(0, spread, (frames, len(labels)))
    scores = every_text(logits, labels)
    best = CtcDecoder(asr, labels, beam=2000, lm_weight=0).nbest(logits, 1)[0]
    assert best.text == max(scores, key=scores.get)
    assert best.score == best.total == pytest.approx(scores[best.text], abs=1e-4)


@given(seed=SEEDS, frames=st.integers(1, 7), size=st.integers(1, 7))
def test_frames_with_one_or_two_labels_add_up_exactly(asr, seed, frames, size):
    """Such frames are merged with their neighbours, or skipped, also across chunks."""
    random, labels = np.random.default_rng(seed), ["", "a", "b"]
    tried = np.array([[1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 0, 1], [1, 0, 1], [0, 1, 1]])
    tried = tried[random.choice(6, frames, p=[0.1, 0.3, 0.35, 0.05, 0.1, 0.1])]
    logits = np.where(tried, random.normal(0, 1, (frames, 3)), -np.inf)
    scores = every_text(logits, labels)
    stream = CtcDecoder(asr, labels, beam=2000, lm_weight=0).stream()
    for first in range(0, frames, size):
        stream.feed(logits[first : first + size])
    assert {t.text: t.score for t in stream.nbest(200)} == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize("context", ["", "The jury"])
def test_a_wide_beam_ranks_texts_as_the_rescorer_does(any_lm, context):
    labels = (
        ["", "我", "们", "去", "垠"] if "我" in any_lm.vocabulary else ["", "▁", "▁a", "▁i", "▁the"]
    )
    weights, logits = (
        Weights(0.3, 0.7, 0.4, rarity_bonus=0.2),
        np.random.default_rng(1).normal(0, 1, (4, 5)),
    )
    scores = every_text(logits, labels)
    decoder = CtcDecoder(any_lm, labels, beam=20_000, weights=weights)
    found = decoder.nbest(logits, 5, context=context)
    assert found[0].text == Rescorer(any_lm, weights).best(scores.items(), context=context)
    assert [t.total for t in found] == sorted((t.total for t in found), reverse=True)
    assert len({t.text for t in found}) == 5
    assert [t.score for t in found] == pytest.approx([scores[t.text] for t in found], abs=1e-3)


def test_the_model_corrects_a_letter_and_adds_its_own_score(speech):
    decoder = CtcDecoder(speech.lm, speech.labels, weights=Weights(0.5, 1.5))
    assert decoder.greedy(speech.emissions) == speech.heard
    text, score, total, words = decoder.nbest(speech.emissions)[0]
    assert text == CtcDecoder(speech.lm, speech.labels).decode(speech.emissions) == speech.said
    assert total - score == pytest.approx(0.5 * speech.lm.score(text) + 1.5 * len(words), abs=1e-3)


@pytest.mark.parametrize(
    "pieces",
    [
        ["▁the", "▁c", "at", "▁sat", "▁on", "▁the", "▁m", "at", "et"],
        ["the", "c", "##at", "sat", "on", "the", "m", "##at", "##et"],
        ["the", "c@@", "at", "sat", "on", "the", "m@@", "at", "et"],
    ],
)
def test_labels_may_be_subwords(asr, pieces):
    labels = ["<blk>", *dict.fromkeys(pieces)]
    logits = spoken(pieces[:-1], pieces[:-2] + pieces[-1:], labels)
    decoder = CtcDecoder(asr, labels)
    assert decoder.greedy(logits) == "the cat sat on the met"
    best = decoder.nbest(logits)[0]
    assert best.text == "the cat sat on the mat"
    assert best.words[:3] == [("the", 0, 1), ("cat", 2, 5), ("sat", 6, 7)]


@given(seed=SEEDS, cuts=st.lists(st.integers(0, 90), max_size=12).map(sorted))
def test_chunks_give_what_the_whole_does(asr, seed, cuts):
    decoder, logits = CtcDecoder(asr, LETTERS, beam=8), noisy(seed)
    stream = decoder.stream(context="Anna")
    for chunk in np.split(logits, cuts):
        stream.feed(chunk)
        text = stream.text
    unread = decoder.stream(context="Anna")
    unread.feed(logits)
    assert text == unread.text
    found, whole = stream.nbest(4), decoder.nbest(logits, 4, context="Anna")
    assert [(t.text, t.words) for t in found] == [(t.text, t.words) for t in whole]
    assert [t.total for t in found] == pytest.approx([t.total for t in whole])
    assert stream.finish() == stream.text == whole[0].text
    assert stream.frames == len(logits)


def test_a_blank_between_two_chunks_still_parts_a_double_letter(asr):
    stream = CtcDecoder(asr, LETTERS).stream()
    for frame in spoken("SEE"):
        stream.feed(frame[None])
    assert stream.finish() == "SEE"


def test_old_choices_do_not_crowd_out_a_new_one(asr):
    """Each unknown word has two spellings that tie, and together they would fill any beam."""
    ties = spoken("QZ THE " * 8 + "CAT SAT ON THE ", "QX THE " * 8 + "CAT SAT ON THE ", lead=0.001)
    logits = np.concatenate([ties, spoken("MAT", "CAT")])
    assert CtcDecoder(asr, LETTERS, beam=16).decode(logits).endswith("THE MAT")


def test_a_wide_beam_does_not_hide_words_in_an_unknown_one(asr):
    logits = spoken("ZIVEKIAN RIVER JURY MORNING")
    logits[::2, 0][logits[::2, 1] == 0] = -4  # Each separator might be a blank.
    assert len(CtcDecoder(asr, LETTERS, beam=128).decode(logits).split()) == 4


def test_a_stray_apostrophe_is_not_free(asr):
    logits = spoken("THE CAT'")
    logits[-2, 0] = -1
    assert CtcDecoder(asr, LETTERS).decode(logits) == "THE CAT"


def test_a_stream_shows_half_a_word_and_survives_a_bad_chunk(asr):
    stream, logits = CtcDecoder(asr, LETTERS).stream(), spoken(" THE  CAT ")
    assert stream.text == ""
    stream.feed(logits[:16])
    assert stream.text == "THE CA"
    with pytest.raises(InputError, match="NaN in frame 1"):
        stream.feed(np.stack([logits[0], logits[0] * np.nan]))
    stream.feed(logits[16:])
    assert stream.finish() == "THE CAT"
    with pytest.raises(InputError, match="has finished"):
        stream.feed(logits)


def test_a_batch_gives_what_each_utterance_does(asr, monkeypatch):
    batch = [noisy(seed)[: 10 * seed] for seed in range(10)]
    contexts = ["", "The old", "Anna said nothing.\n", "A", "I"] * 2
    decoder = CtcDecoder(asr, LETTERS)
    alone = [decoder.decode(logits, context=c) for logits, c in zip(batch, contexts, strict=True)]
    monkeypatch.setattr(search, "FEWEST_TO_SWEEP", 1)
    assert decoder.decode_batch(iter(batch), context=contexts) == alone
    assert pickle.loads(pickle.dumps(decoder)).decode_batch(batch, context=contexts) == alone
    assert decoder.decode_batch([]) == []


@given(seed=SEEDS, beam=st.sampled_from([2, 8, 32]))
def test_skipping_the_words_without_a_rival_changes_no_text(asr, seed, beam):
    decoder = CtcDecoder(asr, LETTERS, beam=beam)
    logits = np.concatenate([spoken("A DOG SAT "), 2 * noisy(seed), spoken(" AT HOME")])
    assert decoder.decode(logits) == decoder.nbest(logits, 1)[0].text


def test_words_without_a_rival_are_read_but_not_scored(asr, monkeypatch):
    calls, score = [], StateTree.score
    monkeypatch.setattr(StateTree, "score", lambda *a: calls.append(a) or score(*a))
    logits = spoken("THE CAT SAT ON THE MAT", "THE CAT SAT ON THE CAT", lead=0.01)
    assert CtcDecoder(asr, LETTERS).decode(logits) == "THE CAT SAT ON THE MAT"
    assert len(calls) == 1


def test_the_cuda_engine_gives_the_same_lists(workshop, on_cuda_graphs):
    path, batch = workshop.file("asr", "fp32"), [noisy(0)[:40], noisy(1)[:20]]
    cpu, cuda = (
        CtcDecoder(lm, LETTERS) for lm in (LanguageModel(path, "cpu"), on_cuda_graphs(path))
    )
    for ours, theirs in zip(cpu.nbest_batch(batch, 3), cuda.nbest_batch(batch, 3), strict=True):
        assert [t.total for t in ours] == pytest.approx([t.total for t in theirs], abs=0.01)
    assert cuda.decode_batch(batch) == cpu.decode_batch(batch)


def test_byte_labels_are_joined_into_characters(workshop):
    labels = ["<blk>", "▁", "我", "们", "去", "行", *(f"<0x{byte:02X}>" for byte in range(256))]
    decoder = CtcDecoder(workshop.model("chinese"), labels)
    first, second, silver = "<0xE9>", "<0x93>", "<0xB6>"  # 银
    said = ["我", "们", "去", first, second, silver, "行"]
    logits = spoken(said, [*said[:5], "<0xB7>", "行"], labels, lead=0.5)
    logits[10, 0] = -1  # Nor may it gain by leaving the character unfinished.
    assert (decoder.greedy(logits), decoder.decode(logits)) == ("我们去铷行", "我们去银行")
    assert decoder.nbest(logits)[0].words[3:] == [("银", 6, 11), ("行", 12, 13)]
    stream = decoder.stream()
    stream.feed(logits[:9])
    assert stream.text == stream.finish() == "我们去"
    assert decoder.decode(spoken(["我", silver, "<0x41>", "<0x00>"], labels=labels)) == "我A"


@pytest.mark.trains
def test_labels_of_one_case_suit_a_model_that_keeps_case(workshop, tmp_path):
    from lmtool.export import export
    from lmtool.train import train

    settings = workshop.settings(case="keep", epochs=1, counts="yes")
    train(workshop.corpus(), run=tmp_path / "run", settings=settings, device="cpu")
    export(tmp_path / "cased.onnx", run=tmp_path / "run")
    decoder = CtcDecoder(LanguageModel(tmp_path / "cased.onnx", "cpu"), LETTERS)
    assert decoder.decode(spoken("SAT ON THE MAT", "SAT ON THE MET")) == "SAT ON THE MAT"


@pytest.mark.trains
def test_the_new_words_of_an_adapted_model_are_decoded(workshop, tmp_path):
    from lmtool.export import adapt

    (tmp_path / "domain.txt").write_text("I saw zat today\n")
    adapt(workshop.file("asr"), [tmp_path / "domain.txt"], tmp_path / "domain.onnx", weight=0.5)
    lm, logits = LanguageModel(tmp_path / "domain.onnx", "cpu"), spoken("I SAW ZAT", "I SAW ZET")
    assert CtcDecoder(workshop.model("asr"), LETTERS).decode(logits) == "I SAW ZET"
    assert CtcDecoder(lm, LETTERS, beam=8).decode(logits) == "I SAW ZAT"
    assert _frequencies(lm)[lm.vocabulary["zat"]] > 0.02  # though its id is the last


def test_a_beam_of_one_is_greedy_and_flat_frames_are_cut_to_the_beam(asr):
    decoder = CtcDecoder(asr, LETTERS, beam=1)
    assert decoder.decode(noisy(3)) == decoder.greedy(noisy(3))
    flat = np.linspace(0, 0.1, 2 * len(LETTERS)).reshape(2, -1)
    found = CtcDecoder(asr, LETTERS, beam=3, lm_weight=0).nbest(flat)
    assert set("".join(transcript.text for transcript in found)) <= set("YZ'")
    assert found[0].text == "'"


def test_the_context_decides(asr):
    decoder, logits = CtcDecoder(asr, LETTERS), spoken("MAT", "CAT", lead=0.01)
    assert decoder.decode(logits, context="the cat sat on the") == "MAT"
    assert decoder.decode(np.concatenate([logits, spoken(" SAT")]), context="the") == "CAT SAT"


def test_words_have_their_frames(asr):
    logits = np.eye(len(LETTERS))[[LETTERS.index(c.replace("-", "<pad>")) for c in "--AA-||DO-GG-"]]
    assert CtcDecoder(asr, LETTERS).nbest(logits)[0].words == [("A", 2, 4), ("DOG", 7, 12)]


def test_a_list_keeps_an_early_choice_of_a_long_utterance(asr):
    rest = " SAT ON THE MAT I SAW THE RIVER TODAY"
    found = CtcDecoder(asr, LETTERS).nbest(spoken(f"THE CAT{rest}", f"THE MAT{rest}", lead=2), 3)
    assert {t.text for t in found} == {f"THE CAT{rest}", f"THE MAT{rest}"}
    scores = {t.text[4]: t.score for t in found}
    assert scores["M"] - scores["C"] == pytest.approx(2, abs=1e-4)


def test_a_long_utterance_keeps_few_states_and_its_last_choice_open(asr, monkeypatch):
    sizes, score = [], StateTree.score
    monkeypatch.setattr(StateTree, "score", lambda *a: sizes.append(len(a[0])) or score(*a))
    monkeypatch.setattr(search, "FEWEST_TO_SWEEP", 64)
    logits = np.tile(
        spoken("THE CAT SAT ON THE MAT ", "THE MAT SAT ON THE MET ", lead=0.3), (150, 1)
    )
    words = CtcDecoder(asr, LETTERS, beam=16).decode(logits).split()
    assert (len(words), words[-4:]) == (900, ["SAT", "ON", "THE", "MAT"])
    assert max(sizes) < 200
    assert len(sizes) <= 901


def test_hotwords_win_only_when_they_are_whole(asr):
    def decode(said, heard, hotwords):
        return CtcDecoder(asr, LETTERS, hotwords=hotwords).decode(spoken(said, heard, lead=2))

    assert decode("I SAW ZIVEK", "I SAW RIVER", []) == "I SAW RIVER"
    assert decode("I SAW ZIVEK", "I SAW RIVER", {"Zivek": 12}) == "I SAW ZIVEK"
    assert decode("I MET ZOBHAN", "I MET ZUBHAN", ["Zobhan"]) == "I MET ZOBHAN"
    assert decode("I MET ZOBHANS", "I MET ZUBHANS", ["Zobhan"]) == "I MET ZUBHANS"
    assert decode("I MET ZO LI", "I MET ZU LI", ["Zo Li"]) == "I MET ZO LI"
    assert decode("I MET ZO ZO LI", "I MET ZU ZU LI", ["Zo Li"]) == "I MET ZU ZO LI"
    assert decode("I MET ZO", "I MET ZU", ["Zo Li"]) == "I MET ZU"
    assert decode("I MET ZO AT", "I MET ZU AT", ["Zo", "Zo at home"]) == "I MET ZO AT"


@pytest.mark.parametrize("kind", ["chinese", "chinese-words"])
def test_a_chinese_hotword_outlives_its_unknown_characters(workshop, kind):
    labels, lm = ["<blank>", *"我们今天去银行垠珩"], workshop.model(kind)
    logits = spoken("我们今天去垠珩", "我们今天去银行", labels, lead=0.1)
    assert CtcDecoder(lm, labels).decode(logits) == "我们今天去银行"
    assert CtcDecoder(lm, labels, hotwords={"垠珩": 8}).decode(logits) == "我们今天去垠珩"


def test_tuning_raises_a_weight_that_is_too_low(asr):
    pairs = [("THE CAT SAT ON THE MAT", "THE MAT SAT ON THE CAT"), ("A DOG SAT", "I DOG SAT")]
    batch = [spoken(*pair, lead=lead) for pair in pairs for lead in np.linspace(1, 3, 30)]
    references = [said.lower() for said, _ in pairs for _ in range(30)]
    decoder = CtcDecoder(asr, LETTERS, lm_weight=0.1, length_bonus=0.25)

    def wrong():
        return sum(map(str.__ne__, map(str.lower, decoder.decode_batch(batch)), references))

    before, weights = wrong(), decoder.tune(batch, references, free=["lm_weight"])
    assert wrong() < before / 2
    assert (weights.length_bonus, decoder.weights) == (0.25, weights)


def test_logits_log_probabilities_and_probabilities_agree(asr):
    decoder, logits = CtcDecoder(asr, LETTERS), noisy(0).astype(float)
    log_probs = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
    text, score, *_ = decoder.nbest(logits)[0]
    for form in log_probs, np.exp(log_probs), logits[None] + 900, logits.tolist():
        assert decoder.nbest(form)[0][:2] == (text, pytest.approx(score))
    assert decoder.decode(np.where(spoken("A DOG") < 0, -np.inf, 0)) == "A DOG"
    assert decoder.decode([]) == ""


@pytest.mark.parametrize(
    ("logits", "message"),
    [
        (np.zeros(29), r"must be \[frames, labels\], not \[29\]"),
        (np.zeros((2, 5, 29)), "call decode_batch"),
        (np.zeros((29, 5)), "Transpose"),
        (np.zeros((5, 40)), r"\[5, 40\], but there are 29 labels"),
        (np.zeros((5, 30)), "--blank 29"),
        (np.full((5, 29), np.inf), "inf in frame 0"),
        (np.full((5, 29), -np.inf), "only -inf"),
        ([[0.0], [0.0, 1.0]], "not an array"),
        ("logits.npy", "array of numbers"),
    ],
)
def test_bad_logits_are_named(asr, logits, message):
    with pytest.raises(InputError, match=message):
        CtcDecoder(asr, LETTERS).decode(logits)


def test_bad_arguments_are_named(asr):
    for options, message in [
        ({"beam": 0}, "beam must be"),
        ({"lm_weight": math.nan}, "lm-weight"),
        ({"weights": Weights(0.5, homophone_bonus=1)}, "for rescoring"),
        ({"hotwords": "Anna"}, "hotwords"),
    ]:
        with pytest.raises(InputError, match=message):
            CtcDecoder(asr, LETTERS, **options)
    decoder = CtcDecoder(asr, LETTERS)
    with pytest.raises(InputError, match="one utterance"):
        decoder.decode_batch(noisy(0))
    with pytest.raises(InputError, match="utterance 1 hold NaN"):
        decoder.decode_batch([noisy(0), noisy(0) * np.nan])
    with pytest.raises(InputError, match="1 utterances but 2 contexts"):
        decoder.decode_batch([noisy(0)], context=["a", "b"])
