"""Compare `CtcDecoder` with pyctcdecode's and flashlight's decoders, each with KenLM.

FOLDER holds logits.npz, labels.json and text. An utterance's id starts with its speaker and a
hyphen. Every decoder is tuned on half of the speakers and scored on the others, both ways round.
"""

import argparse
import gc
import json
import logging
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flashlight.lib.text import decoder as flashlight
from flashlight.lib.text.decoder.kenlm import KenLM
from flashlight.lib.text.dictionary import Dictionary
from kaldialign import edit_distance

from lmtool import LanguageModel
from lmtool.runtime.asr import CtcDecoder
from lmtool.runtime.asr.ctc.decoder import DEFAULT_BEAM, TUNED
from lmtool.runtime.asr.formats import read_references

from .tables import print_table, print_targets

PEER_BEAM, WIDE_BEAM = 32, 128
# pyctcdecode's alpha, beta and unk_score_offset; flashlight's lm_weight and word_score.
PYCTCDECODE_GRID = list(product([0.35, 0.5, 0.7, 0.9], [-3.0, -1.5, 0.0, 1.5], [-10.0, -5.0]))
FLASHLIGHT_GRID = list(product([0.8, 1.2, 1.7], [-5.0, -3.5, -2.0, 0.0]))

Decode = Callable[[list[Any]], list[str]]


class Half(NamedTuple):
    """The utterances of half of the speakers, as log-probabilities."""

    logits: list[Any]
    references: list[str]

    def errors(self, texts: Sequence[str]) -> int:
        pairs = zip(self.references, texts, strict=True)
        return sum(edit_distance(a.lower().split(), b.lower().split())["total"] for a, b in pairs)


class Row(NamedTuple):
    """A decoder. `make(settings)` gives a new one, and each half has its own settings."""

    name: str
    make: Callable[[Any], Decode]
    settings: Sequence[Any]
    timed: bool = True


