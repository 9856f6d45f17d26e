from types import SimpleNamespace

import pytest
import torch

from lmtool.train import threads, train


@pytest.fixture
def machine(monkeypatch):
    """Four cores and a clock. `machine(load)` passes a second in which others use `load` cores."""
    spent = SimpleNamespace(clock=0.0, own=0.0, others=0.0)

    def cpu_times(percpu):
        return [SimpleNamespace(user=(spent.own + spent.others) / 4, system=0.0)] * 4

    def run(load):
        spent.clock, spent.own = spent.clock + 1, spent.own + min(torch.get_num_threads(), 4 - load)
        spent.others += load

    clocks = SimpleNamespace(perf_counter=lambda: spent.clock, process_time=lambda: spent.own)
    monkeypatch.setattr(threads, "time", clocks)
    monkeypatch.setattr(threads.psutil, "cpu_times", cpu_times)
    monkeypatch.setattr(threads, "_allowed_cores", lambda: {0, 1, 2, 3})
    monkeypatch.delenv("OMP_NUM_THREADS")
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    yield run
    torch.set_num_threads(before)


def threads_under(machine, loads):
    found = []
    with threads.yielding_threads() as adjust:
        for load in loads:
            machine(load)
            adjust()
            found.append(torch.get_num_threads())
    return found


def test_threads_are_given_up_at_once_and_taken_back_later(machine):
    assert threads_under(machine, [0, 0.1, 0.5, 1, 3.9, 0, 0, 0, 2]) == [4, 4, 3, 3, 1, 1, 1, 4, 2]
    assert torch.get_num_threads() == 4


def test_a_number_of_threads_that_was_asked_for_is_kept(machine, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert threads_under(machine, [3, 3]) == [4, 4]


def test_training_yields_to_a_busy_machine(machine, workshop, tmp_path):
    found = []

    def watch(status):
        found.append(torch.get_num_threads())
        machine(3)

    settings = workshop.settings(epochs=1, batch_size=128)
    train(workshop.corpus(), run=tmp_path / "run", settings=settings, device="cpu", watch=watch)
    assert (found[0], set(found[1:])) == (4, {1})
