"""The ways to do each kind of work on a GPU: lmtool's, and the stock model's.

A `step` scores one token for each row and carries the state; `score` and `generate` go from text
to scores and from nothing to text. Each returns how many tokens it did, or for `score` how many
texts, with its results on the host. All tokenise with lmtool's encoder.
"""

import copy
import io
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import Tensor, nn

from lmtool import LanguageModel
from lmtool.runtime.engines.onnx_runtime import onnxruntime
from lmtool.runtime.vocabulary.ids import END, PAD

from .stock import Stock
from .workloads import TEMPERATURE, TOP_K, Texts

Ids = NDArray[np.int64]


class Ours:
    """lmtool, through its public API."""

    def __init__(self, lm: LanguageModel) -> None:
        self._lm, self._streams = lm, cache(lm.streams)

    def step(self, ids: Ids) -> int:
        if ids.shape[1] == 1:
            state = self._lm.start()
            for token in ids[1:, 0].tolist():
                _, state = self._lm.step(state, token)
        else:
            streams = self._streams(ids.shape[1])
            for tokens in ids[1:]:
                streams.step(tokens)
        return ids[1:].size

    def score(self, texts: Texts) -> int:
        self._lm.score_batch(texts)
        return len(texts)

    def generate(self, shape: tuple[int, int]) -> int:
        length, rows = shape
        texts = self._lm.generate_batch(
            count=rows, max_tokens=length, temperature=TEMPERATURE, top_k=TOP_K, top_p=1
        )
        if self._lm.scorer.tables:  # The table lets sentences end.
            return sum(min(text.count(" ") + 2, length) for text in texts)
        return length * len(texts)


class _Answering(nn.Module):
    """The stock model with a question inside the graph, so that only answers leave the device."""

    def __init__(self, stock: Stock, *, ranks: bool) -> None:
        super().__init__()
        self.stock, self._ranks = stock, ranks

    def forward(self, ids: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, ...]:
        """Rank what follows ids [1, B], or score all of ids [1 + T, B] but the first."""
        log_probs, h, c = self.stock(ids if self._ranks else ids[:-1], h, c)
        if self._ranks:
            return h, c, *log_probs[0].topk(TOP_K)
        return h, c, log_probs.gather(2, ids[1:, :, None])[..., 0]


class InOnnxRuntime:
    """The exported stock model in float16, its states bound to the device.

    `lm` lends it a tokenizer.
    """

    def __init__(self, stock: Stock, lm: LanguageModel, device: str) -> None:
        self._lm, self._device, self._stock = lm, device, stock.eval()
        self._picking, self._ranking = self._open(["picked"]), self._open(["scores", "best"])
        self._zeros = cache(self._zero_state)

    def step(self, ids: Ids) -> int:
        state = self._zeros(ids.shape[1])
        for first in range(len(ids) - 1):
            state, _ = self._run(self._picking, ids[first : first + 2], state)
        return ids[1:].size

    def score(self, texts: Texts) -> int:
        for ids in _by_length(self._lm, texts, rows=256):
            _, (picked,) = self._run(self._picking, ids, self._zeros(ids.shape[1]))
            (picked.astype(np.float32) * (ids[1:] != PAD)).sum(0)
        return len(texts)

    def generate(self, shape: tuple[int, int]) -> int:
        length, rows = shape
        random, state, steps = np.random.default_rng(), self._zeros(rows), [np.full(rows, END)]
        for _ in range(length):
            state, (scores, best) = self._run(self._ranking, steps[-1][None], state)
            weights = np.exp(scores.astype(np.float32) / TEMPERATURE).cumsum(1)
            places = (weights >= random.random((rows, 1)) * weights[:, -1:]).argmax(1)
            steps.append(best[np.arange(rows), places])
        return _write(self._lm, np.array(steps[1:]))

    def _open(self, answers: list[str]) -> Any:
        exported = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                _Answering(self._stock, ranks=len(answers) > 1),
                (torch.zeros(2, 1, dtype=torch.long), *self._stock.zero_state(1)),
                exported,  # type: ignore[arg-type]
                input_names=["ids", "h", "c"],
                output_names=["next_h", "next_c", *answers],
                dynamic_axes={"ids": {0: "T", 1: "B"}, "h": {1: "B"}, "c": {1: "B"}},
                dynamo=False,  # The newer exporter fixes an LSTM's length.
            )
            halved = convert_float_to_float16(onnx.load_from_string(exported.getvalue()))
        provider = f"{self._device.upper()}ExecutionProvider"
        session = onnxruntime.InferenceSession(halved.SerializeToString(), providers=[provider])
        if session.get_providers()[0] != provider:
            raise SystemExit(f"ONNX Runtime could not start {provider}.")
        return session, answers

    def _zero_state(self, rows: int) -> list[Any]:
        parts = (part.half().numpy() for part in self._stock.zero_state(rows))
        return [onnxruntime.OrtValue.ortvalue_from_numpy(part, self._device) for part in parts]

    def _run(self, graph: Any, ids: Ids, state: list[Any]) -> tuple[list[Any], list[NDArray[Any]]]:
        session, answers = graph
        binding = session.io_binding()  # It owns the outputs, so each step has its own.
        binding.bind_cpu_input("ids", np.ascontiguousarray(ids))
        for name, value in zip("hc", state, strict=True):
            binding.bind_ortvalue_input(name, value)
            binding.bind_output(f"next_{name}", self._device)
        for name in answers:
            binding.bind_output(name, "cpu")
        session.run_with_iobinding(binding)
        h, c, *found = binding.get_outputs()
        return [h, c], [value.numpy() for value in found]


