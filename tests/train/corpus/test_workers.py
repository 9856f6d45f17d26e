import os

import pytest

from lmtool.runtime.errors import RunError
from lmtool.train.corpus import workers


@pytest.fixture(autouse=True)
def two_workers(monkeypatch):
    monkeypatch.setattr(workers, "LOCAL_BATCHES", 0)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)


def test_results_keep_their_order():
    assert list(workers.parallel_map(str, range(9))) == list("012345678")


def test_an_error_in_a_worker_reaches_the_caller():
    with pytest.raises(ValueError, match="'x'"):
        list(workers.parallel_map(int, "12x4"))


def test_a_worker_that_dies_is_reported():
    with pytest.raises(RunError, match="status 3"):
        list(workers.parallel_map(os._exit, [3]))
