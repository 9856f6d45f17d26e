import json
import os
from itertools import count

import pytest
from torch.nn.utils import parameters_to_vector

from lmtool import LanguageModel, LmtoolError, evaluate
from lmtool.export import export
from lmtool.runtime.vocabulary.ids import END
from lmtool.train import prepare, train
from lmtool.train.evaluation import sentence_perplexity, token_log_probs
from lmtool.train.run_folder import RunFolder


@pytest.fixture
def trained(workshop, tmp_path):
    names = count()

    def trained(corpus=None, *, settings=None, **options):
        options.setdefault("run", tmp_path / f"run{next(names)}")
        chosen = workshop.settings(epochs=1) | (settings or {})
        return train(corpus or workshop.corpus(), settings=chosen, device="cpu", **options)

    return trained


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "sgd", "learning_rate": 5, "batching": "stream", "schedule": "halving"},
        {"optimizer": "adagrad", "learning_rate": 0.1, "cell": "gru", "schedule": "exponential"},
        {"optimizer": "rmsprop", "cell": "rnn", "init": "xavier", "batching": "sentences"},
        {"optimizer": "adadelta", "learning_rate": 3, "cell": "lstm", "tied": False},
        {"optimizer": "adam", "softmax": "full", "init": "normal", "init_scale": 0.3, "layers": 2},
    ],
    ids=lambda settings: settings["optimizer"],
)
def test_every_optimiser_learns_and_exports(trained, tmp_path, settings):
    done = trained(settings={"epochs": 2} | settings)
    assert done.test_perplexity < 8  # Counting words alone gives 25.
    exported = export(tmp_path / "model.onnx", run=done.run)
    assert exported.perplexity_after == pytest.approx(exported.perplexity_before, rel=0.01)


@pytest.mark.parametrize("preset", ["classic", "word-small", "char-small"])
def test_a_preset_trains_and_exports(workshop, tmp_path, preset):
    settings = {"epochs": 1, "hidden": 16}
    done = train(workshop.corpus(), run=tmp_path / "run", preset=preset, settings=settings)
    lm = LanguageModel(export(tmp_path / "model.onnx", run=done.run, precision="fp32").path)
    assert lm.file.header.layers == 2
    assert lm.file.start_state().any()  # It never saw a zero state.
    assert done.test_perplexity < len(lm.vocabulary)


def test_the_test_perplexity_is_the_one_that_eval_gives(workshop, trained, tmp_path):
    prepare(workshop.corpus(), tmp_path / "prepared")
    done = trained(tmp_path / "prepared")
    lm = LanguageModel(export(tmp_path / "model.onnx", run=done.run, precision="fp32").path)
    found = evaluate(lm, tmp_path / "prepared" / "test.txt")
    assert found.perplexity == pytest.approx(done.test_perplexity_both, rel=1e-3)
    (done.run / "counts.npz").unlink()
    lm = LanguageModel(export(tmp_path / "model.onnx", run=done.run, precision="fp32").path)
    for stream, expected in (False, done.test_perplexity), (True, done.test_perplexity_stream):
        found = evaluate(lm, tmp_path / "prepared" / "test.txt", stream=stream)
        assert found.perplexity == pytest.approx(expected, rel=1e-4)


def test_each_tokens_log_probability_is_the_exported_models(workshop):
    run, lm = RunFolder(workshop.run()), workshop.model(precision="fp32", counts=False)
    network, ids, expected, state = run.best_network(), run.corpus.valid, [], lm.start()
    for token in ids.tolist():
        expected.append(lm.log_probs(state)[token])
        state = lm.start() if token == END else lm.step(state, token)[1]
    found = token_log_probs(network, ids, network.zero_state(1))
    assert found == pytest.approx(expected, abs=1e-3)


def test_the_run_folder_describes_itself(workshop):
    run = workshop.run()
    assert json.loads((run / "run.json").read_text())["network"]["hidden"] == 48
    assert (run / "curves.png").read_bytes().startswith(b"\x89PNG")
    history = metrics(run)
    assert history[-1]["epoch"] == 4
    assert history[-1]["valid_perplexity"] < history[0]["valid_perplexity"]


def test_minutes_end_the_schedule_before_the_epochs_do(trained):
    last = metrics(trained(settings={"epochs": 10**6, "minutes": 0.02}).run)[-1]
    assert last["seconds"] >= 1.2
    assert last["epoch"] < 1000


def test_one_line_is_learned_by_heart(tmp_path):
    line = "Quick brown foxes jump over London, twice."
    (tmp_path / "line.txt").write_text(line)
    train(tmp_path / "line.txt", run=tmp_path / "run", preset="tiny")
    lm = LanguageModel(export(tmp_path / "model.onnx", run=tmp_path / "run").path)
    assert "".join(lm.generate(temperature=0)) == line


def test_divergence_stops_at_once(trained):
    statuses = []
    with pytest.raises(LmtoolError, match=r"diverged at step [1-3]\b.*learning_rate"):
        trained(settings={"optimizer": "adam", "learning_rate": 1e6}, watch=statuses.append)
    assert len(statuses) < 3


