"""`lmtool convert` and `lmtool type`."""

from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import lmtool

from .console import result, standard_input, to_json
from .options import Commands, Device, Json, Model

Fuzzy = Annotated[
    list[str] | None,
    Option(metavar="PAIR", help="Sounds to treat alike: z/zh, n/l, in/ing… or all. Repeatable."),
]
UserFile = Annotated[
    Path | None, Option(metavar="FILE", help="The user's own words. By default, there is none.")
]


def convert(
    model: Model,
    pinyin: Annotated[str | None, Argument(help="By default, each line of standard input.")] = None,
    k: Annotated[int, Option("-k", min=1, max=1000, help="How many conversions.")] = 1,
    context: Annotated[str, Option(help="The text before the cursor.")] = "",
    fuzzy: Fuzzy = None,
    user_file: UserFile = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Turn pinyin into Chinese: the best conversions on one line, with tabs between them.

    Example: lmtool convert model.onnx womenmingtianquyinhang -k 3
    """
    from lmtool.runtime.ime import PinyinInput

    ime = PinyinInput(lmtool.LanguageModel(model, device), ",".join(fuzzy or ()), user_file)
    for line in chain.from_iterable(standard_input()) if pinyin is None else [pinyin]:
        texts = ime.convert(" ".join(line.split()), k, context=context)
        result(to_json(texts) if json else "\t".join(texts))


def playground(
    model: Model,
    pinyin: Annotated[
        bool | None,
        Option("--pinyin/--words", help="What is typed. By default, pinyin for a Chinese model."),
    ] = None,
    fuzzy: Fuzzy = None,
    user_file: UserFile = None,
    device: Device = "auto",
) -> None:
    """Type, and see the candidates and the time for each key.

    It learns from your choices, and stores them only if you give --user-file.

    Example: lmtool type model.onnx
    """
    from .playground import play

    lm = lmtool.LanguageModel(model, device)
    result(play(lm, pinyin, ",".join(fuzzy or ()), user_file))


COMMANDS: Commands = {"convert": convert, "type": playground}
