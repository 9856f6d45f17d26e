import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lmtool import LanguageModel, LmtoolError

TEXTS = ["the jury said nothing", "anna went to london today .", "xqz", ""] * 10


def python(code, *arguments, **environment):
    command = [sys.executable, "-B", "-c", code, *map(str, arguments)]
    environment = {k: v for k, v in (os.environ | environment).items() if v is not None}
    return subprocess.run(command, env=environment, check=True, capture_output=True, text=True)


def test_the_runtime_imports_nothing_heavy(lm):
    code = """
import sys, lmtool, lmtool.runtime.asr, lmtool.runtime.ime
lm = lmtool.LanguageModel(sys.argv[1], device="cpu")
lm.score_batch(["the cat", "a dog"]), lm.complete("the c"), list(lm.generate())
print(*{name.partition(".")[0] for name in sys.modules}, *sys.modules)
"""
    loaded = set(python(code, lm.path).stdout.split())
    assert "onnxruntime" in loaded
    assert not loaded & {"torch", "onnx", "pydantic", "pypinyin", "lmtool.train", "lmtool.export"}


def test_telemetry_is_off_unless_the_user_chose(lm):
    code = "import os, sys, lmtool; lmtool.LanguageModel(sys.argv[1]); "
    code += "print(os.environ['ORT_DISABLE_TELEMETRY'])"
    assert python(code, lm.path, ORT_DISABLE_TELEMETRY=None).stdout.strip() == "1"
    assert python(code, lm.path, ORT_DISABLE_TELEMETRY="true").stdout.strip() == "true"


def test_nothing_is_written_to_home_or_temp(workshop, tmp_path):
    code = "import sys, lmtool; print(lmtool.LanguageModel(sys.argv[1]).score('我们去银行'))"
    path = workshop.file("chinese-words")
    tmp_path.chmod(0o555)
    folders = dict.fromkeys(
        ["HOME", "USERPROFILE", "TMPDIR", "TEMP", "XDG_CACHE_HOME"], str(tmp_path)
    )
    done = python(code, path, **folders)
    assert (float(done.stdout), done.stderr) == (LanguageModel(path).score("我们去银行"), "")
    assert not list(tmp_path.iterdir())


def test_eight_threads_share_one_new_model(lm):
    shared = LanguageModel(lm.path, device="cpu")
    state = shared.start("the")

    def work(model, start):
        steps = [model.step(start, token)[0] for token in range(len(model.vocabulary))]
        return [*map(model.score, TEXTS), *model.score_batch(TEXTS), *steps]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(work, [shared] * 16, [state] * 16))
    finally:
        sys.setswitchinterval(interval)
    assert found == [work(lm, lm.start("the"))] * 16


def test_a_model_and_its_states_pickle_into_a_spawn_pool(lm):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map(lm.score, TEXTS, len(TEXTS)) == list(map(lm.score, TEXTS))
        assert pool.apply(lm.finish, [lm.start("the cat")]) == lm.finish(lm.start("the cat"))


def test_unpickling_notices_a_replaced_file(workshop, tmp_path):
    path = shutil.copy(workshop.file(), tmp_path / "model.onnx")
    pickled = pickle.dumps(LanguageModel(path))
    shutil.copy(workshop.file(precision="fp32"), path)
    with pytest.raises(LmtoolError, match="has changed"):
        pickle.loads(pickled)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_model_works_after_a_fork(lm):
    code = """
import os, sys, lmtool
lm = lmtool.LanguageModel(sys.argv[1], device="cpu")
lm.score("the")
if os.fork():
    os.wait()
else:
    print(lm.score("anna saw the river"))
"""
    assert float(python(code, lm.path).stdout) == lm.score("anna saw the river")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_in_the_middle_of_another_threads_first_completion(lm):
    code = """
import os, signal, sys, threading, lmtool
from lmtool.runtime.prediction.parts import WordParts
lm = lmtool.LanguageModel(sys.argv[1], device="cpu")
inside, build = threading.Event(), WordParts.__init__
def stall(*arguments):
    WordParts.__init__ = build
    inside.set()
    threading.Event().wait()
WordParts.__init__ = stall
threading.Thread(target=lm.complete, args=["the"], daemon=True).start()
inside.wait()
if os.fork():
    os.wait()
else:
    signal.alarm(30)
    print(lm.complete("See you tom")[0].text)
"""
    assert python(code, lm.path).stdout.strip() == "tomorrow"


def growth(work):
    tracemalloc.start()
    try:
        kept = work()  # noqa: F841
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_memory_follows_the_states_kept(lm):
    def long_walk():
        state = lm.start()
        for number in range(10_000):
            _, state = lm.step(state, 4 + number % 30)
        return state

    def one_of_each_batch():
        kept, beam = [], [lm.start()] * 200
        for _ in range(20):
            _, beam = lm.step_batch(beam, np.arange(200) % 30 + 4)
            kept.append(beam[0])
        return kept

    long_walk(), one_of_each_batch()
    assert growth(long_walk) < 20_000
    assert growth(one_of_each_batch) < 100_000
    # ONNX Runtime's buffers are hidden from tracemalloc, so a view of one would not show there.
    assert all(state._before.base is None for state in one_of_each_batch()[1:])
