"""`Streams` and `StateTree` give the scores of `lm.step`, on both engines."""

import copy
import pickle
import sys
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmtool import InputError
from lmtool.runtime.engines.ranking import best_of_each_row
from lmtool.runtime.state_tree import StateTree
from lmtool.runtime.vocabulary.ids import END, ids_of, token_array

WORDS = ["the", "cat", "Anna", "xqz", "zebra", ",", 3, 17, 33]
OPERATIONS = ["step", "step rows", "advance", "advance rows", "select", "reset", "reset to", "ask"]


@pytest.fixture(
    scope="module",
    params=["asr", "char-aware", "chinese", "asr on CUDA", "char-aware on CUDA"],
)
def model(request, workshop):
    kind, _, device = request.param.partition(" on ")
    if not device:
        return workshop.model(kind)
    return request.getfixturevalue("on_cuda_graphs")(workshop.file(kind, "fp32"))


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


def check_questions(lm, streams, states, random):
    whole = np.array([lm.log_probs(state) for state in states]).reshape(-1, len(lm.vocabulary))
    ids = random.integers(0, len(lm.vocabulary), (len(states), 3))
    rows = random.integers(0, len(states), 4) if states else []
    question = random.integers(5)
    if question == 0:
        close(streams.log_probs(), whole)
    elif question == 1:
        close(streams.log_probs(ids), np.take_along_axis(whole, ids, 1))
    elif question == 2:
        close(streams.log_probs([20, 4, 20], rows=rows), whole[rows][:, [20, 4, 20]])
    elif question == 3:
        log_probs, best = streams.top(3)
        close(log_probs, np.sort(whole[:, END:])[:, :-4:-1])
        close(log_probs, np.take_along_axis(whole, best, 1))
    else:
        for row in rows:
            found = lm.feed(streams.state(row), "the cat sat on the")[0]
            close(found, lm.feed(states[row], "the cat sat on the")[0])


@settings(max_examples=25)
@given(operations=st.lists(st.sampled_from(OPERATIONS), max_size=12), seed=st.integers(0, 1000))
def test_any_sequence_of_calls_matches_single_steps(model, operations, seed):
    lm, random = model, np.random.default_rng(seed)
    home = lm.start("the")
    streams, states = lm.streams(3, "the"), [home] * 3
    for operation in [*operations, "step", "ask"]:
        some = random.permutation(len(states))[: random.integers(len(states) + 1)]
        if operation.startswith(("step", "advance")):
            rows = some if operation.endswith("rows") else None
            chosen = range(len(states)) if rows is None else rows
            tokens = [WORDS[n] for n in random.integers(len(WORDS), size=len(chosen))]
            found = getattr(streams, operation.split()[0])(tokens, rows=rows)
            expected = []
            for row, token in zip(chosen, tokens, strict=True):
                log_prob, states[row] = lm.step(states[row], token)
                expected.append(log_prob)
            if found is not None:
                close(found, expected)
        elif operation == "select":
            parents = random.integers(len(states), size=random.integers(1, 14))
            streams.select(parents)
            states = [states[row] for row in parents]
        elif operation.startswith("reset"):
            state = streams.state(0) if operation == "reset to" else None
            streams.reset(some, state)
            states = [
                (state and states[0]) or home if r in some else s for r, s in enumerate(states)
            ]
        else:
            check_questions(lm, streams, states, random)
        assert len(streams) == len(states)


def test_a_wide_beam_that_grows_from_one_row(model):
    lm, random = model, np.random.default_rng(0)
    streams, states = lm.streams([lm.start("a")]), [lm.start("a")]
    for width in 5, 300, 700, 20:
        parents = random.integers(len(states), size=width)
        ids = random.integers(len(lm.vocabulary), size=width)
        streams.select(parents)
        expected, states = lm.step_batch([states[row] for row in parents], ids)
        close(streams.step(ids), expected)


@settings(max_examples=15)
@given(seed=st.integers(0, 1000))
def test_a_tree_of_states_matches_single_steps(model, seed):
    lm, random, tree = model, np.random.default_rng(seed), StateTree(model.scorer)
    tokens = [4, 17, 33, *["zebra"] * lm.scorer.spells]
    states = {tree.add(state): state for state in (lm.start(), lm.start("the cat"))}
    for _ in range(4):
        for _ in range(random.choice([1, 20, 150])):
            parent, token = random.choice(list(states)).item(), tokens[random.integers(len(tokens))]
            states[tree.child(parent, token)] = lm.scorer.read(states[parent], [token])
        nodes = random.choice(list(states), random.choice([1, 6, 150]))
        targets = [tokens[n] for n in random.integers(len(tokens), size=len(nodes))]
        whole = lm.log_probs_batch([states[node] for node in nodes])
        close(tree.score(nodes, targets), whole[range(len(nodes)), ids_of(token_array(targets))])
        close(tree.log_probs(nodes, [33, 4]), whole[:, [33, 4]])
        close(tree.top(nodes, 1)[0][:, 0], whole[:, END:].max(1))
        last = max(states)
        close(lm.log_probs(tree.state(last)), lm.log_probs(states[last]))
        if random.integers(2):
            states = {node: states[node] for node in [last, *nodes[:3].tolist()]}
            tree.keep(states)


