"""A model with tables of counts has one normalised distribution, whichever call asks for it."""

import hashlib
import json
import pickle
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmtool import LanguageModel
from lmtool.runtime.counts import spreading, table
from lmtool.runtime.counts.table import read_tables, table_log_probs
from lmtool.runtime.engines import mixture
from lmtool.runtime.errors import ModelError
from lmtool.runtime.files.model_file import ModelFile

END = 3
DOMAIN = [
    f"{who} {deed} the {thing}."
    for who in ("Siobhan", "The cat", "My friend", "Zoltan")
    for deed in ("ordered", "saw", "refunded", "read")
    for thing in ("frappuccino", "book", "river", "voucher", "mat")
]
# A choice picks one of the likeliest tokens, so that long contexts are met, or else any token.
choices = st.lists(st.integers(0, 5) | st.integers(6, 10_000), min_size=1, max_size=14)


@pytest.fixture(scope="module")
def adapted_file(workshop, tmp_path_factory):
    path = workshop.folder / "adapted.onnx"
    if not path.exists():
        from lmtool.export import adapt

        text = tmp_path_factory.mktemp("domain") / "domain.txt"
        text.write_text("\n".join(DOMAIN))
        adapt(workshop.file(precision="fp32"), text, path)
    return path


@pytest.fixture(scope="module", params=["english", "char", "char-aware", "chinese", "adapted"])
def counted(request, workshop):
    if request.param != "adapted":
        return workshop.model(request.param)
    return LanguageModel(request.getfixturevalue("adapted_file"), device="cpu")


def follow(lm, picks):
    """Return the ids that `picks` choose, the state before each, and its whole distribution."""
    ids, states, rows = [], [lm.start()], []
    for pick in picks:
        rows.append(lm.log_probs(states[-1]))
        ranked = np.argsort(-rows[-1][END:]) + END
        ids.append(ranked.item(pick % len(ranked)))
        states.append(lm.step(states[-1], ids[-1])[1])
    return ids, states[:-1], np.array(rows)


def test_the_test_models_have_tables(counted):
    assert all(len(own.words) > 50 for own in counted.scorer.tables)
    assert len(counted.scorer.tables) == 1 + ("siobhan" in counted.vocabulary)


@given(choices)
def test_every_distribution_sums_to_one(counted, picks):
    _, states, rows = follow(counted, picks)
    np.testing.assert_allclose(np.exp(rows).sum(1), 1, atol=1e-4)
    np.testing.assert_allclose(counted.log_probs_batch(states), rows, atol=1e-4)


@given(choices, st.sampled_from([1, 2, 3, 5, 12, 1000]), st.sampled_from([4, 20, 1000]))
def test_the_top_is_that_of_the_whole_distribution(counted, picks, count, common):
    _, states, rows = follow(counted, picks)
    count = min(count, rows.shape[1] - END)
    # With few tokens counted as common, a tiny vocabulary has rare ones too.
    with patch.object(mixture, "COMMON_TOKENS", common):
        log_probs, ids = counted.streams(states).top(count)
        alone = counted.scorer.top(states[-1:], count)
    np.testing.assert_allclose(alone[0], log_probs[-1:], atol=1e-4)
    np.testing.assert_allclose(rows[-1:, alone[1][0]], alone[0], atol=1e-4)
    np.testing.assert_allclose(log_probs, -np.sort(-rows[:, END:])[:, :count], atol=1e-4)
    np.testing.assert_allclose(np.take_along_axis(rows, ids, 1), log_probs, atol=1e-4)
    assert all(len(set(row)) == count for row in ids.tolist())


@given(choices, st.sampled_from([1, 5, 300]))
def test_candidates_score_as_in_the_whole_distribution(counted, picks, count):
    _, states, rows = follow(counted, picks)
    columns = np.random.default_rng(count).integers(END, rows.shape[1], count)
    found = counted.scorer.log_probs(states, columns)
    np.testing.assert_allclose(found, rows[:, columns], atol=1e-4)
    own = np.random.default_rng(0).integers(END, rows.shape[1], (len(states), count))
    expected = np.take_along_axis(rows, own, 1)
    np.testing.assert_allclose(counted.log_probs_batch(states, own), expected, atol=1e-4)


