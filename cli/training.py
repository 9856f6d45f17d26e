"""`lmtool prepare` and `lmtool train`."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option

from lmtool.runtime.errors import InputError

from .console import result, suggest, to_json
from .options import Commands, Device, Format, Json, Private, TextField

Corpus = Annotated[list[Path] | None, Argument(help="Text files or folders.", show_default=False)]
Config = Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings.")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Any setting, such as hidden=1024. Repeatable."),
]
Purpose = Annotated[
    Literal["asr"] | None, Option("--for", help="Prepare text as a speech recogniser writes it.")
]
Valid = Annotated[
    Path | None, Option(metavar="FILE", help="Validation text; else it is split off.")
]
Test = Annotated[Path | None, Option(metavar="FILE", help="Test text; else it is split off.")]
Tokens = Annotated[
    Literal["auto", "word", "char", "subword"] | None,
    Option(help="auto, the default: each Han character is a token, and other scripts go by word."),
]
VocabularySize = Annotated[int | None, Option(metavar="N", help="The most tokens to know.")]
TokenList = Annotated[Path | None, Option(metavar="FILE", help="A fixed vocabulary.")]
SubwordModel = Annotated[Path | None, Option(metavar="FILE", help="A SentencePiece model.")]
UserDictionary = Annotated[Path | None, Option(metavar="FILE", help="More words for jieba.")]
Pretokenized = Annotated[
    bool | None,
    Option("--pretokenized", help="A line is a sentence, spaces part tokens, nothing is changed."),
]
Unit = Annotated[
    Literal["sentence", "line", "utterance"] | None,
    Option(help="What a sequence is. Default: sentence."),
]
Unwrap = Annotated[
    Literal["auto", "yes", "no"] | None, Option(help="Join hard-wrapped lines. Default: auto.")
]
Case = Annotated[Literal["fold", "keep"] | None, Option(help="Default: fold.")]
Punctuation = Annotated[Literal["keep", "drop"] | None, Option(help="Default: keep.")]
Script = Annotated[
    Literal["keep", "simplified", "traditional"] | None,
    Option(help="Convert Chinese. Default: keep."),
]
Language = Annotated[
    str | None, Option(metavar="CODE", help="Such as en, zh or de. Default: chosen from the text.")
]
Encoding = Annotated[str | None, Option(metavar="NAME", help="Default: utf-8.")]
Seed = Annotated[
    int | None, Option(metavar="N", help="For the split and the training. Default: 1.")
]


def prepare(
    context: Context,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    corpus: Corpus = None,
    config: Config = None,
    assignments: Assignments = None,
    purpose: Purpose = None,
    valid: Valid = None,
    test: Test = None,
    tokens: Tokens = None,
    vocabulary_size: VocabularySize = None,
    token_list: TokenList = None,
    subword_model: SubwordModel = None,
    user_dictionary: UserDictionary = None,
    pretokenized: Pretokenized = None,
    unit: Unit = None,
    unwrap: Unwrap = None,
    case: Case = None,
    punctuation: Punctuation = None,
    script: Script = None,
    language: Language = None,
    format: Format = "auto",
    text_field: TextField = None,
    private: Private = "auto",
    encoding: Encoding = None,
    seed: Seed = None,
    json: Json = False,
) -> None:
    """Clean, split and tokenise text into train.txt, valid.txt and test.txt, with a report.

    Example: lmtool prepare news/ --out prepared --script simplified
    """
    import lmtool.train

    from .progress import progress_display

    with progress_display() as display:
        report = lmtool.train.prepare(
            corpus or [],
            out,
            settings=_settings(context, assignments),
            config=config,
            purpose=purpose,
            note=display.note,
            progress=display.progress,
        )
    result(to_json(asdict(report)) if json else "\n".join(report.lines()))
    suggest("train", out)


def train(
    context: Context,
    corpus: Corpus = None,
    run: Annotated[
        Path | None, Option(metavar="DIR", help="Default: a new folder under ./runs.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the last checkpoint.")] = False,
    from_run: Annotated[
        Path | None,
        Option("--from", metavar="RUN", help="Fine-tune that run, adding the new words."),
    ] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="Passes over the text.")] = None,
    minutes: Annotated[
        float | None, Option(metavar="M", help="Fit the whole schedule into this time.")
    ] = None,
    counts: Annotated[
        Literal["auto", "yes", "no"] | None,
        Option(help="Keep a table of n-gram counts beside the network. auto: where it helps."),
    ] = None,
    preset: Annotated[
        str | None, Option(metavar="NAME", help="Such as tiny, base, large or char-small.")
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
    purpose: Purpose = None,
    valid: Valid = None,
    test: Test = None,
    tokens: Tokens = None,
    vocabulary_size: VocabularySize = None,
    token_list: TokenList = None,
    subword_model: SubwordModel = None,
    user_dictionary: UserDictionary = None,
    pretokenized: Pretokenized = None,
    unit: Unit = None,
    unwrap: Unwrap = None,
    case: Case = None,
    punctuation: Punctuation = None,
    script: Script = None,
    language: Language = None,
    format: Format = "auto",
    text_field: TextField = None,
    private: Private = "auto",
    encoding: Encoding = None,
    seed: Seed = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Train a model on text, or with none on the built-in corpus.

    The size, regularisation and length follow the corpus. Without --epochs or --minutes it takes
    at most 30 minutes.

    Example: lmtool train book.txt --minutes 10
    """
    import lmtool.train

    from .progress import progress_display

    with progress_display() as display:
        done = lmtool.train.train(
            corpus or [],
            run=run,
            settings=_settings(context, assignments),
            preset=preset,
            config=config,
            purpose=purpose,
            resume=resume,
            from_run=from_run,
            device=device,
            note=display.note,
            progress=display.progress,
            watch=display.watch,
        )
    if os.environ.get("RANK", "0") != "0":
        return
    alone, carried, both = (
        done.test_perplexity,
        done.test_perplexity_stream,
        done.test_perplexity_both,
    )
    summary = f"Test perplexity {both or alone:.2f}, each sentence by itself"
    if both:
        summary += f". Without the table of counts: {alone:.2f}"
    summary += f"; {carried:.2f} with the state carried."
    result(to_json(asdict(done)) if json else summary)
    suggest("export", "model.onnx", "--run", done.run)


def _settings(context: Context, assignments: list[str] | None) -> dict[str, object]:
    """Collect the options that are named after a setting, and then each --set."""
    from lmtool.train.settings import ALL_KEYS

    values = {
        key: value
        for key, value in context.params.items()
        if key in ALL_KEYS and getattr(context.get_parameter_source(key), "name", "") != "DEFAULT"
    }
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as hidden=1024, not {assignment!r}.")
        values[key.strip().replace("-", "_")] = value.strip()
    return values


COMMANDS: Commands = {"prepare": prepare, "train": train}
