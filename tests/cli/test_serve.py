import io
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmtool.runtime.ime import Sessions
from lmtool.runtime.ime.hosts import server


@pytest.fixture(scope="module")
def chinese(workshop):
    return workshop.model("chinese")


def ask(lm, *requests, **options):
    lines = [r if isinstance(r, bytes) else json.dumps(r).encode() for r in requests]
    return list(
        map(json.loads, server.replies(Sessions(lm, **options), io.BytesIO(b"\n".join(lines))))
    )


def results(lm, *requests, **options):
    return [reply["result"] for reply in ask(lm, *requests, **options)]


def test_each_reply_comes_before_the_next_request(workshop, lm):
    command = [sys.executable, "-m", "lmtool.cli", "serve", workshop.file(), "--device", "cpu"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def exchange(line):
            process.stdin.write(line + b"\r\n")
            process.stdin.flush()
            return json.loads(process.stdout.readline())

        first = b'\xef\xbb\xbf{"id": 1, "method": "score", "text": "the cat"}'
        assert exchange(first) == {"id": 1, "result": lm.score("the cat")}
        assert "error" in exchange(b"\xff nonsense")
        odd = exchange(rb'{"method": "correct", "word": "\ud800\u2028\u001b"}')
        assert odd["result"][0]["text"] == "\ud800\u2028\x1b"
        process.stdin.close()
        assert process.wait(60) == 0


def test_words_are_scored_completed_corrected_and_learned(lm):
    scores, completed, corrected, sure, _, own, forgotten = results(
        lm,
        {"method": "score_batch", "texts": ["the cat", "a dog"], "eos": False},
        {"method": "complete", "text": "See you tom", "k": 1},
        {"method": "correct", "word": "teh", "context": "A dog saw "},
        {"method": "autocorrect", "text": "A dog saw teh"},
        {"method": "add_word", "word": "teh"},
        {"method": "autocorrect", "text": "A dog saw teh"},
        {"method": "forget", "word": "teh"},
    )
    assert scores == lm.score_batch(["the cat", "a dog"], eos=False).tolist()
    assert (completed[0]["text"], corrected[0]["text"]) == ("tomorrow", "the")
    assert (sure, own, forgotten) == ({"typed": "teh", "text": "the"}, None, True)


def test_pinyin_is_converted_alike_whatever_was_asked_before(chinese):
    asked = [("wo", ""), ("womenqu", ""), ("xi", "我们在"), ("xi", ""), ("xian", "")]
    requests = [{"method": "candidates", "keys": k, "context": c} for k, c in asked]
    assert results(chinese, *requests) == [results(chinese, request)[0] for request in requests]
    assert results(chinese, {"method": "convert", "keys": "nihc"}, layout="xiaohe") == [["你好"]]


def test_a_client_can_follow_the_text_and_insert_a_word(lm):
    *_, first, second, inserted = results(
        lm,
        {"method": "follow", "context": "See you "},
        {"method": "press", "key": "t"},
        {"method": "press", "key": "other"},
        {"method": "insert", "text": "See you tpm", "word": "tomorrow"},
    )
    assert (first["candidates"][0], second["commit"]) == ("tomorrow", "t")
    assert inserted == "See you tomorrow"


def test_sessions_are_kept_apart(chinese):
    keys = zip("nwio", "abab", strict=True)
    *_, turned, _, chosen, closed = results(
        chinese,
        *({"method": "press", "key": key, "session": name} for key, name in keys),
        {"method": "turn", "pages": 1, "session": "a"},
        {"method": "select", "steps": 0, "session": "b"},
        {"method": "choose", "place": 0, "session": "b"},
        {"method": "close", "session": "a"},
    )
    assert (chosen["commit"], closed["commit"]) == ("我", "ni")
    assert turned["page"] == 1


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (b"{", "JSON"),
        (b"[" * 100_000, "JSON"),
        (b"[1]", "must be an object"),
        (b'{"id": NaN, "method": "info"}', "id must be"),
        (b" " * 300_000 + b"{}", "at most"),
        ({"method": "_session"}, "method must be one of"),
        ({"method": "score"}, "needs the field text"),
        ({"method": "score", "txt": "a"}, "takes text, context, eos"),
        ({"method": "score_batch", "texts": "a"}, "texts must be list[str]"),
        ({"method": "complete", "text": "a", "k": True}, "k must be int"),
        ({"method": "complete", "text": "a", "k": 10**9}, "at most"),
        ({"method": "convert", "keys": "ni"}, "Chinese"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_gets_an_error_and_the_server_goes_on(lm, monkeypatch, request_, message):
    monkeypatch.setattr(server, "LONGEST_REQUEST", 1 << 17)
    bad, good = ask(lm, request_, b"", {"id": "next", "method": "info"})
    assert message in bad["error"]
    assert good["id"] == "next" and "press" in good["result"]["methods"]


VALUES = {str: st.text(max_size=5), int: st.integers(), bool: st.booleans()}
ANY = st.one_of(*VALUES.values(), st.none(), st.lists(st.text(max_size=3), max_size=2))
REQUESTS = st.one_of(
    st.fixed_dictionaries(
        {"method": st.just(name)}
        | {field: VALUES.get(parameter.annotation, ANY) for field, parameter in fields.items()}
    )
    for name, fields in server._parameters().items()
)


@given(st.lists(REQUESTS, max_size=8), st.sampled_from(["english", "chinese"]))
def test_any_request_gets_a_result_or_an_explained_error(lm, chinese, requests, language):
    replies = ask(lm if language == "english" else chinese, *requests)
    assert len(replies) == len(requests)
    assert not [reply for reply in replies if "failed inside" in reply.get("error", "")]
