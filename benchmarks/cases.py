"""The models that are timed, with their texts and their stock peers, each made once."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from lmtool.export.graph.precision import Precision
from lmtool.runtime.files.lines import read_lines
from lmtool.runtime.text.characters import MARKER
from lmtool.runtime.vocabulary.ids import FIRST_WORD
from lmtool.train.batches import sentence_spans
from lmtool.train.corpus.corpus import Corpus

from .models import timing_corpus, write_trained, write_untrained
from .stock import Stock, Way, stock_ways

# No corpus at hand has more words than this, so a larger vocabulary is made up.
MOST_REAL_WORDS = 100_000
# A vocabulary of up to this size is learned from only so many lines, which is quicker.
SMALL_VOCABULARY, SMALL_LINES = 10_000, 100_000


@dataclass(frozen=True)
class Case:
    """A model of embedding 256 and one layer of 512, with a table unless `counts` is False."""

    vocabulary: int
    tokens: str = "auto"
    precision: Precision = "int8"
    settings: Mapping[str, object] = field(default_factory=dict)


CASES = {
    "33k": Case(33_278),
    # How many bands the search for the likeliest words can skip depends on the weights.
    "33k-trained": Case(33_278, settings={"minutes": 1.5}),
    "33k-network": Case(33_278, settings={"counts": False}),
    "33k-int4": Case(33_278, precision="int4"),
    "33k-char-aware": Case(33_278, settings={"input": "characters", "tied": False, "highways": 1}),
    "10k": Case(10_000),
    "10k-same-weights": Case(
        10_000, settings={"cell": "lstm", "softmax": "full", "tied": False, "counts": False}
    ),
    "500-subwords": Case(500, "subword"),
    "500-subwords-network": Case(500, "subword", settings={"counts": False}),
    "characters": Case(500, "char"),
    "200k-made-up": Case(200_000),
}


class Materials:
    """Makes what a case needs in `folder`, from an English `text` or else from made-up words."""

    def __init__(self, folder: Path, text: Path | None, nbest: Path | None) -> None:
        self.folder, self.nbest = folder, nbest
        self._text = text
        self._corpora: dict[tuple[int, str], Corpus] = {}
        self._ways: dict[int, dict[str, Way]] = {}

    def corpus(self, name: str) -> Corpus:
        size, tokens = key = CASES[name].vocabulary, CASES[name].tokens
        if key not in self._corpora:
            text = self._text if size <= MOST_REAL_WORDS else None
            if text and size <= SMALL_VOCABULARY:
                lines, text = islice(read_lines(text), SMALL_LINES), self.folder / "beginning.txt"
                text.write_text("\n".join(lines), "utf-8")
            self._corpora[key] = timing_corpus(self.folder, size, text, tokens)
        return self._corpora[key]

    def model(self, name: str) -> Path:
        case, path = CASES[name], self.folder / f"{name}.onnx"
        if not path.exists():
            write = write_trained if "minutes" in case.settings else write_untrained
            write(path, self.corpus(name), case.precision, **case.settings)
        return path

    def ways(self, name: str) -> dict[str, Way]:
        """Return the stock ways of the case's size. Only the latest size's are kept in memory."""
        size = len(self.corpus(name).vocabulary)
        if size not in self._ways:
            self._ways = {size: stock_ways(Stock(size, 256, 512, 1), self.folder)}
        return self._ways[size]

    def sentences(self, name: str, count: int, *, share_prefixes: bool = True) -> list[str]:
        """Return `sentences_of` the case's corpus, if need be each after a word of its own."""
        corpus = self.corpus(name)
        texts = sentences_of(corpus, count)
        if share_prefixes:
            return texts
        tokens = (token.removeprefix(MARKER) for token in corpus.vocabulary.tokens[FIRST_WORD:])
        words = [token for token in tokens if token.isalpha()]
        return [f"{words[number % len(words)]} {text}" for number, text in enumerate(texts)]

    def texts(self, name: str, kind: str, count: int) -> list[str]:
        """Return texts of a kind that `Work.texts` names. Without N-best lists, none of those."""
        if kind == "lists":
            return self.hypotheses(count) if self.nbest else []
        return self.sentences(name, count, share_prefixes=kind != "distinct")

    def hypotheses(self, count: int) -> list[str]:
        """Return the texts of the first N-best lists, in order."""
        assert self.nbest
        lists = map(json.loads, read_lines(self.nbest))
        return list(islice((hyp["text"] for entry in lists for hyp in entry["hyps"]), count))


def sentences_of(corpus: Corpus, count: int) -> list[str]:
    """Return sentences as text, the held-out ones first, with an unseen word for each `<unk>`."""
    joiner, tokens = "" if corpus.text.marks_words else " ", corpus.vocabulary.tokens
    spans = chain.from_iterable(
        (ids[first : end - 1] for first, end in sentence_spans(ids))
        for ids in (corpus.valid, corpus.test, corpus.train)
    )
    texts = (joiner.join(map(tokens.__getitem__, ids.tolist())) for ids in islice(spans, count))
    return [text.replace("<unk>", "unseenword").replace(MARKER, " ").strip() for text in texts]
