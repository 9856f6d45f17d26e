import os
import re
import shutil
import signal
import subprocess
import sys
from itertools import count

import pytest
import safetensors.torch
import torch

from lmtool import LmtoolError
from lmtool.train import train
from lmtool.train.run_folder import RunFolder

STREAM = {"batching": "stream", "optimizer": "sgd", "learning_rate": 10, "schedule": "halving"}


def weights(run):
    tensors = safetensors.torch.load_file(run / "last.safetensors")
    return torch.cat(
        [tensors[key].flatten() for key in sorted(tensors) if key.startswith("network/")]
    )


def interrupt_at(step):
    steps = count(1)
    return lambda status: next(steps) == step and signal.raise_signal(signal.SIGINT)


def interrupt_while_averaging():
    once = interrupt_at(1)  # A second Ctrl-C would end the training before it saves.
    return lambda status: status.share_done > 0.9 and once(status)


def command(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


@pytest.mark.parametrize("changes", [{"ngrams": 50}, STREAM], ids=["default", "classic"])
def test_ctrl_c_saves_and_resuming_reaches_the_same_weights(workshop, tmp_path, changes):
    options = {"settings": workshop.settings(epochs=3, dropout=0.2) | changes, "device": "cpu"}
    whole = train(workshop.corpus(), run=tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        train(workshop.corpus(), run=tmp_path / "run", watch=interrupt_at(10), **options)
    with pytest.raises(KeyboardInterrupt):
        train(run=tmp_path / "run", resume=True, watch=interrupt_at(45), device="cpu")
    with pytest.raises(KeyboardInterrupt):
        train(run=tmp_path / "run", resume=True, watch=interrupt_while_averaging(), device="cpu")
    assert re.search(r"unfinished: 9\d% .*--resume", RunFolder(tmp_path / "run").unfinished())
    resumed = train(workshop.corpus(), run=tmp_path / "run", resume=True, **options)
    assert RunFolder(resumed.run).unfinished() is None
    assert weights(resumed.run).equal(weights(whole.run))
    assert resumed.test_perplexity == whole.test_perplexity
    assert train(run=resumed.run, resume=True, device="cpu") == resumed


def test_a_kill_during_a_checkpoint_write_loses_nothing(workshop, tmp_path):
    settings = workshop.settings(epochs=1, dropout=0.2)
    code = f"""
import os, sys
from lmtool.train import train
writes = iter(range(10, 0, -1))
os.fsync = lambda descriptor: next(writes) > 1 or os._exit(9)
train(sys.argv[1], run=sys.argv[2], settings={settings}, device="cpu")
"""
    run = tmp_path / "run"
    assert subprocess.run([sys.executable, "-c", code, workshop.corpus(), run]).returncode == 9
    assert list(run.glob(".*.safetensors.*.partial"))
    train(run=run, resume=True, device="cpu")
    whole = train(workshop.corpus(), run=tmp_path / "whole", settings=settings, device="cpu")
    assert weights(run).equal(weights(whole.run))
    assert not list(run.glob(".*.partial"))


def test_a_full_disk_keeps_the_last_checkpoint(workshop, tmp_path, full_disk):
    run, settings = tmp_path / "run", workshop.settings(epochs=1)
    with pytest.raises(KeyboardInterrupt):
        train(workshop.corpus(), run=run, settings=settings, watch=interrupt_at(10), device="cpu")
    saved = weights(run)
    with full_disk(5000), pytest.raises(OSError, match="safetensors"):
        train(run=run, resume=True)
    assert weights(run).equal(saved)
    assert train(run=run, resume=True).test_perplexity < 10


def test_resuming_names_what_differs(workshop, tmp_path):
    corpus, run = shutil.copy(workshop.corpus(), tmp_path / "corpus.txt"), tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        train(corpus, run=run, settings=workshop.settings(), watch=interrupt_at(1), device="cpu")
    with pytest.raises(LmtoolError, match="hidden is 48, not 64"):
        train(run=run, resume=True, settings={"hidden": 64})
    with pytest.raises(LmtoolError, match=r"english\.txt was not in its corpus"):
        train(workshop.corpus(), run=run, resume=True)
    corpus.write_text("Other text.")
    with pytest.raises(LmtoolError, match=r"corpus\.txt has changed"):
        train(run=run, resume=True)


# The command, with PyTorch's half hour cut to a second for as long as the leader reads the corpus.
SLOW_LEADER = """
import datetime, time
from torch.distributed import distributed_c10d as c10d
from lmtool.cli.main import main
from lmtool.train import training

def with_timeout(function, seconds):
    def changed(*arguments, **options):
        c10d._set_pg_timeout(datetime.timedelta(seconds=seconds))
        return function(*arguments, **options)
    return changed

def slowly(*arguments, build=training.build_corpus, **options):
    time.sleep(1.5)
    return build(*arguments, **options)

training.ExitStack = with_timeout(training.ExitStack, 1)
training.Trainer = with_timeout(training.Trainer, 1800)
training.build_corpus = slowly
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_wait_for_a_slow_corpus_and_match_one(workshop, tmp_path):
    settings = workshop.settings(epochs=1, batch_size=15, mixed_precision=False, ngrams=50)
    (tmp_path / "slow_leader.py").write_text(SLOW_LEADER)
    launch = ["torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", tmp_path / "slow_leader.py"]
    arguments = [
        "--",
        "train",
        workshop.corpus(),
        "--run",
        tmp_path / "two",
        "--device=cpu",
        *command(settings),
    ]
    done = subprocess.run(
        [sys.executable, "-m", *launch, *arguments],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Test perplexity") == 1
    assert "2 processes" in done.stderr
    one = train(workshop.corpus(), run=tmp_path / "one", settings=settings, device="cpu")
    assert torch.allclose(weights(tmp_path / "two"), weights(one.run), atol=1e-3)
