"""`lmtool rescore`."""

import warnings
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

import lmtool
from lmtool.runtime.asr import Format

from .console import note, result, to_json
from .options import (
    Commands,
    Device,
    Encoding,
    Json,
    LmWeight,
    Model,
    SaveWeights,
    Threads,
    WeightsFile,
)

if TYPE_CHECKING:
    from lmtool.runtime.asr import Report


def rescore(
    model: Model,
    nbest: Annotated[
        Path,
        Argument(
            metavar="NBEST",
            help="A file or a folder of N-best lists, or of Kaldi or HTK lattices.",
        ),
    ],
    references: Annotated[
        Path | None, Option(metavar="FILE", help="`id text` lines, or NeMo's manifest.")
    ] = None,
    tune: Annotated[
        Path | None,
        Option(metavar="DEV_NBEST", help="Lists on which to find the weights that are not given."),
    ] = None,
    tune_references: Annotated[
        Path | None, Option(metavar="FILE", help="As --references, for DEV_NBEST.")
    ] = None,
    weights: WeightsFile = None,
    save_weights: SaveWeights = None,
    lm_weight: LmWeight = None,
    counts_weight: Annotated[
        float | None, Option(help="Multiplies that of the model's table of counts alone.")
    ] = None,
    bigram_weight: Annotated[
        float | None, Option(help="Multiplies that of the table's bigrams alone; often negative.")
    ] = None,
    length_bonus: Annotated[
        float | None, Option(help="Added for each Han character and each other word.")
    ] = None,
    unknown_penalty: Annotated[
        float | None, Option(help="Subtracted for each token outside the vocabulary.")
    ] = None,
    rarity_bonus: Annotated[
        float | None, Option(help="Offsets the recogniser's own liking for common tokens.")
    ] = None,
    rare_word_bonus: Annotated[
        float | None, Option(help="Adds more for the tokens beyond the 5,000 commonest.")
    ] = None,
    novelty_penalty: Annotated[
        float | None, Option(help="For each run of tokens that a `seen` section lacks.")
    ] = None,
    homophone_bonus: Annotated[
        float | None, Option(help="Favours a hypothesis that others in its list sound like.")
    ] = None,
    hotwords: Annotated[
        Path | None,
        Option(metavar="FILE", help="Phrases to favour, a line each: `Anna` or `Anna :5`."),
    ] = None,
    hotword_bonus: Annotated[
        float | None, Option(help="For each hotword without its own bonus; by default 2.")
    ] = None,
    carry: Annotated[
        bool, Option("--carry-context", help="Score each utterance after those before it.")
    ] = False,
    as_written: Annotated[
        bool, Option("--as-written", help="Count punctuation, digits and markup as errors too.")
    ] = False,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the results here.")] = None,
    write: Annotated[
        Literal["lists", "best", "costs"] | None,
        Option(help="Reranked JSON Lines (the default for --out), transcripts, or Kaldi costs."),
    ] = None,
    format: Annotated[Format | None, Option(help="By default, what the layout shows.")] = None,
    beam_size: Annotated[
        int | None, Option(help="Rows for each utterance in NeMo's lists, without a manifest.")
    ] = None,
    acoustic_scale: Annotated[
        float | None, Option(help="Multiplies acoustic scores: 0.1 for Kaldi, or as SLF says.")
    ] = None,
    symbols: Annotated[
        Path | None,
        Option(
            "--symbols", "--words", metavar="FILE", help="Kaldi's words.txt, to look up numbers."
        ),
    ] = None,
    paths: Annotated[int, Option(help="How many of a lattice's best paths to rescore.")] = 100,
    encoding: Encoding = "utf-8",
    device: Device = "auto",
    threads: Threads = 1,
    json: Json = False,
) -> None:
    """Rerank a speech recogniser's N-best lists or lattices, and report the error rates.

    Example: lmtool rescore model.onnx test.jsonl --tune dev.jsonl --out reranked.jsonl
    """
    from lmtool.runtime import asr

    if str(out) == "-":
        out, write = None, write or "lists"
    shown = False
    warnings.showwarning = lambda message, *_, **__: note(f"Note: {message}")

    def show(line: str) -> None:
        nonlocal shown
        shown = True
        result(line)

    report = asr.rescore(
        lmtool.LanguageModel(model, device, threads),
        nbest,
        references=references,
        tune=tune,
        tune_references=tune_references,
        weights=weights,
        save_weights=save_weights,
        lm_weight=lm_weight,
        counts_weight=counts_weight,
        bigram_weight=bigram_weight,
        length_bonus=length_bonus,
        unknown_penalty=unknown_penalty,
        rarity_bonus=rarity_bonus,
        rare_word_bonus=rare_word_bonus,
        novelty_penalty=novelty_penalty,
        homophone_bonus=homophone_bonus,
        hotwords=hotwords,
        hotword_bonus=hotword_bonus,
        carry=carry,
        as_written=as_written,
        out=out,
        write=write,
        show=None if json and write is None else show,
        format=format,
        beam_size=beam_size,
        acoustic_scale=acoustic_scale,
        symbols=symbols,
        paths=paths,
        encoding=encoding,
    )
    facts = asdict(report)
    facts |= facts.pop("weights")
    (note if shown else result)(to_json(facts) if json else _describe(report, bool(hotwords)))


def _describe(report: "Report", hotwords: bool) -> str:
    lines = []
    if report.gain_interval is not None:
        low, high = report.gain_interval
        lines += [
            f"First pass {report.first_pass:6.2f}% errors in {report.words:,} words",
            f"Rescored   {report.rescored:6.2f}% (gain {low:.2f} to {high:.2f}, 95% interval)",
            f"Oracle     {report.oracle:6.2f}%",
        ]
    lines.append(f"The winner changed in {report.changed:,} of {report.utterances:,} utterances.")
    if 0 < report.references < report.utterances:
        lines.append(f"The rates cover the {report.references:,} that have a reference.")
    options = [
        f"--{name.replace('_', '-')} {value}"
        for name, value in asdict(report.weights).items()
        if (hotwords if name == "hotword_bonus" else value or name == "lm_weight")
    ]
    return "\n".join([*lines, f"Weights: {' '.join(options)}"])


COMMANDS: Commands = {"rescore": rescore}
