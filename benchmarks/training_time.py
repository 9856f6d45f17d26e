"""How long lmtool and the stock recipe take to reach a test perplexity on the Penn Treebank.

The stock recipe is PyTorch's word language model example: a tied 2×200 LSTM, dropout 0.2, batch
20 × 35, SGD at 20 with clip 0.25, quartered when validation gets worse. lmtool's time includes
reading the corpus and every evaluation; stock's is its training steps alone.
"""

import argparse
import math
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn
from torch.nn import functional

from lmtool.train import train
from lmtool.train.batches import Stream
from lmtool.train.corpus.corpus import Corpus
from lmtool.train.run_folder import RunFolder

from .stock import Stock

TARGET, WIDTH, DROPOUT, WINDOW = 92.4, 200, 0.2, 35


def losses(stock: Stock, ids: Stream, rows: int) -> Iterator[tuple[Tensor, int]]:
    """Yield the mean loss of each window, and its number of tokens."""
    columns = torch.tensor(ids[: len(ids) // rows * rows]).long().view(rows, -1).T
    state = stock.zero_state(rows)
    for first in range(0, len(columns) - 1, WINDOW):
        window = columns[first : first + WINDOW + 1]
        inputs = functional.dropout(stock.embedding(window[:-1]), DROPOUT, stock.training)
        outputs, (h, c) = stock.lstm(inputs, state)
        state = h.detach(), c.detach()
        logits = stock.output(functional.dropout(outputs, DROPOUT, stock.training))
        targets = window[1:].flatten()
        yield functional.cross_entropy(logits.flatten(0, 1), targets), len(targets)


@torch.no_grad()
def perplexity(stock: Stock, ids: Stream) -> float:
    found = [(loss.item() * size, size) for loss, size in losses(stock.eval(), ids, 10)]
    return math.exp(sum(loss for loss, _ in found) / sum(size for _, size in found))


def stock_epochs(corpus: Corpus) -> Iterator[tuple[float, float]]:
    """Yield the seconds of training so far and the test perplexity, after each epoch."""
    torch.manual_seed(1111)
    stock = Stock(len(corpus.vocabulary), WIDTH, WIDTH, 2)
    stock.lstm.dropout, stock.output.weight = DROPOUT, stock.embedding.weight
    nn.init.uniform_(stock.embedding.weight, -0.1, 0.1)
    nn.init.zeros_(stock.output.bias)
    optimizer, seconds, best = torch.optim.SGD(stock.parameters(), lr=20), 0.0, math.inf
    while True:
        began = time.perf_counter()
        for loss, _ in losses(stock.train(), corpus.train, 20):
            loss.backward()  # type: ignore[no-untyped-call]
            nn.utils.clip_grad_norm_(stock.parameters(), 0.25)
            optimizer.step()
            optimizer.zero_grad()
        seconds += time.perf_counter() - began
        if (valid := perplexity(stock, corpus.valid)) > best:
            optimizer.param_groups[0]["lr"] /= 4
        best = min(best, valid)
        yield seconds, perplexity(stock, corpus.test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ptb", type=Path, help="a folder of train.txt, valid.txt and test.txt")
    parser.add_argument("--epochs", type=int, default=4, help="for lmtool")
    parser.add_argument("--patience", type=float, default=15, help="stock's time, over lmtool's")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        began, settings = time.perf_counter(), {"pretokenized": True, "epochs": options.epochs}
        done = train(options.ptb, run=Path(folder, "run"), settings=settings, device="cpu")
        ours = time.perf_counter() - began
        print(f"lmtool: {done.test_perplexity_stream:.1f} in {ours:.0f} s", flush=True)
        if done.test_perplexity_stream > TARGET:
            raise SystemExit(f"That is not yet {TARGET}. Give it more --epochs.")
        for seconds, found in stock_epochs(RunFolder(done.run).corpus):
            print(f"stock: {found:.1f} in {seconds:.0f} s, {seconds / ours:.1f}×", flush=True)
            if found <= TARGET or seconds > options.patience * ours:
                break


if __name__ == "__main__":
    main()
