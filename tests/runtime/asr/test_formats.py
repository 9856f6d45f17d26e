import gzip
import json
import os
import tracemalloc
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmtool.runtime.asr import read_nbest
from lmtool.runtime.asr.formats import fields
from lmtool.runtime.asr.transcripts import LOWEST_SCORE
from lmtool.runtime.errors import InputError

# id -> (reference, hypotheses)
LISTS = {
    "a-b-10": ("the cat", [(f"cat {rank}", -rank / 4) for rank in range(1, 12)]),
    "b": (None, [("", -1.0), ("null", -2.0)]),
    "a-b-1": ("", [('"我们" NaN', 3.5)]),
}


def json_lines(lists):
    records = (
        {"id": name, "ref": ref, "hyps": [{"text": t, "score": s} for t, s in hypotheses]}
        for name, (ref, hypotheses) in lists.items()
    )
    return {"nbest": "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)}


def mlm_scoring(lists, indent=2):
    whole = {
        name: {f"hyp_{n}": {"score": s, "text": t} for n, (t, s) in enumerate(hypotheses, 1)}
        | ({} if ref is None else {"ref": ref})
        for name, (ref, hypotheses) in lists.items()
    }
    ordered = {name: dict(sorted(record.items())) for name, record in whole.items()}
    return {"nbest": json.dumps(ordered, indent=indent)}


def mlm_scoring_on_one_line(lists):
    return mlm_scoring(lists, None)


def archives(lists, lines):
    files = {"references": ""}
    for job, (name, (ref, hypotheses)) in enumerate(lists.items(), 9):
        files["references"] += "" if ref is None else f"{name} {ref}\n"
        for rank, (text, score) in enumerate(hypotheses, 1):
            for path, line in lines(job, name, rank, text, score).items():
                files[f"nbest/{path}"] = files.get(f"nbest/{path}", "") + line + "\n"
    return {path: text for path, text in files.items() if text}


def espnet(lists):
    return archives(
        lists,
        lambda job, name, rank, text, score: {
            f"{rank}best_recog/text": f"{name} {text}",
            f"{rank}best_recog/score": f"{name} tensor({score}, device='cuda:0')",
        },
    )


def espnet_jobs(lists):
    return archives(
        lists,
        lambda job, name, rank, text, score: {
            f"logdir/output.{job}/{rank}best_recog/text": f"{name} {text}",
            f"logdir/output.{job}/{rank}best_recog/score": f"{name} {score}",
        },
    )


def kaldi(lists):
    return archives(
        lists,
        lambda job, name, rank, text, score: {
            "words_text": f"{name}-{rank} {text} ",
            "acwt": f"{name}-{rank} {10 * rank}",
            "lmwt.withlm": f"{name}-{rank} {-score - rank}",
        },
    )


def nemo(lists):
    rows = (f"{t}\t{s}\n" for _, hypotheses in lists.values() for t, s in hypotheses)
    manifest = (json.dumps({"audio_filepath": n, "text": ref}) for n, (ref, _) in lists.items())
    return {"nbest": "".join(rows), "references": "\n".join(manifest)}


def json_list(lists):
    records = list(map(json.loads, json_lines(lists)["nbest"].splitlines()))
    return {"nbest": json.dumps(records, indent=1)}


def espnet1(lists):
    utterances = {
        name: {"output": [{"rec_text": t, "score": s, "text": ref} for t, s in own], "utt2spk": "s"}
        for name, (ref, own) in lists.items()
    }
    return {"nbest": json.dumps({"utts": utterances}, indent=4, sort_keys=False)}


WRITERS = [json_lines, json_list, mlm_scoring, mlm_scoring_on_one_line]
WRITERS += [espnet, espnet_jobs, espnet1, kaldi]


def save(folder, files, encode=str.encode):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(encode(text))
    return {"references": folder / "references"} if "references" in files else {}


def read(folder, files, encode=str.encode, **options):
    utterances = read_nbest(folder / "nbest", **save(folder, files, encode), **options)
    return [
        (u.id, (u.reference, [(h.text, pytest.approx(h.score)) for h in u.hypotheses]))
        for u in utterances
    ]


def as_windows_saves(text):
    return ("\ufeff" + text.replace("\n", "\r\n\r\n").rstrip("\r\n")).encode()


@pytest.mark.parametrize(
    "encode", [str.encode, as_windows_saves, lambda t: gzip.compress(t.encode())]
)
@pytest.mark.parametrize("writer", WRITERS)
def test_empty_texts_missing_ranks_and_missing_references_lose_nothing(tmp_path, writer, encode):
    assert read(tmp_path, writer(LISTS), encode) == list(LISTS.items())


texts = st.lists(st.text("ab'\"{}\\:,-1我", min_size=1), max_size=3).map(" ".join)
pairs = st.tuples(texts, st.integers(-999, 999).map(lambda number: number / 8))
lists_of_three = st.dictionaries(
    st.text("ab-_1我", min_size=1),
    st.tuples(st.none() | texts, st.lists(pairs, min_size=3, max_size=3)),
    min_size=1,
    max_size=4,
)


@given(lists=lists_of_three, writer=st.sampled_from([*WRITERS, nemo]))
def test_what_is_written_is_read(tmp_path_factory, lists, writer):
    assert read(tmp_path_factory.mktemp("lists"), writer(lists)) == list(lists.items())


@given(data=st.data(), writer=st.sampled_from([*WRITERS, nemo]))
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path_factory, data, writer):
    files, folder = (
        writer({"u": LISTS["b"], "v": ("a", LISTS["b"][1])}),
        tmp_path_factory.mktemp("d"),
    )
    name = data.draw(st.sampled_from(sorted(files)))
    first, end = sorted(data.draw(st.integers(0, len(files[name]))) for _ in range(2))
    files[name] = files[name][:first] + data.draw(st.text('{}[]":, \t\n-1e')) + files[name][end:]
    try:
        assert read(folder, files)
    except InputError as error:
        assert str(folder) in str(error)


