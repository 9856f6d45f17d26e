"""`lmtool score` and `lmtool eval`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import lmtool
from lmtool.runtime.chunks import chunks
from lmtool.runtime.files.lines import read_lines

from .console import note, result, standard_input, to_json
from .options import Commands, Device, Encoding, Format, Json, Model, TextField, Threads

LINES_AT_ONCE = 4096
CHARACTERS_AT_ONCE = 1 << 20
HIGH_UNKNOWN_RATE = 0.1


def score(
    model: Model,
    file: Annotated[Path | None, Argument(help="By default, standard input.")] = None,
    per_token: Annotated[bool, Option("--per-token", help="Give each token's score too.")] = False,
    context: Annotated[str, Option(help="Text that comes before every line.")] = "",
    eos: Annotated[bool, Option(help="Charge for the end of the sentence.")] = True,
    encoding: Encoding = "utf-8",
    device: Device = "auto",
    threads: Threads = 1,
    json: Json = False,
) -> None:
    """Print each line's natural log-probability, a tab, and the line.

    Example: echo "the cat sat" | lmtool score model.onnx
    """
    lm = lmtool.LanguageModel(model, device, threads)
    if file is None or str(file) == "-":
        batches = standard_input(encoding)
    else:
        batches = chunks(read_lines(file, encoding), len, CHARACTERS_AT_ONCE, LINES_AT_ONCE)

    def by_token(line: str) -> str:
        scores = lm.token_scores(line, context=context, eos=eos)
        total = sum(part.log_prob for part in scores)
        if json:
            return to_json({"score": total, "text": line, "tokens": [s._asdict() for s in scores]})
        return "\t".join([f"{total:.4f}", *(f"{s.token} {s.log_prob:.4f}" for s in scores)])

    def whole(line: str, total: float) -> str:
        return to_json({"score": total, "text": line}) if json else f"{total:.4f}\t{line}"

    for lines in batches:
        if per_token:
            result("\n".join(map(by_token, lines)))
        else:
            totals = lm.score_batch(lines, context=context, eos=eos).tolist()
            result("\n".join(map(whole, lines, totals)))


def evaluate(
    model: Model,
    file: Annotated[Path, Argument(help="Text, which is read as the training text was.")],
    stream: Annotated[
        bool, Option("--stream", help="Carry the state from sentence to sentence.")
    ] = False,
    format: Format = "auto",
    text_field: TextField = None,
    encoding: Encoding = "utf-8",
    device: Device = "auto",
    threads: Threads = 1,
    json: Json = False,
) -> None:
    """Print the model's perplexity on a file.

    Example: lmtool eval model.onnx test.txt --stream
    """
    lm = lmtool.LanguageModel(model, device, threads)
    found = lmtool.evaluate(
        lm, file, stream=stream, format=format, text_field=text_field, encoding=encoding, note=note
    )
    rate = found.oov / (found.tokens - found.sentences)
    if rate > HIGH_UNKNOWN_RATE:
        (note if json else result)(
            f"{rate:.0%} of the tokens are unknown to the model, so the perplexity is "
            "too low. Compare bits a character, which charge for their spelling."
        )
    if json:
        result(to_json(asdict(found)))
        return
    kind = "with the state carried" if stream else "each sentence by itself"
    result(
        f"Perplexity {found.perplexity:.2f}, {kind}; {found.perplexity_without_oov:.2f} without "
        f"unknown words.\n{found.tokens:,} tokens in {found.sentences:,} sentences, {found.oov:,} "
        f"unknown; {found.bits_per_character:.3f} bits a character."
    )


COMMANDS: Commands = {"score": score, "eval": evaluate}