class InTorch:
    """The stock model on cuDNN, with its states and distributions kept on the device."""

    def __init__(
        self, stock: Stock, lm: LanguageModel, device: str, dtype: torch.dtype, *, graphs: bool
    ) -> None:
        self._lm, self._device = lm, device
        self._stock = copy.deepcopy(stock).to(device, dtype).eval().requires_grad_(False)
        self._state = cache(self._stock.zero_state)
        prepare = _Replayed if graphs else lambda function: function
        self._step, self._totals, self._draw = map(prepare, (self._pick, self._sum, self._sample))
        # A graph serves one shape.
        self._lengths = 8 if graphs else 1

    def step(self, ids: Ids) -> int:
        for first in range(len(ids) - 1):
            self._step(torch.from_numpy(ids[first : first + 2]).to(self._device)).cpu()
        return ids[1:].size

    def score(self, texts: Texts) -> int:
        batches = _by_length(self._lm, texts, 256, self._lengths)
        on_device = (torch.from_numpy(ids).to(self._device, non_blocking=True) for ids in batches)
        torch.cat([self._totals(ids).clone() for ids in on_device]).cpu()
        return len(texts)

    def generate(self, shape: tuple[int, int]) -> int:
        length, rows = shape
        steps = [torch.full((1, rows), END, device=self._device)]
        for _ in range(length):
            steps.append(self._draw(steps[-1]).clone())
        return _write(self._lm, torch.cat(steps[1:]).cpu().numpy())

    def _advance(self, tokens: Tensor) -> Tensor:
        state = self._state(tokens.shape[1])
        log_probs, *after = self._stock(tokens, *state)
        for part, value in zip(state, after, strict=True):
            part.copy_(value)
        return log_probs  # type: ignore[no-any-return]

    def _pick(self, ids: Tensor) -> Tensor:
        return self._advance(ids[:1]).gather(2, ids[1:, :, None])

    def _sum(self, ids: Tensor) -> Tensor:
        log_probs = self._stock(ids[:-1], *map(torch.zeros_like, self._state(ids.shape[1])))[0]
        picked: Tensor = log_probs.gather(2, ids[1:, :, None])[..., 0].float()
        return (picked * (ids[1:] != PAD)).sum(0)

    def _sample(self, tokens: Tensor) -> Tensor:
        scores, best = self._advance(tokens).topk(TOP_K)
        noise = torch.empty_like(scores, dtype=torch.float32).exponential_().log()
        return best.gather(2, (scores / TEMPERATURE - noise).argmax(2, keepdim=True))[..., 0]


class _Replayed:
    """A function of one tensor, as a CUDA graph for each shape. Its result holds until the next."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self._function, self._memory = function, torch.cuda.graph_pool_handle()
        self._graphs: dict[torch.Size, tuple[Tensor, torch.cuda.CUDAGraph, Tensor]] = {}

    def __call__(self, given: Tensor) -> Tensor:
        if given.shape not in self._graphs:
            fixed, graph, stream = given.clone(), torch.cuda.CUDAGraph(), torch.cuda.Stream()  # type: ignore[no-untyped-call]
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                for _ in range(3):
                    self._function(fixed)
            with torch.cuda.graph(graph, self._memory):
                self._graphs[given.shape] = fixed, graph, self._function(fixed)
        fixed, graph, result = self._graphs[given.shape]
        fixed.copy_(given)
        graph.replay()
        return result


def _by_length(lm: LanguageModel, texts: Texts, rows: int, multiple: int = 1) -> Iterator[Ids]:
    """Yield padded batches [1 + T, B] of texts of like length, T being a `multiple`."""
    sequences = lm.encoder.encode_batch(texts)[0].followed(END)
    lengths, starts = sequences.lengths, sequences.lengths.cumsum() - sequences.lengths
    order = lengths.argsort()
    for first in range(0, len(order), rows):
        batch = order[first : first + rows]
        steps = np.arange(-1, -(-lengths[batch[-1]] // multiple) * multiple)[:, None]
        # Before each text is the end of another.
        ids = sequences.ids.take(starts[batch] + steps, mode="wrap")
        yield np.where(steps < lengths[batch], ids, PAD)


def _write(lm: LanguageModel, ids: Ids) -> int:
    """Turn the streams [T, B] into text."""
    words = lm.vocabulary.tokens
    texts = [" ".join([words[id_] for id_ in stream]) for stream in ids.T.tolist()]
    return len(texts) * len(ids)