GOOD = '{"id": "u", "hyps": [{"text": "a", "score": 1}]}\n\n'


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"id": "v", "hyps": [{"text": "a", "sco', "not valid JSON"),
        ("v-1 the cat", "give their folder"),
        ("[1]", "should be a JSON object, but is a list"),
        ("[" * 100_000, "nested too deeply"),
        ('{"id": "v"}', '"hyps" should be a list'),
        ('{"id": [], "hyps": []}', '"id" should be'),
        ('{"hyps": [7]}', "hypothesis 1 should be a JSON object"),
        ('{"hyps": [{"text": "a", "score": 1}, "b"]}', '"score" of hypothesis 2 .* is missing'),
        ('{"hyps": [{"text": "a", "logprob": -1.5}]}', "has 'logprob' but no \"score\""),
        ('{"hyps": [{"text": "a", "score": NaN}]}', "is nan"),
        ('{"hyps": [{"text": "a", "score": true}]}', "is True"),
        ('{"hyps": [{"text": "a", "score": "1,5"}]}', "is '1,5'"),
        ('{"hyps": [{"text": 7, "score": 1}]}', '"text" of hypothesis 1 should be a string'),
        ('{"ref": ["a"], "hyps": []}', '"ref" should be a string'),
        (json.dumps({"ref": "a" * 100_001, "hyps": []}), "over 100,000 characters"),
    ],
    ids=lambda text: text[:30],
)
def test_a_malformed_json_line_is_named(tmp_path, line, cause):
    with pytest.raises(InputError, match=f"nbest, line 3: .*{cause}"):
        read(tmp_path, {"nbest": GOOD + line})


