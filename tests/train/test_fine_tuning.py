import json
import random
import shutil

import numpy as np
import pytest
import torch

from lmtool import LanguageModel, LmtoolError
from lmtool.export import export
from lmtool.runtime.vocabulary.ids import END, FIRST_WORD
from lmtool.train import train
from lmtool.train.network.network import Network
from lmtool.train.run_folder import FIRST, RunFolder

TEXT = "The cat saw the Kubernetes cluster.\nMy friend read a žurnál.\nA dog sat on the mat.\n"


@pytest.fixture
def tuned(tmp_path):
    def tuned(parent, text=TEXT * 100, name="run", **settings):
        (tmp_path / "new.txt").write_text(text, "utf-8")
        options = {"run": tmp_path / name, "settings": {"epochs": 1} | settings, "device": "cpu"}
        return RunFolder(train(tmp_path / "new.txt", from_run=parent, **options).run)

    return tuned


def first_network(run):
    network = Network(run.description.network, run.corpus.vocabulary.tokens)
    run.load(FIRST, network)
    return network.eval()


@torch.no_grad()
def distributions(network, ids):
    features, _ = network.features(np.array(ids, np.int64)[:, None], network.zero_state(1))
    return network.softmax.log_probs(features[:, 0]).exp()


def test_the_new_texts_words_are_learned_and_spelled_as_it_spells_them(
    workshop, lm, tuned, tmp_path
):
    run = tuned(workshop.run(), epochs=4, learning_rate=0.01)
    model = LanguageModel(export(tmp_path / "model.onnx", run=run.path).path)
    tokens, known = model.vocabulary.tokens, len(lm.vocabulary)
    assert tokens[:known] == lm.vocabulary.tokens
    assert sorted(tokens[known:]) == ["cluster", "kubernetes", "žurnál"]
    assert model.complete("The cat saw the Ku")[0].text == "Kubernetes"
    assert model.predict(model.start("The cat saw the Kubernetes"), 1)[0].text == "cluster"


@pytest.mark.parametrize(("kind", "made_up"), [("english", 0), ("char-aware", 0), ("english", 90)])
def test_it_starts_from_the_parents_predictions_and_the_new_frequencies(
    workshop, tuned, kind, made_up
):
    parent, choose = RunFolder(workshop.run(kind)), random.Random(0).choice
    words = [f"x{a}{b}" for a in "abcdefghi" for b in "abcdefghij"][:made_up]
    run = tuned(parent.path, TEXT * 100 + "".join(f"I met {choose(words)}.\n" for _ in words * 5))
    known, corpus = len(parent.corpus.vocabulary), run.corpus
    assert len(corpus.vocabulary) >= known + 3 + 0.8 * made_up
    ids = [END, *corpus.vocabulary.encode(["the", "old", "judge", "went", "to"])]
    before, after = (
        distributions(parent.best_network(), ids),
        distributions(first_network(run), ids),
    )
    after = after[:, :known] / after[:, :known].sum(1, keepdim=True)
    assert (before - after).abs().sum(1).max() < 0.25
    share = distributions(first_network(run), corpus.train)[:, known:].mean(0).sum()
    assert share == pytest.approx(corpus.counts[known:].sum() / len(corpus.train), rel=0.3)


@pytest.mark.parametrize("bands", [[40], [40, 60]], ids=["an idle cut", "a new band"])
def test_old_words_stay_in_their_bands(workshop, tuned, tmp_path, bands):
    settings = workshop.settings(epochs=1, bands=bands, vocabulary_size=45, tied=False)
    parent = train(workshop.corpus(), run=tmp_path / "parent", settings=settings).run
    text = "".join(f"I met x{a}{b}.\n" for a in "abcdefg" for b in "abcdefgh") * 5
    run = tuned(parent, text, bands=bands)
    assert first_network(run).softmax.bands.edges[:-1] == [0, *bands[1:]]
    assert export(tmp_path / "model.onnx", run=run.path).perplexity_after < 45


def test_a_size_limits_the_growth(workshop, lm, tuned):
    known = len(lm.vocabulary)
    assert len(tuned(workshop.run(), vocabulary_size=known + 1).corpus.vocabulary) == known + 1
    with pytest.raises(LmtoolError, match=f"already has {known} tokens"):
        tuned(workshop.run(), name="smaller", vocabulary_size=known - 1)


def test_a_recognisers_token_list_does_not_grow(workshop, tuned, tmp_path):
    (tmp_path / "tokens.txt").write_text("the\ncat\nsaw\nunheard\n")
    settings = workshop.settings(epochs=1, token_list=tmp_path / "tokens.txt")
    parent = train(workshop.corpus(), run=tmp_path / "parent", settings=settings).run
    released = shutil.copytree(parent, tmp_path / "released")
    description = json.loads((released / "run.json").read_text())
    del description["fixed_vocabulary"]
    (released / "run.json").write_text(json.dumps(description))
    child = tuned(parent, name="child")
    for run in child, tuned(child.path, name="grandchild"), tuned(released):
        assert len(run.corpus.vocabulary) == FIRST_WORD + 4
