import torch

from lmtool.train import train
from lmtool.train.average import Average
from lmtool.train.checkpoint import pack, unpack
from lmtool.train.run_folder import BEST, LAST, RunFolder


def test_the_mean_is_of_every_addition_even_across_a_checkpoint():
    layer, values = torch.nn.Linear(2, 2), torch.randn(5, 2, 2)
    average = Average(layer, {})
    for value in values:
        layer.weight.data.copy_(value)
        average.add()
        average = Average(layer, unpack(pack({"average": average.tensors}))["average"])
    average.adopt()
    torch.testing.assert_close(layer.weight.data, values.mean(0))


def test_a_mean_that_predicts_worse_is_not_kept(workshop, tmp_path, monkeypatch):
    def spoil(average):
        for weight in average._weights.values():
            weight.mul_(0.5)

    monkeypatch.setattr(Average, "adopt", spoil)
    done = train(
        workshop.corpus(), run=tmp_path / "run", settings=workshop.settings(), device="cpu"
    )
    folder = RunFolder(done.run)
    best, last = (folder.load(name, folder.best_network())["network"] for name in (BEST, LAST))
    assert done.test_perplexity < 1.2 * done.valid_perplexity
    assert best["softmax.classes"].norm() > 1.5 * last["softmax.classes"].norm()
