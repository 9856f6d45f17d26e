"""`lmtool convert`, `lmtool type`, `lmtool serve` and `lmtool ibus`."""

import sys
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import lmtool
from lmtool.runtime.errors import InputError

from .console import note, result, standard_input, to_json
from .options import Commands, Device, Json, Model

if TYPE_CHECKING:
    from lmtool.runtime.ime import Sessions

Fuzzy = Annotated[
    list[str] | None,
    Option(metavar="PAIR", help="Sounds to treat alike: z/zh, n/l, in/ing… or all. Repeatable."),
]
Layout = Annotated[
    str,
    Option(metavar="NAME", help="full, or double pinyin: xiaohe, ziranma, microsoft or sogou."),
]
Traditional = Annotated[bool, Option("--traditional", help="Write traditional characters.")]
Correct = Annotated[bool, Option(help="Correct slips without being asked.")]
Pinyin = Annotated[
    bool | None,
    Option("--pinyin/--words", help="What is typed. By default, pinyin for a Chinese model."),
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
    layout: Layout = "full",
    traditional: Traditional = False,
    correct: Correct = True,
    chinese_punctuation: Annotated[
        bool, Option("--chinese-punctuation", help="Write , as ， and so on.")
    ] = False,
    user_file: UserFile = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Turn pinyin into Chinese: the best conversions on one line, with tabs between them.

    Example: lmtool convert model.onnx womenmingtianquyinhang -k 3
    """
    sessions = _sessions(model, True, fuzzy, layout, traditional, correct, user_file, device)
    ime = sessions.pinyin_input(chinese_punctuation=chinese_punctuation)
    for line in chain.from_iterable(standard_input()) if pinyin is None else [pinyin]:
        texts = ime.convert(" ".join(line.split()), k, context=context)
        result(to_json(texts) if json else "\t".join(texts))


def playground(
    model: Model,
    pinyin: Pinyin = None,
    fuzzy: Fuzzy = None,
    layout: Layout = "full",
    traditional: Traditional = False,
    correct: Correct = True,
    user_file: UserFile = None,
    device: Device = "auto",
) -> None:
    """Type, and see the candidates and the time for each key.

    It learns from your choices, and stores them only if you give --user-file.

    Example: lmtool type model.onnx
    """
    from .playground import play

    result(play(_sessions(model, pinyin, fuzzy, layout, traditional, correct, user_file, device)))


def serve(
    model: Model,
    pinyin: Pinyin = None,
    fuzzy: Fuzzy = None,
    layout: Layout = "full",
    traditional: Traditional = False,
    correct: Correct = True,
    user_file: UserFile = None,
    device: Device = "auto",
) -> None:
    """Answer requests in JSON Lines on standard input: scores, completions, and keys.

    It opens no port, and ends with its input. {"method": "info"} lists the methods.

    Example: echo '{"method": "complete", "text": "see you tom"}' | lmtool serve model.onnx
    """
    from lmtool.runtime.ime.hosts.server import replies

    if sys.stdin is None:
        raise InputError("Standard input is closed, so no request can come.")
    sessions = _sessions(model, pinyin, fuzzy, layout, traditional, correct, user_file, device)
    for reply in replies(sessions, sys.stdin.buffer):
        result(reply)


def ibus(
    model: Annotated[
        Path | None, Argument(metavar="MODEL", help="A file from `lmtool export`.")
    ] = None,
    install: Annotated[
        bool, Option("--install", help="Have IBus start it, with these options, when needed.")
    ] = False,
    uninstall: Annotated[
        bool, Option("--uninstall", help="Remove the model's engine, or without a model, both.")
    ] = False,
    pinyin: Pinyin = None,
    fuzzy: Fuzzy = None,
    layout: Layout = "full",
    traditional: Traditional = False,
    correct: Correct = True,
    user_file: UserFile = None,
) -> None:
    """Be an input method of the Linux desktop, for pinyin or for English.

    It learns from your choices, and stores them only if you give --user-file.

    Example: lmtool ibus model.onnx --install --user-file ~/.local/share/lmtool/user.json
    """
    from lmtool.runtime.ime.hosts import ibus_component as components

    if install and uninstall:
        raise InputError("Give --install or --uninstall, not both.")
    if uninstall:
        if pinyin is None and model and model.exists():
            pinyin = "readings" in lmtool.LanguageModel(model, "cpu").file
        removed = components.uninstall(pinyin)
        note("\n".join(f"Removed {path}." for path in removed) or "Nothing was installed.")
        return
    if model is None:
        raise InputError("Name the model to type with: lmtool ibus model.onnx")
    from lmtool.runtime.ime.hosts.ibus import run  # Without jeepney, nothing should be installed.

    sessions = _sessions(model, pinyin, fuzzy, layout, traditional, correct, user_file, "cpu")
    component = components.Component(sessions.pinyin)
    if not install:
        run(sessions, component, note)
        return
    # -P, so that no file in the daemon's working folder is imported in place of a module.
    command = [sys.executable, "-P", "-m", "lmtool.cli", "ibus", str(sessions.lm.path)]
    command += ["--pinyin" if sessions.pinyin else "--words", f"--layout={layout}"]
    command += [f"--fuzzy={pair}" for pair in fuzzy or ()]
    command += ["--traditional"] * traditional + ["--no-correct"] * (not correct)
    command += [f"--user-file={user_file.expanduser().absolute()}"] if user_file else []
    for path in component.install(command):
        note(f"Wrote {path}.")
    if not user_file:
        note("What it learns is lost at logout. To keep it, install again with --user-file.")
    note(f'Log in again, and add "{component.engine_fields()["longname"]}" as an input source.')


def _sessions(
    model: Path,
    pinyin: bool | None,
    fuzzy: list[str] | None,
    layout: str,
    traditional: bool,
    correct: bool,
    user_file: Path | None,
    device: str,
) -> "Sessions":
    from lmtool.runtime.ime import Sessions

    return Sessions(
        lmtool.LanguageModel(model, device),
        user_file,
        pinyin=pinyin,
        autocorrect=correct,
        fuzzy=",".join(fuzzy or ()),
        layout=layout,
        traditional=traditional,
    )


COMMANDS: Commands = {"convert": convert, "type": playground, "serve": serve, "ibus": ibus}
