"""Training speed on a GPU: lmtool's network beside a stock full-softmax LSTM of its size."""

import time
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lmtool.train.corpus.corpus import Corpus
from lmtool.train.network.network import Network
from lmtool.train.network.settings import NetworkSettings
from lmtool.train.network.tensors import Ids, send

from .stock import Stock

WINDOW, WARM_UP = 35, 3


def training_speeds(
    corpus: Corpus, shape: Mapping[str, int], rows: int, steps: int, device: torch.device
) -> tuple[float, float]:
    """Return the tokens a second of ours and of stock, each with AdamW and mixed precision."""
    places = np.arange((WARM_UP + steps) * rows * (WINDOW + 1)).reshape(-1, rows, WINDOW + 1)
    batches = corpus.train.take(places, mode="wrap").astype(np.int64).transpose(0, 2, 1).copy()
    ours = Network(NetworkSettings.model_validate(shape), corpus.vocabulary.tokens)
    ours.initialize(corpus.train, corpus.counts)
    stock = Stock(len(corpus.vocabulary), **shape)

    def our_loss(ids: Ids) -> Tensor:
        ours.pin()
        with torch.autocast("cuda", torch.bfloat16, enabled=device.type == "cuda"):
            loss: Tensor = ours(ids[:-1], ids[1:], ours.zero_state(rows))[0]
        return loss / ids[1:].size

    state = [part.to(device) for part in stock.zero_state(rows)]

    def stock_loss(ids: Ids) -> Tensor:
        tokens = send(ids, device)
        # Without the loss scaling that float16 needs, which favours it.
        with torch.autocast("cuda", torch.float16, enabled=device.type == "cuda"):
            log_probs = stock(tokens[:-1], *state)[0]
            return functional.nll_loss(log_probs.flatten(0, 1), tokens[1:].flatten())

    return _speed(ours.to(device), our_loss, batches), _speed(stock.to(device), stock_loss, batches)


def _speed(module: nn.Module, loss_of: Callable[[Ids], Tensor], batches: Ids) -> float:
    optimizer = torch.optim.AdamW(module.parameters(), fused=True)

    def train(part: Ids) -> float:
        began = time.perf_counter()
        for ids in part:
            loss_of(ids).backward()  # type: ignore[no-untyped-call]
            nn.utils.clip_grad_norm_(module.parameters(), 0.5, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
        next(module.parameters()).sum().item()  # Waits for the device.
        return part[:, 1:].size / (time.perf_counter() - began)

    train(batches[:WARM_UP])
    return train(batches[WARM_UP:])
