"""The CUDA engine without a GPU."""

import pytest

from lmtool import LanguageModel
from lmtool.runtime import engines


@pytest.fixture(scope="session")
def queueing_device():
    """A class of device: the CPU provider, with the habits of a GPU that could hide a mistake."""
    pytest.importorskip("onnx")
    from lmtool.runtime.engines.cuda.device import Device

    class Queueing(Device):
        """Nothing runs until the host waits, and a graph's first launch runs three times."""

        def __init__(self):
            self.captured, self.launches, self.waits, self._queue = 0, 0, 0, []

        def launcher(self, session, binding):
            run, times = super().launcher(session, binding), iter([3])
            self.captured += 1

            def launch():
                self.launches += 1
                self._queue += [run] * next(times, 1)

            return launch

        def send(self, array, buffer):
            send, copy = super().send, array.copy()
            self._queue.append(lambda: send(copy, buffer))

        def wait(self):
            self.waits += 1
            while self._queue:
                self._queue.pop(0)()

    return Queueing


@pytest.fixture(scope="session")
def on_cuda_graphs(queueing_device):
    """Returns a model that runs on the CUDA engine's graphs."""
    from lmtool.runtime.engines.cuda.engine import CudaEngine

    def load(path, device=None):
        with pytest.MonkeyPatch.context() as patch:
            chosen = device or queueing_device()
            patch.setattr(engines, "_open_cuda", lambda file, _: CudaEngine(file, chosen))
            return LanguageModel(path, "cuda")

    return load