@given(choices, st.sampled_from([1, 30]))
def test_streamed_batched_and_single_scores_agree(counted, picks, copies):
    ids, states, rows = follow(counted, picks)
    expected, scorer = rows[np.arange(len(ids)), ids], counted.scorer
    single = [counted.step(pickle.loads(pickle.dumps(s)), i)[0] for s, i in zip(states, ids)]  # noqa: B905
    np.testing.assert_allclose(single, expected, atol=1e-4)
    np.testing.assert_allclose(scorer.walk(counted.start(), ids)[0], expected, atol=1e-4)
    after = scorer.read(counted.start(), ids[:-1])
    np.testing.assert_allclose(counted.step(after, ids[-1])[0], expected[-1], atol=1e-4)
    prefixes = [ids[:end] for end in range(1, len(ids) + 1)]
    totals = scorer.totals([counted.start()] * len(ids), prefixes)
    np.testing.assert_allclose(totals, expected.cumsum(), atol=1e-3)
    streams = counted.streams(copies)
    streamed = [streams.step(np.full(copies, token))[-1] for token in ids]
    np.testing.assert_allclose(streamed, expected, atol=1e-4)


def test_the_cuda_engine_gives_the_same_mix_and_new_words(adapted_file, on_cuda_graphs):
    def answers(lm):
        states = [lm.start(text) for text in ("", "Zoltan ordered the", "The cat met xqz")]
        streams = lm.streams(states)
        fed = streams.step(np.full(len(states), lm.vocabulary["siobhan"]))
        scores = lm.score_batch(DOMAIN), lm.score(DOMAIN[0]), lm.log_probs_batch(states)[:, END:]
        return *scores, fed, streams.top(5)[0], [c.log_prob for c in lm.predict(states[1], 3)]

    on_cpu = answers(LanguageModel(adapted_file, "cpu"))
    for found, expected in zip(answers(on_cuda_graphs(adapted_file)), on_cpu, strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-3)


@settings(max_examples=10)
@pytest.mark.parametrize("rows", [3, 2 * mixture.FEW_ROWS])
@given(seed=st.integers(0, 1000))
def test_a_beam_reuses_a_look_up_only_for_the_same_contexts_and_token(counted, rows, seed):
    random = np.random.default_rng(seed)
    streams, states = counted.streams(rows), [counted.start()] * rows
    for _ in range(6):
        parents = random.choice(rows, rows, replace=random.random() < 0.3)
        picks = random.integers(3, size=(2, rows))
        streams.select(parents)
        asked, fed = streams.top(3)[1][np.arange(rows), picks]
        expected = [counted.step(states[p], int(id_)) for p, id_ in zip(parents, fed, strict=True)]
        states = [state for _, state in expected]
        if random.integers(2):
            streams.log_probs(asked[:, None])
            streams.advance(fed)
        else:
            np.testing.assert_allclose(streams.step(fed), [p for p, _ in expected], atol=1e-4)
    np.testing.assert_allclose(streams.log_probs(), counted.log_probs_batch(states), atol=1e-4)


@pytest.mark.parametrize("way", ["rewritten", "advanced into"])
def test_a_look_up_is_not_reused_for_a_slot_that_has_since_changed(counted, way):
    ids, states, rows = follow(counted, [0, 0, 0, 0])
    one, two, three = np.arange(3)[:, None]
    pool = counted.scorer.pool_with(states[0], 3)
    pool.write(two, counted.scorer.pool_with(states[1], 1).read(one))
    pool.score(one, one, np.array(ids[2:3]))
    if way == "rewritten":
        pool.write(one, counted.scorer.pool_with(states[2], 1).read(one))
    else:
        pool.advance(two, np.array(ids[1:2]), one)
    pool.advance(one, np.array(ids[2:3]), three)
    np.testing.assert_allclose(pool.log_probs(three), rows[3:], atol=1e-4)