@pytest.mark.parametrize(
    ("writer", "name", "old", "new", "message"),
    [
        (espnet, "nbest/2best_recog/score", "-2.0", "x", r"2best_recog.score, line 2: the score"),
        (espnet, "nbest/2best_recog/score", "\nb ", "\nc ", r"text, line 2: 'b' .* `score`"),
        (espnet, "nbest/1best_recog/text", "a-b-1 ", "b ", r"text, line 3: 'b' is listed twice"),
        (kaldi, "nbest/acwt", "\nb-2 ", "\nb ", r"acwt, line 13: the key 'b' should end in a rank"),
        (kaldi, "nbest/acwt", "\nb-2 20", "", r"line 13: 'b-2' has no line in the file `acwt`"),
        (kaldi, "nbest/acwt", "\nb-2 20", "\nb-2", r"acwt, line 13: the cost should be a number"),
        (kaldi, "references", "a-b-", "c", r"No line of .*references begins with the id"),
        (mlm_scoring, "nbest", "-0.25,", "-0.25", r"nbest, line 5: not valid JSON"),
        (mlm_scoring, "nbest", "-1.0,", '"x",', r"nbest, line 2: the \"score\" of hyp_4"),
        (mlm_scoring, "nbest", "\n}", "\n}\n{}", r"nbest, line 67: .* the end of the file"),
        (nemo, "nbest", "cat 2\t", "cat 2 ", r"nbest, line 2: expected a hypothesis, a tab"),
        (nemo, "nbest", "", "", r"14 rows, which is not 4 for each of the 3 lines"),
    ],
)
def test_other_malformed_lists_are_named(tmp_path, writer, name, old, new, message):
    files = writer(LISTS)
    with pytest.raises(InputError, match=message):
        read(tmp_path, files | {name: files[name].replace(old, new)})


def test_archives_may_be_in_any_order(tmp_path):
    files = kaldi(LISTS)
    for name in "nbest/acwt", "references":
        files[name] = "\n".join(reversed(files[name].splitlines()))
    assert read(tmp_path, files) == list(LISTS.items())


VOSK = """{
  "partial" : "the"
}
{
  "alternatives" : [{
      "confidence" : 228.5,
      "result" : [{"end" : 1.1, "start" : 0.8, "word" : "cat"}],
      "text" : "cat"
    }, {
      "confidence" : 225.0,
      "text" : " hat"
    }]
}{"text": ""}
"""


@pytest.mark.parametrize("text", [VOSK, VOSK[VOSK.index("}") + 1 :], " ".join(VOSK.split())])
def test_vosk_results_are_read_as_it_prints_them(tmp_path, text):
    expected = [("1", (None, [("cat", 228.5), (" hat", 225)])), ("2", (None, [("", 0)]))]
    assert read(tmp_path, {"nbest": text}) == expected


def test_espnet1_data_that_was_never_decoded_is_named(tmp_path):
    text = json.dumps({"utts": {"u": {"input": [], "output": [{"text": "hi"}]}}})
    with pytest.raises(InputError, match="ESPnet1 wrote when it decoded"):
        read(tmp_path, {"nbest": text})


@pytest.mark.parametrize("hyps", [["b", "a", "c"], [{"text": text} for text in "bac"]])
def test_lists_without_scores_keep_their_order(tmp_path, hyps):
    found = read(tmp_path, {"nbest": json.dumps({"hyps": hyps})})
    assert found == [("1", (None, [("b", 0), ("a", -2), ("c", -8 / 3)]))]


@pytest.mark.parametrize("sizes", list(permutations([1, 2, 3])))
@pytest.mark.parametrize("signs", ["texts", "scores"])
def test_nemo_lists_of_unequal_sizes_are_never_misaligned(tmp_path, sizes, signs):
    def lists(sizes):
        said = ["the cat sat", "a dog went home", "hello world"] if signs == "texts" else "abc"
        fall = 10 if signs == "texts" else -0.5  # With 10, no score rises where a list begins.
        return {
            text: (text, [(f"{text}{row}", -fall * number - row) for row in range(size)])
            for number, (text, size) in enumerate(zip(said, sizes, strict=True))
        }

    for options in {}, {"beam_size": 2}:
        with pytest.raises(InputError, match=r"nbest, line \d: another utterance seems to begin"):
            read(tmp_path, nemo(lists(sizes)), **options)
    assert read(tmp_path, nemo(lists([2, 2, 2]))) == list(lists([2, 2, 2]).items())