def test_each_of_very_many_rows_gets_its_own_best():
    rows = 70_000
    owners = np.arange(rows).repeat(2)
    scores = np.random.default_rng(0).random(2 * rows, np.float32)
    _, ids = best_of_each_row((owners, owners, scores), rows, 1)
    assert (ids[:, 0] == np.arange(rows)).all()


def test_rows_are_a_mask_only_if_all_are_true_or_false(lm):
    streams = lm.streams(3)
    streams.select([True, 2, 0])
    assert len(streams) == 3
    streams.select([True, True, False])
    assert len(streams) == 2


def test_a_tree_that_is_pruned_stays_small(lm):
    tree = StateTree(lm.scorer)
    node = tree.add(lm.start())
    for number in range(600):
        node = tree.child(node, 4 + number % 9)
        tree.score([node], [4])
        tree.keep([node])
    assert len(tree) == 1
    assert tree._capacity < 600


def test_a_state_is_left_alone_by_later_calls_and_pickles(lm):
    streams, ids = lm.streams(2), np.array([4, 5])
    streams.step(ids)
    ids[:] = 9  # The caller may reuse its array.
    state = streams.state(1)
    for _ in range(3):
        streams.step(ids)
    expected = lm.log_probs(lm.step(lm.start(), 5)[1])
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        close(lm.log_probs(pickle.loads(pickle.dumps(state, protocol))), expected)


def test_a_step_does_no_python_work_for_each_row(lm):
    def calls(rows):
        streams, ids, events = lm.streams(rows), np.arange(rows) % 10 + 4, []
        streams.step(ids), streams.step(ids)
        sys.setprofile(lambda *event: events.append(event[1]))
        streams.select(ids)
        streams.step(ids)
        sys.setprofile(None)
        return len(events)

    assert calls(90) == calls(45)


def test_no_rows_masks_and_a_large_k(lm):
    streams = lm.streams(3)
    assert streams.top(10**6)[1].shape == (3, len(lm.vocabulary) - END)
    close(streams.step(["the"], rows=[False, True, False]), [lm.step(lm.start(), "the")[0]])
    streams.select(np.array([False, True, True]))
    close(streams.log_probs(), lm.log_probs_batch([lm.start("the"), lm.start()]))
    streams.select([])
    for empty in streams, lm.streams(0), lm.streams([]):
        assert len(empty) == len(empty.step([])) == len(empty.top(2)[0]) == 0
        assert empty.log_probs([4]).shape == (0, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.step("the"), "list of tokens"),
        (lambda s: s.step([4, 5]), "3 rows but 2 tokens"),
        (lambda s: s.step(np.array([4, 5, -1])), "Token id -1"),
        (lambda s: s.step([4, 5, 10**30]), "Token id 1000"),
        (lambda s: s.step(np.array([4.0, 5, 6])), "Token id 4.0"),
        (lambda s: s.step(["a", "the cat", "a"]), "2 tokens"),
        (lambda s: s.step([4, 5], rows=[1, 1]), "Row 1 is named twice"),
        (lambda s: s.step([4], rows=[3]), "Row 3"),
        (lambda s: s.select([0, -1]), "Row -1"),
        (lambda s: s.select([[0, 1]]), "list of rows"),
        (lambda s: s.reset([True]), "mask"),
        (lambda s: s.reset([0], "the"), "Expected a State"),
        (lambda s: s.log_probs([[4], [5]]), r"\[3, K\]"),
        (lambda s: s.log_probs([[4], [5], [6, 7]]), "as long as"),
        (lambda s: s.top(None), "whole number"),
        (lambda s: s.state(3), "Row 3"),
        (copy.copy, "cannot be copied"),
    ],
)
def test_a_bad_call_is_named_and_changes_nothing(lm, call, message):
    streams = lm.streams(3)
    streams.step([4, 5, 6])
    with pytest.raises(InputError, match=message):
        call(streams)
    close(streams.log_probs(), lm.log_probs_batch(lm.step_batch([lm.start()] * 3, [4, 5, 6])[1]))


@pytest.mark.parametrize("rows", [1, 3])
def test_an_interrupted_step_can_be_made_again(workshop, rows):
    lm = workshop.model(counts=False)
    streams, sessions = lm.streams(rows), lm.scorer.engine.sessions
    streams.step(["the"] * rows)
    run = sessions["step"]
    sessions["step"] = Mock(side_effect=KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        streams.step(["cat"] * rows)
    sessions["step"] = run
    close(streams.step(["cat"] * rows), [lm.step(lm.start("the"), "cat")[0]] * rows)
