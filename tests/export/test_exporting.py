import json
import os
import shutil

import pytest

from lmtool import LanguageModel, LmtoolError
from lmtool.export import export
from lmtool.export.graph import precision


def test_int8_is_the_default_and_costs_little(workshop, tmp_path):
    done = export(tmp_path / "new" / "model.onnx", run=workshop.run())
    assert LanguageModel(done.path).file.header.precision == "int8"
    assert done.bytes == done.path.stat().st_size
    assert done.perplexity_after == pytest.approx(done.perplexity_before, rel=0.005)


def test_the_newest_run_is_exported_and_named(workshop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(LmtoolError, match=r"no run under \./runs"):
        export("model.onnx")
    for age, name, kind in (2, "a", "english"), (1, "z", "asr"):
        shutil.copytree(workshop.run(kind), tmp_path / "runs" / name)
        os.utime(tmp_path / "runs" / name / "run.json", (age, age))
    notes = []
    assert export("model.onnx", note=notes.append).run.name == "a"
    assert os.path.join("runs", "a") in notes[0]  # noqa: PTH118


def test_a_graph_that_fails_its_check_leaves_the_old_file(workshop, tmp_path, monkeypatch):
    path = tmp_path / "model.onnx"
    path.write_bytes(b"old")
    monkeypatch.setattr(precision, "WEIGHT_LIMIT", 400)  # These wrap around in eight bits.
    with pytest.raises(LmtoolError, match="differs from PyTorch"):
        export(path, run=workshop.run())
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_an_interrupted_write_leaves_the_old_file(workshop, tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    run, path = workshop.run(), tmp_path / "model.onnx"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        export(path, run=run)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_full_disk_leaves_the_old_file(workshop, tmp_path, full_disk):
    run, path = workshop.run(), tmp_path / "model.onnx"
    path.write_bytes(b"old")
    with full_disk(1000), pytest.raises(OSError, match=r"model\.onnx"):
        export(path, run=run)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_corpus_or_a_folder_is_not_taken_for_the_destination(workshop):
    with pytest.raises(LmtoolError, match=r"not an \.onnx file"):
        export(workshop.corpus(), run=workshop.run())
    with pytest.raises(LmtoolError, match="is a folder"):
        export(workshop.run())


def test_assets_hold_what_the_metadata_does(workshop, tmp_path):
    lm = LanguageModel(export(tmp_path / "m.onnx", run=workshop.run(), assets=tmp_path).path)
    assets = {path.stem: json.loads(path.read_bytes()) for path in tmp_path.glob("*.json")}
    assert assets["vocabulary"]["tokens"] == lm.vocabulary.tokens
    assert assets["start_state"] == lm.file.start_state()[0].tolist()
    known = [vector for vector in assets["test_vectors"] if 1 not in vector["ids"]]
    assert len(known) > 3
    for vector in known:
        assert sum(vector["log_probs"]) == pytest.approx(lm.score(vector["text"]), abs=1e-4)


def test_a_section_that_the_runtime_would_refuse_is_not_written(workshop, tmp_path, monkeypatch):
    monkeypatch.setattr("lmtool.export.container.MAX_SECTION_BYTES", 100)
    with pytest.raises(LmtoolError, match="section would be over"):
        export(tmp_path / "model.onnx", run=workshop.run())
    assert not list(tmp_path.iterdir())
