"""Training speed on a GPU: lmtool's own loop beside a stock full-softmax LSTM of its size."""

import time
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from lmtool.train.corpus.corpus import Corpus
from lmtool.train.hardware import open_hardware
from lmtool.train.loop import Trainer
from lmtool.train.network.settings import NetworkSettings
from lmtool.train.recipe import Recipe
from lmtool.train.run_folder import Description, RunFolder

from .stock import Stock

WINDOW, WARM_UP = 35, 40


class _Enough(Exception):
    pass


def our_speed(
    corpus: Corpus, shape: Mapping[str, int], rows: int, steps: int, device: str
) -> float:
    """Return the tokens a second of the loop that `lmtool train` runs, with dropout."""
    readings: dict[int, tuple[float, int]] = {}

    def watch(_: object) -> None:
        readings[trainer.progress.step] = time.perf_counter(), trainer.progress.tokens
        if trainer.progress.step >= WARM_UP + steps:
            raise _Enough

    with TemporaryDirectory() as folder, open_hardware(device) as hardware:
        run = RunFolder(Path(folder))
        network = NetworkSettings.model_validate({**shape, "dropout": 0.2})
        # So many epochs that no validation falls within these steps.
        recipe = Recipe(epochs=10_000, batch_size=rows, window=WINDOW)
        vars(run).update(corpus=corpus, description=Description(network=network, recipe=recipe))
        trainer = Trainer(run, hardware, lambda message: None, watch)
        try:
            trainer.train()
        except _Enough:
            seconds, tokens = np.subtract(readings[WARM_UP + steps], readings[WARM_UP])
    return float(tokens / seconds)


def stock_speed(
    corpus: Corpus, shape: Mapping[str, int], rows: int, steps: int, device: str
) -> float:
    """Return the tokens a second of cuDNN under autocast, with fused AdamW and no dropout."""
    places = np.arange((WARM_UP + steps) * rows * (WINDOW + 1)).reshape(-1, rows, WINDOW + 1)
    batches = torch.tensor(corpus.train.take(places, mode="wrap"), device=device).long().mT
    stock = Stock(len(corpus.vocabulary), **shape).to(device)
    optimizer, state = torch.optim.AdamW(stock.parameters(), fused=True), stock.zero_state(rows)
    for part in batches[:WARM_UP], batches[WARM_UP:]:
        began = time.perf_counter()
        for ids in part:
            # Without the loss scaling that float16 needs, which favours it.
            with torch.autocast("cuda", torch.float16, enabled=device == "cuda"):
                log_probs = stock(ids[:-1], *state)[0]
                loss = functional.nll_loss(log_probs.flatten(0, 1), ids[1:].flatten())
            loss.backward()  # type: ignore[no-untyped-call]
            nn.utils.clip_grad_norm_(stock.parameters(), 0.5, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
        loss.item()  # Waits for the device.
    return steps * rows * WINDOW / (time.perf_counter() - began)
