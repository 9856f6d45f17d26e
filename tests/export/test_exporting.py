import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from lmtool import LanguageModel, LmtoolError, evaluate
from lmtool.export import export, make_portable
from lmtool.export.container import repack
from lmtool.export.graph import precision
from lmtool.runtime.files.model_file import OPENING, ModelFile
from lmtool.train import train

OLD = OPENING + b"an earlier export"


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
    path.write_bytes(OLD)
    monkeypatch.setattr(precision, "WEIGHT_LIMIT", 400)  # These wrap around in eight bits.
    with pytest.raises(LmtoolError, match="differs from PyTorch"):
        export(path, run=workshop.run())
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [OLD]


def test_an_interrupted_write_leaves_the_old_file(workshop, tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    run, path = workshop.run(), tmp_path / "model.onnx"
    path.write_bytes(OLD)
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        export(path, run=run)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [OLD]


def test_a_full_disk_leaves_the_old_file(workshop, tmp_path, full_disk):
    run, path = workshop.run(), tmp_path / "model.onnx"
    path.write_bytes(OLD)
    with full_disk(1000), pytest.raises(OSError, match=r"model\.onnx"):
        export(path, run=run)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [OLD]


def test_a_corpus_or_a_folder_is_not_taken_for_the_destination(workshop):
    with pytest.raises(LmtoolError, match="not a model that lmtool wrote"):
        export(workshop.corpus(), run=workshop.run())
    with pytest.raises(LmtoolError, match="is a folder"):
        export(workshop.run())


def test_assets_hold_what_the_metadata_does(workshop, tmp_path):
    lm = LanguageModel(export(tmp_path / "m.onnx", run=workshop.run(), assets=tmp_path).path)
    assets = {path.stem: json.loads(path.read_bytes()) for path in tmp_path.glob("*.json")}
    assert assets["vocabulary"]["tokens"] == lm.vocabulary.tokens
    assert assets["start_state"] == lm.file.json("start_state")
    known = [vector for vector in assets["test_vectors"] if 1 not in vector["ids"]]
    assert len(known) > 3
    for vector in known:
        assert sum(vector["log_probs"]) == pytest.approx(lm.score(vector["text"]), abs=1e-4)


def test_a_section_that_the_runtime_would_refuse_is_not_written(workshop, tmp_path, monkeypatch):
    monkeypatch.setattr("lmtool.export.container.MAX_SECTION_BYTES", 100)
    with pytest.raises(LmtoolError, match="section would be over"):
        export(tmp_path / "model.onnx", run=workshop.run())
    assert not list(tmp_path.iterdir())


def test_only_lmtools_own_models_are_replaced(workshop, tmp_path):
    foreign = onnx.helper.make_model(onnx.helper.make_graph([], "encoder", [], []))
    onnx.save(foreign, path := tmp_path / "encoder.onnx")
    with pytest.raises(LmtoolError, match="not a model that lmtool wrote"):
        export(path, run=workshop.run())
    assert onnx.load(path) == foreign
    shutil.copy(workshop.file("asr"), path)
    assert LanguageModel(export(path, run=workshop.run()).path).tokenize("a.") == ["a", "."]


def test_an_unfinished_run_is_called_so(tmp_path):
    notes = []
    export(tmp_path / "m.onnx", run=Path(__file__).parents[1] / "formats/v1/run", note=notes.append)
    assert any("unfinished" in note for note in notes)
    assert any("has no counts" in note for note in notes)


def test_a_size_is_kept_to_by_pruning_and_a_larger_one_does_better(workshop, tmp_path):
    run = workshop.run("char")
    whole = export(tmp_path / "whole.onnx", run=run)
    assert whole.size_limit == 16
    assert export(tmp_path / "same.onnx", run=run, size=whole.bytes / 1e6).bytes == whole.bytes
    size = (whole.bytes - whole.counted_ngrams) / 1e6
    pruned = export(tmp_path / "pruned.onnx", run=run, size=size, precision="int8")
    assert size * 1e6 - 2000 < pruned.bytes <= size * 1e6
    assert 0 < pruned.counted_ngrams < whole.counted_ngrams
    assert whole.perplexity_with_counts < pruned.perplexity_with_counts
    found = evaluate(LanguageModel(pruned.path), workshop.corpus()).perplexity
    assert found == pytest.approx(pruned.perplexity_with_counts, rel=0.1)


def test_a_size_below_int8_takes_int4_and_one_below_that_is_refused(workshop, tmp_path):
    settings = workshop.settings(embedding=128, hidden=128, epochs=1, counts="no")
    run = train(workshop.corpus(), run=tmp_path / "run", settings=settings).run
    size = (export(path := tmp_path / "model.onnx", run=run).bytes - 1000) / 1e6
    assert export(path, run=run, size=size).precision == "int4"
    assert path.stat().st_size <= size * 1e6
    with pytest.raises(LmtoolError, match="Use --precision int4"):
        export(path, run=run, size=size, precision="int8")
    for size in 0.001, 0, float("nan"):
        with pytest.raises(LmtoolError, match="--size"):
            export(path, run=run, size=size)


def test_int4_is_taken_when_int8_fits_but_leaves_no_room_for_the_table(workshop, tmp_path):
    settings = workshop.settings(embedding=128, hidden=192, epochs=1, learning_rate=0.001)
    run = train(workshop.corpus(), run=tmp_path / "run", settings=settings).run
    whole = ModelFile.open(export(path := tmp_path / "model.onnx", run=run).path)
    size, notes = (len(repack(whole, [])) + 1000) / 1e6, []
    assert not export(path, run=run, size=size, precision="int8", note=notes.append).counted_ngrams
    assert "no table of counts" in notes[-1]
    best = export(path, run=run, size=size)
    assert best.precision == "int4" and best.counted_ngrams and best.bytes <= size * 1e6


def test_a_fine_tuned_run_keeps_the_counts_of_every_earlier_text(workshop, tmp_path):
    def tuned(parent, name, text):
        (tmp_path / f"{name}.txt").write_text(text, "utf-8")
        options = {"run": tmp_path / name, "settings": {"epochs": 1, "counts": "yes"}}
        run = train(tmp_path / f"{name}.txt", from_run=parent, **options).run
        return run, LanguageModel(export(tmp_path / f"{name}.onnx", run=run).path, "cpu")

    def holders(lm, text):
        ids = np.array(lm.vocabulary.encode(lm.tokenize(text)))
        return [table.ratios(table.contexts_in(ids), ids)[-1, 2] > 0 for table in lm.scorer.tables]

    run, lm = tuned(workshop.run(), "a", "Zoltan brews tea.\nA dog sat.\nI saw Zoltan.\n" * 60)
    assert holders(lm, "went to London") == [True, False]
    assert holders(lm, "Zoltan brews tea") == [False, True]
    run, lm = tuned(run, "b", text := "Quince cures gout.\nI saw gout.\nA dog sat.\n" * 60)
    assert holders(lm, "went to London") == holders(lm, "Zoltan brews tea") == [True, False]
    assert holders(lm, "Quince cures gout") == [False, True]
    # More training on the same text does not store it twice.
    assert holders(tuned(run, "c", text)[1], "Quince cures gout") == [False, True]
    size = (len(lm.file.data) - lm.scorer.tables[0].bytes // 2) / 1e6
    pruned = export(tmp_path / "b.onnx", run=run, size=size, precision="int8")
    assert pruned.counted_ngrams < sum(len(table.words) for table in lm.scorer.tables)
    assert holders(LanguageModel(pruned.path), "Quince cures gout") == [False, True]


@pytest.mark.parametrize("target", ["portable", "sherpa-online", "sherpa-offline"])
def test_another_targets_graph_is_pruned_to_its_size(workshop, tmp_path, target):
    options = {"run": workshop.run("char"), "target": target, "precision": "int8"}
    if target != "portable":
        tokens = ["<blk>", "<sos/eos>", *workshop.model("char").vocabulary.tokens[4:], "<unk>"]
        options["token_list"] = tmp_path / "tokens.txt"
        options["token_list"].write_text(
            "".join(f"{t} {n}\n" for n, t in enumerate(tokens)), "utf-8"
        )
    whole = export(tmp_path / "whole.onnx", **options)
    pruned = export(tmp_path / "pruned.onnx", size=(whole.bytes - 1) / 1e6, **options)
    assert pruned.path.stat().st_size < whole.bytes
    assert 0 < pruned.counted_ngrams < whole.counted_ngrams


@pytest.mark.parametrize("counts", ["auto", "yes", "no"])
def test_a_table_that_does_not_help_is_kept_only_on_request(workshop, tmp_path, counts):
    # Each word is drawn by itself, so no n-gram tells anything.
    words = np.random.default_rng(0).choice([f"{a}{b}" for a in "bdgk" for b in "aeiou"], (400, 6))
    (tmp_path / "noise.txt").write_text("".join(" ".join(line) + "\n" for line in words))
    notes, settings = [], workshop.settings(counts=counts, bands=[16])
    done = train(tmp_path / "noise.txt", run=tmp_path / "run", settings=settings, note=notes.append)
    assert (done.test_perplexity_both is not None) == (counts == "yes")
    assert any(note.startswith("Table: read all") for note in notes) == (counts != "no")
    assert bool(export(tmp_path / "m.onnx", run=done.run).counted_ngrams) == (counts == "yes")


def test_damaged_counts_are_named_and_resuming_counts_again(workshop, tmp_path):
    run = shutil.copytree(workshop.run(), tmp_path / "run")
    whole = (run / "counts.npz").read_bytes()
    for damaged in whole[:-100], whole[:300] + b"12345678" + whole[308:], b"":
        (run / "counts.npz").write_bytes(damaged)
        with pytest.raises(LmtoolError, match=r"counts\.npz is damaged"):
            export(tmp_path / "m.onnx", run=run)
    (run / "counts.npz").unlink()
    train(run=run, resume=True)
    assert export(tmp_path / "m.onnx", run=run).counted_ngrams


def test_a_graph_for_another_host_is_named_as_one_and_can_be_replaced(workshop, tmp_path):
    path = make_portable(workshop.file(), tmp_path / "graph.onnx")
    with pytest.raises(LmtoolError, match="graph for another host"):
        LanguageModel(path)
    assert make_portable(workshop.file("asr"), path).read_bytes()
    with pytest.raises(LmtoolError, match="would be the model file"):
        make_portable(workshop.file(), tmp_path / "new", assets=tmp_path / "new")
    assert not (tmp_path / "new").exists()
