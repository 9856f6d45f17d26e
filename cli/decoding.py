"""`lmtool decode`."""

import warnings
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

import lmtool

from .console import note, result, to_json
from .options import Commands, Device, Encoding, Json, LmWeight, Model, SaveWeights, WeightsFile

if TYPE_CHECKING:
    from lmtool.runtime.asr import DecodingReport

WEIGHTS = "lm_weight", "length_bonus", "unknown_penalty", "rarity_bonus", "hotword_bonus"


def decode(
    model: Model,
    logits: Annotated[
        Path,
        Argument(
            metavar="LOGITS",
            help="An .npz of [frames, labels] arrays by utterance id, or a folder of .npy files.",
        ),
    ],
    labels: Annotated[
        Path, Option(metavar="FILE", help="A JSON list, a vocab.json or a tokens.txt.")
    ],
    references: Annotated[
        Path | None, Option(metavar="FILE", help="`id text` lines, to report error rates.")
    ] = None,
    tune: Annotated[
        Path | None,
        Option(metavar="DEV_LOGITS", help="Utterances on which to find the weights not given."),
    ] = None,
    tune_references: Annotated[
        Path | None, Option(metavar="FILE", help="For DEV_LOGITS; by default, --references.")
    ] = None,
    weights: WeightsFile = None,
    save_weights: SaveWeights = None,
    lm_weight: LmWeight = None,
    length_bonus: Annotated[
        float | None, Option(help="Added for each Han character and each other word.")
    ] = None,
    unknown_penalty: Annotated[
        float | None, Option(help="Subtracted for each token outside the vocabulary.")
    ] = None,
    rarity_bonus: Annotated[
        float | None, Option(help="Multiplies how rare the tokens are, in nats.")
    ] = None,
    hotwords: Annotated[
        Path | None, Option(metavar="FILE", help="Names or phrases to favour, one on each line.")
    ] = None,
    hotword_bonus: Annotated[
        float | None, Option(help="Added for each hotword that has no bonus of its own.")
    ] = None,
    beam: Annotated[int, Option(min=1, help="Hypotheses to keep. Wider is slower.")] = 32,
    context: Annotated[str, Option(metavar="TEXT", help="What was said before each one.")] = "",
    blank: Annotated[
        str | None, Option(metavar="LABEL|COLUMN", help="The blank, if its name is unusual.")
    ] = None,
    separator: Annotated[
        str | None, Option(metavar="LABEL", help="The label between words; '' for none.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the results here.")] = None,
    write: Annotated[
        Literal["best", "lists"] | None,
        Option(help="`id text` lines (the default), or N-best JSON Lines with word times."),
    ] = None,
    nbest: Annotated[
        int | None, Option(min=1, metavar="N", help="Write lists of this many; by default 10.")
    ] = None,
    as_written: Annotated[
        bool, Option("--as-written", help="Count errors without normalising the texts.")
    ] = False,
    encoding: Encoding = "utf-8",
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Turn a CTC recogniser's logits into text, and with references report the error rates.

    Example: lmtool decode model.onnx logits.npz --labels vocab.json
    """
    from lmtool.runtime import asr

    if str(out) == "-":
        out, write = None, write or ("lists" if nbest else "best")
    shown = False
    warnings.showwarning = lambda message, *_, **__: note(f"Note: {message}")

    def show(line: str) -> None:
        nonlocal shown
        shown = True
        result(line)

    report = asr.decode(
        lmtool.LanguageModel(model, device),
        logits,
        labels,
        references=references,
        tune=tune,
        tune_references=tune_references,
        weights=weights,
        save_weights=save_weights,
        lm_weight=lm_weight,
        length_bonus=length_bonus,
        unknown_penalty=unknown_penalty,
        rarity_bonus=rarity_bonus,
        hotwords=hotwords,
        hotword_bonus=hotword_bonus,
        beam=beam,
        context=context,
        blank=blank,
        separator=separator,
        out=out,
        write=write,
        nbest=nbest,
        show=None if json and not (write or nbest) else show,
        as_written=as_written,
        encoding=encoding,
    )
    facts = asdict(report)
    used = facts.pop("weights")
    facts |= {name: used[name] for name in WEIGHTS}
    (note if shown else result)(to_json(facts) if json else _describe(report, bool(hotwords)))


def _describe(report: "DecodingReport", hotwords: bool) -> str:
    lines = []
    if report.decoded is not None:
        lines += [
            f"Greedy  {report.greedy:6.2f}% errors in {report.words:,} words",
            f"Decoded {report.decoded:6.2f}%",
        ]
    lines.append(f"Utterances: {report.utterances:,}, of {report.frames:,} frames in all.")
    if 0 < report.references < report.utterances:
        lines.append(f"The rates cover the {report.references:,} that have a reference.")
    options = [
        f"--{name.replace('_', '-')} {getattr(report.weights, name):g}"
        for name in WEIGHTS
        if hotwords or name != "hotword_bonus"
    ]
    return "\n".join([*lines, f"Weights: {' '.join(options)}"])


COMMANDS: Commands = {"decode": decode}
