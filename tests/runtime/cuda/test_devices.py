"""Choosing a device, and what happens when one is missing or full."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from lmtool import LanguageModel
from lmtool.runtime import engines
from lmtool.runtime.engines.cuda.engine import CudaEngine
from lmtool.runtime.engines.cuda.gpu import CAPTURE_ATTEMPTS, Gpu
from lmtool.runtime.engines.cuda.requirements import PROVIDER, load_cuda
from lmtool.runtime.engines.onnx_runtime import onnxruntime
from lmtool.runtime.errors import DeviceError, InputError


@pytest.fixture
def no_cuda():
    try:
        load_cuda(0)
    except DeviceError:
        return
    pytest.skip("this machine has CUDA")


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "cuda0", "CUDA", "", None])
def test_a_misspelled_device_is_refused(lm, device):
    with pytest.raises(InputError, match="auto, cpu, cuda or cuda:N"):
        LanguageModel(lm.path, device)


def test_cuda_never_falls_back_to_the_cpu(lm, no_cuda):
    has_provider = PROVIDER in onnxruntime.get_available_providers()
    with pytest.raises(
        DeviceError, match="GPU|CUDA" if has_provider else r"onnxruntime-gpu.*gpu\]"
    ):
        LanguageModel(lm.path, "cuda")


def test_both_wheels_together_are_noticed(lm, tmp_path, monkeypatch):
    for name in "onnxruntime", "onnxruntime_gpu":
        folder = tmp_path / f"{name}-1.32.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1.32.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(DeviceError, match=r"both installed.*pip uninstall"):
        LanguageModel(lm.path, "cuda")


def test_auto_looks_for_nothing_on_behalf_of_a_small_model(lm):
    script = (
        "import sys; from lmtool import LanguageModel; print(LanguageModel(sys.argv[1]).device, "
        "[name for name in sys.modules if name == 'onnx' or 'engines.cuda' in name])"
    )
    done = subprocess.run([sys.executable, "-c", script, lm.path], capture_output=True, check=True)
    assert (done.stdout.strip(), done.stderr) == (b"cpu []", b"")


def test_auto_is_silent_when_a_large_model_finds_no_gpu(lm, no_cuda, monkeypatch, capfd):
    monkeypatch.setattr(engines, "AUTO_CUDA_WEIGHTS", 1)
    assert LanguageModel(lm.path).device == "cpu"
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("cell", ["coupled", "lstm", "gru", "rnn"])
def test_the_size_that_auto_goes_by_is_that_of_the_layers(lm, cell):
    from lmtool.train.network.network import Network
    from lmtool.train.network.settings import NetworkSettings

    shape = {"cell": cell, "embedding": 10, "hidden": 14, "layers": 3}
    layers = Network(NetworkSettings(**shape), lm.vocabulary.tokens).recurrent
    expected = sum(weight.numel() for weight in layers.parameters() if weight.dim() > 1)
    assert engines.recurrent_weights(replace(lm.file.header, **shape)) == expected


def test_a_card_that_the_wheel_has_no_kernels_for_is_named():
    def attribute(value, which, index):
        value._obj.value = {75: 6, 76: 1}[which]

    gpu = Gpu.__new__(Gpu)
    vars(gpu).update(index=0, name="cuda:0", _cuda=Mock(cudaDeviceGetAttribute=attribute))
    error = gpu._failure("cudaErrorNoKernelImageForDevice:no kernel image is available")
    assert "no kernels for cuda:0, a card of compute capability 6.1" in str(error)


def test_a_graph_that_cannot_be_captured_runs_plainly_and_is_not_tried_for_ever():
    gpu, session = Gpu.__new__(Gpu), Mock()
    vars(gpu).update(_process=os.getpid(), _options=None, _capture=Mock(return_value=None))
    with gpu.capturing():
        launch = gpu.launcher(session, None)
        for _ in range(10):
            launch()
    assert session.run_with_iobinding.call_count == 10
    assert gpu._capture.call_count == CAPTURE_ATTEMPTS


@pytest.mark.gpu
class TestOnCuda:
    """None of these looks at a computed value."""

    def test_the_public_calls_are_silent_and_stay_on_cuda(self, cuda, any_lm, capfd):
        lm = pickle.loads(pickle.dumps(LanguageModel(any_lm.path, "cuda")))
        assert lm.score_batch(["the cat sat", "the xqz", "我们"]).shape == (3,)
        assert len(lm.generate_batch("the", 5, max_tokens=4)) == 5
        assert lm.log_probs(lm.start("the")).shape == (len(lm.vocabulary),)
        assert lm.device == "cuda:0"
        assert capfd.readouterr() == ("", "")

    def test_auto_takes_the_gpu_for_a_large_model(self, cuda, lm, monkeypatch):
        monkeypatch.setattr(engines, "AUTO_CUDA_WEIGHTS", 1)
        assert LanguageModel(lm.path).device == "cuda:0"

    def test_a_gpu_that_is_not_there_is_named(self, cuda, lm):
        with pytest.raises(DeviceError, match="no GPU cuda:99"):
            LanguageModel(lm.path, "cuda:99")

    def test_running_out_of_memory_leaves_the_model_usable(self, cuda, lm):
        gpu, state = Gpu(cuda, 0), lm.file.start_state()
        gpu.provider_options["gpu_mem_limit"] = 1 << 20
        engine = CudaEngine(lm.file, gpu)
        for _ in range(2):
            with pytest.raises(DeviceError, match="out of memory"):
                gpu.empty(1 << 30, 1 << 20, np.float32)
            with pytest.raises(DeviceError, match="out of memory"):
                engine.pool(4096).log_probs(np.arange(4096))
            assert engine.step(state, 5, 5)[1].shape == state.shape

    def test_beside_another_thread_only_warm_up_captures(self, cuda, lm, monkeypatch):
        captures, capture = [], Gpu._capture
        monkeypatch.setattr(
            Gpu, "_capture", lambda *task: captures.append(capture(*task)) or captures[-1]
        )
        with ThreadPoolExecutor(1) as other:
            lm = other.submit(LanguageModel, lm.path, "cuda").result()
            lm.streams(3).step([4, 5, 6])
            assert not captures
            lm.warm_up()
            # A capture that fails gives the right numbers too, so no other test would notice.
            assert captures
            assert None not in captures

    def test_one_model_may_load_while_another_warms_up(self, cuda, lm, monkeypatch):
        capturing, overlaps = [], []
        capture, open_ = Gpu._capture, Gpu._open

        def watched(*task):
            capturing.append(1)
            try:
                return capture(*task)
            finally:
                capturing.pop()

        monkeypatch.setattr(Gpu, "_capture", watched)
        monkeypatch.setattr(Gpu, "_open", lambda *a: overlaps.extend(capturing) or open_(*a))
        with ThreadPoolExecutor(1) as other:
            warming = other.submit(LanguageModel(lm.path, "cuda").warm_up)
            while not warming.done():
                LanguageModel(lm.path, "cuda")
            warming.result()
        assert not overlaps

    def test_any_number_of_threads_may_call(self, cuda, lm):
        lm = LanguageModel(lm.path, "cuda")
        for _ in range(10):
            with ThreadPoolExecutor(1) as pool:
                assert len(pool.submit(lm.token_scores, "the cat").result()) == 3

    @pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
    def test_use_after_a_fork_is_refused(self, cuda, lm):
        lm = LanguageModel(lm.path, "cuda")
        if not (child := os.fork()):
            try:
                lm.score("the cat")
            except DeviceError as error:
                os._exit(0 if "spawn" in str(error) else 2)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
