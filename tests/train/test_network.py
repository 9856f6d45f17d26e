import numpy as np
import pytest
import torch

from lmtool.runtime.vocabulary.ids import PAD
from lmtool.train.batches import Batch
from lmtool.train.network.indices import Parcel, Room, SteadyRoom
from lmtool.train.network.network import Network
from lmtool.train.network.settings import NetworkSettings
from lmtool.train.run_folder import RunFolder

CPU = torch.device("cpu")
TOKENS = ["<pad>", "<unk>", "<s>", "</s>", *(f"w{'x' * (n % 30)}{n}" for n in range(96))]
IDS = np.random.default_rng(0).integers(3, 100, (12, 5))


def network(**choices):
    torch.manual_seed(0)
    small = {"embedding": 64, "hidden": 8, "bands": (10, 40)}
    built = Network(NetworkSettings(**small | choices), TOKENS)
    built.initialize(IDS.ravel(), np.bincount(IDS.ravel(), minlength=100))
    return built


def test_the_banded_loss_is_the_exact_likelihood_without_padding():
    built, targets = network(), IDS[::-1].copy()
    targets[-3:, 0] = PAD
    features, _ = built.features(IDS, built.zero_state(5))
    log_probs = built.softmax.log_probs(features.flatten(0, 1)).detach().numpy()
    assert np.exp(log_probs).sum(1) == pytest.approx(1, abs=1e-5)
    expected = -log_probs[np.arange(60), targets.ravel()][targets.ravel() != PAD].sum()
    assert built.loss(IDS, targets, built.zero_state(5))[0].item() == pytest.approx(
        expected, rel=1e-5
    )


def test_the_padding_vector_is_still_zero_after_training(workshop):
    table = RunFolder(workshop.run()).best_network().softmax.bands.tables[0]
    assert not table[PAD].any()
    assert table[4].all()


def test_the_classic_gate_biases():
    built = network(cell="lstm", highways=1, init="uniform")
    kernel = built.layers[0].kernel
    assert (kernel.bias_ih_l0 + kernel.bias_hh_l0)[8:16].eq(1).all()
    assert built.highways[0].gate.bias.eq(-2).all()
    assert 0.045 < kernel.weight_ih_l0.abs().max() <= 0.05


def test_a_word_vector_does_not_depend_on_the_rest_of_its_batch():
    encoder = network(input="characters", tied=False, filters=(4, 4, 4), init="normal").encoder

    def vectors(*ids):
        return encoder(Parcel.of(encoder.arrange(np.array(ids), Room())[0], CPU).open())

    alone = torch.cat([vectors(4), vectors(33)])
    assert torch.allclose(vectors(*range(100))[[4, 33]], alone, atol=1e-6)


@pytest.mark.parametrize("choices", [{"ngrams": 50}, {"input": "characters", "tied": False}])
def test_padding_a_batch_to_steady_shapes_changes_no_loss_or_gradient(choices):
    built, batch, room = network(**choices), Batch(IDS, IDS[::-1], fresh=True), SteadyRoom()

    def loss_and_gradients(batch, room):
        indices = Parcel.of(built.arrange(batch.inputs, batch.targets, room), CPU).open()
        loss, _ = built(indices, built.zero_state(batch.inputs.shape[1]))
        return [loss, *torch.autograd.grad(loss, list(built.parameters()))]

    padded = batch.padded(15, 7)
    expected = loss_and_gradients(batch, Room())
    torch.testing.assert_close(loss_and_gradients(padded, room), expected, atol=1e-4, rtol=1e-4)
    shapes = [
        Parcel.of(built.arrange(ids, ids, room), CPU).shapes
        for ids in (padded.inputs, padded.inputs.clip(0, 20))
    ]
    assert shapes[0]["wanted.2"] == shapes[1]["wanted.2"]


@pytest.mark.parametrize("place", ["input", "layer", "output", "weight", "word"])
def test_each_dropout_acts_by_itself_and_only_in_training(place):
    def varies(built):
        first, second = (built.features(IDS, built.zero_state(5))[0] for _ in range(2))
        return not first.equal(second)

    built = network(layers=2, **{f"{place}_dropout": 0.5})
    assert varies(built)
    assert not varies(built.eval())
    assert not varies(network(layers=2))


def test_only_frequent_runs_have_an_ngram_vector():
    ngrams = network(ngrams=9973).ngrams
    ngrams.checks.fill_(-1)
    ngrams.assign_slots(np.array([5, 6, 7] * 10, np.int32))

    def vector(*run):
        return ngrams(torch.tensor(run)[:, None], torch.zeros(1, 2))[0][-1]

    assert vector(9, 9, 8).equal(vector(20, 21, 22))
    assert vector(9, 6, 7).equal(vector(8, 6, 7))
    assert not vector(9, 6, 7).equal(vector(9, 9, 8))
    assert not vector(9, 6, 7).equal(vector(5, 6, 7))


def test_character_filters_start_centred():
    encoder = network(input="characters", tied=False).encoder
    vectors = encoder(Parcel.of(encoder.arrange(np.arange(100), Room())[0], CPU).open())
    assert vectors.mean().abs() < 0.05 < vectors.std(0).mean()