@pytest.mark.parametrize("kept_rows", [0, 3])
@pytest.mark.parametrize("few_columns", [0, 2])
def test_a_large_tables_ways_give_the_same_distributions(
    counted, monkeypatch, kept_rows, few_columns
):
    ids, states, rows = follow(counted, [0, 1, 0, 0, 2, 0, 0, 1, 7, 0, 9, 0])
    monkeypatch.setattr(spreading, "ROW_BYTES", kept_rows * rows[0].nbytes)
    monkeypatch.setattr(spreading, "FEW_COLUMNS", few_columns)
    monkeypatch.setattr(spreading, "LAID_BYTES", 3 * rows.shape[1])
    monkeypatch.setattr(table, "_ENTRIES_AT_ONCE", 7)
    alone, together = (LanguageModel(counted.path, "cpu") for _ in range(2))
    np.testing.assert_allclose(list(map(alone.log_probs, states)), rows, atol=1e-4)
    np.testing.assert_allclose(together.log_probs_batch(states), rows, atol=1e-4)
    columns = np.arange(rows.shape[1])[::-1]
    np.testing.assert_allclose(together.log_probs_batch(states, columns), rows[:, ::-1], atol=1e-4)
    text = np.random.default_rng(0).permutation(ids * 9)
    expected = table_log_probs(counted.scorer.tables, text)
    np.testing.assert_allclose(table_log_probs(together.scorer.tables, text), expected, atol=1e-5)


def test_predict_follows_the_mix(workshop):
    lm = workshop.model("asr")
    state = lm.start("the jury said")
    rows = lm.log_probs(state)
    found = lm.predict(state, 3)
    assert [c.log_prob for c in found] == pytest.approx(np.sort(rows[END + 1 :])[:-4:-1], abs=1e-4)


def test_the_table_alone_is_a_distribution_over_every_token(counted):
    size, tables = len(counted.vocabulary), counted.scorer.tables
    before = [*counted.vocabulary.encode(counted.tokenize("the cat 我们"))][:2]
    ids = np.array([[*before, token, END] for token in range(size)])
    log_probs = table_log_probs(tables, ids.ravel()).reshape(ids.shape)[:, -2]
    assert np.exp(log_probs).sum() == pytest.approx(1, abs=1e-4)
    assert log_probs[: tables[0].size].min() > -40 or len(tables) > 1


def test_new_words_that_no_table_gives_any_probability_are_refused(adapted_file):
    file = ModelFile.open(adapted_file)
    places = file.table_places()
    for place in places:
        place["weights"] = [[0, *row[1:]] for row in place["weights"]]
    with (
        patch.object(ModelFile, "table_places", return_value=places),
        pytest.raises(ModelError, match="new words"),
    ):
        read_tables(file)


@pytest.mark.parametrize(
    "damage", ["a first flag", "a context flag", "a token", "a weight", "a length"]
)
def test_a_damaged_table_is_refused_by_name_even_under_a_good_checksum(workshop, tmp_path, damage):
    file = ModelFile.open(workshop.file())
    data, (place,) = bytearray(file.data), file.table_places()
    codes, words = place["codes"][0], place["words"][0]
    first, length = file.header.sections["counts"]
    if damage == "a first flag":
        data[codes + place["codes"][1] - 1] ^= 128
    elif damage == "a context flag":
        data[codes + END] ^= 64
    elif damage == "a token":
        data[words : words + 2] = b"\xff\xff"
    else:
        place |= {"weights": [[2]]} if damage == "a weight" else {"words": [words, 1 << 30]}
        place["weights"] = place["weights"] if damage == "a weight" else [[0, 0], [0, 1]]
        data[first : first + length] = json.dumps([place]).ljust(length).encode()
    data[-64:] = hashlib.sha256(data[:-64]).hexdigest().encode()
    (tmp_path / "broken.onnx").write_bytes(data)
    with pytest.raises(ModelError, match=r"broken\.onnx has a damaged table of counts"):
        LanguageModel(tmp_path / "broken.onnx")
