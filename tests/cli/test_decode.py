import json

import numpy as np
import pytest

from lmtool.runtime.asr import decode, read_nbest
from lmtool.runtime.errors import InputError

LABELS = ["<pad>", "|", *"ACDEGHMNOST"]
SAID = {"b": "THE CAT SAT ON THE MAT", "a": "A DOG"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Two utterances, in the first of which the recogniser hears MET for MAT."""
    arrays = {}
    for name, text in SAID.items():
        arrays[name] = np.zeros((len(text), len(LABELS)), np.float16)
        arrays[name][range(len(text)), [LABELS.index(c.replace(" ", "|")) for c in text]] = 20
    arrays["b"][-2, LABELS.index("E")] = 21
    np.savez(tmp_path / "logits.npz", **arrays)
    (tmp_path / "arrays").mkdir()
    for name, array in arrays.items():
        np.save(tmp_path / "arrays" / f"{name}.npy", array)
    (tmp_path / "labels.json").write_text(json.dumps(LABELS))
    (tmp_path / "text").write_text("a A dog.\nb The cat sat on the mat.\nc Not decoded.\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_transcripts_and_error_rates(lmtool, workshop, folder):
    command = "decode", workshop.file("asr"), "--labels", "labels.json"
    assert lmtool(*command, "logits.npz").stdout == f"b {SAID['b']}\na {SAID['a']}\n"
    options = "--references", "text", "--tune", "logits.npz", "--save-weights", "w.json"
    report = json.loads(lmtool(*command, "arrays", *options, "--json").stdout)
    assert (report["greedy"], report["decoded"], report["words"]) == (12.5, 0, 8)
    assert json.loads((folder / "w.json").read_text())["lm_weight"] == report["lm_weight"]


def test_lists_are_in_the_format_that_rescoring_reads(workshop, folder):
    (folder / "w.json").write_text('{"lm_weight": 0.01}')
    (folder / "names.txt").write_text("cat\n")
    options = {"references": "text", "weights": "w.json", "hotwords": "names.txt", "nbest": 5}
    report = decode(workshop.model("asr"), "logits.npz", "labels.json", out="o.jsonl", **options)
    assert report.decoded == report.greedy
    first, second = read_nbest("o.jsonl")
    assert [h.text[-3:] for h in first.hypotheses] == ["MET", "MAT"]
    assert first.hypotheses[0].score - first.hypotheses[1].score == pytest.approx(1, abs=1e-3)
    assert second.reference == "A dog."
    assert second.hypotheses[0].fields["words"][1] == {"text": "DOG", "start": 2, "end": 5}


@pytest.mark.parametrize(
    ("logits", "options", "message"),
    [
        ("missing.npz", {}, "Cannot read missing.npz"),
        ("text", {}, "np.savez"),
        ("cut.npz", {}, "damaged"),
        ("objects.npz", {}, "'x' of objects.npz"),
        ("nan.npz", {"out": "kept.txt"}, "'x' in nan.npz hold NaN in frame 0"),
        (".", {}, "no .npy arrays"),
        ("logits.npz", {"references": "kept.txt"}, "no line for any utterance"),
        ("logits.npz", {"tune": "arrays"}, "--tune-references"),
        ("logits.npz", {"out": "logits.npz"}, "would replace an input"),
        ("arrays", {"out": "arrays/a.npy"}, "would replace an input"),
    ],
)
def test_bad_files_are_named_and_nothing_is_lost(workshop, folder, logits, options, message):
    (folder / "cut.npz").write_bytes((folder / "logits.npz").read_bytes()[:300])
    np.savez("objects.npz", x=np.array([{}]))
    np.savez("nan.npz", x=np.full((1, len(LABELS)), np.nan))
    (folder / "kept.txt").write_text("earlier work\n")
    with pytest.raises(InputError, match=message):
        decode(workshop.model("asr"), logits, "labels.json", **options)
    assert (folder / "kept.txt").read_text() == "earlier work\n"