def test_one_uneven_pair_among_many_nemo_lists_is_named(tmp_path):
    said, sizes = ["the cat sat", "a dog went home", "hello world"], [2] * 40 + [1, 3] + [2] * 9
    lists = {
        f"u{n}": ("", [(f"{said[n % 3]}{row}", n - row) for row in range(size)])
        for n, size in enumerate(sizes)
    }
    with pytest.raises(InputError, match="line 82: another utterance seems to begin"):
        read(tmp_path, nemo(lists))


def test_kaldi_lists_of_numbers_are_looked_up_in_the_symbols(tmp_path):
    (symbols := tmp_path / "words.txt").write_text("<eps> 0\nthe 1\ncat 2\n")
    found = read(tmp_path, kaldi({"u": (None, [("1 0 2", -1), ("", -2)])}), symbols=symbols)
    assert found == [("u", (None, [("the cat", -1), ("", -2)]))]
    with pytest.raises(InputError, match=r"line 1: .*words\.txt has no word 3"):
        read(tmp_path, kaldi({"u": (None, [("1 3", -1)])}), symbols=symbols)


@pytest.mark.parametrize(
    "options", [{"path": []}, {"references": {}}, {"paths": None}, {"beam_size": "2"}]
)
def test_an_option_of_the_wrong_type_is_refused(tmp_path, options):
    save(tmp_path, json_lines(LISTS))
    with pytest.raises(InputError):
        next(read_nbest(**{"path": tmp_path / "nbest"} | options))


def test_nemo_without_a_manifest_needs_the_beam_size(tmp_path):
    files = {"nbest": "a\t-1\n\t-inf\nnull\t-3\n{b}\t-4\n"}
    assert read(tmp_path, files, beam_size=2) == [
        ("1", (None, [("a", -1), ("", LOWEST_SCORE)])),
        ("2", (None, [("null", -3), ("{b}", -4)])),
    ]
    for beam_size in None, 3, 0:
        with pytest.raises(InputError, match="--beam-size"):
            read(tmp_path, files, beam_size=beam_size)


@pytest.mark.parametrize(
    ("files", "message"),
    [({"nbest": "\n"}, "no N-best lists"), ({}, "Cannot read"), ({"nbest/x": ""}, "1best_recog")],
)
def test_what_holds_no_lists_is_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, files)


@pytest.mark.parametrize("writer", [json_lines, mlm_scoring_on_one_line, espnet1, nemo, kaldi])
def test_a_file_is_never_held_whole(tmp_path, writer):
    options = save(tmp_path, writer({f"u{n}": ("a", [("word " * 4000, 1)]) for n in range(250)}))
    tracemalloc.start()
    count = sum(1 for _ in read_nbest(tmp_path / "nbest", **options))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 250
    assert peak < 2_000_000


@pytest.mark.parametrize("writer", [*WRITERS, nemo])
def test_every_format_limits_a_list(tmp_path, monkeypatch, writer):
    lists = {"u": LISTS["a-b-10"]}
    monkeypatch.setattr(fields, "LONGEST_LIST", 11)
    assert read(tmp_path, writer(lists)) == list(lists.items())
    monkeypatch.setattr(fields, "LONGEST_LIST", 10)
    with pytest.raises(InputError, match=r"line \d+: a list may have 10 hypotheses"):
        read(tmp_path, writer(lists))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_nemo_refuses_a_pipe_which_it_would_find_empty_the_second_time(tmp_path):
    os.mkfifo(tmp_path / "nbest")
    with pytest.raises(InputError, match="read twice"):
        read(tmp_path, {}, format="nemo", beam_size=1)
