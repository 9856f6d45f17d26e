"""`lmtool generate` and `lmtool predict`."""

from itertools import chain
from typing import Annotated

from typer import Argument, Option

import lmtool

from .console import result, standard_input, to_json
from .options import Commands, Device, Json, Model


def generate(
    model: Model,
    prompt: Annotated[str, Argument(help="The text to go on from.")] = "",
    count: Annotated[int, Option(min=1, max=100_000, help="How many texts to write.")] = 1,
    max_tokens: Annotated[int, Option(min=0, max=10**9, help="The most tokens in each.")] = 200,
    temperature: Annotated[float, Option(help="Lower is safer, and 0 is greedy.")] = 0.8,
    top_k: Annotated[int, Option(help="Choose among this many tokens; 0 is all.")] = 40,
    top_p: Annotated[float, Option(help="Choose within this much of the probability.")] = 0.95,
    seed: Annotated[int | None, Option(help="The same seed writes the same text.")] = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Write text, a line for each, beginning with the prompt.

    Example: lmtool generate model.onnx "It is" --count 3
    """
    texts = lmtool.LanguageModel(model, device).generate_batch(
        prompt,
        count,
        max_tokens=max_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        seed=seed,
    )
    for text in texts:
        result(to_json({"prompt": prompt, "text": prompt + text}) if json else prompt + text)


def predict(
    model: Model,
    text: Annotated[str | None, Argument(help="By default, each line of standard input.")] = None,
    prefix: Annotated[str, Option(help="What is typed of the next word.")] = "",
    complete: Annotated[
        bool, Option("--complete", help="The text ends at the cursor, perhaps in mid-word.")
    ] = False,
    k: Annotated[int, Option("-k", min=1, help="How many words.")] = 5,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Print the likeliest next words on one line, with tabs between them.

    Example: lmtool predict model.onnx "see you" --prefix tom
    """
    lm = lmtool.LanguageModel(model, device)
    for line in chain.from_iterable(standard_input()) if text is None else [text]:
        if complete:
            candidates = lm.complete(line + prefix, k)
        else:
            candidates = lm.predict(lm.start(line), k, prefix=prefix)
        if json:
            result(to_json([candidate._asdict() for candidate in candidates]))
        else:
            result("\t".join(candidate.text for candidate in candidates))


COMMANDS: Commands = {"generate": generate, "predict": predict}