def read_halves(folder: Path) -> list[Half]:
    references = read_references(folder / "text", "utf-8")
    with np.load(folder / "logits.npz") as archive:
        logits = {name: archive[name].astype(np.float32) for name in sorted(archive)}
    for array in logits.values():
        array -= np.logaddexp.reduce(array, 1, keepdims=True)
    speakers = sorted({name.split("-")[0] for name in logits})
    halves = []
    for own in speakers[: len(speakers) // 2], speakers[len(speakers) // 2 :]:
        names = [name for name in logits if name.split("-")[0] in own]
        halves.append(Half([logits[n] for n in names], [references[n] for n in names]))
    return halves


def ours(lm: LanguageModel, labels: list[str], beam: int, batch: bool, weights: Any) -> Decode:
    decoder = CtcDecoder(lm, labels, beam=beam, weights=weights)
    return decoder.decode_batch if batch else lambda logits: list(map(decoder.decode, logits))


def pyctcdecode_maker(labels: list[str], peer: Path, words: list[str]) -> Callable[..., Decode]:
    from pyctcdecode.decoder import build_ctcdecoder

    logging.getLogger("pyctcdecode").setLevel(logging.ERROR)
    decoder = build_ctcdecoder([label.lower() for label in labels], str(peer), words)

    def make(settings: tuple[float, float, float], **search: Any) -> Decode:
        alpha, beta, offset = settings
        decoder.reset_params(alpha=alpha, beta=beta, unk_score_offset=offset)
        return lambda logits: [decoder.decode(array, **search) for array in logits]

    return make


def flashlight_maker(labels: list[str], peer: Path, words: list[str]) -> Callable[..., Decode]:
    columns = {label.lower(): column for column, label in enumerate(labels)}
    blank, space = columns["<pad>"], columns["|"]
    words = [*(word for word in words if set(word) <= columns.keys()), "<unk>"]
    model, trie = KenLM(str(peer), Dictionary(words)), flashlight.Trie(len(labels), space)
    start = model.start(False)
    for index, word in enumerate(words[:-1]):
        trie.insert([*map(columns.get, word), space], index, model.score(start, index)[1])
    trie.smear(flashlight.SmearingMode.MAX)

    def make(settings: tuple[float, float], beam: int) -> Decode:
        options = flashlight.LexiconDecoderOptions(
            beam_size=beam,
            beam_size_token=10,
            beam_threshold=25,
            lm_weight=settings[0],
            word_score=settings[1],
            unk_score=-math.inf,
            sil_score=0,
            log_add=False,
            criterion_type=flashlight.CriterionType.CTC,
        )
        unknown = len(words) - 1
        decoder = flashlight.LexiconDecoder(options, trie, model, space, blank, unknown, [], False)

        def decode(array: Any) -> str:
            best = decoder.decode(array.ctypes.data, *array.shape)[0]
            return " ".join(words[index] for index in best.words if index >= 0)

        return lambda logits: list(map(decode, logits))

    return make


def tune_on_grid(make: Callable[[Any], Decode], grid: list[Any], halves: list[Half]) -> list[Any]:
    """Return, for each half, the settings that are best on the other."""
    return [min(grid, key=lambda s: half.errors(make(s)(half.logits))) for half in halves[::-1]]


def measure(rows: list[Row], halves: list[Half], repeats: int) -> dict[str, tuple[float, float]]:
    """Return each row's error rate and its least CPU seconds, with the rows taking turns."""
    words = sum(len(text.split()) for half in halves for text in half.references)
    results: dict[str, tuple[float, float]] = {}
    for repeat in range(repeats):
        for row in rows if repeat == 0 else [row for row in rows if row.timed]:
            errors, seconds = 0, 0.0
            for half, settings in zip(halves, row.settings, strict=True):
                decode = row.make(settings)  # A new one, which remembers nothing of this speech.
                began = time.process_time()
                texts = decode(half.logits)
                seconds += time.process_time() - began
                errors += half.errors(texts)
            least = min(seconds, results.get(row.name, (0, math.inf))[1])
            results[row.name] = 100 * errors / words, least
    return results


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.ctc", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--kenlm", type=Path, required=True, help="from benchmarks.kenlm_peer")
    parser.add_argument("--beams", type=int, nargs="+", default=[12, 16, 24], help="ours, to time")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    lm, halves = LanguageModel(options.model, "cpu"), read_halves(options.folder)
    labels = json.loads((options.folder / "labels.json").read_text("utf-8"))
    words = options.kenlm.with_suffix(".unigrams.txt").read_text("utf-8").split()

    pyctcdecode = pyctcdecode_maker(labels, options.kenlm, words)
    lexicon = flashlight_maker(labels, options.kenlm, words)
    gc.freeze()  # No decoder pays for the collector's walks over another's tables.
    narrow = partial(pyctcdecode, beam_width=PEER_BEAM)
    wide = partial(pyctcdecode, beam_width=WIDE_BEAM, beam_prune_logp=-15, token_min_logp=-8)
    theirs = tune_on_grid(narrow, PYCTCDECODE_GRID, halves)
    flashlights = tune_on_grid(partial(lexicon, beam=PEER_BEAM), FLASHLIGHT_GRID, halves)
    weights = [CtcDecoder(lm, labels).tune(*half) for half in halves[::-1]]
    print(f"Tuned: pyctcdecode {theirs}, flashlight {flashlights}")
    print("Tuned: lmtool", [[getattr(own, name) for name in TUNED] for own in weights])

    def our_row(beam: int, batch: bool, timed: bool = True) -> Row:
        name = f"lmtool `decode{'_batch' * batch}`, beam {beam}"
        return Row(name, partial(ours, lm, labels, beam, batch), weights, timed)

    greedy = CtcDecoder(lm, labels).greedy
    beams = sorted({*options.beams, DEFAULT_BEAM})
    peer = Row(f"pyctcdecode, beam {PEER_BEAM}", narrow, theirs)
    wide_peer = Row(f"pyctcdecode, beam {WIDE_BEAM}, less pruning", wide, theirs, False)
    untuned = Row("lmtool untuned", partial(ours, lm, labels, DEFAULT_BEAM, True), [None] * 2)
    widest = our_row(WIDE_BEAM, True, False)
    rows = [
        Row("Greedy", lambda _: lambda logits: list(map(greedy, logits)), [None] * 2),
        Row(f"pyctcdecode untuned, beam {PEER_BEAM}", narrow, [(0.5, 1.5, -10.0)] * 2, False),
        peer,
        wide_peer,
        *(
            Row(f"flashlight, beam {b}", partial(lexicon, beam=b), flashlights, b == PEER_BEAM)
            for b in (PEER_BEAM, WIDE_BEAM)
        ),
        untuned,
        *(our_row(beam, batch) for beam in beams for batch in (False, True)),
        widest,
    ]
    results = measure(rows, halves, options.repeats)
    table = [[name, f"{rate:.2f}", f"{seconds:.2f}"] for name, (rate, seconds) in results.items()]
    print_table("CTC decoding", ["Decoder", "Word errors, %", "CPU seconds"], table, words=1)

    peer_rate, peer_seconds = results[peer.name]
    gain = min(peer_rate, results[wide_peer.name][0]) - results[widest.name][0]
    share = options.kenlm.stat().st_size / options.model.stat().st_size
    rate = results[untuned.name][0]
    targets = [
        ("Fewer errors than pyctcdecode, wide beam", "0.3 points", f"{gain:.2f}", gain >= 0.3),
        ("KenLM's bytes over ours", "8", f"{share:.1f}", share >= 8),
        ("Errors, untuned", "at most 9.0%", f"{rate:.2f}%", rate <= 9.0),
    ]
    enough = [beam for beam in beams if results[our_row(beam, True).name][0] <= peer_rate]
    for batch, aim in (False, 1), (True, 2):
        name = our_row((enough or beams[-1:])[0], batch).name
        speed = peer_seconds / results[name][1]
        found = f"{speed:.2f}{'' if enough else ', with more errors'}"
        met = bool(enough) and speed >= aim
        targets.append((f"{name}: speed over pyctcdecode's", str(aim), found, met))
    print_targets(targets)


if __name__ == "__main__":
    main()
