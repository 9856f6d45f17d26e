import json
import subprocess
import sys
from pathlib import Path

import pytest

from lmtool.runtime.asr import Weights, rescore
from lmtool.runtime.errors import InputError

LISTS = [
    {
        "id": "a-b-10",
        "speaker": 7,
        "ref": "THE CAT SAT ON THE MAT",
        "hyps": [
            {"text": "THE CAT SAT ON THE MET", "score": -1.0},
            {"text": " THE  Cat SAT ON THE MAT", "score": -1.5, "times": [1, 2]},
            {"text": "", "score": -90.0},
        ],
    },
    {"id": "b", "hyps": [{"text": "a dog\nsaid \x1b[2J\ud800", "score": -2.0}]},
    {"id": "c", "ref": "hello world", "hyps": []},
]


def save(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.fixture
def nbest(tmp_path):
    return save(tmp_path / "nbest.jsonl", LISTS)


@pytest.fixture(scope="module")
def lm(workshop):
    return workshop.model("asr")


def test_the_printed_weights_reproduce_a_tuned_result(lmtool, lm, nbest, tmp_path):
    printed = lmtool("rescore", lm.path, nbest, "--tune", nbest, "--out", "tuned.jsonl").stdout
    assert "37.50%" in printed
    assert "cover the 2 that have a reference" in printed
    weights = printed.partition("Weights:")[2].split()
    found = json.loads(
        lmtool("rescore", lm.path, nbest, *weights, "--out", "again", "--json").stdout
    )
    expected = {"first_pass": 37.5, "rescored": 25, "oracle": 25, "changed": 1, "utterances": 3}
    assert found.items() >= (expected | {"lm_weight": float(weights[1])}).items()
    assert (tmp_path / "again").read_bytes() == (tmp_path / "tuned.jsonl").read_bytes()


def test_saved_weights_reproduce_a_tuned_result(lmtool, lm, nbest, tmp_path):
    command = "rescore", lm.path, nbest, "--json"
    tuned = lmtool(*command, "--tune", nbest, "--save-weights", "w.json", "--out", "tuned").stdout
    assert lmtool(*command, "--weights", "w.json", "--out", "again").stdout == tuned
    assert (tmp_path / "again").read_bytes() == (tmp_path / "tuned").read_bytes()
    weights = rescore(lm, nbest, weights=tmp_path / "w.json", length_bonus=7).weights
    assert (weights.lm_weight, weights.length_bonus) == (json.loads(tuned)["lm_weight"], 7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("--lm-weight 1", "not a file of weights"),
        ("[" * 5000, "not a file of weights"),
        ('{"length_bonus": 1}', "not a file of weights"),
        ('{"lm_weight": 1, "lenght_bonus": 1}', "'lenght_bonus' is no weight"),
        ('{"lm_weight": "1"}', "should be a number"),
        ('{"lm_weight": NaN}', "must be a number"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_file_of_weights_is_refused(tmp_path, text, message):
    (tmp_path / "w.json").write_text(text)
    with pytest.raises(InputError, match=message):
        Weights.read(tmp_path / "w.json")


def test_reranked_lists_keep_all_that_was_given(lm, nbest, tmp_path):
    rescore(lm, nbest, lm_weight=1, out=(out := tmp_path / "new" / "out.jsonl"))
    records = [json.loads(line) for line in out.read_bytes().splitlines()]
    for hypothesis in (h for record in records for h in record["hyps"]):
        log_prob = hypothesis.pop("lm_score")
        assert log_prob == pytest.approx(lm.score(hypothesis["text"]), abs=1e-3)
        unknown = [score.token for score in lm.token_scores(hypothesis["text"]) if score.oov]
        log_prob -= sum(14 + lm.vocabulary.unknown_log_prob(word) for word in unknown)
        assert hypothesis.pop("total") == pytest.approx(hypothesis["score"] + log_prob)
    assert records == [LISTS[0] | {"hyps": [LISTS[0]["hyps"][i] for i in (1, 0, 2)]}, *LISTS[1:]]


def test_without_references_the_transcripts_are_printed_as_text(lmtool, lm, tmp_path):
    save(tmp_path / "nbest.jsonl", [record | {"ref": None} for record in LISTS])
    done = lmtool("rescore", lm.path, "nbest.jsonl", "--lm-weight", 1)
    lines = ["a-b-10  THE  Cat SAT ON THE MAT", r"b a dog said \u001b[2J\ud800", "c "]
    assert done.stdout.splitlines() == lines
    assert "changed in 1 of 3" in done.stderr


def test_kaldi_gets_its_own_keys_back(lmtool, lm, tmp_path):
    files = {"text": ["the cat", "a dog"], "ac_cost": [9, 1], "lm_cost": [2, 2]}
    for name, (one, other) in files.items():
        (tmp_path / name).write_text(f"a-b-1 {one}\na-b-10 {other}\n")
    printed = lmtool("rescore", lm.path, ".", "--lm-weight", 1, "--write", "costs").stdout
    assert {
        key: float(cost) for key, cost in map(str.split, printed.splitlines())
    } == pytest.approx({"a-b-1": -lm.score("the cat"), "a-b-10": -lm.score("a dog")}, abs=1e-3)
    with pytest.raises(InputError, match="would replace an input"):
        rescore(lm, tmp_path, lm_weight=1, out=tmp_path / "text")


def test_hotwords_come_from_a_file(lm, nbest, tmp_path):
    (names := tmp_path / "names.txt").write_text("Met\n")
    assert rescore(lm, nbest, lm_weight=0.05).changed == 1
    assert rescore(lm, nbest, lm_weight=0.05, hotwords=names).changed == 0
    assert rescore(lm, nbest, lm_weight=0.05, hotwords=names, hotword_bonus=0).changed == 1


def test_weights_and_hotwords_may_be_given_as_values(lm, nbest):
    assert rescore(lm, nbest, weights=Weights(0.05)).changed == 1
    assert rescore(lm, nbest, weights=Weights(0.05), hotwords=["Met"]).changed == 0
    with pytest.raises(InputError, match="Expected weights"):
        rescore(lm, nbest, weights=0.3)


def test_a_hotword_line_may_give_its_own_bonus(lmtool, lm, nbest, tmp_path):
    (tmp_path / "names.txt").write_text("met 20\n")
    done = lmtool("rescore", lm.path, nbest, "--lm-weight", 1, "--hotwords", "names.txt")
    assert "changed in 0 of 3" in done.stdout
    assert done.stderr.startswith("Note: names.txt, line 1: 20 is taken as the bonus of 'met'")


def test_errors_are_counted_in_the_words_that_were_spoken(lm, tmp_path):
    texts = ["Yes, sir, I have 2.", "yes sir i have to"]
    path = save(tmp_path / "a.jsonl", [{"ref": "YES SIR I HAVE TWO", "hyps": texts}] * 50)
    for as_written, first_pass, rescored in (False, 0, 0), (True, 60, 20):
        report = rescore(lm, path, lm_weight=0, as_written=as_written)
        assert (report.first_pass, report.oracle) == (first_pass, rescored)
        assert rescore(lm, path, tune=path, as_written=as_written).rescored == rescored


def test_a_malformed_list_leaves_an_earlier_result_whole(lmtool, lm, tmp_path):
    save(tmp_path / "nbest.jsonl", [*LISTS * 500, {"hyps": 1}])
    (tmp_path / "out").write_text("earlier")
    done = lmtool("rescore", lm.path, "nbest.jsonl", "--lm-weight", 1, "--out", "out", ok=False)
    assert "nbest.jsonl, line 1501" in done.stderr
    assert (tmp_path / "out").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["nbest.jsonl", "out"]


def test_mistaken_options_are_refused(lm, nbest, tmp_path):
    for options, message in [
        ({"lm_weight": None}, "--tune DEV_NBEST"),
        ({"lm_weight": float("nan")}, "--lm-weight must be a number"),
        ({"length_bonus": float("inf")}, "--length-bonus must be a number"),
        ({"out": nbest}, "would replace an input"),
        ({"out": lm.path}, "would replace an input"),
        ({"save_weights": nbest}, "--save-weights .* would replace an input"),
        ({"save_weights": tmp_path / "a", "out": tmp_path / "a"}, "name the same file"),
        ({"weights": nbest, "tune": nbest}, "nothing to tune"),
        ({"tune_references": nbest}, "needs --tune"),
        ({"out": tmp_path}, "is not a file"),
        ({"out": tmp_path / "out.gz"}, "plain text"),
    ]:
        with pytest.raises(InputError, match=message):
            rescore(lm, nbest, **{"lm_weight": 1} | options)


def test_the_benchmark_reports_what_the_command_does(lm, tmp_path):
    wrong = {"ref": "the cat sat", "hyps": ["the cat met", "the cat sat", "cat"]}
    right = {"ref": "a dog went", "hyps": ["a dog went", "a went dog"]}
    path = save(tmp_path / "a.jsonl", [wrong, right] * 10)
    command = [sys.executable, "-m", "benchmarks.rescoring", lm.path, path, path]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], encoding="utf-8")
    report = rescore(lm, path, tune=path)
    assert (report.first_pass, report.rescored) == (pytest.approx(100 / 6), 0)
    assert "| First pass |  | 16.67 | 16.67 |" in printed
    assert "| Every feature | lmtool | 0.00 | 0.00 |" in printed


def test_the_tables_weights_are_tuned_unless_fixed_or_the_model_is_off(lmtool, lm, tmp_path):
    nbest = save(
        tmp_path / "a.jsonl",
        [{"ref": "the cat sat", "hyps": ["the dog sat", "the cat sat", "a cat sat"]}] * 20,
    )
    assert rescore(lm, nbest, tune=nbest).weights.counts_weight != 0
    off = rescore(lm, nbest, tune=nbest, lm_weight=0).weights
    assert (off.counts_weight, off.bigram_weight) == (0, 0)
    options = "--tune", nbest, "--counts-weight", 0.25, "--bigram-weight", -0.5, "--json"
    found = json.loads(lmtool("rescore", lm.path, nbest, *options, "--rare-word-bonus", 3).stdout)
    assert found["rare_word_bonus"] == 3
    assert (found["counts_weight"], found["bigram_weight"]) == (0.25, -0.5)
