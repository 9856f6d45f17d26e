"""Files of every kind of network, and the devices that the CUDA engine is tested on."""

from functools import cache

import pytest

from lmtool.runtime.engines.cuda.engine import CudaEngine
from lmtool.runtime.engines.cuda.gpu import Gpu
from lmtool.runtime.engines.cuda.requirements import load_cuda
from lmtool.runtime.errors import DeviceError
from lmtool.runtime.files.model_file import ModelFile

SPELLED = {"input": "characters", "tied": False, "filters": (4, 6, 5), "highways": 1}
NETWORKS = {
    "default": {},
    "deep-ngrams": {"layers": 2, "ngrams": 97, "ngram_embedding": 5},
    "many-parts": {"layers": 17, "bands": (5, 8, 12, 17, 23, 30), "embedding": 6, "hidden": 5},
    "lstm": {"cell": "lstm", "layers": 2},
    "gru-full": {"cell": "gru", "softmax": "full", "tied": False},
    "rnn-highway": {"cell": "rnn", "highways": 1},
    "characters": {**SPELLED, "cell": "lstm", "softmax": "full"},
    "characters-ngrams": {**SPELLED, "ngrams": 97, "ngram_embedding": 5},
}


@pytest.fixture(scope="session")
def network_file(workshop):
    """Returns the file of an untrained network, with weights large enough to show a mistake."""
    import torch

    from lmtool.export.assembly import assemble
    from lmtool.train.network.network import Network
    from lmtool.train.network.settings import NetworkSettings
    from lmtool.train.run_folder import RunFolder

    corpus = RunFolder(workshop.run("english")).corpus
    sizes = {"embedding": 35, "hidden": 21, "bands": (9, 25), "init": "normal", "init_scale": 0.2}

    @cache
    def build(name="default", precision="fp32"):
        torch.manual_seed(0)
        network = Network(NetworkSettings(**sizes | NETWORKS[name]), corpus.vocabulary.tokens)
        network.initialize(corpus.train, corpus.counts)
        return ModelFile(assemble(network.eval(), network.zero_state(1), corpus, precision), name)

    return build


@pytest.fixture(params=NETWORKS)
def network(request):
    return request.param


@pytest.fixture(scope="session")
def cuda():
    try:
        return load_cuda(0)
    except DeviceError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def open_graphs(request, queueing_device):
    """Returns the CUDA engine of a file: on the CPU provider, then on a GPU if there is one."""
    cuda = request.getfixturevalue("cuda") if request.param == "gpu" else None
    return cache(lambda file: CudaEngine(file, queueing_device() if cuda is None else Gpu(cuda, 0)))