def test_divergence_keeps_the_last_good_checkpoint(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "lmtool.train.schedule.Schedule.learning_rate",
        lambda self: 1e6 if self._progress.step > 20 else 0.01,
    )
    with pytest.raises(LmtoolError, match="last good checkpoint stays"):
        trained(run=tmp_path / "run")
    assert export(tmp_path / "model.onnx", run=tmp_path / "run").perplexity_after < 30


def test_a_run_is_never_overwritten(workshop, trained, tmp_path):
    with pytest.raises(LmtoolError, match="already holds a run"):
        trained(run=workshop.run())
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "mine.txt").write_text("mine")
    with pytest.raises(LmtoolError, match="not empty"):
        trained(run=tmp_path / "notes")
    with pytest.raises(LmtoolError, match="is a file"):
        trained(run=tmp_path / "notes" / "mine.txt")
    assert [path.name for path in (tmp_path / "notes").iterdir()] == ["mine.txt"]


def test_a_second_training_into_one_run_is_refused(trained, tmp_path):
    refusals = []

    def intrude(status):
        for options in [] if refusals else [{}, {"resume": True}]:
            with pytest.raises(LmtoolError, match="Another training") as refusal:
                trained(run=tmp_path / "run", **options)
            refusals.append(refusal)

    assert trained(run=tmp_path / "run", watch=intrude).test_perplexity < 10
    assert len(refusals) == 2


def test_a_bad_corpus_leaves_no_run_behind(trained, tmp_path):
    (tmp_path / "empty.txt").touch()
    for name in "empty.txt", "missing.txt":
        with pytest.raises(LmtoolError, match=name):
            trained(tmp_path / name, run=tmp_path / "run")
        assert not (tmp_path / "run").exists()


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")
@pytest.mark.parametrize("made_before", [False, True])
def test_the_run_folder_is_its_owners_alone(trained, tmp_path, made_before):
    run = tmp_path / "run"
    if made_before:
        run.mkdir(0o755)
    trained(run=run)
    assert [path for path in (run, *run.rglob("*")) if path.stat().st_mode & 0o077] == []


def test_a_model_file_is_no_run_to_begin_from(workshop, trained):
    for file, example in (workshop.file(), "NAME"), (workshop.run() / "run.json", "english"):
        with pytest.raises(LmtoolError, match=f"needs the run folder.*{example}") as refusal:
            trained(from_run=file)
        assert "--run" not in str(refusal.value)


def test_fine_tuning_learns_the_new_text_from_the_old_weights(workshop, lm, tmp_path):
    (tmp_path / "new.txt").write_text("The river saw a cat.\nLondon read the jury.\n" * 200)
    options = {"from_run": workshop.run(), "run": tmp_path / "run"}
    with pytest.raises(LmtoolError, match="hidden is 48, not 64"):
        train(tmp_path / "new.txt", settings={"hidden": 64}, **options)
    train(tmp_path / "new.txt", settings={"epochs": 3}, **options)
    tuned = LanguageModel(export(tmp_path / "model.onnx", run=tmp_path / "run").path)
    assert tuned.vocabulary.tokens == lm.vocabulary.tokens
    assert tuned.score("The river saw a cat.") > lm.score("The river saw a cat.") + 3
    assert tuned.predict(tuned.start("see you"), 1)[0].text == "tomorrow"


@pytest.mark.parametrize("name", ["run.json", "best.safetensors"])
def test_a_damaged_or_newer_run_is_named(trained, name):
    run = trained().run
    data = (run / name).read_bytes()
    for damaged in data[:-40], data[:-1] + bytes([data[-1] ^ 1]):
        (run / name).write_bytes(damaged)
        with pytest.raises(LmtoolError, match=f"{name} is damaged"):
            RunFolder(run).best_network()
    (run / "run.json").write_text('{"format_version": 3}')
    with pytest.raises(LmtoolError, match="version 3, newer"):
        RunFolder(run).best_network()


def test_resuming_and_fine_tuning_at_once_is_refused(workshop):
    with pytest.raises(LmtoolError, match="--from begins a new run"):
        train(run=workshop.run(), resume=True, from_run=workshop.run())


def test_no_step_is_longer_than_the_clip_allows(workshop, tmp_path):
    settings = {
        "optimizer": "sgd",
        "learning_rate": 1,
        "clip": 1e-4,
        "epochs": 1,
        "batch_size": 256,
    }
    done = train(
        workshop.corpus(), run=tmp_path / "run", from_run=workshop.run(), settings=settings
    )
    before, after = (
        parameters_to_vector(RunFolder(run).best_network().parameters())
        for run in (workshop.run(), done.run)
    )
    assert 0 < (after - before).norm() <= 1e-4 * metrics(done.run)[-1]["step"]


def test_the_best_weights_outlast_worse_ones(trained, monkeypatch):
    monkeypatch.setattr(
        "lmtool.train.schedule.Schedule.learning_rate",
        lambda self: -0.01 if self.share_done() > 0.6 else 0.01,
    )
    done = trained()
    run, history = RunFolder(done.run), [line["valid_perplexity"] for line in metrics(done.run)]
    network = run.best_network()
    assert history[-1] > 1.5 * min(history)
    found = sentence_perplexity(network, run.corpus.valid, network.zero_state(1))
    assert found == pytest.approx(min(history), rel=0.02)
